"""NumPy's .npy files, and the tables that hide among named arrays, as MINFLUX's do in .npy and .mat files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed
from clusternet_ray.readers.columns import AXES, MINFLUX, has_coordinates
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table, array_loader, check_size

_MOST_NUMBERED_COLUMNS = 200
_FEWEST_LYING = 20  # columns of a matrix that has x and y as its rows
_WIDEST_FIELD_METRES = 0.01


@contextmanager
def read_npy(path: Path, options: ReadOptions) -> Iterator[Table]:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError(
            "holds Python objects, which could run code when they are opened. Save the localizations as a CSV table."
        ) from None
    check_size(len(array) if array.ndim else 0)
    if not array.dtype.names:
        yield matrix_table("NumPy array", array)
        return
    fields = fields_of(array.ravel())
    yield minflux_table(fields) or column_table("NumPy array", fields)


def fields_of(array: Any) -> dict[str, Any]:
    """A structured array's fields, with those that have fields of their own as dictionaries."""
    return {name: fields_of(array[name]) if array.dtype[name].base.names else array[name] for name in array.dtype.names}


def matrix_table(format: str, matrix: np.ndarray) -> Table:
    """Two or three columns are x, y and z. More, or one that could be frames, go by numbers for the user to name."""
    if matrix.ndim == 2 and len(matrix) in (2, 3) and matrix.shape[1] > _FEWEST_LYING:
        matrix = matrix.T
    if matrix.ndim != 2 or not 2 <= matrix.shape[1] <= _MOST_NUMBERED_COLUMNS or matrix.dtype.kind not in "iuf":
        raise InputError(f"has an array of the shape {matrix.shape}. Give one row per localization, with x and y.")
    are_whole = (matrix[:10_000] == np.round(matrix[:10_000])).all(axis=0)
    has_counter = matrix.shape[1] == 3 and are_whole.any() and not are_whole.all() and matrix[:, are_whole].any()
    headers = AXES if matrix.shape[1] <= len(AXES) and not has_counter else map(str, range(1, matrix.shape[1] + 1))
    return Table.from_arrays(format, dict(zip(headers, matrix.T, strict=False)))


def columns_among(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The vectors of the length that x has, or else of the commonest length. Nested ones are named like `fit_x0`."""
    vectors: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            vectors |= {f"{name}_{inner}": column for inner, column in columns_among(value).items()}
        elif getattr(value, "dtype", np.dtype(object)).kind in "biufSU" and sum(n > 1 for n in value.shape) <= 1:
            vectors[name] = value
    sizes = [vector.size for name, vector in vectors.items() if name.lower() == "x"]
    sizes = sizes or [vector.size for vector in vectors.values()]
    rows = max(set(sizes), key=lambda size: (sizes.count(size), size), default=0)
    # Axes of different lengths stay, and are reported as such.
    return {
        name: vector
        for name, vector in vectors.items()
        if vector.size == rows or (name.lower() in AXES and vector.size > 1)
    }


def column_table(format: str, fields: Mapping[str, Any]) -> Table:
    columns = columns_among(fields)
    check_size(max((column.size for column in columns.values()), default=0))
    return Table.from_arrays(format, columns)


def only_table(tables: Mapping[str, Table], options: ReadOptions) -> Table | None:
    """Of a file's tables by name, the one that has coordinates. Failing that, the widest, for the error to list."""
    fitting = [name for name, table in tables.items() if has_coordinates(table.headers, options)]
    if len(fitting) > 1:
        raise InputError(f"holds several tables with x and y: {listed(fitting, 5)}. Save each in a file of its own.")
    if fitting:
        return tables[fitting[0]]
    return max((table for table in tables.values() if table.headers), key=lambda own: len(own.headers), default=None)


def minflux_table(fields: Mapping[str, Any]) -> Table | None:
    """Older files have a row for each localization, with all its iterations. Newer ones have one for each iteration."""
    if isinstance(fields.get("itr"), dict) and "loc" in fields["itr"] and "vld" in fields:
        rows, inner = np.size(fields["vld"]), fields["itr"]
        positions = np.reshape(inner["loc"], (rows, -1, 3))[:, -1] if rows else np.empty((0, 3))
        last = {
            name: np.reshape(inner[name], (rows, -1))[:, -1] for name in ("efo", "cfr", "dcr") if rows and name in inner
        }
        fields = {name: value for name, value in fields.items() if name != "itr"} | last
    elif "loc" in fields and ("tid" in fields or "vld" in fields):
        positions = np.asarray(fields["loc"])
    elif fields.keys() >= {"pos", "efo"}:  # as some labs save them after Imspector, mostly in nm
        positions = np.asarray(fields["pos"])
    else:
        return None
    positions = np.reshape(positions, (-1, positions.shape[-1]))
    if positions.ndim > 2 or positions.shape[1] not in (2, 3):
        return None
    if np.ndim(fields.get("loc", 0)) == 3:  # the older layout, with its iterations' fields beside the others
        positions = np.asarray(fields["loc"])[:, -1]
    columns = columns_among(dict(zip(AXES, positions.T, strict=False)) | dict(fields))
    check_size(len(positions))
    is_in_metres = np.nanmax(np.abs(positions), initial=0) <= _WIDEST_FIELD_METRES
    unit = "m" if is_in_metres else "nm" if "pos" in fields else None  # somebody has converted them
    iterations = "itr" if "fnl" not in columns and "itr" in columns else None
    dialect = replace(MINFLUX, unit=unit, iteration_column=iterations)
    return Table(dialect.name, tuple(columns), array_loader(columns.__getitem__), dialect)

"""What every reader hands on: a file's headers, and a way to load only the columns that are needed.

Readers raise InputError with a sentence that lacks its subject, like "has no y column.". The path goes before it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import DECODE, Dialect, dialect_of, parse_unit
from clusternet_ray.samples import History

MAX_LOCALIZATIONS = 200_000_000


class Categories(NamedTuple):
    """A column of names, such as channels or cell numbers. An empty name is a missing value."""

    names: list[str]
    codes: np.ndarray  # (rows,), indices into names

    @classmethod
    def of(cls, values: Sequence[object], codes: np.ndarray) -> Categories:
        """From distinct values, some of which may spell the same name."""
        spelled = [category_name(value) for value in values]
        places = {name: place for place, name in enumerate(sorted(set(spelled), key=natural_order))}
        return cls(list(places), np.array([places[name] for name in spelled], dtype=np.int32)[codes])

    @classmethod
    def of_array(cls, values: np.ndarray) -> Categories:
        if len(values) and (values == values[0]).all():
            return cls([category_name(values[0].item())], np.zeros(len(values), dtype=np.int32))
        distinct = np.unique(values)
        return cls.of(distinct.tolist(), np.searchsorted(distinct, values))


Columns = tuple[dict[str, np.ndarray], dict[str, Categories]]
Loader = Callable[[Sequence[str], Sequence[str]], Columns]  # (headers of numbers, headers of names)


@dataclass(frozen=True)
class Table:
    format: str
    headers: tuple[str, ...]
    load: Loader
    dialect: Dialect
    pixel_size: tuple[float, ...] | None = None  # nm, along x, y and perhaps z
    missing_side_file: str | None = None  # why a pixel size that the format promises is not there
    channel_labels: Mapping[str, str] = field(default_factory=dict)  # by channel number
    sample_column: str | None = None  # where the format itself holds many samples
    simulated: bool = False
    notes: Sequence[str] = ()
    hash_rows: Callable[[Sequence[str]], np.ndarray] | None = None  # of these columns, where `load` is too strict
    # A Sample, in memory or as `write_samples` stored it, has settled these already.
    history: History | None = None
    channel_names: tuple[str, ...] = ()
    outline: bytes | None = None
    file_scale: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def from_arrays(cls, format: str, columns: Mapping[str, Any]) -> Table:
        """From one array for each header. A header such as "x [nm]" states its unit."""
        headers = tuple(columns)
        return cls(format, headers, array_loader(columns.__getitem__), dialect_of(headers))


def array_loader(column: Callable[[str], Any]) -> Loader:
    """Load from a function that gives one column as an array."""

    def load(numbers: Sequence[str], names: Sequence[str]) -> Columns:
        arrays = {header: np.asarray(column(header)).ravel() for header in {*numbers, *names}}
        if len({len(array) for array in arrays.values()}) > 1:
            raise InputError("has columns of different lengths. Export it again.")
        return {h: arrays[h] for h in numbers}, {h: Categories.of_array(arrays[h]) for h in names}

    return load


def decode_table(headers: tuple[str, ...], load: Loader, meta: Mapping[str, Any]) -> Table:
    """The program DECODE states its unit and pixel alike in HDF5 and in CSV."""
    unit = parse_unit(category_name(meta.get("xy_unit")))
    stated = np.ravel(meta.get("px_size", ()))
    known = stated.dtype.kind in "iuf" and stated.size and np.all(stated > 0)
    sides = tuple(np.resize(stated, max(stated.size, 2)).tolist()) if known else ()
    # DECODE scales z only where the pixel has a third side.
    dialect = replace(DECODE, unit=unit, z_unit=unit if len(sides) == 3 else "nm")
    return Table(dialect.name, headers, load, dialect, sides or None)


def category_name(value: object) -> str:
    """Programs write channel 1 as 1, 1.0, '1,00' or 1.000e+00."""
    if value is None or value != value:
        return ""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if re.fullmatch(r"\s*-?\d\.\d+[eE][+-]\d+\s*", text):
        text = str(float(text))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(text.split()))


def natural_order(name: str) -> tuple[bool, int, str]:
    """Sorts 2 before 10, and numbers before words."""
    is_number = name.removeprefix("-").isdecimal()
    return not is_number, int(name) if is_number else 0, name


def check_size(rows: int) -> None:
    if rows > MAX_LOCALIZATIONS:
        raise InputError(
            f"holds about {rows:,} localizations, and the limit is {MAX_LOCALIZATIONS:,} per file. "
            "Export it in several regions."
        )


def describe_failure(path: Path | str, error: Exception) -> str:
    """Parsers raise all kinds of errors on damaged files, so callers catch any and pass it here."""
    if isinstance(error, InputError):
        return f"{path} {error}"
    if isinstance(error, FileNotFoundError | PermissionError):
        return f"{path} cannot be opened ({error.strerror or error}). Check its path and permissions."
    if isinstance(error, MemoryError):
        return f"{path} does not fit in memory. Export it in several regions."
    cause = " ".join(str(error).split())[:200] or type(error).__name__
    return f"{path} is damaged or not in the format it seems to be ({cause}). Copy or export it again."

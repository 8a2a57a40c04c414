"""The formats that are stored as HDF5: Picasso, SMAP, DECODE, storm-analysis, PYME, and tables of pandas or MATLAB."""

import json
import math
import pickletools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import yaml

from clusternet_ray.errors import InputError
from clusternet_ray.readers.archives import SMALL_BYTES
from clusternet_ray.readers.arrays import column_table, columns_among, fields_of, only_table
from clusternet_ray.readers.columns import AXES, PICASSO, PYME, SMAP, STORM_ANALYSIS, has_coordinates
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table, array_loader, check_size, decode_table

_PYME_TABLES = ("Localizations", "FitResults")  # the first has been through the user's corrections
_FRAME_GROUP = re.compile(r"fr_(\d+)")
_MOST_COMPRESSION = 1100  # zlib's own limit
_DEEPEST_TABLE = 3  # groups below the root


@contextmanager
def read_picasso(path: Path, options: ReadOptions) -> Iterator[Table]:
    """`/locs` in camera pixels, with z in nm. The pixel size is in the YAML file beside it, or inside."""
    with h5py.File(path, "r", locking=False) as file:
        size, missing = None, None
        try:
            size = _pixel_size(path, file)
        except InputError as error:
            missing = str(error)
        table = _table_of(file["locs"])
        if table is None:
            raise InputError("has a /locs that is not a Picasso table. Save it again from Picasso.")
        sides = (size, size) if size else None
        yield replace(table, format="Picasso", dialect=PICASSO, pixel_size=sides, missing_side_file=missing)


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Any other HDF5 file."""
    with h5py.File(path, "r", locking=False) as file:
        if "movie_l" in file.attrs or any(map(_FRAME_GROUP.fullmatch, file)):
            yield _storm_analysis_table(file)
            return
        tables = dict(_tables_in(file, _DEEPEST_TABLE))
        for name in _PYME_TABLES:
            own = tables.get(f"/{name}")
            if own and ("MetaData" in file or "tIndex" in own.headers):
                yield replace(own, format=PYME.name, dialect=PYME)
                return
        table = only_table(tables, options)
        if table is None or not (options.x or has_coordinates(table.headers, options) or len(table.headers) > 1):
            raise InputError("is an HDF5 file without a table of x and y. Export them as a CSV table.")
        yield table


def matlab_variables(path: Path) -> dict[str, Any]:
    """The numbers in a file of version 7.3 or later, with structs as dictionaries."""

    def contents(group: h5py.Group, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, member in _members(group).items():
            if isinstance(member, h5py.Group) and depth and not name.startswith("#"):  # "#refs#" is MATLAB's own
                found[name] = contents(member, depth - 1)
            elif (
                isinstance(member, h5py.Dataset) and member.dtype.kind in "biuf" and "MATLAB_empty" not in member.attrs
            ):
                found[name] = np.transpose(_stored(member)[()])
        return found

    with h5py.File(path, "r", locking=False) as file:
        return contents(file, _DEEPEST_TABLE)


def _stored(dataset: h5py.Dataset) -> h5py.Dataset:
    """A tiny file can declare any size."""
    if dataset.nbytes > max(SMALL_BYTES, _MOST_COMPRESSION * dataset.id.get_storage_size()):
        raise InputError(f"declares far more numbers in {dataset.name} than it holds. Copy or export it again.")
    return dataset


def _tables_in(group: h5py.Group, depth: int) -> Iterator[tuple[str, Table]]:
    if table := _table_of(group):
        yield group.name, table
    if "pandas_type" in group.attrs:
        return
    for member in _members(group).values():
        if isinstance(member, h5py.Group) and depth:
            yield from _tables_in(member, depth - 1)
        elif isinstance(member, h5py.Dataset) and (table := _table_of(member)):
            yield member.name, table


def _members(group: h5py.Group) -> dict[str, Any]:
    """Without links, which could lead into other files."""
    return {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}


def _table_of(node: h5py.Group | h5py.Dataset) -> Table | None:
    """A dataset with fields, a data frame of pandas, or a group with a dataset for each column."""
    if isinstance(node, h5py.Dataset):
        if not node.dtype.names:
            return None
        check_size(node.size)
        _stored(node)
        if any(node.dtype[name].names for name in node.dtype.names):
            return column_table("HDF5", fields_of(node[:]))
        table = Table.from_arrays("HDF5", dict.fromkeys(node.dtype.names))
        return replace(table, load=array_loader(node.__getitem__))
    if "pandas_type" in node.attrs:
        return Table.from_arrays("pandas HDF5", _pandas_columns(node))
    datasets = {name: own for name, own in _members(node).items() if isinstance(own, h5py.Dataset) and own.shape}
    return column_table("HDF5", datasets) if columns_among(datasets) else None


def _pandas_columns(frame: h5py.Group) -> dict[str, np.ndarray]:
    """pandas keeps the columns of one type together, in a block. Reading them with pandas would need pickle."""
    blocks = []
    if "table" in frame:
        table = frame["table"]
        check_size(table.size)
        for field in table.dtype.names[1:]:  # after the index
            pickled = bytes(table.attrs[f"{field}_kind"])
            names = [text for code, text, _ in pickletools.genops(pickled) if "UNICODE" in code.name]
            blocks.append((names, table[field].reshape(len(table), len(names))))
    else:
        for number in range(int(frame.attrs.get("nblocks", 0))):
            values, names = frame[f"block{number}_values"], frame[f"block{number}_items"][:]
            if "shape" in values.attrs:  # an empty frame holds one dummy value
                blocks.append(([name.decode() for name in names], np.empty((0, len(names)))))
            elif values.dtype.kind in "biuf" and names.dtype.kind == "S":
                check_size(len(values))
                blocks.append(([name.decode() for name in names], values[:]))
    return {str(name): column for names, values in blocks for name, column in zip(names, values.T, strict=True)}


def _storm_analysis_table(file: h5py.File) -> Table:
    """A group for each frame. Its attributes hold the drift, which is yet to be added."""
    numbered = sorted((int(match[1]), match[0]) for match in map(_FRAME_GROUP.fullmatch, file) if match)
    frames = {number: group for number, group in ((number, file[name]) for number, name in numbered) if "x" in group}
    sizes = [len(group["x"]) for group in frames.values()]
    check_size(sum(sizes))

    def column(header: str) -> np.ndarray:
        if header == "frame" or not frames:
            return np.repeat(list(frames), sizes)
        shift = f"d{header}" if header in AXES else ""
        return np.concatenate([own[header][:] + (own.attrs.get(shift, 0) if shift else 0) for own in frames.values()])

    headers = (*next(iter(frames.values()), ("x", "y")), "frame")
    side = float(file.attrs.get("pixel_size", 0))
    return Table(STORM_ANALYSIS.name, headers, array_loader(column), STORM_ANALYSIS, (side, side) if side > 0 else None)


def _pixel_size(path: Path, file: h5py.File) -> float:
    """Each processing step appends a document, so the last word counts. As in Picasso, the side file goes first."""
    side = next(filter(Path.is_file, map(path.with_suffix, (".yaml", ".yml", ".YAML"))), None)
    if side is None and "metadata" not in file:  # Picasso writes that copy since version 0.11
        raise InputError(f"its side file {path.with_suffix('.yaml').name} is missing")
    source = f"its side file {side.name}" if side else "its /metadata"
    try:
        # BaseLoader reads past the Python tags that some versions write, without running them.
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        documents = list(yaml.load_all(side.read_bytes(), loader) if side else json.loads(file["metadata"][()]))
        sizes = [
            float(document[key])
            for key in ("Camera.Pixelsize", "Pixelsize")
            for document in documents
            if isinstance(document, dict) and key in document
        ]
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source} is damaged") from error
    if not sizes or not 0 < sizes[-1] < math.inf:
        raise InputError(f"{source} gives no Pixelsize")
    return sizes[-1]


@contextmanager
def read_smap(path: Path, options: ReadOptions) -> Iterator[Table]:
    """A MATLAB 7.3 file with one array per column under `saveloc/loc`."""
    with h5py.File(path, "r", locking=False) as file:
        # MATLAB stores an empty array as its shape, with a flag.
        arrays = {name: array for name, array in file["saveloc/loc"].items() if isinstance(array, h5py.Dataset)}
        yield smap_table({name: array for name, array in arrays.items() if not array.attrs.get("MATLAB_empty")})


def smap_table(arrays: Mapping[str, Any]) -> Table:
    check_size(max((array.size for array in arrays.values()), default=0))
    columns: dict[str, Any] = {"xnm": [], "ynm": []} | {name: array for name, array in arrays.items() if array.size}
    return Table(SMAP.name, tuple(columns), array_loader(columns.__getitem__), SMAP)


@contextmanager
def read_decode(path: Path, options: ReadOptions) -> Iterator[Table]:
    """`data/xyz`, with its unit and pixel in `meta`."""
    with h5py.File(path, "r", locking=False) as file:
        check_size(len(file["data/xyz"]))
        columns: dict[str, tuple[h5py.Dataset, int | None]] = {}  # with their place in an array of several
        for name, array in file["data"].items():
            if array.ndim == 1:
                columns[name] = array, None
            elif array.ndim == 2 and name.startswith("xyz"):
                for place, axis in enumerate(AXES[: array.shape[1]]):
                    columns[axis + name.removeprefix("xyz")] = array, place

        def column(header: str) -> Any:
            array, place = columns[header]
            return array[:] if place is None else array[:, place]

        yield decode_table(tuple(columns), array_loader(column), file["meta"].attrs if "meta" in file else {})

"""The formats that are stored as HDF5: Picasso, SMAP and DECODE."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import yaml

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import AXES, PICASSO, SMAP
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table, array_loader, check_size, decode_table


@contextmanager
def read_picasso(path: Path, options: ReadOptions) -> Iterator[Table]:
    """`/locs` in camera pixels, with z in nm. The pixel size is in the YAML file beside it, or inside."""
    with h5py.File(path, "r", locking=False) as file:
        size, missing = None, None
        try:
            size = _pixel_size(path, file)
        except InputError as error:
            missing = str(error)
        locs = file["locs"]
        if not isinstance(locs, h5py.Dataset) or not locs.dtype.names:
            raise InputError("has a /locs that is not a Picasso table. Save it again from Picasso.")
        check_size(locs.size)
        load = array_loader(lambda header: locs[header])
        yield Table("Picasso", locs.dtype.names, load, PICASSO, (size, size) if size else None, missing)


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

"""SMAP: a MATLAB file with one array per column under `saveloc/loc`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from clusternet_ray.readers.columns import SMAP
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table, array_loader, check_size


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with h5py.File(path, "r", locking=False) as file:
        # MATLAB stores an empty array as its shape, with a flag.
        arrays = {name: array for name, array in file["saveloc/loc"].items() if isinstance(array, h5py.Dataset)}
        yield smap_table({name: array for name, array in arrays.items() if not array.attrs.get("MATLAB_empty")})


def smap_table(arrays: Mapping[str, Any]) -> Table:
    check_size(max((array.size for array in arrays.values()), default=0))
    columns: dict[str, Any] = {"xnm": [], "ynm": []} | {name: array for name, array in arrays.items() if array.size}
    return Table(SMAP.name, tuple(columns), array_loader(columns.__getitem__), SMAP)

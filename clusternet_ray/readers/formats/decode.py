"""DECODE: HDF5 `data/xyz` with its unit and pixel in `meta`, or CSV with both as JSON in its third line."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import AXES, Dialect, parse_unit
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Loader, Table, array_loader, category_name, check_size

_DIALECT = Dialect("DECODE", spellings={"precision": "xsig+ysig", "precision_z": "zsig"})


def read(path: Path, options: ReadOptions) -> AbstractContextManager[Table]:
    return _read_hdf5(path) if h5py.is_hdf5(path) else _read_csv(path, options)


@contextmanager
def _read_hdf5(path: Path) -> Iterator[Table]:
    with h5py.File(path, "r", locking=False) as file:
        check_size(len(file["data/xyz"]))
        columns: dict[str, tuple[h5py.Dataset, tuple[int, ...]]] = {}
        for name, array in file["data"].items():
            if array.ndim == 1:
                columns[name] = array, ()
            elif array.ndim == 2 and name.startswith("xyz"):
                columns |= {axis + name[3:]: (array, (i,)) for i, axis in enumerate(AXES[: array.shape[1]])}
        load = array_loader(lambda header: columns[header][0][:, *columns[header][1]])
        yield _table(tuple(columns), load, file["meta"].attrs if "meta" in file else {})


@contextmanager
def _read_csv(path: Path, options: ReadOptions) -> Iterator[Table]:
    from clusternet_ray.readers.delimited import open_text
    from clusternet_ray.readers.formats.text import text_table  # Polars is slow to import

    with open_text(path) as text:
        try:
            meta = dict(json.loads(text.head[2].lstrip("# ")))
        except (IndexError, ValueError, TypeError) as error:
            raise InputError("has a damaged DECODE header, so its unit is lost. Export it again.") from error
        table = text_table(text, options)
        yield replace(_table(table.headers, table.load, meta), hash_rows=table.hash_rows)


def _table(headers: tuple[str, ...], load: Loader, meta: Mapping[str, Any]) -> Table:
    unit = parse_unit(category_name(meta.get("xy_unit")))
    stated = np.ravel(meta.get("px_size", ()))
    known = stated.dtype.kind in "iuf" and stated.size and np.all(stated > 0)
    sides = tuple(np.resize(stated, max(stated.size, 2)).tolist()) if known else ()
    # DECODE scales z only where the pixel has a third side.
    dialect = replace(_DIALECT, unit=unit, z_unit=unit if len(sides) == 3 else "nm")
    return Table(dialect.name, headers, load, dialect, sides or None)

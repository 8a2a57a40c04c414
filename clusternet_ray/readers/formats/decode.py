"""DECODE: HDF5 `data/xyz`, with the lateral unit and the pixel's two sides in `meta`. z is in nm."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.tables.table import Table, array_loader, category_name, check_size
from clusternet_ray.readers.tables.vocabulary import AXES, Dialect, parse_unit

_SPELLINGS = {"precision": "xsig+ysig", "precision_z": "zsig"}


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with h5py.File(path, "r", locking=False) as file:
        check_size(len(file["data/xyz"]))
        columns: dict[str, tuple[h5py.Dataset, tuple[int, ...]]] = {}
        for name, array in file["data"].items():
            if array.ndim == 1:
                columns[name] = array, ()
            elif array.ndim == 2 and name.startswith("xyz"):
                columns |= {axis + name[3:]: (array, (i,)) for i, axis in enumerate(AXES[: array.shape[1]])}
        meta = file["meta"].attrs if "meta" in file else {}
        unit = parse_unit(category_name(meta.get("xy_unit")))
        sides = meta.get("px_size")
        known = isinstance(sides, np.ndarray | np.number) and sides.size and np.all(sides > 0)
        yield Table(
            "DECODE",
            tuple(columns),
            array_loader(lambda header: columns[header][0][:, *columns[header][1]]),
            Dialect("DECODE", unit=unit, z_unit="nm", spellings=_SPELLINGS),
            tuple(np.resize(np.asarray(sides), 2).tolist()) if known else None,
        )

"""Picasso: HDF5 `/locs` in camera pixels, with z in nm, and the pixel size in a YAML file of the same name."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import yaml

from clusternet_ray.errors import InputError
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.tables.table import Table, array_loader, check_size
from clusternet_ray.readers.tables.vocabulary import PICASSO


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    size, missing = None, None
    try:
        size = _pixel_size(path)
    except InputError as error:
        missing = str(error)
    with h5py.File(path, "r", locking=False) as file:
        locs = file["locs"]
        if not isinstance(locs, h5py.Dataset) or not locs.dtype.names:
            raise InputError("has a /locs that is not a Picasso table. Save it again from Picasso.")
        check_size(locs.size)
        load = array_loader(lambda header: locs[header])
        yield Table("Picasso", locs.dtype.names, load, PICASSO, (size, size) if size else None, missing)


def _pixel_size(path: Path) -> float:
    """Each processing step appends a document, so the last word counts."""
    side = next(filter(Path.is_file, map(path.with_suffix, (".yaml", ".yml", ".YAML"))), None)
    if side is None:
        raise InputError(f"its side file {path.with_suffix('.yaml').name} is missing")
    try:
        # BaseLoader reads past the Python tags that some versions write, without running them.
        documents = list(yaml.load_all(side.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        sizes = [
            float(document[key])
            for key in ("Camera.Pixelsize", "Pixelsize")
            for document in documents
            if isinstance(document, dict) and key in document
        ]
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"its side file {side.name} is damaged") from error
    if not sizes or not 0 < sizes[-1] < math.inf:
        raise InputError(f"its side file {side.name} gives no Pixelsize")
    return sizes[-1]

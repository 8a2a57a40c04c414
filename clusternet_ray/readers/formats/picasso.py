"""Picasso: HDF5 `/locs` in camera pixels, with z in nm. The pixel size is in the YAML file beside it, or inside."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import yaml

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import PICASSO
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table, array_loader, check_size


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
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

"""MATLAB files before 7.3: the published Digits and Letters, with many particles each, and older SMAP files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.io

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import AXES, Dialect
from clusternet_ray.readers.hdf5 import smap_table
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table, array_loader, check_size

_PARTICLES = ("Particles", "particles")


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    name = _variable(path)
    if name is None:
        raise InputError(
            "is a MATLAB file with neither SMAP's 'saveloc' nor 'Particles' (saved with -v7). "
            "Export x and y as a CSV table."
        )
    content = scipy.io.loadmat(path, variable_names=[name])[name]
    if name in _PARTICLES:
        # The file states no unit. The published ones are in pixels, but others of this layout are in nm.
        yield _particle_table(content, Dialect("MATLAB particles", unit=options.unit or "px"))
    else:
        loc = content["loc"].item()
        yield smap_table({column: loc[column].item() for column in loc.dtype.names})


def label(path: Path) -> str | None:
    """Particles come as one file per class."""
    return path.stem if _variable(path) in _PARTICLES else None


def _variable(path: Path) -> str | None:
    if scipy.io.matlab.matfile_version(path)[0] > 1:
        return None
    return next((name for name, _, _ in scipy.io.whosmat(path) if name in (*_PARTICLES, "saveloc")), None)


def _particle_table(particles: np.ndarray, dialect: Dialect) -> Table:
    clouds = [_positions(particle) for particle in particles.ravel()]
    sizes = [len(cloud) for cloud in clouds]
    check_size(sum(sizes))
    points = np.concatenate([cloud for cloud in clouds if len(cloud)] or [np.empty((0, 2))])
    if points.shape[1] not in (2, 3):
        raise InputError(f"has particles with {points.shape[1]} columns, not x and y. Export them as CSV tables.")
    columns = dict(zip(AXES, points.T, strict=False)) | {"particle": np.repeat(np.arange(len(clouds)), sizes)}
    notes = (f"left out {sizes.count(0):,} particles without localizations",) if 0 in sizes else ()
    load = array_loader(columns.__getitem__)
    return Table(dialect.name, tuple(columns), load, dialect, sample_column="particle", notes=notes)


def _positions(particle: np.ndarray) -> np.ndarray:
    """The N × 2 array inside a particle's cells and structs: the field `points` or `coords`, or else the first."""
    while particle.dtype.names or particle.dtype == object:
        fields = sorted(particle.dtype.names or (), key=lambda name: (name != "points", name != "coords"))
        particle = particle[fields[0]] if fields else particle.flat[0]
    return particle

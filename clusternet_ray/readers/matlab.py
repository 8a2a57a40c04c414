"""MATLAB files: the published Digits and Letters, older SMAP files, MINFLUX, and anyone's x and y."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from clusternet_ray.errors import InputError
from clusternet_ray.readers.arrays import column_table, matrix_table, minflux_table, only_table
from clusternet_ray.readers.columns import AXES, Dialect, has_coordinates
from clusternet_ray.readers.hdf5 import matlab_variables, smap_table
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table, array_loader, check_size

_PARTICLES = ("Particles", "particles")
_ELEMENT = "element of the struct"


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    if scipy.io.matlab.matfile_version(path)[0] > 1:
        yield _table_among(matlab_variables(path), options)
        return
    name = _variable(path)
    if name is None:
        content = scipy.io.loadmat(path)
        yield _table_among({key: _plain(own) for key, own in content.items() if not key.startswith("__")}, options)
        return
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


def _table_among(variables: dict[str, Any], options: ReadOptions) -> Table:
    """From the variables themselves, from the one struct that has x and y, or from the only matrix."""
    structs = dict(_structs("its variables", variables))
    if minflux := next(filter(None, map(minflux_table, structs.values())), None):
        return minflux
    tables = {}
    for name, fields in structs.items():
        found = column_table("MATLAB", {field: own for field, own in fields.items() if not isinstance(own, dict)})
        tables[name] = replace(found, sample_column=_ELEMENT if _ELEMENT in found.headers else None)
    table = only_table(tables, options)
    matrices = [
        own for own in variables.values() if isinstance(own, np.ndarray) and own.ndim == 2 and min(own.shape) > 1
    ]
    if len(matrices) == 1 and not (table and has_coordinates(table.headers, options)):
        return matrix_table("MATLAB", matrices[0])
    if table and len(table.headers) > 1:
        return table
    raise InputError(
        "is a MATLAB file without x and y as vectors or as the fields of a struct. A MATLAB table or object can be "
        "read only by MATLAB, so export it with writetable."
    )


def _structs(name: str, fields: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield name, fields
    for field, value in fields.items():
        if isinstance(value, dict):
            yield from _structs(field if name == "its variables" else f"{name}.{field}", value)


def _plain(value: Any) -> Any:
    """Structs as dictionaries. In an array of structs, each element is a localization or a sample."""
    if not isinstance(value, np.ndarray) or isinstance(value, scipy.io.matlab.MatlabOpaque):
        return None
    if not value.dtype.names:
        return value
    elements = value.ravel()
    if len(elements) == 1:
        return {name: _plain(elements[0][name]) for name in value.dtype.names}
    fields = {
        name: [np.ravel(own) for own in elements[name]]
        for name in value.dtype.names
        if len(elements) and all(getattr(own, "dtype", np.dtype(object)).kind in "biuf" for own in elements[name])
    }
    joined = {name: np.concatenate(parts) for name, parts in fields.items()}
    sizes = next(([len(part) for part in parts] for name, parts in fields.items() if name.lower() == "x"), [])
    return joined | ({_ELEMENT: np.repeat(np.arange(1, len(sizes) + 1), sizes)} if max(sizes, default=0) > 1 else {})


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

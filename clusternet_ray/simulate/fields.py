"""Fields of view, in which a patient's simulated cells lie side by side."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import shapely

from clusternet_ray.samples import Sample

OUTLINE_PIXEL_NM = 100


def fields_of(cells: Iterable[Sample]) -> Iterator[tuple[Sample, list[np.ndarray]]]:
    """Each patient's field, and the (corners, 2) outlines of its cells in pixels."""
    for patient, own in groupby(cells, lambda cell: str(cell.group)):
        yield _field(patient, list(own))


def _field(name: str, cells: list[Sample]) -> tuple[Sample, list[np.ndarray]]:
    pitch, columns = 1.2 * max(np.ptp(cell.points[:, :2]) for cell in cells), int(np.ceil(np.sqrt(len(cells))))
    placed, outlines = [], []
    for number, cell in enumerate(cells):
        points = cell.points.copy()
        points[:, :2] += pitch * (np.array(divmod(number, columns)) + 0.1) - points[:, :2].min(axis=0)
        hull = shapely.multipoints(points[:, :2] / OUTLINE_PIXEL_NM).convex_hull
        outlines.append(np.array(hull.buffer(0.5, quad_segs=1).exterior.coords))
        placed.append(points)
    channels = [cell.channels for cell in cells if cell.channels is not None]
    joined = np.concatenate(channels) if channels else None
    return replace(cells[0], name=name, points=np.concatenate(placed), channels=joined), outlines

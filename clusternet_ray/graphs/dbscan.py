"""DBSCAN on a grid, in memory that grows with the localizations and not with their neighbour pairs."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from clusternet_ray.errors import InputError
from clusternet_ray.graphs.features import GYRATION
from clusternet_ray.graphs.graphset import GraphSet
from clusternet_ray.settings import setting

MAX_PAIRS = 10_000_000_000  # candidate pairs per sample: about half a minute


@dataclass(frozen=True)
class Dbscan:
    eps: float = setting(
        50.0, "Neighbourhood radius ε, in nm, or in the files' own unit if they give none.", 1e-12, 1e9
    )
    min_points: int = setting(5, "Localizations within ε, itself included, that make one a core point.", 1, 10_000)

    def __call__(self, points: np.ndarray, seed: int) -> np.ndarray:
        low = points[:, :2].min(axis=0)
        side = max(self.eps, float((points[:, :2] - low).max()) / 1e9)  # keeps cell numbers within int64
        column, row = ((points[:, :2] - low) / side).astype(np.int64).T
        height = int(row.max()) + 3
        cells = column * height + row
        order = np.argsort(cells)
        reach = _reach(cells[order], height)
        if (pairs := int((reach[:, :, 1] - reach[:, :, 0]).sum())) > MAX_PAIRS:
            raise InputError(
                f"eps = {self.eps:g} makes {pairs:.1e} neighbour pairs, and the limit is {MAX_PAIRS:.0e}. The sample "
                f"is {np.ptp(points[:, 0]):g} wide: is eps in the same unit?"
            )
        padded = np.zeros((len(points), 3))
        padded[:, : points.shape[1]] = points[order]
        labels = np.empty(len(points), np.int32)
        labels[order] = _dbscan(padded, reach, self.eps**2, self.min_points)
        return labels

    def check_result(self, training: GraphSet) -> None:
        if not training.sizes.any():
            raise InputError(f"eps = {self.eps:g} leaves no training sample with a cluster. Is it in the data's unit?")
        radius = np.median(training.features[:, GYRATION]) ** 0.5
        is_whole_sample = np.median(np.abs(training.centres)) < 1e-6 * radius  # its centre is then the sample's
        if (training.sizes == 1).all() and is_whole_sample and self.eps > radius:
            raise InputError(
                f"eps = {self.eps:g} merges every sample into one cluster, since their radius is about {radius:.3g}. "
                "Give eps in the data's unit."
            )


@njit(cache=True, nogil=True)
def _reach(cells: np.ndarray, height: int) -> np.ndarray:
    """For each point, three runs of the sorted points that cover its own and the eight adjacent cells."""
    reach = np.empty((len(cells), 3, 2), np.int32)
    for run, columns in enumerate((0, -1, 1)):
        start = stop = 0
        for i in range(len(cells)):
            middle = cells[i] + columns * height
            while start < len(cells) and cells[start] < middle - 1:
                start += 1
            while stop < len(cells) and cells[stop] <= middle + 1:
                stop += 1
            reach[i, run, 0], reach[i, run, 1] = start, stop
    return reach


@njit(cache=True, nogil=True)
def _dbscan(points: np.ndarray, reach: np.ndarray, limit: float, min_points: int) -> np.ndarray:
    count = len(points)
    core = np.zeros(count, np.bool_)
    for i in range(count):
        found = 0
        for run in range(3):
            for j in range(reach[i, run, 0], reach[i, run, 1]):
                found += _distance(points, i, j) <= limit
                if found >= min_points:
                    break
        core[i] = found >= min_points

    labels = np.full(count, -1, np.int32)
    waiting = core.copy()
    stack = np.empty(count, np.int64)
    clusters = 0
    for first in range(count):
        if not waiting[first]:
            continue
        waiting[first], stack[0], size = False, first, 1
        while size:
            size -= 1
            i = stack[size]
            labels[i] = clusters
            for run in range(3):
                for j in range(np.uint32(reach[i, run, 0]), np.uint32(reach[i, run, 1])):
                    if waiting[j] and _distance(points, i, j) <= limit:
                        waiting[j], stack[size] = False, j
                        size += 1
        clusters += 1

    # A border point joins its nearest core point, so the order of the file's rows does not matter.
    for i in range(count):
        if not core[i]:
            nearest = limit
            for run in range(3):
                for j in range(reach[i, run, 0], reach[i, run, 1]):
                    if core[j] and _distance(points, i, j) <= nearest:
                        nearest, labels[i] = _distance(points, i, j), labels[j]
    return labels


@njit(cache=True, nogil=True, inline="always")
def _distance(points: np.ndarray, i: int, j: int) -> float:
    return (points[i, 0] - points[j, 0]) ** 2 + (points[i, 1] - points[j, 1]) ** 2 + (points[i, 2] - points[j, 2]) ** 2

"""What every clustering is, and our two: k-means and DBSCAN. Plug-ins add more."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numba import njit

from clusternet_ray.errors import InputError
from clusternet_ray.graphs.features import GYRATION
from clusternet_ray.graphs.graphset import GraphSet
from clusternet_ray.settings import LENGTH, setting

MAX_ITERATIONS = 300
TOLERANCE = 1e-4  # of the mean variance
BLOCK = 512  # points that stay in the processor's first cache while all centres pass by

MAX_PAIRS = 10_000_000_000  # candidate pairs per sample: about half a minute


class Clustering(ABC):
    """A frozen dataclass whose fields are made with `setting`."""

    title: ClassVar[str]  # for the report, in "each sample was clustered with ..."
    allows_thinning: ClassVar[bool] = False  # whether a random part of the localizations gives much the same clusters

    @abstractmethod
    def __call__(self, points: np.ndarray, seed: int) -> np.ndarray:
        """The cluster number, from 0, of each of the centred (localizations, dimensions) points. Noise is -1."""

    def check_result(self, training: GraphSet) -> None:
        """Raise InputError, naming the setting to change, if there is nothing to learn from these graphs."""
        if not training.sizes.any():
            raise InputError(f"{self} leaves no training sample with a cluster. Change its settings.")


@dataclass(frozen=True)
class KMeans(Clustering):
    """As scikit-learn does it (greedy k-means++, then Lloyd), without its millisecond of overhead per call."""

    title = "k-means"
    allows_thinning = True

    k: int = setting(12, "Clusters per sample.", 1, 4096, unit="clusters per sample")

    def __call__(self, points: np.ndarray, seed: int) -> np.ndarray:
        return _kmeans(points, self.k, seed)

    def check_result(self, training: GraphSet) -> None:
        if not training.sizes.any():
            raise InputError(f"k = {self.k} leaves no training sample with a cluster of three localizations. Lower it.")


@njit(cache=True, nogil=True)
def _kmeans(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    count, dimensions = points.shape
    squares = 0.0
    for i in range(count):
        for axis in range(dimensions):
            squares += points[i, axis] ** 2
    # Unit variance makes the result the same in any unit; one row per axis lets the loops below vectorise.
    scale = np.sqrt(count * dimensions / squares) if squares > 0 else 1.0
    axes = np.zeros((3, count), np.float32)
    for i in range(count):
        for axis in range(dimensions):
            axes[axis, i] = points[i, axis] * scale

    centres = _first_centres(axes, min(k, count), seed)
    labels = np.zeros(count, np.int32)
    distances = np.empty(BLOCK, np.float32)
    shift = np.inf
    for _ in range(MAX_ITERATIONS):
        for start in range(0, count, BLOCK):
            block = slice(start, start + BLOCK)
            _assign(axes[0, block], axes[1, block], axes[2, block], centres, labels[block], distances)
        if shift <= TOLERANCE:
            break
        shift = _move_centres(axes, labels, centres)
    return labels


@njit(cache=True, nogil=True)
def _first_centres(axes: np.ndarray, k: int, seed: int) -> np.ndarray:
    np.random.seed(seed)
    count = axes.shape[1]
    centres = np.empty((k, 3), np.float32)
    nearest = np.full(count, np.float32(1e30))
    trial, best = np.empty_like(nearest), np.empty_like(nearest)
    cumulative = np.empty(count)
    for centre in range(k):
        total = 0.0
        for i in range(count):
            total += nearest[i]
            cumulative[i] = total
        if total == 0:  # fewer distinct points than k
            return centres[:centre]
        lowest = np.inf
        for _ in range(2 + int(np.log(k)) if centre else 1):
            candidate = min(int(np.searchsorted(cumulative, np.random.random() * total)), count - 1)
            potential = _potential(axes[0], axes[1], axes[2], candidate, nearest, trial)
            if potential < lowest:
                lowest, trial, best = potential, best, trial
                for axis in range(3):
                    centres[centre, axis] = axes[axis, candidate]
        nearest, best = best, nearest
    return centres


@njit(cache=True, nogil=True, fastmath=True)
def _potential(x: np.ndarray, y: np.ndarray, z: np.ndarray, new: int, nearest: np.ndarray, out: np.ndarray) -> float:
    total = 0.0
    cx, cy, cz = x[new], y[new], z[new]
    for i in range(len(x)):
        distance = min((x[i] - cx) ** 2 + (y[i] - cy) ** 2 + (z[i] - cz) ** 2, nearest[i])
        out[i] = distance
        total += distance
    return total


@njit(cache=True, nogil=True, fastmath=True)
def _assign(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, centres: np.ndarray, labels: np.ndarray, best: np.ndarray
) -> None:
    best[:] = 1e30
    for centre in range(len(centres)):
        cx, cy, cz, label = centres[centre, 0], centres[centre, 1], centres[centre, 2], np.int32(centre)
        for i in range(len(x)):
            distance = (x[i] - cx) ** 2 + (y[i] - cy) ** 2 + (z[i] - cz) ** 2
            labels[i] = label if distance < best[i] else labels[i]
            best[i] = min(distance, best[i])


@njit(cache=True, nogil=True)
def _move_centres(axes: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> float:
    sums = np.zeros((len(centres), 4))
    for i in range(len(labels)):
        label = np.uint32(labels[i])
        for axis in range(3):
            sums[label, axis] += axes[axis, i]
        sums[label, 3] += 1
    shift = 0.0
    for centre in range(len(centres)):
        if sums[centre, 3]:
            for axis in range(3):
                moved = np.float32(sums[centre, axis] / sums[centre, 3])
                shift += (moved - centres[centre, axis]) ** 2
                centres[centre, axis] = moved
    return shift


@dataclass(frozen=True)
class Dbscan(Clustering):
    """On a grid, in memory that grows with the localizations and not with their neighbour pairs."""

    title = "DBSCAN"

    eps: float = setting(
        50.0, "Neighbourhood radius ε, in nm, or in the files' own unit if they give none.", 1e-12, 1e9, unit=LENGTH
    )
    min_points: int = setting(5, "Localizations within ε, itself included, that make one a core point.", 1, 10_000)

    def __call__(self, points: np.ndarray, seed: int) -> np.ndarray:
        x, y = (axis - axis.min() for axis in points.T[:2])  # NumPy is slow along the rows of so narrow an array
        side = max(self.eps, x.max() / 1e9, y.max() / 1e9)  # keeps cell numbers within int64
        column, row = ((axis / side).astype(np.int64) for axis in (x, y))
        height = int(row.max()) + 3
        cells = column * height + row
        order = np.argsort(cells)
        reach = _reach(cells[order], height)
        pairs = int((reach[:, :, 1] - reach[:, :, 0]).sum())
        if pairs > MAX_PAIRS:
            raise InputError(
                f"eps = {self.eps:g} makes {pairs:.1e} neighbour pairs, and the limit is {MAX_PAIRS:.0e}. The sample "
                f"is {np.ptp(points[:, 0]):g} wide: is eps in the same unit?"
            )
        padded = np.zeros((len(points), 3))
        padded[:, : points.shape[1]] = points.take(order, axis=0)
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

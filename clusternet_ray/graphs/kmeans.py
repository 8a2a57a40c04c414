"""k-means as scikit-learn does it (greedy k-means++, then Lloyd), without its millisecond of overhead per call."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from clusternet_ray.errors import InputError
from clusternet_ray.graphs.graphset import GraphSet
from clusternet_ray.settings import setting

MAX_ITERATIONS = 300
TOLERANCE = 1e-4  # of the mean variance
BLOCK = 512  # points that stay in the processor's first cache while all centres pass by


@dataclass(frozen=True)
class KMeans:
    k: int = setting(12, "Clusters per sample.", 1, 4096)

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

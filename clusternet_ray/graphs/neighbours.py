"""Nearest neighbours within many small point sets: among a graph's clusters, and among LocNet's points.

Points are stored in farthest-point order, so level l is simply the first ceil(n / 2^l) points of a cluster.
"""

import numpy as np
from numba import njit

from clusternet_ray.graphs.graphset import runs, starts_of

LEVELS = 3
POINT_NEIGHBOURS = 5
MAX_CLUSTER_POINTS = 2048  # larger clusters are thinned evenly, since farthest-point sampling is quadratic


@njit(cache=True, nogil=True)
def nearest_neighbours(points: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
    """For each point, the `count` nearest others of its own set, nearest first, by their place in that set.

    Set s is `points[starts[s]:starts[s + 1]]`. Where a set is too small, -1 fills the row.
    """
    neighbours = np.full((len(points), count), -1, np.int32)
    distances = np.empty(count)
    for s in range(len(starts) - 1):
        members = points[starts[s] : starts[s + 1]]
        order = np.argsort(members[:, 0])
        for rank in range(len(order)):
            i = order[rank]
            row = neighbours[starts[s] + i]
            distances[:] = np.inf
            # Sweep outwards along x until x alone is too far.
            for step in (-1, 1):
                other = rank + step
                while 0 <= other < len(order):
                    j = order[other]
                    distance = (members[i, 0] - members[j, 0]) ** 2
                    if distance > distances[count - 1]:
                        break
                    for axis in range(1, points.shape[1]):
                        distance += (members[i, axis] - members[j, axis]) ** 2
                    slot = count
                    while slot and (distance, j) < (distances[slot - 1], row[slot - 1]):
                        if slot < count:
                            distances[slot], row[slot] = distances[slot - 1], row[slot - 1]
                        slot -= 1
                    if slot < count:
                        distances[slot], row[slot] = distance, j
                    other += step
    return neighbours


def level_sizes(sizes: np.ndarray, level: int) -> np.ndarray:
    return -(-sizes // 2**level)


def point_levels(points: np.ndarray, starts: np.ndarray) -> dict[str, np.ndarray]:
    sizes = np.minimum(np.diff(starts), MAX_CLUSTER_POINTS)
    ordered = points[_farthest_first(points, starts, sizes)]
    neighbours = np.full((len(ordered), LEVELS, POINT_NEIGHBOURS), -1, np.int16)
    for level in range(LEVELS):
        kept = level_sizes(sizes, level)
        rows = runs(starts_of(sizes)[:-1], kept)
        neighbours[rows, level] = nearest_neighbours(ordered[rows], starts_of(kept), POINT_NEIGHBOURS)
    return {"point_counts": sizes, "points": ordered, "point_neighbours": neighbours}


@njit(cache=True, nogil=True)
def _farthest_first(points: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each cluster starts at its first point, the nearest to the sample's centre, which no rotation changes."""
    order = np.empty(sizes.sum(), np.int64)
    filled = 0
    for cluster, size in enumerate(sizes):
        members = starts[cluster] + np.arange(size) * (starts[cluster + 1] - starts[cluster]) // size
        nearest = np.full(size, np.inf)
        chosen = 0
        for _ in range(size):
            last = order[filled] = members[chosen]
            filled += 1
            nearest[chosen], farthest = -1.0, -1.0
            for i in range(size):
                distance = 0.0
                for axis in range(points.shape[1]):
                    distance += (points[members[i], axis] - points[last, axis]) ** 2
                nearest[i] = min(nearest[i], distance)
                if nearest[i] > farthest:
                    chosen, farthest = i, nearest[i]
    return order

"""The perimeters and surfaces of clusters' convex hulls. A call of Qhull costs more than all other features."""

import numpy as np
from numba import njit

LATTICE = 2**16  # steps along each axis; products of three such whole numbers are exact
FLAT = 1e-7  # a cluster's extent along an axis, as a share of its longest


def hull_sizes(points: np.ndarray, starts: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Cluster c is `points[starts[c]:starts[c + 1]]`, and has three points at least. A flat hull has two sides."""
    if points.shape[1] == 2:
        return _perimeters(points, starts)
    return _surfaces(points, starts, np.linalg.eigh(covariances).eigenvectors)


@njit(cache=True, nogil=True)
def _perimeters(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Quickhull: an edge with points outside it is split at the farthest of them."""
    perimeters = np.zeros(len(starts) - 1)
    order = np.arange(len(points))
    for cluster in range(len(perimeters)):
        start, stop = starts[cluster], starts[cluster + 1]
        left = _farthest_from(points, start, start, stop)
        right = _farthest_from(points, left, start, stop)
        chords = [(left, right, left, start, stop)]
        while chords:
            a, b, c, start, stop = chords.pop()
            for tail, head in ((a, b), (b, c)):
                dx, dy = points[head, 0] - points[tail, 0], points[head, 1] - points[tail, 1]
                least = FLAT * (dx * dx + dy * dy)  # rounding must not put a line's own points beside it
                outside, farthest, height = start, -1, least
                for slot in range(start, stop):
                    i = order[slot]
                    cross = dx * (points[i, 1] - points[tail, 1]) - dy * (points[i, 0] - points[tail, 0])
                    order[slot], order[outside] = order[outside], i
                    outside += cross > least
                    if cross > height:
                        farthest, height = i, cross
                if farthest < 0:
                    perimeters[cluster] += np.sqrt(dx * dx + dy * dy)
                else:
                    chords.append((tail, farthest, head, start, outside))
                start = outside
    return perimeters


@njit(cache=True, nogil=True)
def _farthest_from(points: np.ndarray, origin: int, start: int, stop: int) -> int:
    """Among these rows. It is a corner of their hull."""
    farthest, longest = origin, 0.0
    for i in range(start, stop):
        squared = (points[i, 0] - points[origin, 0]) ** 2 + (points[i, 1] - points[origin, 1]) ** 2
        if squared > longest:
            farthest, longest = i, squared
    return farthest


@njit(cache=True, nogil=True)
def _surfaces(points: np.ndarray, starts: np.ndarray, axes: np.ndarray) -> np.ndarray:
    surfaces = np.zeros(len(starts) - 1)
    for cluster in range(len(surfaces)):
        members = points[starts[cluster] : starts[cluster + 1]]
        for a, b, c in _faces(_on_lattice(members, axes[cluster])):
            x, y, z = _normal(members, a, b, c)
            surfaces[cluster] += np.sqrt(x * x + y * y + z * z) / 2
    return surfaces


@njit(cache=True, nogil=True)
def _on_lattice(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Stretched along their principal axes to fill a cube, which leaves the same points at the hull's corners.

    A flat cluster gets a random thickness. Measured on its true points, that hull covers it once from each side.
    """
    turned = np.zeros((3, len(points)))
    for i in range(len(points)):
        for axis in range(3):
            for other in range(3):
                turned[axis, i] += (points[i, other] - points[0, other]) * axes[other, axis]
    lattice, longest = np.empty((len(points), 3)), turned[2].max() - turned[2].min()
    for axis in range(3):
        low, high = turned[axis].min(), turned[axis].max()
        is_flat = high - low <= FLAT * longest
        if is_flat:
            np.random.seed(axis)
        for i in range(len(points)):
            place = np.random.random() if is_flat else (turned[axis, i] - low) / (high - low)
            lattice[i, axis] = np.rint(LATTICE * (place - 0.5))
    return lattice


@njit(cache=True, nogil=True)
def _faces(points: np.ndarray) -> np.ndarray:
    """The hull's triangles. Each point in turn replaces the faces that it sees, by joining up with their rim."""
    order = _outermost_first(points)
    faces, planes = np.empty((2 * len(points), 3), np.int64), np.empty((4, 2 * len(points)))
    _set_face(faces, planes, 0, points, order[0], order[1], order[2])
    _set_face(faces, planes, 1, points, order[0], order[2], order[1])
    count, edges = 2, np.empty((6 * len(points), 2), np.int64)
    for point in order[3:]:
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        seen = 0
        for face in range(count):  # most points see none, and this loop vectorises
            seen += planes[0, face] * x + planes[1, face] * y + planes[2, face] * z > planes[3, face]
        filled, face = 0, count
        while filled < 3 * seen:
            face -= 1
            if planes[0, face] * x + planes[1, face] * y + planes[2, face] * z > planes[3, face]:
                for corner in range(3):
                    edges[filled, 0], edges[filled, 1] = faces[face, corner], faces[face, corner - 2]
                    filled += 1
                count -= 1
                _set_face(faces, planes, face, points, faces[count, 0], faces[count, 1], faces[count, 2])
        for edge in range(filled):
            tail, head, is_rim = edges[edge, 0], edges[edge, 1], True
            for other in range(filled):
                is_rim &= (edges[other, 0] != head) | (edges[other, 1] != tail)
            if is_rim:
                _set_face(faces, planes, count, points, tail, head, point)
                count += 1
    return faces[:count]


@njit(cache=True, nogil=True)
def _outermost_first(points: np.ndarray) -> np.ndarray:
    """So that few faces are made in vain. The first four points span a volume, if there are four."""
    order = np.argsort(-(points[:, 0] ** 2 + points[:, 1] ** 2 + points[:, 2] ** 2))
    for place in range(1, min(4, len(order))):
        for later in range(place, len(order)):
            order[place], order[later] = order[later], order[place]
            if _span(points, order[: place + 1]):
                break
    return order


@njit(cache=True, nogil=True)
def _span(points: np.ndarray, rows: np.ndarray) -> float:
    """Zero if two points coincide, three lie on a line, or four lie in a plane."""
    offset = points[rows[-1]] - points[rows[0]]
    if len(rows) == 2:
        return np.abs(offset).sum()
    x, y, z = _normal(points, rows[0], rows[1], rows[2])
    return abs(x) + abs(y) + abs(z) if len(rows) == 3 else x * offset[0] + y * offset[1] + z * offset[2]


@njit(cache=True, nogil=True, inline="always")
def _set_face(faces: np.ndarray, planes: np.ndarray, face: int, points: np.ndarray, a: int, b: int, c: int) -> None:
    x, y, z = _normal(points, a, b, c)
    faces[face, 0], faces[face, 1], faces[face, 2] = a, b, c
    planes[0, face], planes[1, face], planes[2, face] = x, y, z
    planes[3, face] = x * points[a, 0] + y * points[a, 1] + z * points[a, 2]


@njit(cache=True, nogil=True)
def _normal(points: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    """Twice as long as the triangle's area."""
    ux, uy, uz = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
    vx, vy, vz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx

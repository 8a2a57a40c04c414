"""The handcrafted features of clusters, in the data's own unit."""

import numpy as np
from numba import njit

from clusternet_ray.graphs.hulls import hull_sizes
from clusternet_ray.samples import Layout

FWHM = 2.35  # a Gaussian's full width at half maximum, in standard deviations
THINNEST = 0.01  # density takes every axis as at least this share of the longest, so flat clusters stay finite

NAMES = {
    2: ("count", "gyration", "perimeter", "linearity", "planarity", "length", "area", "density"),
    3: ("count", "gyration", "surface", "linearity", "planarity", "length", "volume", "density",
        "width", "thickness", "depth"),
}  # fmt: skip
COUNT, GYRATION, DENSITY = map(NAMES[2].index, ("count", "gyration", "density"))
RATIOS = ("linearity", "planarity")

RANKS = (1, 3, 8, 16)
PROBES = 32  # localizations per cluster whose distances are measured
SPACING_NAMES = [f"{kind} distance to neighbour {rank}" for kind in ("typical", "spread of") for rank in RANKS]


def feature_names(layout: Layout) -> list[str]:
    return [*NAMES[layout.dimensions], *(f"share of {channel}" for channel in layout.channels)]


def is_magnitude(layout: Layout) -> np.ndarray:
    """Which features span orders of magnitude, unlike ratios and shares."""
    return np.array([name in NAMES[layout.dimensions] and name not in RATIOS for name in feature_names(layout)])


def describe(points: np.ndarray, starts: np.ndarray, kept_share: np.ndarray) -> dict[str, np.ndarray]:
    """Features and geometry of the clusters `points[starts[c]:starts[c + 1]]`.

    `kept_share` is the share of its sample's localizations that each cluster's view kept, which counts make up for.
    """
    sizes = np.diff(starts)
    centres, covariances, bounds = moments(points, starts)
    sigmas = principal_sigmas(covariances)
    longest = sigmas[:, 0]
    count = sizes / kept_share
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    third = sigmas[:, 2:].sum(axis=1)  # zero in 2D
    columns = [
        count,
        variances.sum(axis=1) * (sizes - 1) / sizes,
        hull_sizes(points, starts, covariances),
        _ratio(longest - sigmas[:, 1], longest),
        _ratio(sigmas[:, 1] - third, longest),
        FWHM * longest,
        (FWHM * sigmas).prod(axis=1),
        _ratio(count, (FWHM * np.maximum(sigmas, THINNEST * longest[:, None])).prod(axis=1)),
    ]
    if points.shape[1] == 3:
        columns += [FWHM * sigmas[:, 1], FWHM * third, FWHM * np.sqrt(variances[:, 2])]
    elongation = np.stack([variances[:, 0] - variances[:, 1], 2 * covariances[:, 0, 1]], axis=1)
    return {
        "features": np.stack(columns, axis=1),
        "centres": centres,
        "bounds": bounds,
        "anisotropy": _ratio(elongation, variances[:, :2].sum(axis=1, keepdims=True)),
    }


def sizes_and_shapes(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each cluster's count, radius of gyration, linearity and density. Unlike `describe`, this needs no hulls."""
    counts = np.diff(starts)
    sigmas = principal_sigmas(moments(points, starts)[1])
    radius = np.linalg.norm(sigmas, axis=1)
    linearity = _ratio(sigmas[:, 0] - sigmas[:, 1], sigmas[:, 0])
    return np.column_stack([counts, radius, linearity, _ratio(counts, radius ** points.shape[1])])


def channel_shares(channels: np.ndarray, starts: np.ndarray, channel_count: int) -> np.ndarray:
    sizes = np.diff(starts)
    cells = np.repeat(np.arange(len(sizes)), sizes) * channel_count + channels
    return np.bincount(cells, minlength=len(sizes) * channel_count).reshape(-1, channel_count) / sizes[:, None]


def principal_sigmas(covariances: np.ndarray) -> np.ndarray:
    """The standard deviations along each cluster's principal axes, the largest first."""
    return np.sqrt(np.linalg.eigvalsh(covariances)[:, ::-1].clip(min=0))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Zero for a cluster whose localizations all coincide."""
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


@njit(cache=True, nogil=True)
def moments(points: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    clusters, dimensions = len(starts) - 1, points.shape[1]
    centres = np.empty((clusters, dimensions))
    covariances = np.empty((clusters, dimensions, dimensions))
    bounds = np.empty((clusters, 2, dimensions))
    for cluster in range(clusters):
        start, stop = starts[cluster], starts[cluster + 1]
        for axis in range(dimensions):
            # Summing offsets from one member gives coinciding points a spread of exactly zero.
            first = low = high = points[start, axis]
            total = 0.0
            for i in range(start, stop):
                total += points[i, axis] - first
                low, high = min(low, points[i, axis]), max(high, points[i, axis])
            centres[cluster, axis] = first + total / (stop - start)
            bounds[cluster, 0, axis], bounds[cluster, 1, axis] = low, high
            for other in range(axis + 1):
                total = 0.0
                for i in range(start, stop):
                    total += (points[i, axis] - centres[cluster, axis]) * (points[i, other] - centres[cluster, other])
                covariances[cluster, axis, other] = covariances[cluster, other, axis] = total / (stop - start - 1)
    return centres, covariances, bounds


@njit(cache=True, nogil=True, fastmath=True)
def spacing(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Per cluster, the geometric mean and geometric standard deviation of the distances to the RANKS-th nearest.

    Only the cluster's own localizations count, and the farthest stands in for ranks that it is too small for.
    """
    result = np.zeros((len(starts) - 1, 2 * len(RANKS)))
    nearest = np.empty((RANKS[-1] + 1, PROBES), np.float32)
    probes = np.zeros((3, PROBES), np.float32)
    distances = np.empty(PROBES, np.float32)
    for cluster in range(len(result)):
        members = points[starts[cluster] : starts[cluster + 1]]
        size, used = len(members), min(len(members), PROBES)
        for probe in range(used):
            for axis in range(points.shape[1]):
                probes[axis, probe] = members[(2 * probe + 1) * size // (2 * used), axis] - members[0, axis]
        nearest[:] = 1e30
        # All probes go through one branch-free insertion sort side by side, which vectorises.
        for member in range(size):
            distances[:] = 0
            for axis in range(points.shape[1]):
                position = np.float32(members[member, axis] - members[0, axis])
                for probe in range(len(distances)):
                    distances[probe] += (probes[axis, probe] - position) ** 2
            for rank in range(len(nearest)):
                row = nearest[rank]
                for probe in range(len(distances)):
                    row[probe], distances[probe] = min(row[probe], distances[probe]), max(row[probe], distances[probe])
        for column in range(len(RANKS)):
            ranked = nearest[min(RANKS[column], size - 1)]
            found, total, squares = 0, 0.0, 0.0
            for probe in range(used):
                if ranked[probe] > 0:
                    logarithm = 0.5 * np.log(np.float64(ranked[probe]))
                    found, total, squares = found + 1, total + logarithm, squares + logarithm**2
            if found:
                result[cluster, column] = np.exp(total / found)
                result[cluster, len(RANKS) + column] = np.exp(np.sqrt(max(squares / found - (total / found) ** 2, 0)))
    return result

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
    centres, covariances, bounds = _moments(points, starts)
    sigmas = np.sqrt(np.linalg.eigvalsh(covariances)[:, ::-1].clip(min=0))
    longest = sigmas[:, 0]
    count = sizes / kept_share
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    third = sigmas[:, 2:].sum(axis=1)  # zero in 2D
    columns = [
        count,
        variances.sum(axis=1) * (sizes - 1) / sizes,
        hull_sizes(points, starts),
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


def channel_shares(channels: np.ndarray, starts: np.ndarray, channel_count: int) -> np.ndarray:
    sizes = np.diff(starts)
    cells = np.repeat(np.arange(len(sizes)), sizes) * channel_count + channels
    return np.bincount(cells, minlength=len(sizes) * channel_count).reshape(-1, channel_count) / sizes[:, None]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Zero for a cluster whose localizations all coincide."""
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


@njit(cache=True, nogil=True)
def _moments(points: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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

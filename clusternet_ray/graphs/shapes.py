"""The shapes of nanoclusters, in the terms that microscopists use."""

import numpy as np

from clusternet_ray.graphs.features import moments, principal_sigmas
from clusternet_ray.graphs.graphset import starts_of

GAUSSIAN_SPREAD = 0.77  # the interquartile range of the distances from its centre in the plane, over their median
RING_HOLLOWNESS, FEWEST_FOR_HOLLOWNESS = 0.6, 15  # some circle fits any handful of points
TYPICAL = ("localizations", "radius", "depth", "elongation", "hollowness")


def measure_shapes(points: np.ndarray, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """`points` holds one cluster after the other. Shapes are those seen from above, since z is less precise."""
    starts, owners = starts_of(sizes), np.arange(len(sizes)).repeat(sizes)
    centres, covariances, _ = moments(points, starts)
    lateral = principal_sigmas(covariances[:, :2, :2])

    def means(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values, len(sizes)) / sizes

    # The circle that fits best, by Kåsa's method. A ring that DBSCAN has broken into arcs keeps its centre that way.
    offsets = (points - centres[owners])[:, :2]
    pull = np.column_stack([means(axis * (offsets**2).sum(axis=1)) for axis in offsets.T])
    offsets -= (np.linalg.pinv(covariances[:, :2, :2]) @ pull[:, :, None])[owners, :, 0] / 2
    distances, doubled = np.hypot(*offsets.T), 2 * np.arctan2(*offsets.T)
    distances = distances[np.lexsort((distances, owners))]
    near, ring_radius, far = (distances[starts[:-1] + sizes * quarter // 4] for quarter in (1, 2, 3))
    spread = (far - near) / np.where(ring_radius > 0, ring_radius, np.nan)
    # A circle also fits two clusters side by side, but those lie in opposite directions from its centre.
    hollowness = np.minimum(1 - spread / GAUSSIAN_SPREAD, 1 - np.hypot(means(np.cos(doubled)), means(np.sin(doubled))))
    found = {
        "centre": centres,
        "localizations": sizes,
        "radius": np.sqrt(np.trace(covariances, axis1=1, axis2=2)),
        "elongation": lateral[:, 0] / np.where(lateral[:, 1] > 0, lateral[:, 1], np.nan),
        "hollowness": np.where(sizes >= FEWEST_FOR_HOLLOWNESS, hollowness, np.nan),
        "ring_radius": ring_radius,
    }
    return found | ({"depth": np.sqrt(covariances[:, 2, 2])} if points.shape[1] == 3 else {})


def typical_shapes(shapes: dict[str, np.ndarray]) -> dict[str, float]:
    """Of one sample. Medians are by localization, or chance groups of molecules would count as much as others."""
    sizes, hollowness = shapes["localizations"], shapes["hollowness"]
    found = {f"nanocluster_{name}": known_median(shapes[name].repeat(sizes)) for name in TYPICAL if name in shapes}
    share = int(np.sum(hollowness > RING_HOLLOWNESS)) / max(len(sizes), 1)
    return found | {"ring_share": share if np.isfinite(hollowness).any() else np.nan}


def known_median(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan

"""The measures of `describe` for one channel in 2D, as a careful user would take them with scikit-learn and SciPy.

    python scripts/benchmarks/plain_describe.py MANIFEST SCALE INNER OUTER OUT.csv

It is given the scales, and it neither compares the classes nor draws anything. It uses every core.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.spatial import ConvexHull, KDTree
from sklearn.cluster import DBSCAN


def pair_correlation(points: np.ndarray, radii: np.ndarray, hull: ConvexHull) -> np.ndarray:
    """With the usual edge correction for a convex window, from its perimeter."""
    if len(points) < 2:
        return np.full(len(radii), np.nan)
    tree, edges = KDTree(points), np.append(0, radii)
    pairs = np.diff(tree.count_neighbors(tree, edges))
    overlap = 1 - hull.area * (edges[1:] + edges[:-1]) / 2 / (np.pi * hull.volume)
    return pairs * hull.volume / (len(points) * (len(points) - 1) * np.diff(np.pi * edges**2) * overlap)


def shape(points: np.ndarray) -> list[float]:
    offsets = points - points.mean(axis=0)
    variances = np.linalg.eigvalsh(np.cov(offsets.T))
    centre = np.linalg.lstsq(np.column_stack([2 * offsets, np.ones(len(points))]), (offsets**2).sum(axis=1))[0][:2]
    near, middle, far = np.percentile(np.linalg.norm(offsets - centre, axis=1), [25, 50, 75])
    radius, elongation = np.sqrt([variances.sum(), variances[1] / variances[0]])
    return [*points.mean(axis=0), len(points), radius, elongation, 1 - (far - near) / middle / 0.77]


def measure(path: Path, scale: float, radii: np.ndarray) -> list[float]:
    points = pd.read_parquet(path).filter(regex=r"^[xy]\b").to_numpy(float)
    hull, tree = ConvexHull(points), KDTree(points)
    threshold = max(4, round(0.3 * tree.query_ball_point(points, scale, return_length=True).mean()))
    labels = DBSCAN(scale, min_samples=threshold).fit_predict(points)
    large = np.flatnonzero(np.bincount(labels + 1)[1:] >= 3 * threshold)
    clusters = np.array([shape(points[labels == label]) for label in large]).reshape(-1, 6)
    free, centres = points[~np.isin(labels, large)], clusters[:, :2]
    correlation = pair_correlation(points, radii, hull)
    return [
        *(len(points), hull.volume, len(points) / hull.volume, np.median(tree.query(points, 2)[0][:, 1])),
        *(1 - len(free) / len(points), len(clusters) / hull.volume),
        tree.query_ball_point(free, scale / 2, return_length=True).mean(),
        *(np.median(clusters[:, 2:], axis=0) if len(clusters) else [np.nan] * 4),
        np.median(KDTree(centres).query(centres, 2)[0][:, 1]) if len(clusters) else np.nan,
        *correlation,
        *(np.sqrt(np.abs(np.cumsum(correlation * np.diff(radii**2, prepend=0)))) - radii),
        *pair_correlation(free, radii, hull),
        *pair_correlation(centres, radii, hull),
    ]


if __name__ == "__main__":
    manifest, scale, inner, outer, out = Path(sys.argv[1]), *map(float, sys.argv[2:5]), sys.argv[5]
    files, radii = pd.read_csv(manifest)["file"], np.geomspace(inner, outer, 14)
    rows = Parallel(-1)(delayed(measure)(manifest.parent / file, scale, radii) for file in files)
    pd.DataFrame(rows, index=files).to_csv(out)

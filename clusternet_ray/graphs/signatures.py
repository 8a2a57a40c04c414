"""A sample's signature: a few dozen numbers by which a model tells whether it has seen the like."""

import numpy as np

from clusternet_ray.graphs.build import GraphSettings, graphs_of_rows, standard_order
from clusternet_ray.graphs.graphset import GraphSet
from clusternet_ray.graphs.neighbourhoods import BANDS, DIRECTIONS, Rings, measure_neighbourhoods, shuffled_rows
from clusternet_ray.samples import Layout, Row, Sample, with_samples

PROBES, FIGURE_POINTS = 256, 5000
CLUSTERING_RINGS = {"finest": slice(0, 4), "fine": slice(4, 7), "coarse": slice(7, 10)}
# A signature begins with the logarithms of these, which can be put into words.
PLAIN_MEASURES = ("radius", "localizations", "density", *CLUSTERING_RINGS)


def signature(sample: Sample, rings: Rings) -> np.ndarray:
    points = standard_order(sample.points)[0]
    count, dimensions = points.shape
    points = points.take(shuffled_rows(count, 0), axis=0)
    probes = np.arange(min(PROBES, count))
    found = measure_neighbourhoods(points, np.zeros(count, int), 1, probes, rings, DIRECTIONS)
    counts = found.counts[:, :, 0].astype(float)

    # As for the pair correlation, the sample is taken to fill the ellipse with its covariance.
    spreads = np.sqrt(np.linalg.eigvalsh(points.T @ points / count).clip(min=0)) + 1e-6 * rings.inner
    density = count / (np.sqrt(dimensions + 2) * spreads).prod()
    expected = np.minimum(density * np.diff(rings.radii**dimensions, prepend=0), count)
    neighbours, floor = counts.mean(axis=0), 1 / len(probes)

    def correlation(part: slice) -> float:
        return (neighbours[part].sum() + floor) / (expected[part].sum() + floor)

    parts = [
        np.log([float(np.linalg.norm(spreads)), count, density, *map(correlation, CLUSTERING_RINGS.values())]),
        np.log(spreads[1:] / spreads[:-1]),
        _figure(points[:FIGURE_POINTS, :2]),
        np.log(neighbours / count + floor / count),
        np.log1p(counts.reshape(len(probes), BANDS, 2).sum(axis=2)).std(axis=0),
        found.lopsidedness.mean(axis=0).ravel(),
    ]
    if dimensions == 3:
        parts.append(found.elevation[:, :, 1].mean(axis=0))
    if sample.channels is not None:
        parts.append(np.sqrt(np.bincount(sample.channels, minlength=len(sample.channel_names)) / count))
    return np.concatenate(parts)


def _figure(plane: np.ndarray) -> np.ndarray:
    """The sample's outline once its elongation is undone: how hollow, lopsided, threefold and fourfold it is."""
    variances, axes = np.linalg.eigh(plane.T @ plane / len(plane))
    position = (plane @ axes / np.sqrt(variances.clip(min=0) + 1e-9 * variances.sum() + 1e-300)) @ np.array([1, 1j])
    distances = np.abs(position)
    turns = position / (distances + 1e-300)
    moments = [np.mean(distances * turns**order) for order in (2, 3, 4, 5, 6)] + [np.mean(turns)]
    return np.concatenate([np.sort(distances)[len(plane) * np.arange(1, 10, 2) // 10], np.sqrt(np.abs(moments))])


def prepare_rows(
    layout: Layout, settings: GraphSettings, seed: int, rings: Rings | None, rows: list[Row]
) -> GraphSet | None:
    """All that prediction needs of these samples' localizations: their graphs, and in their rows their signatures."""
    graphs = graphs_of_rows(layout, settings, seed, rows)
    if rings:
        for row, sample in with_samples(rows):
            row.signature = signature(sample, rings)
    return graphs

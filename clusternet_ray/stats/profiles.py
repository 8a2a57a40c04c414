"""A sample's profile: a few hundred numbers on its structure at every scale, measured without a model or labels.

The test of whether the classes differ reads all of it, and two baselines read the parts that are textbook statistics.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet, GraphSettings, build_graphs
from clusternet_ray.graphs.build import cluster_views, standard_order
from clusternet_ray.graphs.clusterings import Dbscan, KMeans
from clusternet_ray.graphs.features import channel_shares, is_magnitude, sizes_and_shapes
from clusternet_ray.graphs.graphset import starts_of
from clusternet_ray.graphs.neighbourhoods import Rings, choose_probes, measure_neighbourhoods, shuffled_rows
from clusternet_ray.graphs.probes import probe_features
from clusternet_ray.graphs.shapes import measure_shapes, typical_shapes
from clusternet_ray.samples import Layout, Sample

PARTS = ("pair_correlation", "nanoclusters", "nanocluster_tails", "probes", "shapes", "graph")
QUANTILES = np.array([0.1, 0.5, 0.9])
TAILS = np.array([0.03, 0.97])
# DBSCAN's ε in inner radii, and its min_points: for a molecule's blinks, for nanoclusters, and for larger domains.
NANOCLUSTER_SETTINGS = ((2, 5), (4, 10), (8, 20))
SHAPE_SCALE, SHAPE_CORE = 8.5, 0.4  # ε in inner radii at most, and min_points as a share of the usual neighbours
GRAPH = GraphSettings(KMeans(24))
GRAPH_POINTS = 10_000  # are enough to place so few clusters


def profile_probes(samples: int) -> int:
    """For each sample. The fewer the samples, the less their noise averages out."""
    return int(max(np.clip(2_000_000 / samples, 128, 1024), min(600_000 / samples, 4096)))


def measure_profiles(samples: Sequence[Sample], rings: Rings, probes: int) -> dict[str, np.ndarray]:
    """Each of `PARTS`, with a row for each sample. What a sample lacks, such as a channel or clusters, is NaN."""
    rows, thinned = [], []
    shape_rings = rings.radii <= SHAPE_SCALE * rings.inner
    shape_scale = float(rings.radii[shape_rings].max())
    for sample in samples:
        points, order = standard_order(sample.points, sample.channels)
        channels = np.zeros(len(points), int) if sample.channels is None else sample.channels[order]
        count = len(sample.channel_names)
        shuffled = shuffled_rows(len(points), 0)
        mixed, mixed_channels = points.take(shuffled, axis=0), channels[shuffled]
        chosen = np.unique(choose_probes(mixed_channels, probes))
        found = measure_neighbourhoods(mixed, mixed_channels, max(count, 1), chosen, rings)
        features = probe_features(found, mixed_channels[chosen], count, points.shape[1], rings, views=1)[0]
        rows.append(
            (
                np.log(pair_correlation(mixed, mixed_channels, chosen, found.counts, rings)).ravel(),
                *nanocluster_statistics(points, channels, max(count, 1), rings),
                np.append(features.mean(axis=0), _percentiles(features, QUANTILES)),
                nanocluster_shapes(points, float(found.counts[:, shape_rings].sum()) / len(chosen), shape_scale),
            )
        )
        few = slice(GRAPH_POINTS)
        thinned.append(replace(sample, points=mixed[few], channels=mixed_channels[few] if count else None))
    parts = [*map(np.array, zip(*rows, strict=True)), arrangement(build_graphs(thinned, GRAPH, 0), samples[0].layout)]
    return {name: part.astype(np.float32) for name, part in zip(PARTS, parts, strict=True)}


def whole_profiles(parts: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack([parts[name] for name in PARTS])


def pair_correlation(
    points: np.ndarray, channels: np.ndarray, probes: np.ndarray, counts: np.ndarray, rings: Rings
) -> np.ndarray:
    """(from channel, ring, to channel): the density in a ring over the sample's mean density. NaN for an empty channel.

    `counts` are those of the rows `probes`. The centred sample is taken to fill the ellipse with its covariance, and
    its edge is not corrected for.
    """
    dimensions, channel_count = points.shape[1], counts.shape[2]
    # Both volumes lack the factor of the unit ball, which cancels.
    half_axes = np.sqrt((dimensions + 2) * np.linalg.eigvalsh(points.T @ points / len(points)).clip(min=0))
    shares = np.diff(rings.radii**dimensions, prepend=0) / np.maximum(half_axes, rings.inner).prod()
    totals = np.bincount(channels, minlength=channel_count)
    expected = shares[:, None] * np.where(totals > 0, totals, np.nan)
    correlation = np.full((channel_count, *expected.shape), np.nan)
    for channel in np.flatnonzero(totals):
        own = counts[channels[probes] == channel]
        correlation[channel] = own.sum(axis=0).clip(min=0.5) / len(own) / expected  # half a pair, for a logarithm
    return correlation


def nanocluster_statistics(
    points: np.ndarray, channels: np.ndarray, channel_count: int, rings: Rings
) -> tuple[np.ndarray, np.ndarray]:
    """The usual statistics for each of `NANOCLUSTER_SETTINGS`, and then those that show a rare kind of cluster.

    The first are the number of clusters, each channel's clustered share, and percentiles of the clusters' count,
    radius, linearity, density and share of each channel. The second are the mean, spread and extremes of the same.
    """
    usual, tails = [], []
    for factor, min_points in NANOCLUSTER_SETTINGS:
        rows, sizes = _nanoclusters(points, Dbscan(factor * rings.inner, min_points))
        starts = starts_of(sizes)
        clusters = sizes_and_shapes(points.take(rows, axis=0), starts)
        for column, tiny in ((0, 1), (1, rings.inner / 100), (3, rings.outer ** -points.shape[1])):
            clusters[:, column] = np.log(clusters[:, column].clip(min=tiny))
        if channel_count > 1:
            clusters = np.hstack([clusters, channel_shares(channels[rows], starts, channel_count)])
        if not len(clusters):
            clusters = np.full((1, clusters.shape[1]), np.nan)
        clustered = np.bincount(channels[rows], minlength=channel_count)
        percentiles = _percentiles(clusters, np.append(QUANTILES, TAILS))
        usual += [
            [math.log1p(len(sizes)), len(sizes) / len(points)],
            clustered / np.bincount(channels, minlength=channel_count).clip(min=1),
            *percentiles[: len(QUANTILES)],
        ]
        tails += [clusters.mean(axis=0), clusters.std(axis=0), *percentiles[len(QUANTILES) :]]
    return np.concatenate(usual), np.concatenate(tails)


def nanocluster_shapes(points: np.ndarray, neighbours: float, scale: float) -> np.ndarray:
    """The few measures in which nanoclusters most often differ. A localization has `neighbours` within `scale`."""
    min_points = max(4, round(SHAPE_CORE * neighbours))
    rows, sizes = _nanoclusters(points, Dbscan(scale, min_points))
    large = sizes >= 3 * min_points
    rows, sizes = rows[large.repeat(sizes)], sizes[large]
    return np.array([len(rows) / len(points), *typical_shapes(measure_shapes(points[rows], sizes)).values()])


def _nanoclusters(points: np.ndarray, dbscan: Dbscan) -> tuple[np.ndarray, np.ndarray]:
    try:
        return next(cluster_views(points, dbscan, 1, 0))[:2]
    except InputError:  # far denser than the other samples
        return np.zeros(0, int), np.zeros(0, int)


def _percentiles(rows: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Of each column. On a few dozen rows this is several times faster than `np.quantile`."""
    ordered, places = np.sort(rows, axis=0), quantiles * (len(rows) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (places % 1)[:, None] * (above - below)


def arrangement(graphs: GraphSet, layout: Layout) -> np.ndarray:
    """Per graph, what its clusters are like, which lie inside or side by side, and the figure that they form."""
    filled = graphs.sizes > 0

    def mean(values: np.ndarray) -> np.ndarray:
        """Over each graph, for each of its nodes."""
        return graphs.per_graph(np.add, values) / graphs.sizes[graphs.owners, None]

    def standardised(values: np.ndarray) -> np.ndarray:
        centred = values - mean(values)
        return centred / np.sqrt(mean(centred**2) + 1e-12)

    features = graphs.features.astype(float)
    features = np.where(is_magnitude(layout), np.log(np.maximum(features, 1e-9)), features)
    scores, weights = standardised(features), graphs.features[:, :1] / mean(graphs.features[:, :1])
    position = graphs.centres[:, :2] @ np.array([[1], [1j]])
    position /= np.sqrt(mean(weights * np.abs(position) ** 2) + 1e-30)
    own = np.arange(len(features))[:, None]
    neighbours = np.where(graphs.neighbours < 0, own, graphs.starts[graphs.owners, None] + graphs.neighbours)
    elongation = graphs.anisotropy @ np.array([[1], [1j]])

    # A rotation cancels in these products of moments. Their imaginary parts tell a figure from its mirror image.
    lopsided, oblong, threefold, fourfold = (
        mean(weights * position**order * np.abs(position) ** extra) for order, extra in ((1, 2), (2, 0), (3, 0), (4, 0))
    )
    figure = [oblong * lopsided.conj() ** 2, threefold * (lopsided * oblong).conj(), fourfold * oblong.conj() ** 2]
    figure += [mean(elongation * position.conj() ** 2), mean(elongation * elongation[neighbours].mean(axis=1).conj())]
    columns = [
        mean(features),
        np.sqrt(mean((features - mean(features)) ** 2)),
        mean(scores * standardised(np.abs(position))),
        mean(scores * scores[neighbours].mean(axis=1)),
        *map(np.abs, (lopsided, oblong, threefold, fourfold)),
        *(part(own) for own in figure for part in (np.real, np.imag)),
    ]
    found = np.full((len(graphs), sum(column.shape[1] for column in columns)), np.nan)
    found[filled] = np.hstack(columns)[graphs.starts[:-1][filled]]
    return found

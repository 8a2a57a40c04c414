"""Logistic models on the field's textbook statistics and on plain measures, for the network to beat."""

import math
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.build import cluster_views, standard_order
from clusternet_ray.graphs.clusterings import Dbscan
from clusternet_ray.graphs.features import channel_shares, is_magnitude, sizes_and_shapes
from clusternet_ray.graphs.graphset import starts_of
from clusternet_ray.graphs.neighbourhoods import Rings, choose_probes, measure_neighbourhoods, shuffled_rows
from clusternet_ray.samples import Layout, Sample

QUANTILES = np.array([0.1, 0.5, 0.9])
# DBSCAN's ε in inner radii, and its min_points: for a molecule's blinks, for nanoclusters, and for larger domains.
NANOCLUSTER_SETTINGS = ((2, 5), (4, 10), (8, 20))
PROBES_IN_ALL, FEWEST_PROBES, MOST_PROBES = 2_000_000, 128, 1024  # for the pair correlations of a whole cohort


def baseline_probes(samples: int) -> int:
    return int(np.clip(PROBES_IN_ALL / samples, FEWEST_PROBES, MOST_PROBES))


def textbook_statistics(samples: Sequence[Sample], rings: Rings, probes: int) -> dict[str, np.ndarray]:
    """The inputs of two baselines, with a row for each sample."""
    correlations, nanoclusters = [], []
    for sample in samples:
        points, order = standard_order(sample.points, sample.channels)
        channels = np.zeros(len(points), int) if sample.channels is None else sample.channels[order]
        count = max(len(sample.channel_names), 1)
        correlations.append(np.log(pair_correlation(points, channels, count, rings, probes)).ravel())
        nanoclusters.append(nanocluster_statistics(points, channels, count, rings))
    return {"pair_correlation": np.array(correlations), "nanoclusters": np.array(nanoclusters)}


def pair_correlation(
    points: np.ndarray, channels: np.ndarray, channel_count: int, rings: Rings, probes: int
) -> np.ndarray:
    """(from channel, ring, to channel): the density in a ring over the sample's mean density. NaN for an empty channel.

    The sample is taken to fill the ellipse with its covariance, and its edge is not corrected for.
    """
    rows = shuffled_rows(len(points), 0)
    points, channels = points.take(rows, axis=0), channels[rows]
    chosen = np.unique(choose_probes(channels, probes))
    counts = measure_neighbourhoods(points, channels, channel_count, chosen, rings).counts
    dimensions = points.shape[1]
    # Both volumes lack the factor of the unit ball, which cancels.
    half_axes = np.sqrt((dimensions + 2) * np.linalg.eigvalsh(points.T @ points / len(points)).clip(min=0))
    shares = np.diff(rings.radii**dimensions, prepend=0) / np.maximum(half_axes, rings.inner).prod()
    totals = np.bincount(channels, minlength=channel_count)
    expected = shares[:, None] * np.where(totals > 0, totals, np.nan)
    correlation = np.full((channel_count, *expected.shape), np.nan)
    for channel in np.flatnonzero(totals):
        own = counts[channels[chosen] == channel]
        correlation[channel] = own.sum(axis=0).clip(min=0.5) / len(own) / expected  # half a pair, for a logarithm
    return correlation


def nanocluster_statistics(points: np.ndarray, channels: np.ndarray, channel_count: int, rings: Rings) -> np.ndarray:
    """For each of `NANOCLUSTER_SETTINGS`: how many clusters there are, each channel's clustered share, and percentiles
    of the clusters' count, radius, linearity, density and share of each channel.
    """
    found = []
    for factor, min_points in NANOCLUSTER_SETTINGS:
        try:
            [(rows, sizes, _)] = cluster_views(points, Dbscan(factor * rings.inner, min_points), 1, 0)
        except InputError:  # far denser than the other samples
            rows = sizes = np.zeros(0, int)
        starts = starts_of(sizes)
        clusters = sizes_and_shapes(points.take(rows, axis=0), starts)
        for column, tiny in ((0, 1), (1, rings.inner / 100), (3, rings.outer ** -points.shape[1])):
            clusters[:, column] = np.log(clusters[:, column].clip(min=tiny))
        if channel_count > 1:
            clusters = np.hstack([clusters, channel_shares(channels[rows], starts, channel_count)])
        clustered = np.bincount(channels[rows], minlength=channel_count)
        found += [
            [math.log1p(len(sizes)), len(sizes) / len(points)],
            clustered / np.bincount(channels, minlength=channel_count).clip(min=1),
            _percentiles(clusters).ravel(),
        ]
    return np.concatenate(found)


def _percentiles(rows: np.ndarray) -> np.ndarray:
    """`QUANTILES` of each column, or NaN. On a few dozen rows this is several times faster than `np.quantile`."""
    if not len(rows):
        return np.full((len(QUANTILES), rows.shape[1]), np.nan)
    ordered, places = np.sort(rows, axis=0), QUANTILES * (len(rows) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (places % 1)[:, None] * (above - below)


def cluster_summaries(graphs: GraphSet, layout: Layout) -> np.ndarray:
    """Per graph, the 10th, 50th and 90th percentile of every cluster feature that it has, and the log of their number.

    Without clusters, the percentiles are NaN.
    The spacing features count too. Otherwise a gain from them would be credited to the clusters' arrangement.
    """
    logs = np.log(np.where(graphs.features > 0, graphs.features, np.nan))
    columns = [np.where(is_magnitude(layout), logs, graphs.features)]
    if graphs.spacing is not None:
        columns.append(np.log(np.where(graphs.spacing > 0, graphs.spacing, np.nan)))
    filled = graphs.sizes > 0
    places = graphs.starts[:-1, None][filled] + (graphs.sizes[filled, None] - 1) * QUANTILES
    summaries = np.full((len(graphs), sum(part.shape[1] for part in columns), len(QUANTILES)), np.nan)
    for column, values in enumerate(np.hstack(columns).T):
        values = np.nan_to_num(values, nan=np.fmin.reduce(values, initial=1e9))  # a zero is as small as the smallest
        ordered = values[np.lexsort((values, graphs.owners))]
        summaries[filled, column] = np.interp(places, np.arange(len(ordered)), ordered)
    return np.column_stack([summaries.reshape(len(graphs), -1), np.log1p(graphs.sizes)])


def logistic_probabilities(inputs: np.ndarray, labels: np.ndarray, test: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """Fit to the samples `fit` and predict those of `test`. Missing inputs take the fitted samples' mean."""
    # Ray Data's workers measure samples with this module, and scikit-learn would add a second to their start.
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    logistic = LogisticRegression(class_weight="balanced", max_iter=2000)
    model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), logistic)
    with threadpool_limits(1):
        probabilities = model.fit(inputs[fit], labels[fit]).predict_proba(inputs[test])
    probabilities[:, 0] += 1e-12  # a tie, as when all counts are equal, is a guess here and not an unclassified sample
    return probabilities

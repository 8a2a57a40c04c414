"""Samples to graphs: the one function behind both training and prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numba import njit

from clusternet_ray.errors import InputError
from clusternet_ray.graphs.clusterings import Clustering
from clusternet_ray.graphs.features import RANKS, channel_shares, describe, spacing
from clusternet_ray.graphs.graphset import GraphSet, starts_of
from clusternet_ray.graphs.neighbours import nearest_neighbours, point_levels
from clusternet_ray.graphs.probes import Probes, degraded_copies, nearest_clusters, probe_views
from clusternet_ray.samples import Layout, Row, Sample, conform, samples_of, with_samples
from clusternet_ray.settings import setting

KEPT_SHARE = 0.8
MIN_CLUSTER_POINTS = 3

# A thinned view of this many localizations still has 600 in each of the most clusters that `k: auto` gives.
AMPLE_POINTS = 30_000
CHUNK_POINTS = 500_000  # clustered localizations held at once


def standard_order(points: np.ndarray, channels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The centred points sorted by their distance from the centre, and the rows they came from.

    Random choices are made by place in this order, so they survive shifting, rotating and reordering the file.
    The `channels` decide among localizations at the same position.
    """
    centred, distances = _centre(np.ascontiguousarray(points, dtype=np.float64))
    order = distances.argsort()
    if _has_ties(distances, order):
        order = np.lexsort((*(() if channels is None else [channels]), *centred.T, distances))
    return centred.take(order, axis=0), order


def cluster_views(
    points: np.ndarray, clustering: Clustering, views: int, seed: int, most: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """For each view: its clustered rows cluster by cluster, the clusters' sizes, and the share of points it drew.

    The first view has every localization. But none has more than `most`, if that is given and the clustering allows it.
    """
    for view in range(views):
        view_seed = (seed * 1009 + view) % 2**32
        drawn = int(np.ceil(KEPT_SHARE * len(points))) if view else len(points)
        if most and clustering.allows_thinning:
            drawn = min(drawn, most)
        rows = _draw(len(points), drawn, view_seed)
        labels = _checked_labels(clustering, points.take(rows, axis=0), view_seed)
        yield *_by_cluster(rows, labels), drawn / len(points)


def _checked_labels(clustering: Clustering, points: np.ndarray, seed: int) -> np.ndarray:
    """Compiled code trusts these numbers as indices, and a plug-in may have made them."""
    labels = np.asarray(clustering(points, seed))
    if labels.shape != (len(points),) or labels.dtype.kind not in "iu" or labels.max() >= len(points):
        raise InputError(f"{clustering.title} must give each localization a whole number that is below their count.")
    return np.maximum(labels.astype(np.int32, copy=False), -1)


@njit(cache=True, nogil=True)
def _centre(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred, distances = np.empty(points.shape), np.zeros(len(points))
    for axis in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for i in range(len(points)):
            low, high = min(low, points[i, axis]), max(high, points[i, axis])
        # Integers add up to the very same mean in any order, which floats do not.
        step = (high - low) / 2**34 or 1.0
        total = 0
        for i in range(len(points)):
            total += int((points[i, axis] - low) / step + 0.5)
        mean = low + step * total / len(points)
        for i in range(len(points)):
            centred[i, axis] = points[i, axis] - mean
            distances[i] += centred[i, axis] ** 2
    return centred, distances


@njit(cache=True, nogil=True)
def _has_ties(distances: np.ndarray, order: np.ndarray) -> bool:
    ties = False
    for i in range(1, len(order)):
        ties |= distances[order[i]] == distances[order[i - 1]]
    return ties


@njit(cache=True, nogil=True)
def _draw(count: int, drawn: int, seed: int) -> np.ndarray:
    """`drawn` of `count` rows, in order."""
    rows = np.arange(drawn)
    if drawn < count:
        np.random.seed(seed)
        filled = 0
        for row in range(count):
            if np.random.random() * (count - row) < drawn - filled:
                rows[filled] = row
                filled += 1
    return rows


@njit(cache=True, nogil=True)
def _by_cluster(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drops noise and small clusters, and numbers the rest by their first row, whatever the method called them."""
    counts = np.zeros(labels.max() + 2, np.int64)
    for label in labels:
        counts[label + 1] += 1
    counts[0] = 0
    slots = np.full(len(counts), -1)
    sizes, grouped = np.empty(len(counts), np.int64), np.empty(len(rows), np.int64)
    clusters = filled = 0
    for i in range(len(rows)):
        label = labels[i] + 1
        if counts[label] >= MIN_CLUSTER_POINTS:
            if slots[label] < 0:
                slots[label], sizes[clusters] = filled, counts[label]
                clusters, filled = clusters + 1, filled + int(counts[label])
            grouped[slots[label]] = rows[i]
            slots[label] += 1
    return grouped[:filled], sizes[:clusters]


@dataclass(frozen=True)
class GraphSettings:
    clustering: Clustering
    neighbours: int = setting(5, "Nearest clusters that each cluster is joined to.", 1, 64)
    views: int = setting(
        1, "Clusterings per sample. All but the first are of a random 80% of its localizations.", 1, 256
    )
    with_spacing: bool = False
    with_points: bool = False
    probes: Probes | None = None
    most_clustered: int = 0  # localizations in a view; 0 for any number
    degraded: bool = False  # each view is then of another degraded copy of the sample, which only training sees

    def union(self, other: Self) -> Self:
        """Settings whose graphs serve both, given that they share `clustering` and the last three fields."""
        return replace(
            self,
            neighbours=max(self.neighbours, other.neighbours),
            views=max(self.views, other.views),
            with_spacing=self.with_spacing or other.with_spacing,
            with_points=self.with_points or other.with_points,
        )

    def narrow(self, graphs: GraphSet) -> GraphSet:
        """Exactly what `build_graphs` gives for these settings, cut from the graphs of a union."""
        graphs = replace(graphs, neighbours=graphs.neighbours[:, : self.neighbours])
        if not self.with_spacing:
            graphs = replace(graphs, spacing=None)
        if not self.with_points:
            graphs = replace(graphs, point_counts=None, points=None, point_neighbours=None)
        return graphs if graphs.views == self.views else graphs.select(views=self.views)


@dataclass(frozen=True)
class _View:
    points: np.ndarray  # cluster by cluster
    channels: np.ndarray | None
    cluster_sizes: np.ndarray
    kept_share: float
    probe_positions: np.ndarray | None
    probes: np.ndarray | None


def build_graphs(samples: Sequence[Sample], settings: GraphSettings, seed: int) -> GraphSet:
    """A sample's graphs depend on its own localizations, the settings and the seed, and on nothing else."""
    parts: list[GraphSet] = []
    views: list[_View] = []
    held = 0
    for sample in samples:
        try:
            for view in _views(sample, settings, seed):
                views.append(view)
                held += len(view.points)
                if held > CHUNK_POINTS:
                    parts.append(_pack(views, settings, len(sample.channel_names)))
                    views, held = [], 0
        except InputError as error:
            raise InputError(f"{sample.name}: {error}") from None
    if views:
        parts.append(_pack(views, settings, len(samples[0].channel_names)))
    return GraphSet.concatenate(parts)


def graphs_of_rows(layout: Layout, settings: GraphSettings, seed: int, rows: list[Row]) -> GraphSet | None:
    """For prediction, whose workers need no torch. A sample that the model cannot take is marked as missing."""
    for row, sample in with_samples(rows):
        try:
            row.measure(sample)
            row.sample = conform(sample, layout)
        except InputError as error:
            row.missing = str(error)
    samples = samples_of(rows)
    try:
        return build_graphs(samples, settings, seed) if samples else None
    except InputError:  # some sample is beyond the clustering's limits; the others must not suffer
        parts = []
        for row, sample in with_samples(rows):
            try:
                parts.append(build_graphs([sample], settings, seed))
            except InputError as error:
                row.missing = str(error)
        return GraphSet.concatenate(parts) if parts else None


def cluster_labels(sample: Sample, clustering: Clustering, seed: int, most: int = 0) -> np.ndarray:
    """The node of the sample's first view that each of its localizations belongs to, or -1.

    Those that a thinned view has not drawn belong to the nearest node.
    """
    points, order = standard_order(sample.points)
    rows, sizes, share = next(cluster_views(points, clustering, 1, seed, most))
    labels = np.full(len(points), -1)
    if share < 1 and len(sizes):
        centres = np.add.reduceat(points[rows], starts_of(sizes)[:-1]) / sizes[:, None]
        labels[order] = nearest_clusters(points[None], centres, np.array([0, len(sizes)]))
    labels[order[rows]] = np.repeat(np.arange(len(sizes)), sizes)
    return labels


def _views(sample: Sample, settings: GraphSettings, seed: int) -> Iterator[_View]:
    points, order = standard_order(sample.points, sample.channels if settings.probes else None)
    channels = None if sample.channels is None else sample.channels[order]
    if settings.degraded:
        assert settings.probes
        ordered, once = replace(sample, points=points, channels=channels), replace(settings, views=1, degraded=False)
        for copy in degraded_copies(ordered, settings.probes.rings, settings.views, seed):
            yield from _views(copy, once, seed)
        return
    positions: Sequence[np.ndarray | None] | np.ndarray = [None] * settings.views
    probes = positions
    if settings.probes:
        count = len(sample.channel_names)
        positions, probes = probe_views(points, channels, count, settings.probes, settings.views, seed)
    clustered = cluster_views(points, settings.clustering, settings.views, seed, settings.most_clustered)
    for view, (rows, sizes, share) in enumerate(clustered):
        own_channels = None if channels is None else channels[rows]
        yield _View(points.take(rows, axis=0), own_channels, sizes, share, positions[view], probes[view])


def _pack(views: Sequence[_View], settings: GraphSettings, channel_count: int) -> GraphSet:
    points = np.concatenate([view.points for view in views])
    starts = starts_of(np.concatenate([view.cluster_sizes for view in views]))
    sizes = np.array([len(view.cluster_sizes) for view in views])
    kept_share = np.repeat([view.kept_share for view in views], sizes)

    arrays = describe(points, starts, kept_share)
    arrays["neighbours"] = nearest_neighbours(arrays["centres"], starts_of(sizes), settings.neighbours)
    if channel_count:
        channels = np.concatenate([view.channels for view in views if view.channels is not None])
        arrays["features"] = np.hstack([arrays["features"], channel_shares(channels, starts, channel_count)])
    if settings.with_spacing:
        arrays["spacing"] = spacing(points, starts)
        arrays["spacing"][:, : len(RANKS)] *= kept_share[:, None] ** (1 / points.shape[1])  # thinning widens gaps
    if settings.with_points:
        arrays |= point_levels(points, starts)
    if settings.probes:
        arrays |= _probes_by_cluster(views, arrays["centres"], starts_of(sizes))
    single = {name: array.astype(np.float32) if array.dtype == np.float64 else array for name, array in arrays.items()}
    return GraphSet(settings.views, sizes, **single)


def _probes_by_cluster(views: Sequence[_View], centres: np.ndarray, starts: np.ndarray) -> dict[str, np.ndarray]:
    """Every probe joins its nearest cluster, so those among DBSCAN's noise count too."""
    positions = np.stack([view.probe_positions for view in views if view.probe_positions is not None])
    probes = np.concatenate([view.probes for view in views if view.probes is not None])
    nodes = nearest_clusters(positions, centres, starts)
    order = np.argsort(nodes, kind="stable")[np.count_nonzero(nodes < 0) :]
    return {"probe_counts": np.bincount(nodes[order], minlength=len(centres)), "probes": probes.take(order, axis=0)}

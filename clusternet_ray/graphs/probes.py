"""What the default model reads of a sample beside its clusters: probes, and degraded copies to train on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from clusternet_ray.graphs.neighbourhoods import (
    BANDS,
    COUNTS,
    NEIGHBOUR_RANKS,
    ORDERS,
    RINGS,
    Neighbourhoods,
    Rings,
    choose_probes,
    measure_neighbourhoods,
    shuffled_rows,
)
from clusternet_ray.samples import Layout, Sample

NEAREST = 1 / 16  # of the inner radius; a neighbour at the probe's own position counts as this far away

# The most that a degraded copy suffers.
THINNEST_SHARE = 0.2
MOST_BLUR = 6.0  # as a standard deviation, in inner radii
BACKGROUND_SHARE = 0.1
# The shares of the copies that are thinned and blurred. Together they exceed 1, so some copies are both.
THINNED, BLURRED = 0.65, 0.45
PEAK_PROBES = 64
FEWEST_KEPT = 8  # localizations


@dataclass(frozen=True)
class Probes:
    count: int  # per view
    rings: Rings


def probe_columns(layout: Layout) -> dict[str, np.ndarray]:
    """The columns of `GraphSet.probes`, by what they hold."""
    channels = max(len(layout.channels), 1)
    shapes = {
        "counts": (RINGS, channels),  # log(1 + count)
        "contrast": (RINGS, channels),  # the same, minus its value at the view's mean count
        "distances": (len(NEIGHBOUR_RANKS),),  # logarithms, in inner radii
        "lopsidedness": (BANDS, ORDERS),
        "elevation": (BANDS, 2 if layout.dimensions == 3 else 0),
        "channel": (len(layout.channels),),  # 1 for the probe's own
        "kinship": (RINGS, 1 if layout.channels else 0),  # the contrast of its own channel, less that of all channels
    }
    columns, first = {}, 0
    for name, shape in shapes.items():
        columns[name] = first + np.arange(np.prod(shape)).reshape(shape)
        first += columns[name].size
    return columns


def probe_width(layout: Layout) -> int:
    return sum(columns.size for columns in probe_columns(layout).values())


def probe_views(
    points: np.ndarray, channels: np.ndarray | None, channel_count: int, probes: Probes, views: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (views, probes, ·) positions and features. Each view has other probes, and all see every localization.

    `points` must be in standard order, so that the choice survives reordering and turning the sample.
    """
    shuffled = shuffled_rows(len(points), seed)
    points = points.take(shuffled, axis=0)
    channels = np.zeros(len(points), np.int64) if channels is None else channels[shuffled]
    rows = choose_probes(channels, views * probes.count)
    found = measure_neighbourhoods(points, channels, max(channel_count, 1), rows, probes.rings)
    features = probe_features(found, channels[rows], channel_count, points.shape[1], probes.rings, views)
    return points[rows].reshape(views, probes.count, -1), features.astype(np.float16)


def probe_features(
    found: Neighbourhoods, channels: np.ndarray, channel_count: int, dimensions: int, rings: Rings, views: int
) -> np.ndarray:
    """(views, probes, features), see `probe_columns`. `channels` holds each probe's own."""
    shape = (views, len(channels) // views, -1)
    counts = found.counts.reshape(shape)
    logarithms = np.log1p(counts)
    contrast = logarithms - np.log1p(counts.mean(axis=1, keepdims=True))
    parts = [
        logarithms,
        contrast,
        np.log(np.maximum(found.distances / rings.inner, NEAREST)).reshape(shape),
        found.lopsidedness.reshape(shape),
    ]
    if dimensions == 3:
        parts.append(found.elevation.reshape(shape))
    if channel_count:
        own = np.eye(channel_count)[channels].reshape(shape)
        by_channel = contrast.reshape(*shape[:2], RINGS, channel_count)
        parts += [own, np.einsum("vprc,vpc->vpr", by_channel, own - 1 / channel_count)]
    return np.concatenate(parts, axis=2)


@njit(cache=True, nogil=True)
def nearest_clusters(positions: np.ndarray, centres: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For (graphs, probes, dimensions) positions, the node of each one's graph that lies nearest; -1 if it has none."""
    nodes = np.full(positions.shape[:2], -1)
    for graph in range(len(positions)):
        for probe in range(positions.shape[1]):
            nearest = np.inf
            for node in range(starts[graph], starts[graph + 1]):
                distance = 0.0
                for axis in range(positions.shape[2]):
                    distance += (positions[graph, probe, axis] - centres[node, axis]) ** 2
                if distance < nearest:
                    nearest, nodes[graph, probe] = distance, node
    return nodes.ravel()


def degraded_copies(sample: Sample, rings: Rings, count: int, seed: int) -> Iterator[Sample]:
    """The sample as worse acquisitions would show it: with fewer localizations, blur, background, or several of these.

    Its points must be in standard order.
    """
    points = sample.points
    # Samples that met the same faults would teach the network only a few. This tells them apart in any unit.
    halfway, farthest = np.linalg.norm(points[[len(points) // 2, -1]], axis=1)
    random = np.random.default_rng([seed, len(points), round(997 * halfway / (farthest or 1))])
    low, high = points.min(axis=0), points.max(axis=0)
    most_blur = min(peak_width(points.take(random.permutation(len(points)), axis=0), rings), MOST_BLUR * rings.inner)
    for _ in range(count):
        kind, thinning, blur, background = random.random(4)
        share = THINNEST_SHARE**thinning if kind < THINNED else 1.0
        rows = random.permutation(len(points))[: max(FEWEST_KEPT, int(share * len(points)))]
        kept = points.take(rows, axis=0)
        if kind > 1 - BLURRED:
            kept += most_blur * np.sqrt(blur) * random.standard_normal(kept.shape)
        added = int(BACKGROUND_SHARE * max(2 * background - 1, 0) * len(rows))  # half of the copies get none
        kept = np.concatenate([kept, random.uniform(low, high, (added, points.shape[1]))])
        channels = None if sample.channels is None else sample.channels[np.concatenate([rows, rows[:added]])]
        yield replace(sample, points=kept, channels=channels)


def peak_width(points: np.ndarray, rings: Rings) -> float:
    """The radius at which the pair correlation's central peak has fallen by half: the size of the finest structure.

    More blur than that would erase what there is to learn. `points` must be in random order.
    """
    probes = np.arange(min(PEAK_PROBES, len(points)))
    counts = measure_neighbourhoods(points, np.zeros(len(points), int), 1, probes, rings, COUNTS).counts.sum(
        axis=(0, 2)
    )
    densities = counts / np.diff(rings.radii ** points.shape[1], prepend=0)
    beyond = np.flatnonzero(densities < np.maximum.accumulate(densities) / 2)
    return float(rings.radii[beyond[0]]) if len(beyond) else rings.inner

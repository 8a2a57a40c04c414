"""Finding nanoclusters at one scale for a whole cohort, and measuring each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import pdtrik

from clusternet_ray.description.window import Window, ball_volume
from clusternet_ray.errors import InputError
from clusternet_ray.graphs.build import cluster_views, standard_order
from clusternet_ray.graphs.clusterings import Dbscan
from clusternet_ray.graphs.neighbourhoods import (
    COUNTS,
    RING_SPAN,
    Rings,
    automatic_rings,
    measure_neighbourhoods,
    shuffled_rows,
)
from clusternet_ray.samples import Layout, Sample

PILOT_PROBES, PILOT_POINTS = 512, 100_000
NANOSCALE = (30.0, 300.0)  # nm; where to look for the clustering, since one molecule's blinks cluster below it
SMALLEST_RING = 5.0  # nm
GYRATION_SHARE = 0.55  # a Gaussian cluster's radius of gyration, over the distance at which it stands out most
CORE_SHARE = 0.3  # of the usual excess of neighbours, which a cluster's core must have
LEAST_EXCESS = 0.6  # of the cohort's; a sample without clusters must not find its blinks to be some
SIZE_SHARE, MOST_SIZE_FACTOR = 0.3, 3.0  # the smallest nanocluster: of the cohort's large ones, and of the threshold
FEWEST_POINTS, CHANCE = 4, 1e-3


@dataclass(frozen=True)
class Pattern:
    """A sample's localizations as the kernel needs them: centred, and in a random order that its file has no say in."""

    points: np.ndarray
    channels: np.ndarray
    channel_count: int
    rows: np.ndarray  # in the sample
    window: Window | None

    @classmethod
    def of(cls, sample: Sample) -> Self:
        points, order = standard_order(sample.points, sample.channels)
        shuffled = shuffled_rows(len(points), 0)
        rows, points = order[shuffled], points.take(shuffled, axis=0)
        channels = np.zeros(len(rows), int) if sample.channels is None else sample.channels[rows]
        window = sample.outline and Window.within(sample.outline, sample.points)
        return cls(points, channels, max(len(sample.channel_names), 1), rows, window or Window.around(points))

    def channel(self, number: int) -> np.ndarray:
        return self.points if self.channel_count == 1 else self.points[self.channels == number]


@dataclass(frozen=True)
class Scales:
    """What is the same for all samples. Labels play no part in it."""

    layout: Layout
    rings: Rings
    nanocluster: float  # DBSCAN's ε
    excess: tuple[float, ...]  # by channel: the usual neighbours within ε, beyond those of chance
    size_factor: tuple[float, ...]  # by channel: the smallest nanocluster, as a multiple of DBSCAN's threshold


def choose_scales(samples: Sequence[Sample], nanocluster: float | None = None) -> Scales:
    """From a few of the cohort's samples."""
    rings, patterns = _rings(samples), [Pattern.of(sample) for sample in samples]
    by_channel = [
        [(own.channel(channel), own.window) for own in patterns if own.window and len(own.channel(channel)) > 1]
        for channel in range(patterns[0].channel_count)
    ]
    counts = [[_mean_counts(points, rings) for points, _ in clouds] for clouds in by_channel]
    scale = nanocluster or _clustering_scale([own for some in counts for own in some], rings, samples)
    excess, factors = [], []
    for clouds in by_channel:
        neighbours = [_neighbours(points, window, scale) for points, window in clouds] or [_Neighbours(0, 0)]
        excess.append(float(np.quantile([own.excess for own in neighbours], 0.75)))
        thresholds = [_threshold(own, excess[-1]) for own in neighbours]
        sizes = [_dbscan(points, scale, own)[1] for (points, _), own in zip(clouds, thresholds, strict=False)]
        large = [np.quantile(own, 0.75, weights=own, method="inverted_cdf") for own in sizes if len(own)] or [0]
        factor = SIZE_SHARE * np.quantile(large, 0.75) / np.quantile(thresholds, 0.75)
        factors.append(float(np.clip(factor, 1, MOST_SIZE_FACTOR)))
    return Scales(samples[0].layout, rings, scale, tuple(excess), tuple(factors))


def _rings(samples: Sequence[Sample]) -> Rings:
    """With many blinks, as in DNA-PAINT, neighbours lie so close that the usual rings end within a nanocluster."""
    rings, radius = automatic_rings(samples), float(np.median([sample.radius for sample in samples]))
    inner = min(SMALLEST_RING, radius / 15)
    if samples[0].unit != "nm" or inner <= rings.inner:
        return rings
    return Rings(float(f"{inner:.2g}"), float(f"{min(2 * radius, RING_SPAN * inner):.2g}"))


def _mean_counts(points: np.ndarray, rings: Rings) -> np.ndarray:
    probes = np.arange(min(PILOT_PROBES, len(points)))
    return measure_neighbourhoods(points, np.zeros(len(points), int), 1, probes, rings, COUNTS).counts.mean(axis=(0, 2))


def _clustering_scale(counts: list[np.ndarray], rings: Rings, samples: Sequence[Sample]) -> float:
    """From the radius within which neighbours most clearly outnumber those just beyond it."""
    dimensions, radii = samples[0].layout.dimensions, rings.radii[:-2]
    within, volumes = np.cumsum(counts or [np.zeros(len(rings.radii))], axis=1), ball_volume(rings.radii, dimensions)
    beyond = (within[:, 2:] - within[:, :-2]) / (volumes[2:] - volumes[:-2])
    contrast = (within[:, :-2] - beyond * volumes[:-2]).clip(min=0) / radii
    contrast /= contrast.max(axis=1, keepdims=True).clip(min=1e-30)
    fits = radii <= max(np.median([sample.radius for sample in samples]) / 2, 3 * rings.inner)
    allowed = fits & (radii >= NANOSCALE[0]) & (radii <= NANOSCALE[1]) & (samples[0].unit == "nm")
    if not allowed.any():
        allowed = fits & (radii >= 2 * rings.inner)
    # In a sample without nanoclusters the contrast only falls from that of its blinks, and says nothing of the scale.
    has_peak = ((np.diff(contrast, prepend=np.inf) > 0) & (contrast > 0.3))[:, allowed].any(axis=1)
    contrast = contrast[has_peak if has_peak.mean() >= 0.25 else slice(None)].mean(axis=0)
    best = np.flatnonzero(allowed)[contrast[allowed].argmax()]
    near = slice(max(best - 1, 0), best + 2)  # weighing its neighbours in keeps the scale from jumping a whole ring
    peak = np.exp(np.average(np.log(radii[near]), weights=contrast[near] ** 4 + 1e-30))
    return float(f"{GYRATION_SHARE * peak:.2g}")


class _Neighbours(NamedTuple):
    """Within the scale of a localization."""

    excess: float  # beyond those of chance
    by_chance: float  # away from the sample's edge


def _neighbours(points: np.ndarray, window: Window, scale: float) -> _Neighbours:
    found = _mean_counts(points[:PILOT_POINTS], Rings(scale / 4, scale)).sum() * max(1, len(points) / PILOT_POINTS)
    inside = min(1, float(ball_volume(scale, points.shape[1])) / window.size)
    return _Neighbours(float(found) - window.share_within(scale) * (len(points) - 1), inside * (len(points) - 1))


def _threshold(own: _Neighbours, usual_excess: float) -> int:
    """It follows the sample's own neighbours, so that more blinks or a longer acquisition find the same clusters."""
    usual = 1 + own.by_chance + CORE_SHARE * max(own.excess, LEAST_EXCESS * usual_excess)
    # A core that arises by chance takes all its neighbours with it, so it must be the rarer the more they are.
    unlikely = 2 + pdtrik(1 - max(CHANCE / (1 + own.by_chance), 1e-12), own.by_chance + 1e-9)
    return round(max(FEWEST_POINTS, usual, unlikely))


def _dbscan(points: np.ndarray, scale: float, threshold: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        [(rows, sizes, _)] = cluster_views(points, Dbscan(scale, threshold), 1, 0)
    except InputError:
        raise InputError(
            f"is too dense to find nanoclusters at a scale of {scale:g}. Give a smaller --scale."
        ) from None
    return rows, sizes


def find_nanoclusters(
    points: np.ndarray, window: Window | None, scales: Scales, channel: int
) -> tuple[np.ndarray, np.ndarray]:
    """The clustered rows of one channel's points, nanocluster by nanocluster, and each one's number of them."""
    if window is None or len(points) < FEWEST_POINTS:
        return np.zeros(0, int), np.zeros(0, int)
    threshold = _threshold(_neighbours(points, window, scales.nanocluster), scales.excess[channel])
    rows, sizes = _dbscan(points, scales.nanocluster, threshold)
    large = sizes >= scales.size_factor[channel] * threshold
    return rows[large.repeat(sizes)], sizes[large]

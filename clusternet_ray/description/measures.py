"""Measuring a sample: density, nanoclusters and their arrangement, and curves within and between channels."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from clusternet_ray.description.catalogue import Column, per_density
from clusternet_ray.description.nanoclusters import (
    Pattern,
    Scales,
    find_nanoclusters,
)
from clusternet_ray.description.window import Window, ripley_h
from clusternet_ray.graphs.neighbourhoods import COUNTS, RINGS, Rings, choose_probes, measure_neighbourhoods
from clusternet_ray.graphs.shapes import RING_HOLLOWNESS, known_median, measure_shapes, typical_shapes
from clusternet_ray.samples import Sample

SPOT_NM = 25.0  # holds most of one molecule's localizations
ONE_MOLECULE = 0.8  # of that radius, as a radius of gyration
FEWEST_FOR_GRADIENT, FEWEST_FOR_SPOTS = 5, 50


@dataclass(frozen=True)
class Measured:
    values: dict[Column, float]  # NaN for what the sample does not have
    nanoclusters: list[dict[str, np.ndarray]]  # by channel; centres are in the sample's coordinates
    file_scale: tuple[float, ...]


def ring_distances(rings: Rings) -> list[float]:
    """What stands for each ring: its middle."""
    edges = np.append(0, rings.radii)
    return [float(f"{middle:.3g}") for middle in (edges[:-1] + edges[1:]) / 2]


def spot_radius(scales: Scales, unit: str | None) -> float:
    return SPOT_NM if unit == "nm" else scales.nanocluster / 2


def measure_sample(sample: Sample, scales: Scales, probes: int) -> Measured:
    pattern, rings, dimensions = Pattern.of(sample), scales.rings, sample.layout.dimensions
    names: list[tuple[str, ...]] = [(name,) for name in sample.channel_names]
    window, names = pattern.window, names or [()]
    size = window.size / per_density(sample.layout) if window else np.nan
    shares = window.ring_shares(rings) if window else np.full(RINGS, np.nan)
    values = {
        Column("localizations"): len(pattern.points),
        Column("area" if dimensions == 2 else "volume"): size,
        Column("density"): len(pattern.points) / size,
    }
    if dimensions == 3:
        values[Column("thickness")] = pattern.points[:, 2].std()

    def add_curve(measure: str, channels: tuple[str, ...], curve: np.ndarray) -> None:
        distances = [float(f"{r:.3g}") for r in rings.radii] if measure == "ripley_h" else ring_distances(rings)
        values.update((Column(measure, channels, at), own) for at, own in zip(distances, curve.tolist(), strict=True))

    clouds = [pattern.channel(number) for number in range(len(names))]
    trees = [KDTree(cloud, balanced_tree=False, compact_nodes=False) for cloud in clouds]
    correlations = _correlations(pattern.points, pattern.channels, len(names), rings, shares, probes)
    nanoclusters, spots, unclustered = [], [], 0
    for number, (name, cloud) in enumerate(zip(names, clouds, strict=True)):
        rows, sizes = find_nanoclusters(cloud, window, scales, number)
        own = measure_shapes(cloud[rows], sizes)
        nanoclusters.append(own)
        found = (
            {"channel_share": len(cloud) / len(pattern.points), "channel_density": len(cloud) / size} if name else {}
        )
        found["neighbour_distance"] = known_median(trees[number].query(cloud[:probes], k=[2])[0])
        found |= _of_nanoclusters(own, len(cloud), size)
        values |= {Column(measure, name): value for measure, value in found.items()}
        free = np.delete(cloud, rows, axis=0)
        add_curve("pair_correlation", name, correlations[number, :, number])
        add_curve("ripley_h", name, ripley_h(correlations[number, :, number], rings, dimensions))
        add_curve("unclustered_correlation", name, _own_correlation(free, rings, shares, probes))
        add_curve("nanocluster_correlation", name, _own_correlation(own["centre"], rings, shares, probes))
        radius = spot_radius(scales, sample.unit)
        # Nanoclusters that are usually no wider than a spot can be single molecules too.
        loose = cloud if found["nanocluster_radius"] < ONE_MOLECULE * radius else free
        if window and len(loose) >= FEWEST_FOR_SPOTS:
            spots.append(_spots(loose, window, radius, probes))
        unclustered += len(loose)
    values[Column("unclustered_density")] = unclustered / size
    per_spot, sharpness = np.mean(spots or [(np.nan, np.nan)], axis=0)
    values |= {Column("localizations_per_spot"): per_spot, Column("spot_sharpness"): sharpness}

    for first, second in itertools.permutations(range(len(names)), 2):
        pair, nearest = names[first] + names[second], trees[second].query(clouds[first][:probes])[0]
        is_there = len(nearest) and len(clouds[second])
        values[Column("overlap", pair)] = np.mean(nearest <= scales.nanocluster / 2) if is_there else np.nan
        values[Column("cross_distance", pair)] = known_median(nearest)
        centres = KDTree(nanoclusters[second]["centre"])
        values[Column("nanocluster_offset", pair)] = known_median(centres.query(nanoclusters[first]["centre"])[0])
        if first < second:
            add_curve("cross_correlation", pair, (correlations[first, :, second] + correlations[second, :, first]) / 2)
    origin = sample.points[pattern.rows[0]] - pattern.points[0]
    placed = [own | {"centre": own["centre"] + origin} for own in nanoclusters]
    return Measured(values, placed, sample.file_scale[:dimensions])


def _spots(free: np.ndarray, window: Window, radius: float, probes: int) -> tuple[float, float]:
    """How many localizations lie around one outside nanoclusters, and the share of them in the inner half.

    Nanoclusters that were too small to be found count for little, since a probe weighs the less the more it sees.
    """
    tree = KDTree(free, balanced_tree=False, compact_nodes=False)
    inner, outer = (tree.query_ball_point(free[:probes], own, return_length=True) - 1.0 for own in (radius / 2, radius))
    weights = 1 / np.sqrt(1 + outer)
    near, all_near = (
        np.average(counts, weights=weights) - len(free) * window.share_within(own)
        for counts, own in ((inner, radius / 2), (outer, radius))
    )
    return 1 + max(all_near, 0), near / all_near if near > 0 and all_near > 0.3 else np.nan


def _of_nanoclusters(own: dict[str, np.ndarray], localizations: int, size: float) -> dict[str, float]:
    centres, sizes = own["centre"], own["localizations"]
    is_ring = own["hollowness"] > RING_HOLLOWNESS
    found = {
        "clustered_share": sizes.sum() / localizations if localizations else np.nan,
        "nanocluster_density": len(sizes) / size,
        **typical_shapes(own),
        "ring_radius": known_median(own["ring_radius"][is_ring]),
        "nanocluster_distance": known_median(KDTree(centres).query(centres, k=[2])[0]),
        "nanocluster_gradient": np.nan,
    }
    if len(sizes) >= FEWEST_FOR_GRADIENT and np.ptp(sizes):
        outwards = np.linalg.norm(centres[:, :2] - centres[:, :2].mean(axis=0), axis=1)
        found["nanocluster_gradient"] = np.corrcoef(np.log(sizes), outwards)[0, 1] if np.ptp(outwards) else np.nan
    return found


def _correlations(
    points: np.ndarray, channels: np.ndarray, channel_count: int, rings: Rings, shares: np.ndarray, probes: int
) -> np.ndarray:
    """(from channel, ring, to channel): the neighbours that are found, over those expected of random positions."""
    chosen = np.unique(choose_probes(channels, probes * channel_count))
    counts = measure_neighbourhoods(points, channels, channel_count, chosen, rings, COUNTS).counts
    totals = np.bincount(channels, minlength=channel_count)
    correlations = np.full((channel_count, RINGS, channel_count), np.nan)
    for channel in np.flatnonzero(totals):
        others = totals - (np.arange(channel_count) == channel)
        found = counts[channels[chosen] == channel].mean(axis=0, dtype=float)
        correlations[channel] = found / shares[:, None] / np.where(others > 0, others, np.nan)
    return correlations


def _own_correlation(points: np.ndarray, rings: Rings, shares: np.ndarray, probes: int) -> np.ndarray:
    if len(points) < 2:
        return np.full(RINGS, np.nan)
    return _correlations(points, np.zeros(len(points), int), 1, rings, shares, probes)[0, :, 0]

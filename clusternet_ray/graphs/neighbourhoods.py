"""The neighbourhoods of localizations, from the nanoscale up: the one kernel that measures them.

A probe is a localization around which rings are laid. Two adjacent rings make a band.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from clusternet_ray.samples import Sample

RINGS = 14
BANDS = RINGS // 2
ORDERS = 4  # of lopsidedness: towards one side, along a line, threefold, fourfold
NEIGHBOUR_RANKS = (1, 2, 4, 8, 16, 32, 64)
COUNTS, DIRECTIONS, DISTANCES = range(3)  # in what detail to measure
SPARSE_PROBES = 150  # localizations for each probe, from which most of them lie near none
BAND_BUDGET = 400  # neighbours per probe; a band that would hold more sees a random part of the localizations
PILOTS = 32  # localizations whose neighbours tell how crowded the next band will be
SPACING_PROBES, MEASURED_SAMPLES = 64, 32  # are enough to tell a cohort's scales
RING_SPAN = 150  # from the inner radius to the outer one, unless the samples are smaller
# Coordinates on a grid put many neighbours at exactly the inner radius, where rounding would decide their ring.
EDGE_MARGIN = 1.013


@dataclass(frozen=True)
class Rings:
    """Radii that grow geometrically, in the data's unit. The first ring is a disc."""

    inner: float
    outer: float

    @property
    def radii(self) -> np.ndarray:
        return EDGE_MARGIN * self.inner * (self.outer / self.inner) ** (np.arange(RINGS) / (RINGS - 1))


class Neighbourhoods(NamedTuple):
    """One row per probe. In 3D the rings are spherical shells."""

    counts: np.ndarray  # (probes, RINGS, channels) other localizations; estimates where a band was thinned
    lopsidedness: np.ndarray  # (probes, BANDS, ORDERS) about the optical axis: 0 on average for random directions
    elevation: np.ndarray  # (probes, BANDS, 2) in 3D: whether neighbours lie above, and along z rather than beside
    distances: np.ndarray  # (probes, ranks) to the neighbours of NEIGHBOUR_RANKS, and at most the outer radius


def measure_neighbourhoods(
    points: np.ndarray,
    channels: np.ndarray,
    channel_count: int,
    probes: np.ndarray,
    rings: Rings,
    detail: int = DISTANCES,
) -> Neighbourhoods:
    """Measure around the rows `probes`. A probe's result does not depend on which others are asked for.

    Args:
        points: (localizations, 2 or 3) in random order, since a thinned band sees only the first ones.
        channels: (localizations,) numbers below `channel_count`.
        detail: What is measured beside the counts: nothing, the DIRECTIONS, or those and the DISTANCES.
    """
    scaled = np.zeros((len(points), 3))
    scaled[:, : points.shape[1]] = points / rings.inner
    pilots = min(PILOTS, len(points))
    asked, place = np.unique(np.concatenate([np.arange(pilots), probes]), return_inverse=True)
    radii = rings.radii / rings.inner
    found = _measure(scaled, channels.astype(np.int64), channel_count, asked, pilots, radii, points.shape[1], detail)
    counts, lopsidedness, elevation, distances = (array[place[pilots:]] for array in found)
    return Neighbourhoods(counts, lopsidedness, elevation, distances * np.float32(rings.inner))


@njit(cache=True, nogil=True)
def shuffled_rows(count: int, seed: int) -> np.ndarray:
    np.random.seed(seed)
    return np.random.permutation(count)


def choose_probes(channels: np.ndarray, count: int) -> np.ndarray:
    """The first rows of each channel in turn, so that a rare protein gets as many probes as a common one.

    Rows repeat once a channel has been used up.
    """
    present = np.flatnonzero(np.bincount(channels))
    probes = np.empty(count, np.int64)
    for turn, channel in enumerate(present):
        rows, slots = np.flatnonzero(channels == channel), probes[turn :: len(present)]
        slots[:] = rows[np.arange(len(slots)) % len(rows)]
    return probes


def measured_samples(count: int) -> np.ndarray:
    """Which of `count` samples `automatic_rings` looks at: a few, spread evenly. The others need not be loaded."""
    return np.unique(np.linspace(0, count - 1, MEASURED_SAMPLES).round().astype(int))


def automatic_rings(samples: Sequence[Sample]) -> Rings:
    """From the usual distance between neighbours, to the size of a sample or `RING_SPAN` times that distance."""
    samples = [samples[number] for number in measured_samples(len(samples))]
    distances = np.array([nearest_neighbour_distance(sample.points) for sample in samples])
    inner = float(np.nanmedian(distances)) if np.isfinite(distances).any() else 1.0
    outer = np.clip(2 * np.median([sample.radius for sample in samples]), 8 * inner, RING_SPAN * inner)
    return Rings(float(f"{inner:.2g}"), float(f"{outer:.2g}"))


def nearest_neighbour_distance(points: np.ndarray) -> float:
    """The median distance to the nearest localization at another position, or NaN if they all coincide."""
    distances = _nearest_apart(points, np.arange(0, len(points), math.ceil(len(points) / SPACING_PROBES)))
    return float(np.median(distances)) if np.isfinite(distances).all() else np.nan


@njit(cache=True, nogil=True)
def _nearest_apart(points: np.ndarray, probes: np.ndarray) -> np.ndarray:
    nearest = np.full(len(probes), np.inf)
    for i in range(len(points)):
        for slot, probe in enumerate(probes):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (points[i, axis] - points[probe, axis]) ** 2
            if 0 < distance < nearest[slot]:
                nearest[slot] = distance
    return np.sqrt(nearest)


@njit(cache=True, nogil=True)
def _measure(
    points: np.ndarray,
    channels: np.ndarray,
    channel_count: int,
    probes: np.ndarray,
    pilots: int,
    radii: np.ndarray,
    dimensions: int,
    detail: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Band by band, outwards. The first `pilots` probes decide how far each band is thinned."""
    total = used = len(points)
    counts = np.zeros((len(probes), RINGS, channel_count), np.float32)
    lopsidedness = np.zeros((len(probes), BANDS, ORDERS), np.float32)
    elevation = np.zeros((len(probes), BANDS, 2), np.float32)
    distances = np.full((len(probes), len(NEIGHBOUR_RANKS)), radii[-1], np.float32)
    within = np.zeros(len(probes))  # each probe's neighbours in the bands so far
    offsets = np.empty((4, total + 1), np.float32)  # x, y, z and squared distance of one probe's neighbours
    members = np.empty(total + 1, np.int64)
    inner = 0.0
    for band in range(BANDS):
        middle, outer = radii[2 * band], radii[2 * band + 1]
        if band:
            expected = min(total, within[:pilots].mean() * (outer / inner) ** dimensions)
            used = min(used, int(total * BAND_BUDGET / max(expected, BAND_BUDGET)))
        weight = total / used
        is_sparse = used > SPARSE_PROBES * len(probes)
        grid = _grid(points, _near(points[:used], points[probes], outer) if is_sparse else np.arange(used), outer)
        for slot, probe in enumerate(probes):
            found = _gather(grid, points[probe], probe, inner**2 if band else -1.0, outer**2, offsets, members)
            squared = offsets[3, :found]
            _count(squared, middle**2, members, channels, weight, counts[slot, 2 * band : 2 * band + 2])
            if detail >= DIRECTIONS:
                _directions(offsets[0, :found], offsets[1, :found], lopsidedness[slot, band])
            if detail >= DIRECTIONS and dimensions == 3:
                _heights(offsets[2, :found], squared, elevation[slot, band])
            if detail >= DISTANCES:
                _ranked(squared, within[slot], weight, distances[slot])
            within[slot] += found * weight
        inner = outer
    return counts, lopsidedness, elevation, distances


Grid = tuple[np.ndarray, np.ndarray, np.ndarray, float, float, float, int]


@njit(cache=True, nogil=True)
def _near(points: np.ndarray, probes: np.ndarray, reach: float) -> np.ndarray:
    """The first row, and those that may lie within reach of a probe. Sorting all of a large cell takes far longer."""
    left, bottom = probes[:, 0].min() - reach, probes[:, 1].min() - reach
    width, height = probes[:, 0].max() + reach - left, probes[:, 1].max() + reach - bottom
    scale = 1 / max(reach, max(width, height) / 400)  # so that the map stays in the processor's cache
    is_near = np.zeros((int(width * scale) + 2, int(height * scale) + 2), np.bool_)
    for probe in probes:
        column, row = int((probe[0] - left) * scale), int((probe[1] - bottom) * scale)
        is_near[max(column - 1, 0) : column + 2, max(row - 1, 0) : row + 2] = True
    rows, found = np.zeros(len(points), np.int64), 1
    for i in range(1, len(points)):
        x, y = (points[i, 0] - left) * scale, (points[i, 1] - bottom) * scale
        if 0 <= x < is_near.shape[0] and 0 <= y < is_near.shape[1] and is_near[int(x), int(y)]:
            rows[found] = i
            found += 1
    return rows[:found]


@njit(cache=True, nogil=True)
def _grid(points: np.ndarray, chosen: np.ndarray, reach: float) -> Grid:
    """The chosen points sorted into square cells, column by column.

    Gives them, their rows, where each cell starts, the grid's corner, a cell's side, and the cells in a column.
    """
    left = bottom = np.inf
    right = top = -np.inf
    for i in chosen:
        left, right = min(left, points[i, 0]), max(right, points[i, 0])
        bottom, top = min(bottom, points[i, 1]), max(top, points[i, 1])
    width, height = right - left, top - bottom
    side = max(reach / 2, max(width, height) / np.sqrt(len(chosen)))  # about one cell per point at most
    tall = int(height / side) + 1
    cells = np.empty(len(chosen), np.int64)
    starts = np.zeros((int(width / side) + 1) * tall + 2, np.int64)
    for slot, i in enumerate(chosen):
        cells[slot] = int((points[i, 0] - left) / side) * tall + int((points[i, 1] - bottom) / side)
        starts[cells[slot] + 2] += 1
    starts = np.cumsum(starts)
    ordered, rows = np.empty((len(chosen), 3)), np.empty(len(chosen), np.int64)
    for slot, i in enumerate(chosen):
        place = starts[cells[slot] + 1]
        starts[cells[slot] + 1] += 1
        rows[place] = i
        for axis in range(3):
            ordered[place, axis] = points[i, axis]
    return ordered, rows, starts, left, bottom, side, tall


@njit(cache=True, nogil=True, inline="always")
def _gather(
    grid: Grid, centre: np.ndarray, own: int, low: float, high: float, offsets: np.ndarray, members: np.ndarray
) -> int:
    """Collect the points whose squared distance is above `low` and at most `high`, and give their number."""
    points, rows, starts, left, bottom, side, tall = grid
    x, y, z, reach = centre[0], centre[1], centre[2], np.sqrt(high)
    first_column = max(int((x - reach - left) / side), 0)
    last_column = min(int((x + reach - left) / side), (len(starts) - 2) // tall - 1)
    lowest = min(max(int((y - reach - bottom) / side), 0), tall - 1)
    highest = min(max(int((y + reach - bottom) / side), 0), tall - 1)
    found = np.uint64(0)  # unsigned indices spare numba's check for negative ones
    for column in range(first_column, last_column + 1):
        for j in range(np.uint64(starts[column * tall + lowest]), np.uint64(starts[column * tall + highest + 1])):
            dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
            squared = dx * dx + dy * dy + dz * dz
            # Writing every candidate and counting only the neighbours is faster than a branch.
            offsets[0, found], offsets[1, found], offsets[2, found], offsets[3, found] = dx, dy, dz, squared
            members[found] = rows[j]
            found += np.uint64((squared > low) & (squared <= high) & (rows[j] != own))
    return int(found)


@njit(cache=True, nogil=True, inline="always")
def _count(
    squared: np.ndarray, middle: float, members: np.ndarray, channels: np.ndarray, weight: float, out: np.ndarray
) -> None:
    """Fill in the (2, channels) counts of a band's inner and outer ring."""
    for channel in range(out.shape[1]):
        own = beyond = 0
        for j in range(len(squared)):
            is_own = out.shape[1] == 1 or channels[members[j]] == channel
            own += is_own
            beyond += is_own & (squared[j] > middle)
        out[0, channel], out[1, channel] = (own - beyond) * weight, beyond * weight


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _directions(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    """(|Σ exp(imθ)|² − n) / (n(n − 1) + 4) for each order m. The 4 keeps two or three neighbours from counting much."""
    count = cos1 = sin1 = cos2 = sin2 = cos3 = sin3 = cos4 = sin4 = np.float32(0)
    for j in range(len(x)):
        inverse = np.float32(1) / np.sqrt(x[j] * x[j] + y[j] * y[j] + np.float32(1e-30))
        c, s = x[j] * inverse, y[j] * inverse
        c2, s2 = c * c - s * s, (c + c) * s
        count += c * c + s * s  # zero for a neighbour at the probe's own position, which has no direction
        cos1, sin1 = cos1 + c, sin1 + s
        cos2, sin2 = cos2 + c2, sin2 + s2
        cos3, sin3 = cos3 + c2 * c - s2 * s, sin3 + s2 * c + c2 * s
        cos4, sin4 = cos4 + c2 * c2 - s2 * s2, sin4 + (c2 + c2) * s2
    pairs = count * (count - 1) + 4
    out[0] = (cos1 * cos1 + sin1 * sin1 - count) / pairs
    out[1] = (cos2 * cos2 + sin2 * sin2 - count) / pairs
    out[2] = (cos3 * cos3 + sin3 * sin3 - count) / pairs
    out[3] = (cos4 * cos4 + sin4 * sin4 - count) / pairs


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _heights(z: np.ndarray, squared: np.ndarray, out: np.ndarray) -> None:
    """The mean sine of the neighbours' elevation, and of its square less 1/3. Both are 0 for random directions."""
    above = along = np.float32(0)
    for j in range(len(z)):
        sine = z[j] / np.sqrt(squared[j] + np.float32(1e-30))
        above += sine
        along += sine * sine - np.float32(1 / 3)
    out[0], out[1] = above / (len(z) + 2), along / (len(z) + 2)


@njit(cache=True, nogil=True, inline="always")
def _ranked(squared: np.ndarray, nearer: float, weight: float, out: np.ndarray) -> None:
    """Fill in the distances of the ranks that fall into this band, given that `nearer` neighbours lie within it."""
    sorted_up_to = 0
    for column, rank in enumerate(NEIGHBOUR_RANKS):
        place = int(np.ceil((rank - nearer) / weight)) - 1
        if 0 <= place < len(squared):
            _select(squared[sorted_up_to:], place - sorted_up_to)
            out[column], sorted_up_to = np.sqrt(squared[place]), place


@njit(cache=True, nogil=True)
def _select(values: np.ndarray, place: int) -> None:
    """Quickselect in place: `values[place]` becomes what sorting would put there, with nothing larger before it."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, smaller, equal = values[(low + high) // 2], low, low
        for j in range(low, high + 1):
            value = values[j]
            values[j], values[smaller] = values[smaller], value
            smaller += value < pivot
        if place < smaller:
            high = smaller - 1
            continue
        equal = smaller
        for j in range(smaller, high + 1):
            value = values[j]
            values[j], values[equal] = values[equal], value
            equal += value <= pivot
        if place < equal:
            return
        low = equal

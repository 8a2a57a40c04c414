"""Finding fiducial beads: single emitters that are lit in most frames.

A dense cluster or a DNA origami can be lit in most frames too. But its localizations come from many molecules, so they
share frames, lie wider apart, or jump from site to site, where a bead's only jitter around its slow drift.
"""

from collections.abc import Iterator

import numpy as np

FEWEST_FRAMES = 50
LIT_SHARE = 0.5  # of the frames, at least
MOST_PER_FRAME = 1.2  # localizations in a frame that has any; molecules that blink at random would give 1.4 or more
# The lengths are in nm. Without a unit, a field is taken to be FIELD wide.
FIELD, SMALLEST_FIELD = 20_000.0, 1_000.0
CELL, REACH = 150.0, 400.0  # a bead is looked for on this grid, and followed this far as it drifts
WIDEST = 20.0  # standard deviation around its track
LEAST_RADIUS, SPREADS = 40.0, 5.0  # what is left out around the track
STRETCHES = 25  # of the movie, in each of which the track has a position
LATER, MOST_WANDERING = 12, 1.6  # the step to a localization so many later, over that to the next


def find_beads(x: np.ndarray, y: np.ndarray, frames: np.ndarray, is_in_nm: bool) -> Iterator[np.ndarray]:
    """The rows of each bead. All arrays are finite, and of one channel."""
    length = np.ptp(frames) + 1 if len(frames) else 0
    if length < FEWEST_FRAMES or len(frames) < LIT_SHARE * length:
        return
    extent = max(np.ptp(x), np.ptp(y))
    if extent <= (SMALLEST_FIELD if is_in_nm else 0):  # a single picked structure is no bead
        return
    scale = 1.0 if is_in_nm else FIELD / extent
    x, y = x * scale, y * scale
    # A coordinate far off the field wraps around in its key, which can only add a candidate.
    keys = (np.floor(x / CELL).clip(-1e9, 1e9).astype(np.int64) << 32) + np.floor(y / CELL).clip(-1e9, 1e9).astype(int)
    ordered = np.sort(keys)
    starts = np.flatnonzero(np.diff(ordered, prepend=ordered[0] - 1))
    counts = np.diff(starts, append=len(keys))
    crowded = np.flatnonzero(counts >= LIT_SHARE * length / 6)  # it can lie on a corner of four cells, and drift
    if not len(crowded):
        return
    order, is_taken = np.argsort(keys), np.zeros(len(keys), bool)
    sides = np.arange(-3, 4)
    for cell in crowded[np.argsort(-counts[crowded], kind="stable")]:
        own = order[starts[cell] : starts[cell] + counts[cell]]
        if is_taken[own].mean() > 0.5:
            continue
        columns = ordered[starts[cell]] + (sides << 32)
        ranges = zip(
            ordered.searchsorted(columns + sides[0]), ordered.searchsorted(columns + sides[-1], "right"), strict=True
        )
        near = np.concatenate([order[first:last] for first, last in ranges])
        centre = np.median(x[own]) + 1j * np.median(y[own])
        near = near[~is_taken[near] & (np.abs(x[near] + 1j * y[near] - centre) <= REACH)]
        near = near[np.lexsort((y[near], x[near], frames[near]))]
        bead = near[_bead_among(x[near] + 1j * y[near], frames[near], centre, length)]
        if len(bead):
            is_taken[bead] = True
            yield bead


def _bead_among(positions: np.ndarray, frames: np.ndarray, centre: complex, length: float) -> np.ndarray:
    """A mask over positions, as complex numbers in the order of their frames. It is empty if they hold no bead."""
    nothing = np.zeros(len(frames), bool)
    if len(np.unique(frames)) < LIT_SHARE * length:
        return nothing
    stretches = np.array_split(np.arange(len(frames)), min(STRETCHES, max(1, len(frames) // 20)))
    times, places = (
        [np.median(frames[own]) for own in stretches],
        [_densest(positions[own], centre) for own in stretches],
    )
    distances = np.abs(positions - np.interp(frames, times, places))
    close = distances[distances <= SPREADS * WIDEST]
    spread = np.median(close) / 1.177 if len(close) else np.inf  # the median distance in a 2D Gaussian
    if spread > WIDEST:
        return nothing
    inside = distances <= max(SPREADS * spread, LEAST_RADIUS)
    lit, track = len(np.unique(frames[inside])), positions[inside]
    if lit <= LIT_SHARE * length or len(track) > MOST_PER_FRAME * lit:
        return nothing
    step, later = (np.median(np.abs(track[lag:] - track[:-lag])) for lag in (1, LATER))
    drift = np.median(np.abs(np.diff(places, prepend=places[0]))) * LATER / len(stretches[0])
    return inside if later <= MOST_WANDERING * step + drift else nothing


def _densest(positions: np.ndarray, centre: complex) -> complex:
    """The median of those around the place that has the most neighbours, or of equal ones the nearest to `centre`."""
    some = positions[:: max(1, len(positions) // 60)]
    are_close = np.abs(some[:, None] - some) <= 2.5 * WIDEST
    densest = some[np.argmax(are_close.sum(axis=1) - len(some) * np.abs(some - centre) / (4 * REACH))]
    own = positions[np.abs(positions - densest) <= SPREADS * WIDEST]
    return complex(np.median(own.real), np.median(own.imag))

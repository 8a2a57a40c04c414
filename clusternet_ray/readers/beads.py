"""Finding fiducial beads: single emitters that are lit in most frames.

A dense cluster or a DNA origami can be lit in most frames too. But its localizations come from many molecules, so they
share frames, lie wider apart, or jump from site to site, where a bead's only jitter around its slow drift. A single
DNA-PAINT site is dark for long between its visitors.
"""

import math
from collections.abc import Iterator

import numpy as np

FEWEST_FRAMES = 50
LIT_SHARE = 0.5  # of the frames, at least
LONG_LIFE, WHOLE_MOVIE = 1000, 0.9  # a bead lasts so many frames, or this share of a shorter movie
LONG_GAP, MOST_DARK = 6, 0.1  # frames; and the share of a bead's life that such gaps may take
MOST_PER_FRAME = 1.2  # localizations in a frame that has any; molecules that blink at random would give 1.4 or more
# The lengths are in nm. Without a unit, a field is taken to be FIELD wide.
FIELD, SMALLEST_FIELD = 20_000.0, 1_000.0
CELL, CELLS_FOLLOWED = 150.0, 10  # a bead is looked for on this grid, and followed over so many cells as it drifts
WINDOW = 55.0  # around the track, within which the bead is taken to be alone
WIDEST, WIDEST_IF_DIM, BRIGHT_SHARE = 20.0, 12.0, 0.8  # standard deviations, and the share of frames that parts them
LEAST_RADIUS, SPREADS = 40.0, 5.0  # what is left out around the track
STRETCHES, STRETCH_FRAMES = 50, 25  # of the movie, in each of which the track has a position
LATER, MOST_WANDERING = 12, 1.6  # the step to a localization so many later, over that to the next


def find_beads(x: np.ndarray, y: np.ndarray, frames: np.ndarray, is_in_nm: bool) -> Iterator[np.ndarray]:
    """The rows of each bead. All arrays are finite, and of one channel."""
    extent = max(np.ptp(x), np.ptp(y)) if len(frames) > LIT_SHARE * FEWEST_FRAMES else 0
    if extent <= (SMALLEST_FIELD if is_in_nm else 0):  # a single picked structure is no bead
        return
    distinct = np.unique(frames)
    is_busy = len(frames) >= 2 * len(distinct)  # then a frame without localizations is a gap in the numbering
    length = len(distinct) if is_busy else np.ptp(distinct) + 1
    if length < FEWEST_FRAMES or len(frames) < LIT_SHARE * length:
        return
    scale = 1.0 if is_in_nm else FIELD / extent
    keys = _cells(x, scale) << 32
    keys += _cells(y, scale)
    ordered = np.sort(keys)
    least = math.ceil(max(LIT_SHARE * length / 6, 10))  # in one cell, since a bead can lie on a corner, and drift
    crowded = np.unique(ordered[least - 1 :][ordered[least - 1 :] == ordered[: 1 - least]])
    if not len(crowded):
        return
    starts = ordered.searchsorted(crowded)
    counts = ordered.searchsorted(crowded, "right") - starts
    order, is_taken = np.argsort(keys), np.zeros(len(keys), bool)
    del keys  # a field can have tens of millions of rows
    times, positions = distinct.searchsorted(frames) if is_busy else frames - distinct[0], (x + 1j * y) * scale
    for cell in np.argsort(-counts, kind="stable"):
        columns = crowded[cell] + (np.arange(-CELLS_FOLLOWED, CELLS_FOLLOWED + 1) << 32)
        firsts, lasts = (
            ordered.searchsorted(columns - CELLS_FOLLOWED),
            ordered.searchsorted(columns + CELLS_FOLLOWED + 1),
        )
        while (
            len(own := _by_time(order[starts[cell] :][: counts[cell]], is_taken, times, positions)) > counts[cell] / 4
        ):
            start = own[_densest(positions[own])]
            if _lit_around(positions[own], times[own], positions[start]) < LIT_SHARE * length / 12:
                break
            around = np.concatenate([order[first:last] for first, last in zip(firsts, lasts, strict=True)])
            near = _by_time(around, is_taken, times, positions)
            bead = near[_bead_among(positions[near], times[near], positions[start], times[start], length)]
            if not len(bead):
                break
            is_taken[bead] = True
            yield bead


def _cells(coordinates: np.ndarray, scale: float) -> np.ndarray:
    """Each one's cell of the grid, along one axis."""
    cells = coordinates * (scale / CELL)
    return np.floor(cells, out=cells).clip(-1e9, 1e9, out=cells).astype(np.int64)


def _by_time(rows: np.ndarray, is_taken: np.ndarray, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Those that belong to no bead so far, in an order that the file has no say in."""
    rows = rows[~is_taken[rows]]
    return rows[np.lexsort((positions[rows].real, times[rows]))]


def _densest(positions: np.ndarray) -> int:
    """The row, of some that are evenly spread, that has the most neighbours."""
    rows = np.arange(0, len(positions), max(1, len(positions) // 100))
    return int(rows[(np.abs(positions[rows, None] - positions[rows]) <= WINDOW / 2).sum(axis=1).argmax()])


def _lit_around(positions: np.ndarray, times: np.ndarray, place: complex) -> int:
    return len(np.unique(times[np.abs(positions - place) <= WINDOW]))


def _bead_among(positions: np.ndarray, times: np.ndarray, start: complex, when: float, length: float) -> np.ndarray:
    """A mask over positions, as complex numbers in the order of time. It is empty unless a bead passes `start`."""
    edges = np.linspace(0, length, int(np.clip(length // STRETCH_FRAMES, 2, STRETCHES)) + 1)
    stretches = np.split(positions, times.searchsorted(edges[1:-1]))
    first = int(edges.searchsorted(when, "right")) - 1
    places = [*reversed(_followed(stretches[first::-1], start)), *_followed(stretches[first:], start)[1:]]
    distances = np.abs(positions - np.interp(times, (edges[:-1] + edges[1:]) / 2, places))
    close = distances[distances <= WINDOW]
    spread = np.median(close) / 1.177 if len(close) else 0  # the median distance in a 2D Gaussian
    inside = distances <= max(SPREADS * spread, LEAST_RADIUS)
    lit, track = np.unique(times[inside]), positions[inside]
    if len(lit) <= LIT_SHARE * length:
        return np.zeros(len(times), bool)
    life, gaps = lit[-1] - lit[0] + 1, np.diff(lit) - 1
    step, later = (np.median(np.abs(track[lag:] - track[:-lag])) for lag in (1, LATER))
    drift = np.median(np.abs(np.diff(places))) * LATER / edges[1]
    is_bead = (
        spread <= (WIDEST if len(lit) >= BRIGHT_SHARE * length else WIDEST_IF_DIM)
        and len(track) <= MOST_PER_FRAME * len(lit)
        and life >= min(LONG_LIFE, WHOLE_MOVIE * length)
        and gaps[gaps >= LONG_GAP].sum() <= MOST_DARK * life
        and later <= MOST_WANDERING * step + drift
    )
    return inside & is_bead


def _followed(stretches: list[np.ndarray], place: complex) -> list[complex]:
    """The track's position in each stretch, found from that in the last one, so that it cannot hop to a neighbour."""
    places = []
    for positions in stretches:
        for _ in range(2):
            close = positions[np.abs(positions - place) <= WINDOW]
            place = complex(close.mean()) if len(close) else place
        places.append(place)
    return places

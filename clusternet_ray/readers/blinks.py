"""Blinks: how many a molecule gives, and the paper's temporal grouping, which makes one localization of each."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

RADIUS_NM = 60.0
MAX_FRAMES_APART = 2
MAX_FRAMES_LONG = 5

MOLECULE_RADIUS_NM, PROBES = 50.0, 500
SOON = 0.05  # the share of all localizations that count as close in time to one of them

_RUN_ROWS = 20_000
_APART = 4 * RADIUS_NM  # puts other frames and kinds beyond the reach of a search


class Blinks(NamedTuple):
    points: np.ndarray  # the mean position of each
    rows: np.ndarray  # the first row of each
    too_long: int  # rows dropped


def merge_blinks(points: np.ndarray, frames: np.ndarray, kinds: np.ndarray) -> Blinks:
    """Link each row to its nearest lateral neighbour of the same kind, in its own frame and in each of the two before.

    Nearest neighbours rather than all pairs keep time and memory in proportion to the rows.
    """
    places, place_of_row = _distinct(np.column_stack([frames * _APART, kinds * _APART, points[:, :2]]))
    pairs = np.concatenate(list(_links(places)), axis=1)
    graph = coo_array((np.ones(pairs.shape[1], dtype=bool), tuple(pairs)), shape=(len(places),) * 2)
    blink = connected_components(graph, directed=False)[1][place_of_row]

    _, rows, sizes = np.unique(blink, return_index=True, return_counts=True)
    first, last = frames[rows], frames[rows]
    np.minimum.at(first, blink, frames)
    np.maximum.at(last, blink, frames)
    short = np.flatnonzero(last - first + 1 <= MAX_FRAMES_LONG)
    short = short[np.argsort(rows[short])]
    means = np.column_stack([np.bincount(blink, axis)[short] / sizes[short] for axis in points.T])
    return Blinks(means, rows[short], len(points) - int(sizes[short].sum()))


def _distinct(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places in order of time, once each, since a k-d tree cannot divide equal points; and each row's place."""
    order = np.lexsort(places.T[::-1])
    places = places[order]
    is_new = np.r_[True, (places[1:] != places[:-1]).any(axis=1)]
    place_of_row = np.empty_like(order)
    place_of_row[order] = np.cumsum(is_new) - 1
    return places[is_new], place_of_row


def _links(places: np.ndarray) -> Iterator[np.ndarray]:
    """Pairs of indices, found in runs of whole frames: small trees are several times faster than one large one."""
    times = np.ascontiguousarray(places[:, 0])
    starts = np.unique(np.searchsorted(times, times[::_RUN_ROWS]))
    for start, end in pairwise([*starts, len(places)]):
        first = np.searchsorted(times, times[start] - MAX_FRAMES_APART * _APART)
        tree = KDTree(places[first:end], balanced_tree=False)
        for gap in range(MAX_FRAMES_APART + 1):
            nearest = [1 if gap else 2]  # in its own frame, a point's nearest is itself
            earlier = places[start:end] - [gap * _APART, 0, 0, 0]
            found = tree.query(earlier, k=nearest, distance_upper_bound=RADIUS_NM + 1e-9)[1][:, 0]
            linked = np.flatnonzero(found < tree.n)
            yield np.stack([start + linked, first + found[linked]])


def blinks_per_molecule(points: np.ndarray, frames: np.ndarray) -> float:
    """For a typical localization, how many its molecule gave at about that time, itself included.

    Other molecules nearby are as likely to be seen at any other time, so their share is subtracted.
    """
    ordered = np.sort(frames)
    earlier = ordered.searchsorted(frames)  # localizations in the frames before each one's
    # The probes are evenly spaced in the order of time and position. Only their own frames need sorting for that.
    places = np.unique(np.linspace(0, len(points) - 1, PROBES).astype(int))
    firsts = ordered.searchsorted(ordered[places])
    rows = np.flatnonzero(np.isin(earlier, firsts))
    rows = rows[np.lexsort((*points[rows].T, earlier[rows]))]
    probes = rows[earlier[rows].searchsorted(firsts) + places - firsts]

    times = earlier / len(frames)
    soon, other = _count_near(np.ascontiguousarray(points), times, probes[points[probes, 0].argsort()])
    all_times, own = np.sort(times), times[probes]
    chance = np.mean(all_times.searchsorted(own + SOON / 2, "right") - all_times.searchsorted(own - SOON / 2))
    return max(1.0, float(soon - other * chance / max(len(times) - chance, 1)) / len(probes))


@njit(cache=True, nogil=True)
def _count_near(points: np.ndarray, times: np.ndarray, probes: np.ndarray) -> tuple[int, int]:
    """The probes' neighbours at about their time, and at other times. The probes are sorted by x."""
    x, y, when = points[probes, 0], points[probes, 1], times[probes]
    soon = near = 0
    for i in range(len(points)):
        probe = np.searchsorted(x, points[i, 0] - MOLECULE_RADIUS_NM)
        while probe < len(x) and x[probe] <= points[i, 0] + MOLECULE_RADIUS_NM:
            is_near = (x[probe] - points[i, 0]) ** 2 + (y[probe] - points[i, 1]) ** 2 <= MOLECULE_RADIUS_NM**2
            near += is_near
            soon += is_near & (abs(when[probe] - times[i]) <= SOON / 2)
            probe += 1
    return soon, near - soon

"""Finds rows that a table holds twice, as when an export was appended to itself.

Rounded positions coincide too. So rows count as repeats only if they agree in every column but a running number, and
in a pattern that chance does not make.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import ROW_NUMBER, columns_for, parse_header
from clusternet_ray.readers.table import Table

_NEGLIGIBLE_SHARE = 0.002  # so few repeats change no result, and looking for them would slow every large file
_DISTINCT_IN_A_RUN = 6  # that recurs anywhere
_DISTINCT_IN_A_COPY = 3  # of the table's first rows, where the table starts again
_DISTINCT_IN_ANY_ORDER = 10
_MOST_COPIES_IN_ANY_ORDER = 100
_SHARE_IN_ANY_ORDER = 0.75  # of the distinct rows; by chance, at most half occur an even number of times
_OFFSETS_TRIED = 16
_SMALL_TABLE = 1_000_000  # rows; reading its other columns on a mere suspicion costs little
_ODD = np.uint64(0x9E3779B97F4A7C15)


def may_repeat(axes: Sequence[np.ndarray]) -> bool:
    """A quick test that nearly all tables fail."""
    keys = _hashed(axes)
    twins = _count_twins(keys)
    if twins < max(2, _NEGLIGIBLE_SHARE * len(keys)):
        return False
    if len(keys) <= _SMALL_TABLE or 3 * twins >= len(keys):
        return True
    # Among millions of rounded positions many coincide, but hardly ever two in a row.
    return _count_twins(keys[1:] * _ODD + keys[:-1]) >= _NEGLIGIBLE_SHARE * len(keys)


def _count_twins(keys: np.ndarray) -> int:
    ordered = np.sort(keys)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def repeated_rows(table: Table, axes: dict[str, np.ndarray]) -> np.ndarray | None:
    """A mask of the rows that repeat an earlier one, or None if there are none. `axes` are the coordinates."""
    if not may_repeat(list(axes.values())):
        return None
    positions = _hashed(axes.values())
    repeated = _by_pattern(positions)
    if not repeated.any() and len(positions) > _SMALL_TABLE:
        return None
    others = [header for header in table.headers if header not in axes and not _counts_rows(table, header)]
    if others:
        details = table.hash_rows(others) if table.hash_rows else _hashed(_values(table, header) for header in others)
        rows = positions + details
        repeated = _by_pattern(rows)
        if _details_tell(positions, details, rows):
            repeated = _occurrence(rows)[0] > 0
    return repeated if repeated.any() else None


def _counts_rows(table: Table, header: str) -> bool:
    """Whether it is an id, which a program that joins two exports numbers anew."""
    if not ROW_NUMBER.fullmatch(parse_header(header)[0]) or header in columns_for(
        "frame", table.headers, table.dialect
    ):
        return False
    try:
        values = table.load([header], [])[0][header]
    except InputError:  # a column of words
        return False
    return len(np.unique(values)) == len(values)


def _details_tell(positions: np.ndarray, details: np.ndarray, rows: np.ndarray) -> bool:
    """Whether columns like frame and photons tell rows apart, and yet agree nearly wherever the positions do."""
    n_positions, n_details, n_rows = (len(np.unique(keys, sorted=False)) for keys in (positions, details, rows))
    are_varied = n_details >= max(n_rows / 2, _DISTINCT_IN_ANY_ORDER)
    return are_varied and 0.9 * (len(rows) - n_positions) <= len(rows) - n_rows


def _by_pattern(keys: np.ndarray) -> np.ndarray:
    occurrence, counts, first = _occurrence(keys)
    repeated = _in_recurring_runs(keys, np.arange(len(keys)) - first)
    copies = _copies(counts[occurrence == 0])
    surplus = occurrence * copies >= counts
    return max(repeated, surplus, key=np.count_nonzero)


def _copies(counts: np.ndarray) -> int:
    """A table that was sorted or shuffled afterwards still holds nearly every row a multiple of this many times."""
    sizes, rows = np.unique(counts, return_counts=True)
    # With few rows, the share must be higher to lie as far from a half.
    needed = max(_SHARE_IN_ANY_ORDER * len(counts), (len(counts) + np.sqrt(_DISTINCT_IN_ANY_ORDER * len(counts))) / 2)
    candidates = range(min(sizes[-1], _MOST_COPIES_IN_ANY_ORDER), 1, -1)
    return next((copies for copies in candidates if rows[sizes % copies == 0].sum() >= needed), 1)


def _occurrence(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: how many equal ones come before it, how many there are in all, and the first of them."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    sizes = np.diff(starts, append=len(keys))
    occurrence, counts, first = np.empty((3, len(keys)), np.intp)
    occurrence[order] = np.arange(len(keys)) - np.repeat(starts, sizes)
    counts[order] = np.repeat(sizes, sizes)
    first[order] = np.repeat(order[starts], sizes)
    return occurrence, counts, first


def _in_recurring_runs(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Rows in a run that repeats an earlier run. `offsets` lead from each row back to the first that equals it."""
    repeated = np.zeros(len(keys), bool)
    votes = np.bincount(offsets)
    likely = np.flatnonzero(votes[1:] >= _DISTINCT_IN_A_COPY) + 1
    for offset in likely[np.argsort(-votes[likely])[:_OFFSETS_TRIED]]:
        edges = np.flatnonzero(np.diff(keys[offset:] == keys[:-offset], prepend=False, append=False))
        starts, ends = edges[::2] + offset, edges[1::2] + offset
        starts_again = (starts == offset) & (ends >= min(2 * offset, len(keys)))
        needed = np.where(starts_again, _DISTINCT_IN_A_COPY, _DISTINCT_IN_A_RUN)
        for run in np.flatnonzero((ends - starts >= needed) & (offset >= needed)):
            rows = slice(starts[run], ends[run])
            if len(np.unique(keys[rows][:10_000])) >= needed[run]:
                repeated[rows] = True
    return repeated


def _values(table: Table, header: str) -> np.ndarray:
    try:
        values = table.load([header], [])[0][header]
        return values if values.dtype.kind in "biuf" else table.load([], [header])[1][header].codes
    except InputError:  # a column of words
        return table.load([], [header])[1][header].codes


def _hashed(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One number per row, which is the same for equal rows."""
    keys = np.zeros(1, np.uint64)
    for column in columns:
        keys = keys ^ column.astype(np.float64, copy=False).view(np.uint64)
        keys ^= keys >> np.uint64(32)  # rounded numbers differ only in their high bits
        keys *= _ODD
    return keys

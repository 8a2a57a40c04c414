"""Finding the same localizations under two names."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np

DECIMALS = range(6)


class Described(Protocol):
    """A Sample, or a description of one without its points."""

    @property
    def name(self) -> str: ...
    @property
    def label(self) -> str | None: ...
    @property
    def group(self) -> str | None: ...
    @property
    def radius(self) -> float: ...
    @property
    def digest(self) -> str: ...
    @property
    def landmarks(self) -> np.ndarray: ...


def find_copies(samples: Sequence[Described]) -> list[list[int]]:
    """Sets of samples, by number, that are equal in any row order, or row by row once rounded like one of them."""
    by_key = defaultdict(list)
    for number, sample in enumerate(samples):
        by_key[sample.digest].append(number)
    found = {tuple(same) for same in by_key.values() if len(same) > 1}
    landmarks = np.array([sample.landmarks for sample in samples])
    for decimals in DECIMALS if samples else ():
        rounded = landmarks.round(decimals) + 0.0
        is_rounded = np.isclose(rounded, landmarks, rtol=2e-7, atol=0).all(axis=1)
        by_rows: dict[bytes, list[int]] = {row.tobytes(): [] for row in rounded[is_rounded]}
        for number, row in enumerate(rounded if by_rows else ()):
            by_rows.get(row.tobytes(), []).append(number)
        found |= {tuple(same) for same in by_rows.values() if len(same) > 1}
    return sorted(map(list, found))

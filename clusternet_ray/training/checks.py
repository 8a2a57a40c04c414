"""What keeps labelled samples from being cross-validated, found before any training."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from clusternet_ray.messages import counted, listed
from clusternet_ray.training.splits import FEWEST_FOLDS

DECIMALS = range(6)

OUT_OF_SCALE = 100  # times the median; µm for nm makes a thousand


class Described(Protocol):
    """A Sample, or its measured row in a cohort."""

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
    def landmarks(self) -> ArrayLike: ...


def find_copies(samples: Sequence[Described]) -> list[list[int]]:
    """Sets of samples, by number, that are equal in any row order, or row by row once rounded like one of them."""
    if not samples:
        return []
    by_key = defaultdict(list)
    for number, sample in enumerate(samples):
        by_key[sample.digest].append(number)
    found = {tuple(same) for same in by_key.values() if len(same) > 1}
    landmarks = np.array([sample.landmarks for sample in samples])
    for decimals in DECIMALS:
        rounded = landmarks.round(decimals) + 0.0  # turns -0.0 into 0.0
        is_rounded = np.isclose(rounded, landmarks, rtol=2e-7, atol=0).all(axis=1)
        by_rows: dict[bytes, list[int]] = {row.tobytes(): [] for row in rounded[is_rounded]}
        if not by_rows:
            continue
        for number, row in enumerate(rounded):
            if row.tobytes() in by_rows:
                by_rows[row.tobytes()].append(number)
        found |= {tuple(same) for same in by_rows.values() if len(same) > 1}
    return sorted(map(list, found))


def out_of_scale(values: np.ndarray) -> np.ndarray:
    typical = np.quantile(values, 0.5, method="lower")
    return (values * OUT_OF_SCALE < typical) | (values > typical * OUT_OF_SCALE)


def scale_notes(samples: Sequence[Described]) -> list[str]:
    if not samples:
        return []
    radii = np.array([sample.radius for sample in samples])
    odd = [sample.name for sample in compress(samples, out_of_scale(radii) & (radii > 0))]
    if not odd:
        return []
    return [f"{listed(odd, 5)}: over {OUT_OF_SCALE} times as large or small as most. Is the unit right?"]


def naming_problems(samples: Sequence[Described]) -> list[str]:
    """A study's tables tell samples apart by name."""
    twice = [name for name, count in Counter(sample.name for sample in samples).items() if count > 1]
    if not twice:
        return []
    return [f"Several samples are named {listed(twice, 5)}. Give each its own name."]


def training_problems(
    samples: Sequence[Described], copies: Sequence[Sequence[int]], blocks: np.ndarray, reserved: np.ndarray, folds: int
) -> list[str]:
    problems = []
    unlabelled = [sample.name for sample in samples if sample.label is None]
    if unlabelled:
        problems.append(
            f"No label for {listed(unlabelled, 5)}. To train, use one subfolder per class, "
            "or a manifest with a column 'label'."
        )
    for numbers in copies:
        if len({samples[number].label for number in numbers}) > 1:
            same = listed([samples[number].name for number in numbers], 4)
            problems.append(f"{same} hold the same localizations under different labels. Remove the wrong one.")
    divided_blocks = np.intersect1d(blocks[reserved], blocks[~reserved])
    if len(divided_blocks):
        divided = compress(samples, np.isin(blocks, divided_blocks))
        names = list(dict.fromkeys(sample.group or sample.name for sample in divided))
        problems.append(f"Only part of {listed(names, 5)} is reserved. Reserve all of a group or its copies, or none.")
    return problems + _class_problems(samples, blocks, reserved, folds)


def _class_problems(samples: Sequence[Described], blocks: np.ndarray, reserved: np.ndarray, folds: int) -> list[str]:
    classes = sorted({sample.label for sample in samples if sample.label is not None})
    if len(classes) == 1:
        return [f"The only label is '{classes[0]}'. A classifier needs at least two classes."]
    available = defaultdict(set)
    for sample, block, is_reserved in zip(samples, blocks, reserved, strict=True):
        if not is_reserved:
            available[sample.label].add(block)
    kind = "group" if any(sample.group for sample in samples) else "sample"
    outside, advice = "", ""
    if reserved.any():
        outside = " outside the reserved set"
        advice = "Reserve fewer, in the manifest or with the space's `reserved`. "
    problems = []
    for name in classes:
        count = len(available[name])
        has = f"Class '{name}' has {counted(count, kind)}{outside}"
        if count < FEWEST_FOLDS:
            problems.append(f"{has}, and needs one to train on and another to test on. {advice}Add data.")
        elif count < folds:
            problems.append(f"{has}, and {folds} folds need {folds}. {advice}Add data, or pass --folds {count}.")
    return problems

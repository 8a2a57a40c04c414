"""What keeps labelled samples from being cross-validated, found before any training."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Protocol

import numpy as np

from clusternet_ray.messages import counted, listed

DECIMALS = range(6)

OUT_OF_SCALE = 100  # times the median; µm for nm makes a thousand
FEWEST_FOLDS = 3  # one each for training, validation and testing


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


def out_of_scale(values: np.ndarray) -> np.ndarray:
    typical = np.quantile(values, 0.5, method="lower")
    return (values * OUT_OF_SCALE < typical) | (values > typical * OUT_OF_SCALE)


def scale_notes(samples: Sequence[Described]) -> list[str]:
    radii = np.array([sample.radius for sample in samples])
    odd = [sample.name for sample in compress(samples, out_of_scale(radii) & (radii > 0))] if samples else []
    return [f"{listed(odd, 5)}: over {OUT_OF_SCALE} times as large or small as most. Is the unit right?"] * bool(odd)


def naming_problems(samples: Sequence[Described]) -> list[str]:
    """A study's tables tell samples apart by name."""
    twice = [name for name, count in Counter(sample.name for sample in samples).items() if count > 1]
    return [f"Several samples are named {listed(twice, 5)}. Give each its own name."] * bool(twice)


def training_problems(
    samples: Sequence[Described], copies: Sequence[Sequence[int]], blocks: np.ndarray, reserved: np.ndarray, folds: int
) -> list[str]:
    problems = []
    if unlabelled := [sample.name for sample in samples if sample.label is None]:
        problems.append(
            f"No label for {listed(unlabelled, 5)}. To train, use one subfolder per class, "
            "or a manifest with a column 'label'."
        )
    problems += [
        f"{listed([s.name for s in same], 4)} hold the same localizations under different labels. Remove the wrong one."
        for same in ([samples[number] for number in numbers] for numbers in copies)
        if len({sample.label for sample in same}) > 1
    ]
    if straddling := np.flatnonzero(np.isin(blocks, np.intersect1d(blocks[reserved], blocks[~reserved]))).tolist():
        names = list(dict.fromkeys(samples[number].group or samples[number].name for number in straddling))
        problems.append(f"Only part of {listed(names, 5)} is reserved. Reserve all of a group or its copies, or none.")

    classes = sorted({sample.label for sample in samples if sample.label is not None})
    if len(classes) == 1:
        return [*problems, f"The only label is '{classes[0]}'. A classifier needs at least two classes."]
    available = {(s.label, block) for s, block, aside in zip(samples, blocks, reserved, strict=True) if not aside}
    counts = Counter(label for label, _ in available)
    kind = "group" if any(sample.group for sample in samples) else "sample"
    outside = " outside the reserved set" if reserved.any() else ""
    return problems + [
        f"Class '{name}' has {counted(counts[name], kind)}{outside}, and {folds} folds need {folds}. "
        + "Reserve fewer, in the manifest or with the space's `reserved`. " * bool(reserved.any())
        + (f"Add data, or pass --folds {counts[name]}." if counts[name] >= FEWEST_FOLDS else "Add data.")
        for name in classes
        if counts[name] < folds
    ]

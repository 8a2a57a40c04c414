"""Stratified splits that keep every group whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from clusternet_ray.errors import InputError

TRAINING, VALIDATION, TEST, RESERVED = range(4)
ROLE_NAMES = np.array(["training", "validation", "test", "reserved"])
DEFAULT_FOLDS, FEWEST_FOLDS = 5, 2
VALIDATION_PARTS = 5  # a fifth of what is not tested on


@dataclass(frozen=True)
class Fold:
    number: int
    training: np.ndarray  # sample numbers
    validation: np.ndarray
    test: np.ndarray

    @classmethod
    def from_roles(cls, number: int, roles: np.ndarray) -> Self:
        return cls(number, *(np.flatnonzero(roles == role) for role in (TRAINING, VALIDATION, TEST)))


def number_blocks(groups: Sequence[str | None], copies: Sequence[Sequence[int]] = ()) -> np.ndarray:
    """Number the blocks of samples that must stay together: groups, joined further by sets of copies."""
    parent = list(range(len(groups)))

    def root(sample: int) -> int:
        while parent[sample] != sample:
            parent[sample] = parent[parent[sample]]
            sample = parent[sample]
        return sample

    first: dict[str, int] = {}
    for sample, group in enumerate(groups):
        if group is not None:
            parent[sample] = first.setdefault(group, sample)
    for original, *others in copies:
        for other in others:
            parent[root(other)] = root(original)
    return np.unique([root(sample) for sample in range(len(parent))], return_inverse=True)[1]


def reserve(labels: np.ndarray, blocks: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Set whole random blocks aside until every class has `per_class` samples among them."""
    table = _class_counts(labels, blocks)
    held, chosen = np.zeros(table.shape[1]), np.zeros(len(table), bool)
    for block in np.random.default_rng([seed, RESERVED]).permutation(len(table)):
        if (table[block] * (held < per_class)).any():
            chosen[block] = True
            held += table[block]
    return chosen[blocks]


def fewest_blocks(labels: np.ndarray, blocks: np.ndarray) -> int:
    """Of any class."""
    return int((_class_counts(labels, blocks) > 0).sum(axis=0).min())


def assign_roles(
    labels: np.ndarray, blocks: np.ndarray, reserved: np.ndarray, folds: int, seed: int, repeats: int = 1
) -> np.ndarray:
    """The role of each sample in each fold, split by split. A last row is the final fit: 80/20, no test set."""
    random = np.random.default_rng(seed)
    table = _class_counts(labels, blocks)
    available = np.unique(blocks[~reserved])
    roles = []
    for repeat in range(repeats):
        # Dealing the large groups first evens out the folds, but would make every split the same.
        tested_in = _deal(table[available], folds, random, large_first=not repeat)
        for fold in range(folds if repeat else folds + 1):
            row = np.full(len(table), RESERVED, np.int8)
            row[available] = np.where(tested_in == fold, TEST, TRAINING)
            row = row[blocks]
            row[_validation(labels, blocks, row == TRAINING, random)] = VALIDATION
            roles.append(row)
    roles.append(roles.pop(folds))  # drawn with the first split, so that it is the same however many follow
    return np.array(roles)


def _validation(
    labels: np.ndarray, blocks: np.ndarray, untested: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Which of the `untested` samples to validate on: whole blocks, unless a class has none to spare."""
    rest, table = np.unique(blocks[untested]), _class_counts(labels, blocks)
    if (table[rest] > 0).sum(axis=0).min() == 1 and len(rest) < untested.sum():
        return _validation(labels, np.arange(len(labels)), untested, random)
    for count in (VALIDATION_PARTS, 2):  # a fifth of very few blocks can be a single class
        parts = _deal(table[rest], count, random, large_first=False)
        # Validation takes the part with the most classes, among those that leave every class to train on.
        totals = np.stack([table[rest[parts == part]].sum(axis=0) for part in range(count)])
        merit = (totals > 0).sum(axis=1) * (totals < totals.sum(axis=0)).all(axis=1)
        if merit.max() > 1:
            break
    if not merit.any():
        raise InputError("The samples are too few to give every fold all classes to train on. Add samples.")
    return np.isin(blocks, rest[parts == merit.argmax()])


def _class_counts(labels: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    table = np.zeros((blocks.max() + 1, labels.max() + 1), np.int64)
    np.add.at(table, (blocks, labels), 1)
    return table


def _deal(table: np.ndarray, parts: int, random: np.random.Generator, large_first: bool) -> np.ndarray:
    """Give each block of the (blocks, classes) table a part, so that the parts are alike in every class.

    Unlike scikit-learn's StratifiedGroupKFold, this gives five patients of a class to five different parts.
    """
    by_rarity = np.argsort((table > 0).sum(axis=0), kind="stable")
    rarity = (table[:, by_rarity] > 0).argmax(axis=1)
    size = table.sum(axis=1)
    order = np.lexsort((random.random(len(table)), -size if large_first else np.zeros_like(size), rarity))
    dealt = np.empty(len(table), np.int64)
    held = [[0] * parts for _ in range(table.shape[1])]
    totals = [0] * parts
    counts = table.tolist()
    for block, label in zip(order.tolist(), by_rarity[rarity[order]].tolist(), strict=True):
        # The part with the fewest of this class, and then with the fewest samples.
        _, _, part = min(zip(held[label], totals, range(parts), strict=True))
        dealt[block] = part
        for other, count in enumerate(counts[block]):
            held[other][part] += count
            totals[part] += count
    return dealt

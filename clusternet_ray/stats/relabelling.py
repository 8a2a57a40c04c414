"""What an experiment's design lets us compare, and the other ways in which its labels could have fallen.

A unit is a group's samples of one class. Units trade labels within a stratum: a group of several classes is a stratum
of its own, and the other groups form one for each batch. With no difference, every such relabelling is equally likely.

Classes that share groups, like before and after a treatment, form a family. Whole groups are compared between families.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
from dateutil.parser import parse as parse_date

SIGNIFICANCE = 0.05
MOST_RELABELLINGS, FOR_MANY_UNITS, MANY_UNITS = 10_000, 1_000, 1_000
Verdict = Literal["different", "not shown", "too few groups", "confounded"]

Batch = str | None
Block = dict[Batch, dict[int, list[int]]]  # its samples, by batch and class
Family = tuple[int, ...]  # of classes
IN_PERIODS = 0.9  # the share of pairs of batches in which one class's comes first


@dataclass(frozen=True)
class Unit:
    label: int
    block: int
    stratum: Hashable
    is_paired: bool  # its stratum is its block
    has_own_batches: bool  # that no other block shares
    batches: dict[Batch, list[int]]  # its samples; each batch counts equally, as it does for the stratum's other units


@dataclass(frozen=True)
class Comparison:
    """The units that share a stratum with another class. The others say nothing that the batch does not."""

    units: list[Unit]
    is_confounded: bool = False  # the batch gives the class away
    families: tuple[Family, ...] = ()  # the classes that each label stands for

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([unit.label for unit in self.units], int)

    @cached_property
    def strata(self) -> np.ndarray:
        numbers: dict[Hashable, int] = {}
        return np.array([numbers.setdefault(unit.stratum, len(numbers)) for unit in self.units], int)

    @cached_property
    def blocks(self) -> int:
        return len({unit.block for unit in self.units})

    @property
    def paired_blocks(self) -> int:
        return len({unit.block for unit in self.units if unit.is_paired})

    @cached_property
    def linked(self) -> list[tuple[int, ...]]:
        """The sets of labels that meet in strata, directly or through others."""
        met: dict[Hashable, list[int]] = defaultdict(list)
        for unit in self.units:
            met[unit.stratum].append(unit.label)
        return _joined(met.values())

    @property
    def apart(self) -> list[Family]:
        """The sets of classes that are compared among themselves. There is just one unless batches keep them apart."""
        return _joined([*self.families, *(sum((self.families[label] for label in own), ()) for own in self.linked)])

    @cached_property
    def members(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The samples in use, unit by unit, with each one's unit and its weight in that unit's mean."""
        samples, units, weights = [], [], []
        for number, unit in enumerate(self.units):
            for own in unit.batches.values():
                samples += own
                units += [number] * len(own)
                weights += [1 / (len(own) * len(unit.batches))] * len(own)
        return np.array(samples, int), np.array(units, int), np.array(weights)

    @cached_property
    def evened(self) -> tuple[Comparison, Comparison]:
        """The units cut down so that every class has the same mix of large and small ones, and the spare samples.

        Otherwise the noise in a unit's mean would give its class away.
        """
        is_alone, sizes = np.array([not unit.is_paired for unit in self.units]), np.bincount(self.members[1])
        smallest = np.full(len(sizes), sizes.max())
        np.minimum.at(smallest, self.strata, sizes)
        allowed = np.where(is_alone, sizes, smallest[self.strata])
        classes = [np.flatnonzero(is_alone & (self.labels == label)) for label in np.unique(self.labels[is_alone])]
        classes = [own[sizes[own].argsort(kind="stable")] for own in classes]
        for own, other in itertools.permutations(classes, 2):
            of_same_rank = other[((np.arange(len(own)) + 0.5) / len(own) * len(other)).astype(int)]
            allowed[own] = np.minimum(allowed[own], sizes[of_same_rank])
        kept, spared = [], []
        for unit, size, most in zip(self.units, sizes.tolist(), allowed.tolist(), strict=True):
            cuts = {batch: math.ceil(len(own) * most / size) for batch, own in unit.batches.items()}
            kept.append(replace(unit, batches={batch: own[: cuts[batch]] for batch, own in unit.batches.items()}))
            if rest := {batch: own[cuts[batch] :] for batch, own in unit.batches.items() if cuts[batch] < len(own)}:
                spared.append(replace(unit, batches=rest))
        return replace(self, units=kept), replace(self, units=spared)

    def means(self, values: np.ndarray) -> np.ndarray:
        """(units, measures) from (samples, measures). NaN counts for nothing, and stays where a unit has only that."""
        samples, units, weights = self.members
        own, starts = values[samples], np.flatnonzero(np.diff(units, prepend=-1))
        if len(samples) == len(starts):
            return own.astype(float)
        known = np.add.reduceat(weights[:, None] * np.isfinite(own), starts)
        return np.add.reduceat(weights[:, None] * np.nan_to_num(own), starts) / np.where(known > 0, known, np.nan)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """(units, measures) less each stratum's mean, which also stands in for NaN."""
        order = self.strata.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(self.strata[order], prepend=-1))
        known = np.add.reduceat(np.isfinite(values)[order], starts, dtype=int)
        means = np.add.reduceat(np.nan_to_num(values)[order], starts) / known.clip(min=1)
        return np.nan_to_num(values - means[self.strata])

    @property
    def freedom(self) -> int:
        """Of the centred units."""
        return len(self.units) - len(set(self.strata))

    @cached_property
    def count(self) -> float:
        """Of all relabellings, or infinite where they are beyond a float."""
        total = sum(math.lgamma(size + 1) for size in Counter(self.strata).values())
        total -= sum(math.lgamma(size + 1) for size in Counter(zip(self.strata, self.labels, strict=True)).values())
        return round(math.exp(total)) if total < 700 else math.inf

    @property
    def is_exhaustive(self) -> bool:
        return self.count <= MOST_RELABELLINGS

    @property
    def _drawn(self) -> int:
        return FOR_MANY_UNITS if len(self.units) > MANY_UNITS else MOST_RELABELLINGS

    def relabellings(self, seed: int) -> np.ndarray:
        """(relabellings, units), beginning with the true labels: all of them, or else a random sample."""
        strata = [np.flatnonzero(self.strata == stratum) for stratum in np.unique(self.strata)]
        if self.is_exhaustive:
            found = np.empty((int(self.count), len(self.units)), np.int16)
            orders = itertools.product(*(_orders(tuple(self.labels[own])) for own in strata))
            if strata:
                found[:, np.concatenate(strata)] = [sum(parts, ()) for parts in orders]
            return found[np.argsort((found != self.labels).any(axis=1), kind="stable")]
        random = np.random.default_rng(seed)
        found = np.tile(self.labels.astype(np.int16), (self._drawn, 1))
        for own in strata:
            found[1:, own] = random.permuted(found[1:, own], axis=1)
        return found

    @property
    def smallest_p(self) -> float:
        """That the clearest difference could give. Classes that merely swap names fit the data equally well."""
        if not self.is_exhaustive:
            return 1 / self._drawn
        places = Counter(tuple(sorted(self.strata[self.labels == label])) for label in np.unique(self.labels))
        return math.prod(map(math.factorial, places.values())) / self.count

    def verdict(self, p: float) -> Verdict:
        if self.is_confounded:
            return "confounded"
        if self.smallest_p > SIGNIFICANCE:
            return "too few groups"
        return "different" if p <= SIGNIFICANCE else "not shown"


def _orders(labels: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Each distinct order once."""
    first = min(labels)
    rest = tuple(label for label in labels if label != first)
    for places in itertools.combinations(range(len(labels)), len(labels) - len(rest)):
        for others in map(iter, _orders(rest) if rest else [()]):
            yield tuple(first if place in places else next(others) for place in range(len(labels)))


def p_values(statistics: np.ndarray) -> np.ndarray:
    """For each relabelling, the share of all that reach its statistic. Rounding must not break their ties."""
    below = np.sort(statistics).searchsorted(statistics - 1e-9 * np.abs(statistics).max())
    return (len(statistics) - below) / len(statistics)


def groups_needed(classes: int, paired: bool) -> int:
    """The fewest with which the test can be significant: in all if each holds every class, and otherwise per class."""
    for groups in itertools.count(2):
        labels = np.tile(np.arange(classes), groups)
        blocks = np.arange(len(labels)) // (classes if paired else 1)
        if compare(labels, blocks).smallest_p <= SIGNIFICANCE:
            break
    return groups


def compare(labels: np.ndarray, blocks: np.ndarray, batches: Sequence[Batch] | None = None) -> Comparison:
    """Each argument has an entry for each sample. The design alone decides, so the choices here keep the test exact."""
    batches = batches or [None] * len(labels)
    rows = list(zip(range(len(labels)), labels.tolist(), blocks.tolist(), batches, strict=True))
    in_block, in_batch = defaultdict(set), defaultdict(set)
    for _, label, block, batch in rows:
        in_block[block].add(label)
        in_batch[batch].add(label)
    families: list[Family] = [(label,) for label in range(labels.max() + 1)]
    families += [family for family in _joined(in_block.values()) if len(family) > 1]
    family_of = {label: number for number, family in enumerate(families) for label in family}
    units = _compared([(sample, family_of[label], *rest) for sample, label, *rest in rows], None)
    for number in range(labels.max() + 1, len(families)):
        units += _compared([row for row in rows if family_of[row[1]] == number], number)
    is_confounded = not units and len(in_batch) > 1 and all(len(own) == 1 for own in in_batch.values())
    return Comparison(units, is_confounded, tuple(families))


def _joined(sets: Iterable[Iterable[int]]) -> list[Family]:
    """Those that overlap become one."""
    joined: list[set[int]] = []
    for own in map(set, set(map(frozenset, sets))):
        joined = [other for other in joined if not other & own] + [own.union(*(o for o in joined if o & own))]
    return sorted(tuple(sorted(own)) for own in joined)


def _compared(rows: Sequence[Sequence[Any]], family: int | None) -> list[Unit]:
    """From each sample's number, label, block and batch."""
    table: dict[int, Block] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    holders: dict[Batch, set[int]] = defaultdict(set)
    classes: dict[Batch, set[int]] = defaultdict(set)
    for sample, label, block, batch in rows:
        table[block][batch][label].append(sample)
        holders[batch].add(block)
        classes[batch].add(label)

    def fullest(block: Block) -> list[Batch]:
        return [max(block, key=lambda batch: (len(classes[batch]) > 1, sum(map(len, block[batch].values()))))]

    def commonest(block: Block) -> list[Batch]:
        return [max(block, key=lambda batch: (len(classes[batch]) > 1, len(holders[batch]), str(batch)))]

    # A group that spans batches meets either the groups that span the same ones, or those of one of its batches.
    choices: list[Callable[[Block], list[Batch]]] = [list, fullest, commonest]
    spans = any(len(block) > 1 for block in table.values())
    plans = [_comparable(list(_units(table, holders, choice, family))) for choice in choices[: 3 if spans else 1]]
    return max(plans, key=lambda units: Comparison(units).count)


def _units(
    table: Mapping[int, Block],
    holders: Mapping[Batch, set[int]],
    choose: Callable[[Block], list[Batch]],
    family: int | None,
) -> Iterator[Unit]:
    for number, block in table.items():
        labels = {label for own in block.values() for label in own}
        whole = [batch for batch, own in block.items() if len(own) == len(labels) > 1]
        # A batch of its own is just one more way in which a group differs from the others.
        is_alone = not whole and all(len(holders[batch]) == 1 for batch in block)
        batches = whole or (list(block) if is_alone else choose(block))
        if not (whole or is_alone) and len({frozenset(block[batch]) for batch in batches}) > 1:
            continue  # its classes differ in their batches, which other groups share
        labels = {label for batch in batches for label in block[batch]}
        stratum = number if len(labels) > 1 else frozenset(() if is_alone else batches)
        for label in sorted(labels):
            own = {batch: block[batch][label] for batch in batches if label in block[batch]}
            yield Unit(label, number, (family, stratum), len(labels) > 1, is_alone, own)


def _comparable(units: list[Unit]) -> list[Unit]:
    early_or_late = _in_periods([unit for unit in units if unit.has_own_batches])
    units = [unit for unit in units if not (unit.has_own_batches and unit.label in early_or_late)]
    labels = defaultdict(set)
    for unit in units:
        labels[unit.stratum].add(unit.label)
    return [unit for unit in units if len(labels[unit.stratum]) > 1]


def _in_periods(units: list[Unit]) -> set[int]:
    """The classes whose batches come before or after nearly all others. A slow drift would pass for a difference."""
    names = [batch or "" for unit in units for batch in unit.batches]
    labels = np.array([unit.label for unit in units for _ in unit.batches])
    found = set()
    for keys in _chronologies(names) if len(set(labels)) > 1 else ():
        ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
        for label in set(labels.tolist()):
            own = labels == label
            later = (ranks[own].mean() - (own.sum() - 1) / 2) / (~own).sum()
            if max(later, 1 - later) >= IN_PERIODS:
                found.add(label)
    return found


def _chronologies(names: list[str]) -> list[list[Any]]:
    """Keys that sort the batches: by each way of reading them as dates, or else by their words and numbers."""
    orders: list[list[Any]] = []
    for day_first in (False, True) if not names[0][:4].isdigit() else (False,):
        with suppress(ValueError, OverflowError):  # they are no dates
            orders.append([parse_date(name, default=datetime.min, dayfirst=day_first, ignoretz=True) for name in names])
    return orders or [[re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]]

"""Comparing the classes in every measure, by relabelling whole groups and adjusting over all measures together."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from clusternet_ray.description.catalogue import MEASURES, UNTESTED, Column
from clusternet_ray.graphs.neighbourhoods import RINGS
from clusternet_ray.stats.relabelling import SIGNIFICANCE, Comparison

MOST_PAIRED_CLASSES = 4  # more are each compared with the rest
# Each kind of measure's share of the level. A curve divides its share among its distances.
WEIGHTS = {"imaging": 2.0, "specific": 1.0, "general": 0.25}
CLEAR_GAP = 0.01  # an unadjusted p-value
FEWEST_UNITS = 2  # of a class, that have the measure
CHUNK = 2_000_000  # statistics held at once
REST = "the other classes"
NEARLY_NONE, FAR_MORE = 0.15, 3  # a share of localizations in nanoclusters that chance can give; a multiple of it
# Names of the class that others are compared with, the surest first.
_CONTROLS = [
    re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
    for words in (
        "controls?|ctrl|wt|wild.?type|healthy|untreated|vehicle|baseline",
        "normal|before|pre|neg|negative|non?",
    )
]


class Contrast(NamedTuple):
    """The labels whose mean is compared with that of the reference labels."""

    labels: tuple[int, ...]
    reference: tuple[int, ...]


@dataclass(frozen=True)
class Difference:
    column: Column  # for a curve, at the distance where it differs most
    contrast: Contrast
    classes: tuple[str, str]  # the one that differs, and the one that it is compared with
    means: tuple[float, float]
    is_relative: bool  # the effect is then a ratio less one, and otherwise a difference in the measure's unit
    effect: float
    low: float
    high: float
    p_unmatched: float  # adjusted over all measures, distances and classes
    p_adjusted: float  # the same, or more if the imaging could explain it
    strength: float  # orders those whose p-values are equal
    residuals: np.ndarray  # by unit, once class and stratum are accounted for
    matched_in: tuple[str, ...] = ()  # the imaging measures in which these classes differ

    @property
    def is_significant(self) -> bool:
        return self.p_adjusted <= SIGNIFICANCE


class _Fit(NamedTuple):
    means: tuple[float, float]
    effect: float
    reach: float  # of the 95% interval
    p: float
    residuals: np.ndarray


class _Found(NamedTuple):
    difference: Difference
    values: np.ndarray  # by unit
    p: float  # unadjusted


def compare_classes(
    table: np.ndarray, columns: Sequence[Column], comparison: Comparison, classes: Sequence[str], spot: float
) -> list[Difference]:
    """One difference for each measure, channel and contrast, from the (samples, columns) table.

    Args:
        spot: The distance up to which a curve shows the blinks of single molecules.
    """
    if not comparison.units:
        return []
    means, evened = comparison.means(table), comparison.evened[0].means(table)
    is_relative = np.array([MEASURES[column.measure].is_relative for column in columns])
    is_relative &= ~((means <= 0) | (evened <= 0)).any(axis=0)
    for values in (means, evened):
        np.log(values, out=values, where=is_relative)
    varies = np.abs(comparison.centred(evened)).max(axis=0) > 1e-9 * np.abs(np.nan_to_num(evened)).max(axis=0)
    varies &= [not (column.measure in UNTESTED or _is_one_spot(column, spot)) for column in columns]
    tested = np.flatnonzero(varies & (np.isfinite(evened).mean(axis=0) >= 0.5))
    names = [" + ".join(classes[label] for label in family) for family in comparison.families]
    weights = np.array([_weight(columns[place]) for place in tested.tolist()])
    contrasts, strengths, adjusted = _test(comparison, evened[:, tested], weights, names)

    curves = defaultdict(list)
    for number, place in enumerate(tested.tolist()):
        curves[columns[place][:2]].append(number)
    found: list[Difference] = []
    for contrast, strength, p in zip(contrasts, strengths, adjusted, strict=True):
        reference = names[contrast.reference[0]] if len(contrast.reference) == 1 else REST
        own = []
        for numbers in curves.values():
            # Of a curve that differs, take the distance with the widest gap among those where the gap is clear.
            best = max(numbers, key=strength.__getitem__)
            places = tested[numbers if p[best] <= SIGNIFICANCE else [best]].tolist()
            fits = {place: fit for place in places if (fit := _fit(comparison, means[:, place], contrast))}
            if not fits:
                continue
            clearest = max(CLEAR_GAP, min(fit.p for fit in fits.values()))
            gaps = {at: np.ptp(np.exp(fit.means) if is_relative[at] else fit.means) for at, fit in fits.items()}
            clear = [at for at, fit in fits.items() if fit.p <= clearest]
            place = max(clear, key=lambda at: ((columns[at].scale or 0) > spot, gaps[at]))  # blinks are no structure
            fit = fits[place]
            sizes = fit.effect + np.array([0, -fit.reach, fit.reach])
            effect, low, high = (np.expm1(sizes.clip(max=700)) if is_relative[place] else sizes).tolist()
            first, second = np.exp(fit.means).tolist() if is_relative[place] else fit.means
            least = float(p[numbers].min())
            if is_relative[place] and abs(fit.effect) < np.log1p(MEASURES[columns[place].measure].least):
                least, fit = 1.0, fit._replace(p=1.0)
            difference = Difference(
                columns[place],
                contrast,
                (names[contrast.labels[0]], reference),
                (first, second),
                bool(is_relative[place]),
                *(effect, low, high, least, least),
                float(strength[numbers].max()),
                fit.residuals,
            )
            own.append(_Found(difference, means[:, place], fit.p))
        found += _at_equal_imaging(comparison, _without_chance_clusters(own), spot)
    return found


def _is_one_spot(column: Column, spot: float) -> bool:
    return column.measure == "unclustered_correlation" and (column.scale or 0) <= spot


def _weight(column: Column) -> float:
    return WEIGHTS[MEASURES[column.measure].kind] / (RINGS if column.scale else 1)


def control_rank(name: str) -> int:
    return next((rank for rank, pattern in enumerate(_CONTROLS) if pattern.search(name)), len(_CONTROLS))


def _contrasts(labels: Sequence[int], names: Sequence[str]) -> Iterator[Contrast]:
    if len(labels) > MOST_PAIRED_CLASSES:
        yield from (Contrast((label,), tuple(other for other in labels if other != label)) for label in labels)
        return
    controls_first = sorted(labels, key=lambda label: control_rank(names[label]))
    yield from (Contrast((label,), (reference,)) for reference, label in itertools.combinations(controls_first, 2))


def _coefficients(contrast: Contrast, labels: np.ndarray) -> np.ndarray:
    return np.isin(labels, contrast.labels) - np.isin(labels, contrast.reference) / len(contrast.reference)


def _test(
    comparison: Comparison, means: np.ndarray, weights: np.ndarray, names: Sequence[str]
) -> tuple[list[Contrast], np.ndarray, np.ndarray]:
    """Westfall and Young's adjustment of weighted t tests. Gives each contrast's strengths and p-values by column."""
    relabellings, values = comparison.relabellings(0), comparison.centred(means)
    contrasts, observed, strongest = [], [], np.full(len(relabellings), -np.inf)
    for labels in map(np.array, comparison.linked):
        units = np.isin(comparison.labels, labels)
        freedom = int(units.sum()) - len(set(comparison.strata[units])) - len(labels) + 1
        if freedom < 1 or not len(weights):
            continue
        own = list(_contrasts(labels.tolist(), names))
        coefficients = np.array([_coefficients(contrast, labels) for contrast in own])
        indicators = comparison.centred((comparison.labels[:, None] == labels).astype(float))
        inverse = np.linalg.pinv(indicators.T @ indicators, rtol=1e-9)  # no relabelling changes it
        scales = np.sqrt(np.einsum("ci,ij,cj->c", coefficients, inverse, coefficients))[:, None]
        totals = (values[units] ** 2).sum(axis=0)
        step = max(1, CHUNK // (len(own) * len(weights) + len(labels) * len(values)))
        for start in range(0, len(relabellings), step):
            members = relabellings[start : start + step, None] == labels[:, None]
            sums = (members.reshape(-1, len(values)) @ values).reshape(len(members), len(labels), -1)
            fitted = inverse @ sums
            spread = np.sqrt(np.maximum(totals - (fitted * sums).sum(axis=1), 1e-12 * totals + 1e-300) / freedom)
            t = np.abs(coefficients @ fitted) / scales / spread[:, None]
            if not start:
                observed.append(_strength(t[0], freedom, weights))
            for weight in np.unique(weights):
                best = _strength(t[:, :, weights == weight].max(axis=(1, 2)), freedom, weight)
                np.maximum(strongest[start : start + step], best, out=strongest[start : start + step])
        contrasts += own
    strengths = np.concatenate(observed or [np.zeros((0, len(weights)))])
    below = np.sort(strongest).searchsorted(strengths - 1e-6)
    return contrasts, strengths, (len(strongest) - below) / len(strongest)


def _strength(t: np.ndarray, freedom: int, weights: np.ndarray | float) -> np.ndarray:
    """Minus the logarithm of the weighted p-value. Where that is too small for a float, t still orders them."""
    p = stdtr(freedom, -t)
    return np.log(weights) - np.log(p.clip(min=1e-300)) + np.where(p < 1e-300, np.log1p(t), 0)


def _fit(
    comparison: Comparison, values: np.ndarray, contrast: Contrast, covariates: Sequence[np.ndarray] = ()
) -> _Fit | None:
    """Least squares on the units that have the measure. For two classes alone, the interval is Welch's."""
    [labels] = (np.array(own) for own in comparison.linked if contrast.labels[0] in own)
    known = np.isfinite(values) & np.isin(comparison.labels, labels)
    design = np.column_stack([comparison.labels[:, None] == labels, *covariates]).astype(float)
    design, centred = np.hsplit(
        comparison.centred(np.where(known[:, None], np.c_[design, values], np.nan))[known], [-1]
    )
    coefficients = np.append(_coefficients(contrast, labels), np.zeros(len(covariates)))
    sides = [np.isin(comparison.labels[known], side) for side in contrast]
    inverse, strata = np.linalg.pinv(design, rtol=1e-9), comparison.strata[known]
    pulls = coefficients @ inverse  # of each unit on the effect
    leverage = np.einsum("uc,cu->u", design, inverse) + 1 / np.bincount(strata)[strata]
    freedom = round(len(design) - leverage.sum())
    if min(side.sum() for side in sides) < FEWEST_UNITS or freedom < 1 or not np.allclose(pulls @ design, coefficients):
        return None
    fitted = inverse @ centred.ravel()
    residuals = centred.ravel() - design @ fitted
    variances = pulls**2 * residuals**2 / (1 - leverage).clip(min=1e-9) + 1e-150
    by_label = np.bincount(comparison.labels[known], variances)
    welch = variances.sum() ** 2 / np.sum(by_label**2 / (np.bincount(comparison.labels[known]) - 1).clip(min=1))
    freedom, error, effect = min(freedom, welch), np.sqrt(variances.sum()), float(coefficients @ fitted)
    # The class means that go with this effect: those at the average of the strata.
    levels = fitted[: len(labels)] - fitted[labels.searchsorted(comparison.labels[known])].mean() + values[known].mean()
    first, second = (float(levels[np.isin(labels, side)].mean()) for side in contrast)
    everywhere = np.zeros(len(values))
    everywhere[known] = residuals
    p = float(2 * stdtr(freedom, -abs(effect) / error))
    return _Fit((first, second), effect, float(stdtrit(freedom, 0.975) * error), p, everywhere)


def _without_chance_clusters(found: Sequence[_Found]) -> list[_Found]:
    """Where a class has next to no nanoclusters, the few that it has are chance groups with nothing to compare."""
    shares = {own.column.channels: sorted(own.means) for own, _, _ in found if own.column.measure == "clustered_share"}
    bare = {channels for channels, (low, high) in shares.items() if low < NEARLY_NONE and high > FAR_MORE * low}
    return [
        own
        for own in found
        if not own.difference.column.measure.startswith(("nanocluster_", "ring_"))
        or own.difference.column.measure == "nanocluster_density"
        or bare.isdisjoint([own.difference.column.channels, *zip(own.difference.column.channels)])
    ]


def _at_equal_imaging(comparison: Comparison, found: Sequence[_Found], spot: float) -> Iterator[Difference]:
    """For one contrast. Even a hint of different imaging is allowed for.

    The number of localizations is not, since a larger cell has more. Neither is their density unless it also differs
    outside nanoclusters, since more nanoclusters alone raise it.
    """
    hints = {
        own.difference.column.measure: own for own in sorted(found, key=lambda own: own.p) if own.p <= SIGNIFICANCE
    }
    hints.pop("localizations", None)
    signs = [np.sign(hints[name].difference.effect) for name in ("density", "unclustered_density") if name in hints]
    if abs(sum(signs)) < 2:
        hints.pop("density", None)
    suspects = [(name, own.values) for name, own in hints.items() if MEASURES[name].kind == "imaging"]
    suspects = suspects[: max(1, comparison.freedom // 3)]
    candidates = sum(own.is_significant and MEASURES[own.column.measure].kind != "imaging" for own, _, _ in found)
    for difference, values, _ in found:
        measure, scale = MEASURES[difference.column.measure], difference.column.scale
        if not suspects or measure.kind == "imaging" or not difference.is_significant:
            yield difference
            continue
        fit = _fit(comparison, values, difference.contrast, [own for _, own in suspects])
        is_blinks = measure.follows_blinks or (scale and scale <= spot and len(difference.column.channels) < 2)
        p = fit.p if fit and fit.effect * difference.effect > 0 and not is_blinks else 1.0
        p = min(1.0, max(difference.p_unmatched, p * candidates))
        yield replace(difference, p_adjusted=p, matched_in=tuple(name for name, _ in suspects))

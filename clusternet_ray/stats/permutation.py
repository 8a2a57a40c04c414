"""Do the classes differ? One exact test of the samples' profiles, and what a study of its size could have found."""

import math
from typing import TypedDict

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import stdtrit

from clusternet_ray.stats.relabelling import MANY_UNITS, Comparison, groups_needed, p_values

SHRINKAGE = 1.0  # added to the diagonal of the correlations within groups
PENALTY = 0.01  # the ridge's, as a share of the profiles' total variance
MOST_COMPONENTS = 128  # the penalty leaves further ones next to no weight
WEIGHTS = (1.0, 0.49, 0.17)  # of the ridge, the shapes and any measure; round numbers would make ties
VALUES_AT_ONCE = 10_000_000  # of a large cohort's profiles or relabellings, since each step copies them
OUTLIER = 4.0  # standard deviations at which a sample's measure is cut off
# In simulations, searching the whole profile has about the power of a t test of the right measure at this level.
SEARCH_LEVEL, POWER = 0.002, 0.8


class PermutationTest(TypedDict):
    p: float
    permutations: int  # the relabellings that were tried, the true labels among them
    exhaustive: bool  # they were all that there are
    shuffled: str
    compared: int  # groups, or samples without one
    paired: bool  # most of them hold several classes
    own_batches: bool  # most of them share a batch with no other
    left_out: int  # samples with no other class in their batch
    spared: int  # samples of groups that were cut down to the size of the other classes' groups
    smallest_p: float  # that this design allows
    groups_needed: int  # for that to be significant, in each class; with batches, however few each of them holds
    detectable: float | None  # see `detectable_difference`
    groups_for_half: int | None  # needed to find half of that, counted like `groups_needed`


def permutation_test(
    profiles: np.ndarray, shapes: np.ndarray, comparison: Comparison, classes: int, seed: int, in_batches: bool = False
) -> PermutationTest:
    """Judge the true labels and each relabelling by three statistics, and rank them by the harmonic mean of the ranks.

    A ridge regression finds differences that are spread over many measures of the profile. The best of the few
    `shapes`, and the best measure of all, find those that only one measure shows. What comes before these three
    depends on the design, but not on which profile has which label.
    """
    relabellings, p = comparison.relabellings(seed), 1.0
    if comparison.units:
        whitened, levelled = _unit_profiles(profiles, comparison)
        few = _unit_profiles(shapes, comparison)[1]
        ridge, between = _statistics(_components(whitened), [few, levelled], comparison, relabellings)
        statistics = [ridge, *(own.max(axis=1, initial=0) for own in np.hsplit(between, [few.shape[1]]))]
        p = float(p_values(np.dot(WEIGHTS, [1 / p_values(own) for own in statistics]))[0])
    paired = 2 * comparison.paired_blocks > comparison.blocks
    detectable = detectable_difference(comparison)
    return {
        "p": p,
        "permutations": len(relabellings),
        "exhaustive": comparison.is_exhaustive,
        "shuffled": _shuffled(comparison),
        "compared": comparison.blocks,
        "paired": paired,
        "own_batches": 2 * sum(unit.has_own_batches for unit in comparison.units) > len(comparison.units),
        "left_out": len(profiles) - len(np.unique(comparison.members[0])),
        "spared": len(np.unique(comparison.evened[1].members[0])) if comparison.units else 0,
        "smallest_p": comparison.smallest_p,
        "groups_needed": groups_needed(classes, paired or in_batches),
        "detectable": detectable,
        "groups_for_half": _groups_to_find(detectable / 2, paired) if detectable else None,
    }


def _unit_profiles(profiles: np.ndarray, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """The units' mean profiles, centred in their strata, in two forms.

    The first plays down whatever varies among one unit's samples, such as density and blinking. In the second, every
    measure has the same variance, however few samples a unit has.
    """
    kept, spared = comparison.evened
    freedom = len(comparison.members[0]) - len(kept.units) - len(spared.units)
    by_unit, by_sample = [], []
    for some in np.array_split(profiles, math.ceil(profiles.size / VALUES_AT_ONCE), axis=1):
        scores = _standard_scores(some, comparison.members[0])
        by_unit.append(kept.centred(kept.means(scores)))
        if freedom:
            residuals = [scores[own.members[0]] - own.means(scores)[own.members[1]] for own in (kept, spared)]
            by_sample.append(np.vstack(residuals))
    centred = np.hstack(by_unit)
    del by_unit
    # The units' own variance counts as one more observation. That is all there is where each has one sample.
    variance = np.einsum("um,um->m", centred, centred) / comparison.freedom + 1e-9
    if not freedom:
        centred /= np.sqrt(variance)
        return centred, centred
    within = np.hstack(by_sample)
    del by_sample
    noise = ((within**2).sum(axis=0) + variance) / (freedom + 1)
    within /= np.sqrt(noise)
    correlations = within.T @ within / (freedom + 1) + SHRINKAGE * np.eye(len(noise))
    whitened = solve_triangular(np.linalg.cholesky(correlations), (centred / np.sqrt(noise)).T, lower=True).T
    of_means = noise / np.bincount(kept.members[1])[:, None]
    levelled = comparison.centred(centred / np.sqrt((variance - of_means.mean(axis=0)).clip(min=0) + of_means))
    return whitened, levelled / np.sqrt((levelled**2).sum(axis=0) / comparison.freedom + 1e-9)


def _standard_scores(profiles: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Of the measures that vary among these samples."""
    profiles = profiles[:, np.isfinite(profiles[samples]).any(axis=0)]
    mean, spread = np.nanmean(profiles[samples], axis=0, dtype=float), np.nanstd(profiles[samples], axis=0, dtype=float)
    varies = spread > 1e-5 * (1 + np.abs(mean))  # by more than rounding
    return np.nan_to_num((profiles[:, varies] - mean[varies]) / spread[varies]).clip(-OUTLIER, OUTLIER)


def _components(profiles: np.ndarray) -> np.ndarray:
    """(units, components), whose product with its own transpose is the ridge regression's hat matrix."""
    is_wide = profiles.shape[1] > len(profiles)
    variances, axes = np.linalg.eigh(profiles @ profiles.T if is_wide else profiles.T @ profiles)
    penalty = PENALTY * variances.sum() + 1e-30
    variances, axes = variances[-MOST_COMPONENTS:].clip(min=0), axes[:, -MOST_COMPONENTS:]
    return (axes * np.sqrt(variances) if is_wide else profiles @ axes) / np.sqrt(variances + penalty)


def _statistics(
    components: np.ndarray, measures: list[np.ndarray], comparison: Comparison, relabellings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By relabelling, minus the ridge's penalised error, and the variance between the classes of each measure.

    A noisy unit is easy to fit to any label, which would flatter a class whose groups have few samples. Dividing each
    unit's label by the root of what its leverage leaves takes that advantage away.
    """
    scale = 1 / np.sqrt(1 - (components**2).sum(axis=1))
    components = components * scale[:, None]
    # Few units have ties that single precision would break, and many need its speed.
    columns = np.hstack([components, *measures], dtype=np.float32 if len(components) > MANY_UNITS else float)
    ridge = np.zeros(len(relabellings))
    between = np.zeros((len(relabellings), columns.shape[1] - components.shape[1]))
    for label, count in zip(*np.unique(comparison.labels, return_counts=True), strict=True):
        indicator = (comparison.labels == label)[:, None].astype(float)
        shares = (indicator - comparison.centred(indicator)).ravel()  # of the class in each unit's stratum
        expected, lengths = shares @ components, (scale**2 * (1 - 2 * shares)).astype(columns.dtype)
        for some in np.array_split(np.arange(len(relabellings)), math.ceil(relabellings.size / VALUES_AT_ONCE)):
            members = (relabellings[some] == label).astype(columns.dtype)
            fitted, sums = np.hsplit(members @ columns, [components.shape[1]])
            total = members @ lengths  # the squared length of (members − shares) × scale, less a constant
            ridge[some] += (((fitted - expected) ** 2).sum(axis=1) - total) / count
            between[some] += sums**2 / count
    return ridge, between


def _shuffled(comparison: Comparison) -> str:
    if comparison.paired_blocks:
        is_all = comparison.paired_blocks == comparison.blocks
        return "within groups" if is_all else "between one-label groups and within the others"
    return "between samples" if len(comparison.members[0]) == comparison.blocks else "between groups"


def detectable_difference(comparison: Comparison) -> float | None:
    """The difference in a measure that the test finds with `POWER`, for the class that is hardest to compare.

    It is in standard deviations of that measure between the groups of one class. Where groups hold several classes, it
    is in standard deviations of the difference itself between groups.
    """
    indicators = comparison.labels[:, None] == np.unique(comparison.labels)
    freedom = comparison.freedom - indicators.shape[1] + 1
    if not comparison.units or freedom < 1:
        return None
    information = (comparison.centred(indicators.astype(float)) ** 2).sum(axis=0).min()
    return _detectable(2 * information if 2 * comparison.paired_blocks > comparison.blocks else information, freedom)


def _detectable(information: float, freedom: int) -> float:
    return float(stdtrit(freedom, 1 - SEARCH_LEVEL / 2) + stdtrit(freedom, POWER)) / math.sqrt(information)


def _groups_to_find(difference: float, paired: bool) -> int:
    groups = 2
    while (_detectable(groups, groups - 1) if paired else _detectable(groups / 2, 2 * groups - 2)) > difference:
        groups += 1 + groups // 50
    return groups

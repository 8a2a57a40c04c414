"""Scores with 95% intervals that resample whole blocks: groups where there are groups, otherwise samples."""

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

from clusternet_ray.stats.scores import METRICS, predicted_classes

MAX_REPLICATES = 200  # more blocks than this are left out in random bundles

# Factors on the variance of a cross-validated score, which simulations have set. A fold's test samples train the other
# folds, so chance patterns count again. And the exported ensemble is often better than one fold's network.
VARIANCE_BELOW, VARIANCE_ABOVE = 1.25, 3.0
VARIANCE_OF_GAIN = 2.0


class Estimate(TypedDict):
    value: float
    low: float
    high: float


def interval(estimate: Estimate, signed: bool = False) -> str:
    """Three decimals near a perfect score, which two would round up to. The ends are rounded outwards."""
    decimals = 3 if estimate["value"] > 0.98 or signed else 2
    style = f"+.{decimals}f" if signed else f".{decimals}f"
    steps = 10**decimals
    low = math.floor(estimate["low"] * steps + 1e-9) / steps
    high = math.ceil(estimate["high"] * steps - 1e-9) / steps
    return f"{estimate['value']:{style}} ({low:{style}} to {high:{style}})"


@dataclass(frozen=True)
class Resampled:
    """A score, and the same with each block left out in turn."""

    value: float
    replicates: np.ndarray
    by_class: np.ndarray  # the value is their mean; NaN for a class that is absent
    chance: float
    class_blocks: np.ndarray  # blocks that hold each class
    cross_validated: bool

    def estimate(self) -> Estimate:
        """Wilson's interval at the jackknife's variance, which stays inside [0, 1] and leans away from the ends."""
        value, reach = self.value, self._reach(self.replicates)
        below, above = (VARIANCE_BELOW, VARIANCE_ABOVE) if self.cross_validated else (1, 1)
        # A perfect score has no variance. Yet a few blocks can miss a subtype, on which the model would have to guess.
        missed = (1 - 0.05 ** (1 / max(self.class_blocks.min(), 1))) * (1 - self.chance)
        low = min(_wilson(value, -reach * np.sqrt(below)), value * (1 - missed))
        high = max(_wilson(value, reach * np.sqrt(above)), value + missed * (1 - value))
        return {"value": value, "low": float(max(low, 0)), "high": float(min(high, 1))}

    def minus(self, other: Resampled) -> Estimate:
        """The paired difference of two cross-validated scores of the same samples."""
        value = self.value - other.value
        half = self._reach(self.replicates - other.replicates) * np.sqrt(VARIANCE_OF_GAIN)
        return {"value": value, "low": float(max(value - half, -1)), "high": float(min(value + half, 1))}

    def _reach(self, replicates: np.ndarray) -> float:
        """The standard error times Student's quantile, with the degrees of freedom of a Welch test between classes."""
        counts = self.class_blocks.clip(min=2)
        freedom = min(np.sum(1 / counts) ** 2 / np.sum(1 / (counts**2 * (counts - 1))), max(len(replicates) - 1, 1))
        # One block of a class says nothing about that class's spread, and 0.25 is the most that a score can have.
        variance = (len(replicates) - 1) * replicates.var() if self.class_blocks.min() > 1 else 0.25
        return float(stdtrit(freedom, 0.975) * np.sqrt(variance))


def _wilson(value: float, reach: float) -> float:
    """The end of the interval on the side of `reach`."""
    pull = reach**2 / max(value * (1 - value), 1e-12)
    return (value + pull / 2 + np.sign(reach) * np.sqrt(reach**2 + pull**2 / 4)) / (1 + pull)


def scoring_folds(folds: np.ndarray, labels: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Within which samples are compared: their folds, unless most blocks hold several classes.

    Leaving such a block out tilts a network towards no class. And its fold would compare it mostly with itself, which
    is easier than telling new patients apart.
    """
    return np.zeros_like(folds) if 2 * len(_with_several(blocks, labels)) > len(np.unique(blocks)) else folds


def _with_several(parts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The folds or blocks that hold more than one class."""
    numbers, classes = np.unique(np.unique([parts, labels], axis=1)[0], return_counts=True)
    return numbers[classes > 1]


def resample(
    probabilities: np.ndarray, labels: np.ndarray, blocks: np.ndarray, folds: np.ndarray | None = None
) -> dict[str, Resampled]:
    """Jackknife both scores, over the classes that are present. They are NaN if no fold holds two of them.

    Each fold is scored by itself, and the scores are averaged. Pooling them would err low: a network that lacks a
    patient leans away from that patient's class, which looks like a mistake beside another network's predictions.

    Args:
        probabilities: (samples, classes), or (splits, samples, classes).
        folds: Likewise with a row for each split. None if one model predicted all samples.
    """
    splits = probabilities.reshape(-1, *probabilities.shape[-2:])
    folds_of = np.zeros((1, len(labels))) if folds is None else np.atleast_2d(folds)
    # A sample that never meets another class in its fold adds nothing, and must not narrow the interval.
    meets = np.any([np.isin(own, _with_several(own, labels)) for own in folds_of], axis=0)
    blocks = np.unique(np.where(meets, blocks, blocks[meets.argmax()]), return_inverse=True)[1]
    count = int(blocks.max()) + 1
    kept = _leaving_out(blocks)
    by_fold = []
    for own, fold_of in zip(splits, folds_of, strict=True):
        for members in (fold_of == fold for fold in np.unique(fold_of)):
            by_fold.append(_class_scores(own[members], labels[members], kept[:, members]))
    by_class = _mean_of_known(np.array(by_fold))
    by_class = np.where(np.isnan(by_class), by_class[..., :1], by_class)  # for a replicate that lost a whole class
    holds = np.array(
        [np.bincount(blocks[meets & (labels == label)], minlength=count) > 0 for label in np.unique(labels)]
    )
    chances = (0.5, 1 / probabilities.shape[-1])
    return {
        metric: Resampled(float(values[0]), values[1:], own[:, 0], chance, holds.sum(axis=1), folds is not None)
        for metric, values, own, chance in zip(
            METRICS, _mean_of_known(by_class), by_class.swapaxes(0, 1), chances, strict=True
        )
    }


def share_estimate(hits: np.ndarray, blocks: np.ndarray) -> Estimate | None:
    """Of the samples for which `hits` is true. None without any samples."""
    if not len(hits):
        return None
    blocks = np.unique(blocks, return_inverse=True)[1]
    kept, count = _leaving_out(blocks), int(blocks.max()) + 1
    shares = (kept & hits).sum(axis=1) / kept.sum(axis=1).clip(min=1)
    return Resampled(float(shares[0]), shares[1:], shares[:1], 0.0, np.array([count]), False).estimate()


def _leaving_out(blocks: np.ndarray) -> np.ndarray:
    """The (1 + replicates, samples) mask of those that are kept. The first row keeps all."""
    bundles = (np.random.default_rng(0).permutation(blocks.max() + 1) % MAX_REPLICATES)[blocks]
    return np.arange(-1, bundles.max() + 1)[:, None] != bundles


def _class_scores(probabilities: np.ndarray, labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(classes, 2, replicates): each class's AUROC against the rest, and its recall. NaN if either is empty."""
    correct = predicted_classes(probabilities) == labels
    scores = np.full((probabilities.shape[1], len(METRICS), len(kept)), np.nan)
    for label in np.unique(labels):
        own = labels == label
        order = np.flatnonzero(~own)[probabilities[~own, label].argsort()]
        others = np.zeros((len(kept), len(order) + 1), np.int32)
        kept[:, order].cumsum(axis=1, out=others[:, 1:])
        rivals, claims = probabilities[order, label], probabilities[own, label]
        beaten = (others[:, rivals.searchsorted(claims)] + others[:, rivals.searchsorted(claims, "right")]) / 2
        members = kept[:, own].sum(axis=1)
        pairs = members * others[:, -1]
        np.divide((beaten * kept[:, own]).sum(axis=1), pairs, out=scores[label, 0], where=pairs > 0)
        np.divide(kept[:, own & correct].sum(axis=1), members, out=scores[label, 1], where=pairs > 0)
    return scores


def _mean_of_known(values: np.ndarray) -> np.ndarray:
    """Along the first axis; NaN where all are."""
    known = np.isfinite(values).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(known, known, np.nan)

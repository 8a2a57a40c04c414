"""What summary.json holds, and how its estimates are written."""

from typing import Literal, TypedDict, final

from clusternet_ray.stats.intervals import Estimate, interval
from clusternet_ray.stats.permutation import PermutationTest
from clusternet_ray.stats.relabelling import Verdict

BASELINES = {
    "count": "localization count",
    "cluster_features": "cluster features",
    "radius": "the sample's radius",
    "pair_correlation": "the pair correlation",
    "nanoclusters": "DBSCAN nanocluster statistics",
}


class Estimates(TypedDict):
    auroc: Estimate
    balanced_accuracy: Estimate


class Baseline(Estimates):
    auroc_gain: Estimate  # of the network over this baseline
    balanced_accuracy_gain: Estimate


class PerGroup(Estimates):
    groups: int


class Reserved(Estimates):
    samples: int
    classes: int


@final
class UnscoredReserved(TypedDict):
    """A reserved set of a single class has no scores."""

    samples: int
    classes: int


# Written as a call, since `class` is a keyword.
PerClass = TypedDict("PerClass", {"class": str, "samples": int, "auroc": float | None, "recall": float | None})


class TrialCounts(TypedDict):
    complete: int
    failed: int
    pruned: int


class MeanScores(TypedDict):
    """One trial's means over its folds."""

    val_auroc: float | None
    val_balanced_accuracy: float | None
    val_loss: float | None
    test_auroc: float | None
    test_balanced_accuracy: float | None
    test_loss: float | None


class Batches(TypedDict):
    count: int
    apart: list[list[str]]  # the sets of classes that the test compares among themselves; one if it compares all
    within_batch: Estimate | None  # the networks' AUROC among samples of one batch
    unseen_batch: Estimate | None  # the same for a simple model that was trained on the other batches


class Statistics(Estimates):
    """Of the samples outside the reserved set. Counts and the calibration are those of the first split."""

    verdict: Verdict
    repeats: int
    per_class: list[PerClass]
    confusion: list[list[int]]  # by true and predicted class; the last column holds the unclassified
    unclassified: int
    calibration_error: float
    per_group: PerGroup | None
    baselines: dict[str, Baseline]  # by key of BASELINES
    permutation: PermutationTest
    batches: Batches | None


class Summary(Statistics):
    """summary.json, which docs/scores.md describes."""

    headline: Literal["nested", "nested, adaptive search"]
    reserved: Reserved | UnscoredReserved | None
    reserved_scored_for: list[int]  # trials
    trials: TrialCounts
    finished: bool
    best_trial: int
    best_trial_scores: MeanScores
    fold_trials: list[int]  # the trial that each fold of each split chose
    samples: int
    groups: int
    ungrouped: int
    classes: list[str]
    simulated: bool
    notes: list[str]


def scored(reserved: Reserved | UnscoredReserved | None) -> Reserved | None:
    """The reserved set, if it has scores."""
    if reserved and "auroc" in reserved:
        return reserved
    return None


def is_adaptive(summary: Summary) -> bool:
    return summary["headline"] != "nested"


def both_scores(scores: Estimates) -> str:
    return f"AUROC {interval(scores['auroc'])}, balanced accuracy {interval(scores['balanced_accuracy'])}"

"""What summary.json holds, and the verdict: the same in plain words."""

import math
from typing import Literal, TypedDict, final

from clusternet_ray.stats.intervals import Estimate
from clusternet_ray.stats.permutation import PermutationTest

SIGNIFICANCE = 0.05
BASELINES = {
    "count": "localization count",
    "cluster_features": "cluster features",
    "radius": "the sample's radius",
    "pair_correlation": "the pair correlation",
    "nanoclusters": "DBSCAN nanocluster statistics",
}
WITHOUT_ARRANGEMENT = ("count", "cluster_features")  # the radius changes with where the large clusters lie
RELIABLE = 0.8  # balanced accuracy
WEAK = 0.7  # a class's recall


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


class Statistics(Estimates):
    """Of the nested predictions."""

    per_class: list[PerClass]
    confusion: list[list[int]]  # by true and predicted class; the last column holds the unclassified
    unclassified: int
    calibration_error: float
    per_group: PerGroup | None
    baselines: dict[str, Baseline]  # by key of BASELINES; an older study has fewer
    permutation: PermutationTest


class Summary(Statistics):
    """summary.json, which docs/scores.md describes."""

    headline: Literal["nested", "nested, adaptive search"]
    reserved: Reserved | UnscoredReserved | None
    reserved_scored_for: list[int]  # trials
    trials: TrialCounts
    finished: bool
    best_trial: int
    best_trial_scores: MeanScores
    fold_trials: list[int]  # the trial that each fold chose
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


def interval(estimate: Estimate, signed: bool = False) -> str:
    """Three decimals near a perfect score, which two would round up to. The ends are rounded outwards."""
    decimals = 3 if estimate["value"] > 0.98 or signed else 2
    style = f"+.{decimals}f" if signed else f".{decimals}f"
    steps = 10**decimals
    low = math.floor(estimate["low"] * steps + 1e-9) / steps
    high = math.ceil(estimate["high"] * steps - 1e-9) / steps
    return f"{estimate['value']:{style}} ({low:{style}} to {high:{style}})"


def both_scores(scores: Estimates) -> str:
    return f"AUROC {interval(scores['auroc'])}, balanced accuracy {interval(scores['balanced_accuracy'])}"


def verdict(summary: Summary) -> list[str]:
    """The conclusion first, then one statement per line. Brackets are 95% intervals."""
    reserved = scored(summary["reserved"])
    conclusion = _conclusion(summary)
    if summary["simulated"]:
        conclusion = f"Simulated data. {conclusion}"
    groups = f" in {summary['groups']} groups" if summary["groups"] else ""
    lines = [
        conclusion,
        f"Headline (nested cross-validation of {summary['samples']:,} samples{groups}, 95% intervals): "
        f"{both_scores(summary)}. Chance is 0.50 and {1 / len(summary['classes']):.2f}.",
    ]
    if not summary["finished"]:
        lines.append("The sweep is unfinished, so these figures cover only the trials completed so far.")
    if is_adaptive(summary):
        line = "The search was adaptive and saw every fold's validation scores, so the headline may be optimistic."
        if reserved:
            lines.append(f"{line} The reserved set is the clean figure.")
        else:
            lines.append(f"{line} For a clean figure, use a grid or reserve samples.")
    if reserved:
        line = f"Reserved set ({reserved['samples']:,} samples, the best trial's ensemble): {both_scores(reserved)}."
        looks = len(summary["reserved_scored_for"])
        if looks > 1:
            line += f" It has now been scored for {looks} different trials, which weakens it."
        if reserved["classes"] < len(summary["classes"]):
            line += f" It holds only {reserved['classes']} of the {len(summary['classes'])} classes."
        lines.append(line)
    if per_group := summary["per_group"]:
        lines.append(f"Per group (mean probability, {per_group['groups']} groups): {both_scores(per_group)}.")
    if summary["unclassified"]:
        lines.append(
            f"Samples without clusters: {summary['unclassified']}. They are errors in balanced accuracy, and undecided "
            "in AUROC, which they can flatter if they share a class."
        )
    if summary["ungrouped"] and not summary["simulated"]:
        lines.append(
            f"Samples without a group, taken to be independent: {summary['ungrouped']:,}. If they share patients, "
            "slides or fields, these scores flatter: name those in a manifest."
        )
    test = summary["permutation"]
    lines.append(f"Permutation test (labels shuffled {test['shuffled']}, no retraining): p = {test['p']:.3f}.")
    for name, own in summary["baselines"].items():
        lines.append(
            f"Baseline, {BASELINES[name]} alone: AUROC {own['auroc']['value']:.3f}, balanced accuracy "
            f"{own['balanced_accuracy']['value']:.2f}. "
            f"The network's gain in AUROC: {interval(own['auroc_gain'], signed=True)}."
        )
    if summary["trials"]["complete"] > 1:
        test_auroc = summary["best_trial_scores"]["test_auroc"] or 0
        lines.append(
            f"Of {summary['trials']['complete']} complete trials, validation prefers trial {summary['best_trial']}. "
            f"Its mean test AUROC, {test_auroc:.3f}, can profit from being chosen: publish the headline."
        )
    return lines


def _conclusion(summary: Summary) -> str:
    """The least flattering reading of the cross-validation and of the reserved set."""
    reserved = scored(summary["reserved"])
    if summary["auroc"]["low"] <= 0.5 or summary["permutation"]["p"] > SIGNIFICANCE:
        lows = {name: own["auroc"]["low"] for name, own in summary["baselines"].items() if name != "radius"}
        best = max(lows, key=lows.__getitem__)
        if lows[best] > 0.5:
            simple = BASELINES[best]
            return f"The network did not tell the classes apart, but a simple model seems to, from {simple} alone."
        return "These data do not show that the classes can be told apart: the result is compatible with chance."
    if reserved and (reserved["auroc"]["low"] <= 0.5 or reserved["auroc"]["high"] < summary["auroc"]["low"]):
        return "Cross-validation tells the classes apart, but the reserved set does not confirm its score."

    found = "The classes can be told apart"
    if is_adaptive(summary) and not reserved:
        found = "The classes can probably be told apart"
    accuracy = summary["balanced_accuracy"]["value"]
    if reserved:
        accuracy = min(accuracy, reserved["balanced_accuracy"]["value"])
    weak = [f"'{row['class']}'" for row in summary["per_class"] if (row["recall"] or 0) < WEAK]
    if accuracy < RELIABLE:
        found += " better than by chance, though with many errors"
    elif weak:
        found += f", though with many errors for {' and '.join(weak)}"
    return f"{found}. {_against_baselines(summary)}"


def _against_baselines(summary: Summary) -> str:
    for name, own in summary["baselines"].items():
        if own["auroc_gain"]["high"] < 0:
            return f"But the network is clearly worse than a simple model that sees only {BASELINES[name]}."
    gains = [summary["baselines"][name]["auroc_gain"] for name in WITHOUT_ARRANGEMENT]
    if any(gain["low"] <= 0 for gain in gains):
        return "But the network is not clearly better than a simple model that sees no arrangement of clusters."
    beats = "seems to beat" if is_adaptive(summary) else "beats"
    matched = [BASELINES[name] for name, own in summary["baselines"].items() if own["auroc_gain"]["low"] <= 0]
    but = f", but not clearly one that sees only {matched[0]}" if matched else ""
    return f"The network {beats} simple models that see no arrangement of clusters{but}."

"""What summary.json holds, and the verdict: the same in plain words."""

import math
from collections.abc import Mapping
from typing import Any

SIGNIFICANCE = 0.05
BASELINES = {"count": "localization count", "cluster_features": "cluster features", "radius": "the sample's radius"}
WITHOUT_ARRANGEMENT = ("count", "cluster_features")  # the radius changes with where the large clusters lie
RELIABLE = 0.8  # balanced accuracy
WEAK = 0.7  # a class's recall


def interval(estimate: Mapping[str, float], signed: bool = False) -> str:
    """Three decimals near a perfect score, which two would round up to. The ends are rounded outwards."""
    decimals = 3 if estimate["value"] > 0.98 or signed else 2
    style, steps = f"{'+' * signed}.{decimals}f", 10**decimals
    low, high = math.floor(estimate["low"] * steps + 1e-9) / steps, math.ceil(estimate["high"] * steps - 1e-9) / steps
    return f"{estimate['value']:{style}} ({low:{style}} to {high:{style}})"


def both_scores(scores: Mapping[str, Any]) -> str:
    return f"AUROC {interval(scores['auroc'])}, balanced accuracy {interval(scores['balanced_accuracy'])}"


def verdict(summary: Mapping[str, Any]) -> list[str]:
    """The conclusion first, then one statement per line. Brackets are 95% intervals."""
    adaptive, reserved = summary["headline"] != "nested", summary["reserved"]
    reserved = reserved if reserved and "auroc" in reserved else None
    groups = f" in {summary['groups']} groups" if summary["groups"] else ""
    lines = [
        ("Simulated data. " if summary["simulated"] else "") + _conclusion(summary, adaptive, reserved),
        f"Headline (nested cross-validation of {summary['samples']:,} samples{groups}, 95% intervals): "
        f"{both_scores(summary)}. Chance is 0.50 and {1 / len(summary['classes']):.2f}.",
    ]
    if not summary["finished"]:
        lines.append("The sweep is unfinished, so these figures cover only the trials completed so far.")
    if adaptive:
        lines.append(
            "The search was adaptive and saw every fold's validation scores, so the headline may be optimistic. "
            + (
                "The reserved set is the clean figure."
                if reserved
                else "For a clean figure, use a grid or reserve samples."
            )
        )
    if reserved:
        looks = len(summary["reserved_scored_for"])
        again = f" It has now been scored for {looks} different trials, which weakens it." if looks > 1 else ""
        if reserved["classes"] < len(summary["classes"]):
            again += f" It holds only {reserved['classes']} of the {len(summary['classes'])} classes."
        lines.append(
            f"Reserved set ({reserved['samples']:,} samples, the best trial's ensemble): "
            f"{both_scores(reserved)}.{again}"
        )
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
        own = summary["best_trial_scores"]
        lines.append(
            f"Of {summary['trials']['complete']} complete trials, validation prefers trial {summary['best_trial']}. "
            f"Its mean test AUROC, {own['test_auroc'] or 0:.3f}, can profit from being chosen: publish the headline."
        )
    return lines


def _conclusion(summary: Mapping[str, Any], adaptive: bool, reserved: Mapping[str, Any] | None) -> str:
    """The least flattering reading of the cross-validation and of the reserved set."""
    if summary["auroc"]["low"] <= 0.5 or summary["permutation"]["p"] > SIGNIFICANCE:
        simple = [BASELINES[name] for name in WITHOUT_ARRANGEMENT if summary["baselines"][name]["auroc"]["low"] > 0.5]
        if simple:
            return f"The network did not tell the classes apart, but a simple model seems to, from {simple[-1]} alone."
        return "These data do not show that the classes can be told apart: the result is compatible with chance."
    if reserved and (reserved["auroc"]["low"] <= 0.5 or reserved["auroc"]["high"] < summary["auroc"]["low"]):
        return "Cross-validation tells the classes apart, but the reserved set does not confirm its score."
    found = f"The classes can {'probably ' * (adaptive and not reserved)}be told apart"
    if min(scores["balanced_accuracy"]["value"] for scores in (summary, reserved or summary)) < RELIABLE:
        found += " better than by chance, though with many errors"
    elif weak := [f"'{row['class']}'" for row in summary["per_class"] if row["recall"] < WEAK]:
        found += f", though with many errors for {' and '.join(weak)}"
    gains = [summary["baselines"][name]["auroc_gain"] for name in WITHOUT_ARRANGEMENT]
    if all(gain["low"] > 0 for gain in gains):
        beats = "seems to beat" if adaptive else "beats"
        matched = [BASELINES[name] for name, own in summary["baselines"].items() if own["auroc_gain"]["low"] <= 0]
        but = f", but not clearly one that sees only {matched[0]}" if matched else ""
        return f"{found}. The network {beats} simple models that see no arrangement of clusters{but}."
    comparison = "clearly worse" if any(gain["high"] < 0 for gain in gains) else "not clearly better"
    return f"{found}. But the network is {comparison} than a simple model that sees no arrangement of clusters."

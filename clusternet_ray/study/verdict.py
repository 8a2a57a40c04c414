"""The summary in plain words, as answers to two questions: do the classes differ, and how well are they classified?"""

from typing import NamedTuple

from clusternet_ray.messages import counted, listed
from clusternet_ray.stats.intervals import interval
from clusternet_ray.stats.permutation import POWER
from clusternet_ray.stats.relabelling import SIGNIFICANCE
from clusternet_ray.study.summary import BASELINES, Summary, both_scores, is_adaptive, scored

WITHOUT_ARRANGEMENT = ("count", "cluster_features")  # the radius changes with where the large clusters lie
RELIABLE = 0.8  # balanced accuracy
WEAK = 0.7  # a class's recall


class Answer(NamedTuple):
    conclusion: str
    evidence: list[str]  # a statement each; brackets hold 95% intervals


def answers(summary: Summary) -> list[Answer]:
    return [do_they_differ(summary), how_well_classified(summary)]


def in_lines(summary: Summary) -> list[str]:
    """Each conclusion, with its evidence indented below it."""
    lines = []
    for conclusion, evidence in answers(summary):
        lines += [conclusion, *(f"  {line}" for line in evidence)]
    return lines


def written_p(p: float) -> str:
    if abs(p - SIGNIFICANCE) < 0.001:  # rounding would hide which side it is on
        return f"p = {p:.4f}"
    return f"p = {p:.2g}" if p >= 0.001 else "p < 0.001"


def do_they_differ(summary: Summary) -> Answer:
    test, units = summary["permutation"], "groups" if summary["groups"] else "samples"
    counting = "that each hold every class" if test["paired"] else "in each class"
    if summary["verdict"] == "confounded":
        conclusion = "These data cannot tell whether the classes differ, because each class has batches of its own."
        evidence = [
            "Any difference could come from the batch, such as the day of staining or imaging, and not from the class.",
            f"To settle it, image all classes side by side in each batch, with at least "
            f"{test['groups_needed']} {units} {counting}.",
            "If the manifest's column 'day' or 'date' is what you compare and not when you imaged, rename it.",
        ]
    elif summary["verdict"] == "too few groups":
        conclusion = f"There are too few {units} to tell whether the classes differ."
        evidence = [
            f"With the {test['compared']} {units} that can be compared, even the clearest difference would give "
            f"{written_p(test['smallest_p'])}, and it takes {SIGNIFICANCE} or less.",
            f"You need at least {test['groups_needed']} {units} {counting}, and more unless the difference is large.",
        ]
        if summary["batches"]:
            evidence.append("Classes are compared only within a batch, so put every class into every batch.")
    elif summary["verdict"] == "not shown":
        conclusion = f"These data do not show that the classes differ ({written_p(test['p'])})."
        evidence = [_how_tested(summary, units), *_sensitivity(summary, units, counting)]
    else:
        which = "The classes differ" if len(summary["classes"]) == 2 else "At least one class differs from the others"
        conclusion, evidence = f"{which} ({written_p(test['p'])}).", [_how_tested(summary, units)]
    if summary["verdict"] != "confounded":
        evidence += _limits(summary)
    if summary["ungrouped"] and not summary["simulated"]:
        evidence.append(
            f"Samples without a group, taken to be independent: {summary['ungrouped']:,}. If they share patients, "
            "slides or fields, the p-value is too small and the scores are too high. Name those in a manifest."
        )
    if not summary["batches"] and summary["verdict"] == "different" and not summary["simulated"]:
        evidence.append("If you imaged on several days, name them in a manifest's column 'batch' to rule out the day.")
    return Answer(f"Simulated data. {conclusion}" if summary["simulated"] else conclusion, evidence)


def _limits(summary: Summary) -> list[str]:
    test, lines = summary["permutation"], []
    if summary["batches"] and len(apart := summary["batches"]["apart"]) > 1:
        lines.append(f"The test cannot compare {' with '.join(map(listed, apart))}, since they share no batch.")
    if test["left_out"]:
        lines.append(f"The test leaves out {counted(test['left_out'], 'sample')} with nothing to be compared with.")
    if test["spared"] > summary["samples"] / 4:
        lines.append(
            f"One class has fewer samples in each group. To be fair, the test averages as few in the others, and sets "
            f"{test['spared']:,} aside. More samples in that class would make it more sensitive."
        )
    if test["own_batches"]:
        lines.append("Each group has batches of its own, so the day counts as part of what varies between groups.")
    return lines


def _how_tested(summary: Summary, units: str) -> str:
    test = summary["permutation"]
    ways = f"all {test['permutations']:,} ways" if test["exhaustive"] else f"{test['permutations']:,} random ways"
    how = "to swap the labels within" if test["paired"] else "to share the labels among"
    where = ", within each batch" if summary["batches"] and not test["own_batches"] else ""
    return (
        f"The test compared the true labels with {ways} {how} the {test['compared']:,} {units}{where}. "
        "It looks at structure on every scale, and does not depend on the network."
    )


def _sensitivity(summary: Summary, units: str, counting: str) -> list[str]:
    test = summary["permutation"]
    if test["detectable"] is None:
        return []
    size = test["detectable"]
    example = f"If cluster size varies by 10% between the {units} of a class, that is a difference of {10 * size:.0f}%."
    if test["paired"]:
        example = (
            f"If a change in cluster size varies by 10% between groups, that is a mean change of {10 * size:.0f}%."
        )
    return [
        f"They may still differ. {10 * POWER:.0f} times in 10, this study would have found a difference of about "
        f"{size:.2g} standard deviations between {units}. {example}",
        f"To find half of that, a next study needs about {test['groups_for_half']:,} {units} {counting}.",
    ]


def how_well_classified(summary: Summary) -> Answer:
    reserved = scored(summary["reserved"])
    groups = f" in {summary['groups']} groups" if summary["groups"] else ""
    splits = f", split {summary['repeats']} ways" if summary["repeats"] > 1 else ""
    lines = [
        f"Headline (nested cross-validation of {summary['samples']:,} samples{groups}{splits}, 95% intervals): "
        f"{both_scores(summary)}. Guessing would score 0.50 and {1 / len(summary['classes']):.2f}.",
    ]
    if batches := summary["batches"]:
        if within := batches["within_batch"]:
            lines.append(f"Among samples of one batch, where the batch gives no hint: AUROC {interval(within)}.")
        if unseen := batches["unseen_batch"]:
            lines.append(f"On a batch that it was not trained on, a simple model scores AUROC {interval(unseen)}.")
    if not summary["finished"]:
        lines.append("The sweep is unfinished, so these figures cover only the trials completed so far.")
    if is_adaptive(summary):
        line = "The search was adaptive and saw every fold's validation scores, so the headline may be optimistic."
        if reserved:
            lines.append(f"{line} The reserved set's score is free of that bias.")
        else:
            lines.append(f"{line} To avoid that, search a grid or reserve samples.")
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
            f"Samples in which no cluster was found: {summary['unclassified']}. They count as errors in balanced "
            "accuracy. In the AUROC they are undecided, which can inflate it if they share a class."
        )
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
            f"Its mean test AUROC, {test_auroc:.3f}, may be high by luck, "
            "so publish the headline instead."
        )
    return Answer(_conclusion(summary), lines)


def _conclusion(summary: Summary) -> str:
    """The least flattering reading of the cross-validation and of the reserved set."""
    reserved, is_different = scored(summary["reserved"]), summary["verdict"] == "different"
    if summary["verdict"] == "confounded":
        return "Do not trust the model's scores: it may have learnt the batch instead of the class."
    if summary["verdict"] == "too few groups":
        return "With so little data, the model's scores can be luck, however good they look."
    if summary["auroc"]["low"] <= 0.5:
        if not is_different:
            return "The model's scores could come from guessing."
        found = "How well new samples can be classified is still uncertain: the model may be no better than guessing."
        return f"{found} {_beaten(summary)}".strip()
    within = summary["batches"] and summary["batches"]["within_batch"]
    if within and within["low"] <= 0.5:
        return "The model scores better than guessing, but not clearly so within a batch. It may rely on the batch."
    if reserved and (reserved["auroc"]["low"] <= 0.5 or reserved["auroc"]["high"] < summary["auroc"]["low"]):
        return "The model does well in cross-validation, but the reserved set does not confirm its score."
    if not is_different:
        return "The model scores better than guessing. Take that as a hint, and confirm it on new data."

    found = "The model tells the classes apart"
    if is_adaptive(summary) and not reserved:
        found = "The model probably tells the classes apart"
    accuracy = summary["balanced_accuracy"]["value"]
    if reserved:
        accuracy = min(accuracy, reserved["balanced_accuracy"]["value"])
    weak = [f"'{row['class']}'" for row in summary["per_class"] if (row["recall"] or 0) < WEAK]
    if accuracy < RELIABLE:
        found += " better than by chance, though with many errors"
    elif weak:
        found += f", though with many errors for {' and '.join(weak)}"
    return f"{found}. {_beaten(summary) or _against_baselines(summary)}"


def _beaten(summary: Summary) -> str:
    better = [BASELINES[name] for name, own in summary["baselines"].items() if own["auroc_gain"]["high"] < 0]
    return f"A simple model that sees only {better[0]} does clearly better." if better else ""


def _against_baselines(summary: Summary) -> str:
    gains = [summary["baselines"][name]["auroc_gain"] for name in WITHOUT_ARRANGEMENT]
    if any(gain["low"] <= 0 for gain in gains):
        return "But it is not clearly better than logistic regression on the clusters' counts, sizes and shapes."
    beats = "seems to beat" if is_adaptive(summary) else "beats"
    matched = [BASELINES[name] for name, own in summary["baselines"].items() if own["auroc_gain"]["low"] <= 0]
    but = f", but not clearly one on {matched[0]}" if matched else ""
    return f"The network {beats} logistic regression on the clusters' counts, sizes and shapes{but}."

"""`evaluate`: how well an exported model does on labelled samples that it has never seen."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Cohort, Data
from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import Progress, counted, listed
from clusternet_ray.plotting import add_footnote
from clusternet_ray.prediction import (
    GroupCall,
    Prediction,
    call_groups,
    classify,
    group_table,
    is_left_out,
    new_cohort,
    probability_cells,
    warnings_on_all,
)
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.reporting import charts
from clusternet_ray.reporting.pages import Gallery, render_page
from clusternet_ray.samples import Row
from clusternet_ray.stats.intervals import Estimate, interval, resample, share_estimate
from clusternet_ray.stats.relabelling import compare
from clusternet_ray.stats.scores import calibration_error, confusion_matrix
from clusternet_ray.storage import claim_folder, local_path, write_bytes, write_json, write_table
from clusternet_ray.study.summary import Estimates
from clusternet_ray.training.checks import find_copies
from clusternet_ray.training.splits import number_blocks

MOST_UNANSWERED = 0.25

ClassScores = TypedDict(
    "ClassScores",
    {
        "class": str,
        "samples": int,
        "auroc": float | None,
        "sensitivity": Estimate | None,
        "specificity": Estimate | None,
    },
)


class GroupCounts(TypedDict):
    right: int
    wrong: int
    undecided: int


class Evaluation(TypedDict):
    """summary.json, which docs/predictions.md describes. A score is None if the samples are all of one class."""

    auroc: Estimate | None
    balanced_accuracy: Estimate | None
    answered_only: Estimates | None
    per_class: list[ClassScores]
    confusion: list[list[int]]  # by true and predicted class; the last column holds those without an answer
    calibration_error: float
    samples: int
    groups: int
    declined: int
    declined_share: float
    unclassified: int
    trained_on: int
    left_out: list[str]  # by the quality steps
    group_calls: GroupCounts
    promised: dict[str, Any] | None  # the study's scores
    classes: list[str]
    simulated: bool
    statements: list[str]  # all this in words, the conclusion first


def evaluate(
    model: Classifier | Path | str,
    data: Data,
    out: Path | str,
    *,
    reading: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score the model on labelled samples, write a report and tables into `out`, and return its summary.json.

    Samples that the model was trained on are left out.

    Args:
        reading: Options for these files. The model's quality steps apply as well.
    """
    classifier, folder, progress = Classifier.of(model), local_path(out, "--out"), progress or Progress()
    cohort = new_cohort(classifier, data, reading)
    _check_labels(cohort, classifier.classes)
    claim_folder(folder, "evaluation")
    predictions = classify(classifier, cohort, progress)
    raise_problems("The data cannot be used", cohort.doubts)
    seen = set(classifier.digests.tolist())
    is_seen = [bool(row.digest) and int(row.digest, 16) in seen for row in cohort.rows]
    kept = [n for n, row in enumerate(cohort.rows) if not (is_seen[n] or is_left_out(row))]
    rows, predictions = [cohort.rows[n] for n in kept], [predictions[n] for n in kept]
    if not any(own.probabilities for own in predictions):
        why = (
            f"{rows[0].name}: {predictions[0].note}"
            if rows
            else "There is no sample, or the model's filters leave none."
        )
        why = "The model was trained on these samples. Give it new ones." if any(is_seen) and not rows else why
        raise InputError(f"There is nothing to score. {why}")

    calls = call_groups(classifier, predictions, [row.group for row in rows])
    labels_of = defaultdict(set)
    for row in rows:
        labels_of[row.group].add(row.label)
    truths = [next(iter(own)) if len(own := labels_of[call.group]) == 1 else None for call in calls]
    found, scored = _score(classifier, rows, predictions, sum(is_seen), _count_calls(calls, truths))
    found["left_out"] = [row.name for row in cohort.rows if is_left_out(row)]
    found["statements"] = [*_statements(found), *_warnings(classifier, cohort, rows, is_seen)]
    _write_tables(folder, classifier.classes, rows, predictions, calls, truths)
    write_json(folder / "summary.json", found)
    gallery = Gallery(folder / "figures")
    for name, draw in charts.OF_PREDICTIONS.items():
        if found["auroc"] or name == "confusion.svg":
            gallery.add(name, add_footnote(draw(scored), "", found["simulated"]))
    page = render_page(
        "evaluation.html",
        name=folder.absolute().name,
        simulated=found["simulated"],
        summary=found,
        calls=list(zip(calls, truths, strict=True)),
        unanswered=[(row, own) for row, own in zip(rows, predictions, strict=True) if own.predicted is None],
        images=gallery.images,
    )
    write_bytes(folder / "report.html", page)
    return found


def _check_labels(cohort: Cohort, classes: Sequence[str]) -> None:
    problems = []
    if unlabelled := [source.name for source in cohort.sources if source.label is None]:
        problems.append(
            f"No label for {listed(unlabelled, 3)}. Use a subfolder per class, or a manifest with a column 'label'."
        )
    if unknown := sorted({source.label or "" for source in cohort.sources if source.label not in (None, *classes)}):
        problems.append(
            f"The model does not know the label {listed(unknown)}. Its classes are {listed(classes)}. "
            "Correct the label, or leave those samples out."
        )
    raise_problems("The data cannot be scored", problems)


def _score(
    classifier: Classifier, rows: list[Row], predictions: list[Prediction], trained_on: int, calls: GroupCounts
) -> tuple[Evaluation, charts.Scored]:
    """Declining never helps: the AUROC takes a declined sample's probabilities, and otherwise it is wrong."""
    classes = classifier.classes
    labels = np.array([classes.index(row.label or "") for row in rows])
    readable = [number for number, row in enumerate(rows) if row.digest]
    copies = [[readable[place] for place in same] for same in find_copies([rows[number] for number in readable])]
    blocks = number_blocks([row.group for row in rows], copies)
    guess = np.full(len(classes), 1 / len(classes))
    probabilities = np.array([list(own.probabilities.values()) or guess for own in predictions])
    is_answered = np.array([own.predicted is not None for own in predictions])
    answers = np.where(is_answered[:, None], probabilities, guess)
    # A sample without probabilities ranks last in its own class and first in the others.
    has_none = np.array([not own.probabilities for own in predictions])
    ranked = np.where(has_none[:, None], 2 - 3 * np.eye(len(classes))[labels], probabilities)
    predicted = np.where(is_answered, probabilities.argmax(axis=1), -1)

    auroc, accuracy = (
        resample(ranked, labels, blocks)["auroc"],
        resample(answers, labels, blocks)["balanced_accuracy"],
    )
    has_classes, answered_only = len(set(labels)) > 1, None
    if not is_answered.all() and len(set(labels[is_answered])) > 1:
        own = resample(probabilities[is_answered], labels[is_answered], blocks[is_answered])
        answered_only = Estimates(auroc=own["auroc"].estimate(), balanced_accuracy=own["balanced_accuracy"].estimate())
    per_class: list[ClassScores] = [
        {
            "class": name,
            "samples": int(np.sum(labels == label)),
            "auroc": None if np.isnan(auroc.by_class[label]) else float(auroc.by_class[label]),
            "sensitivity": share_estimate(predicted[labels == label] == label, blocks[labels == label]),
            "specificity": share_estimate(
                (is_answered & (predicted != label))[labels != label], blocks[labels != label]
            ),
        }
        for label, name in enumerate(classes)
    ]
    declined, confusion = sum(own.is_declined for own in predictions), confusion_matrix(answers, labels)
    found: Evaluation = {
        "auroc": auroc.estimate() if has_classes else None,
        "balanced_accuracy": accuracy.estimate() if has_classes else None,
        "answered_only": answered_only,
        "per_class": per_class,
        "confusion": confusion.tolist(),
        "calibration_error": calibration_error(probabilities, labels),
        "samples": len(rows),
        "groups": len({row.group for row in rows} - {None}),
        "declined": declined,
        "declined_share": declined / len(rows),
        "unclassified": int(np.sum(~is_answered)) - declined,
        "trained_on": trained_on,
        "left_out": [],
        "group_calls": calls,
        "promised": classifier.provenance.get("study_scores"),
        "classes": classes,
        "simulated": any(row.simulated for row in rows),
        "statements": [],
    }
    return found, charts.Scored(classes, labels, probabilities, [own["auroc"] for own in per_class], confusion)


def _count_calls(calls: Sequence[GroupCall], truths: Sequence[str | None]) -> GroupCounts:
    """Of the groups that have one label."""
    judged = [(call.predicted, truth) for call, truth in zip(calls, truths, strict=True) if truth is not None]
    right, undecided = sum(own == truth for own, truth in judged), sum(own is None for own, _ in judged)
    return {"right": right, "wrong": len(judged) - right - undecided, "undecided": undecided}


def _statements(found: Evaluation) -> list[str]:
    auroc, accuracy, promised = found["auroc"], found["balanced_accuracy"], found["promised"]
    if not (auroc and accuracy):
        [only] = (own for own in found["per_class"] if own["samples"])
        assert only["sensitivity"]
        lines = [f"All samples are {only['class']!r}. The share recognised is {interval(only['sensitivity'])}."]
    else:
        groups = f" in {counted(found['groups'], 'group')}" if found["groups"] else ""
        present = sum(own["samples"] > 0 for own in found["per_class"])
        lines = [
            _conclusion(found, auroc, accuracy, promised if present == len(found["classes"]) else None),
            f"On {counted(found['samples'], 'new sample')}{groups}, with 95% intervals: AUROC {interval(auroc)}, "
            f"balanced accuracy {interval(accuracy)}. Guessing would score 0.50 and {1 / len(found['classes']):.2f}.",
        ]
        if present < len(found["classes"]):
            lines.append(f"These samples hold only {present} of the model's {len(found['classes'])} classes.")
    if promised:
        lines.append(
            f"In its study, the model scored AUROC {interval(promised['auroc'])}, balanced accuracy "
            f"{interval(promised['balanced_accuracy'])}."
        )
    if found["declined"]:
        lines.append(
            f"The model declined {counted(found['declined'], 'sample')} ({found['declined_share']:.0%}). They count as "
            "errors, except in the AUROC, which uses their probabilities."
        )
    if found["unclassified"]:
        lines.append(f"{counted(found['unclassified'], 'sample')} could not be classified. They count as errors.")
    if found["left_out"]:
        lines.append(
            f"The model's filters left out {counted(len(found['left_out']), 'sample')} "
            f"({listed(found['left_out'], 2)}). The scores say nothing about such samples."
        )
    if answered := found["answered_only"]:
        lines.append(f"On the answered samples alone, balanced accuracy is {interval(answered['balanced_accuracy'])}.")
    if any((calls := found["group_calls"]).values()):
        lines.append(
            f"Whole groups: {calls['right']} right, {calls['wrong']} wrong and {calls['undecided']} undecided."
        )
    lines[0] = f"Simulated data. {lines[0]}" if found["simulated"] else lines[0]
    return lines


def _conclusion(found: Evaluation, auroc: Estimate, accuracy: Estimate, promised: dict[str, Any] | None) -> str:
    def falls_short(now: Estimate, before: Estimate) -> bool:
        """By more than both intervals allow together."""
        return before["value"] - now["value"] > np.hypot(now["high"] - now["value"], before["value"] - before["low"])

    if (unanswered := (found["declined"] + found["unclassified"]) / found["samples"]) > MOST_UNANSWERED:
        return f"The model gives no answer for {unanswered:.0%} of these samples, so it does not suit them."
    if promised and (falls_short(auroc, promised["auroc"]) or falls_short(accuracy, promised["balanced_accuracy"])):
        return "On these samples the model does clearly worse than in its study."
    if auroc["low"] <= 0.5:
        return "These samples do not show that the model does better than guessing."
    as_promised = ", and not clearly worse than in its study" if promised else ""
    return f"On these samples the model does better than guessing{as_promised}."


def _warnings(classifier: Classifier, cohort: Cohort, rows: list[Row], is_seen: list[bool]) -> list[str]:
    lines = warnings_on_all(classifier, rows, [row.group for row in rows])
    if any(is_seen):
        lines.append(f"Left out {counted(sum(is_seen), 'sample')} that the model was trained on.")
        known = {row.group for row, seen in zip(cohort.rows, is_seen, strict=True) if seen} - {None}
        if shared := sorted({row.group or "" for row in rows if row.group in known}):
            lines.append(f"Other samples of {listed(shared, 3)} remain. Having seen those groups inflates the scores.")
    elif not len(classifier.digests):
        lines.append("This model is too old to recognise its training samples. Make sure that none of them is here.")
    labels = np.unique([row.label or "" for row in rows], return_inverse=True)[1]
    if (
        labels.any()
        and compare(labels, number_blocks([row.group for row in rows]), [row.batch for row in rows]).is_confounded
    ):
        lines.append("Each class has batches of its own here, so the scores may reflect the batch.")
    if not any(row.group or row.simulated for row in rows):
        lines.append("No groups were given. If samples share a patient or slide, the intervals are too narrow.")
    return lines


def _write_tables(
    folder: Path,
    classes: list[str],
    rows: list[Row],
    predictions: list[Prediction],
    calls: list[GroupCall],
    truths: list[str | None],
) -> None:
    lines = (
        [row.name, row.group, row.label, own.predicted, *probability_cells(own.probabilities, classes), own.note]
        for row, own in zip(rows, predictions, strict=True)
    )
    write_table(
        folder / "predictions.csv",
        ["sample", "group", "label", "predicted", *(f"p_{n}" for n in classes), "note"],
        lines,
    )
    header, table = group_table(classes, calls)
    labelled = ([line[0], truth, *line[1:]] for line, truth in zip(table, truths, strict=True))
    write_table(folder / "groups.csv", [header[0], "label", *header[1:]], labelled)

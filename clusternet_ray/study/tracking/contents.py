"""What the runs hold. None of it names a sample, since a tracking server may be shared."""

import json
import math
import re
from collections.abc import Container
from contextlib import suppress
from statistics import pstdev

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.stats.intervals import Estimate
from clusternet_ray.stats.scores import METRICS, confusion_matrix, mean_of_known
from clusternet_ray.storage import table_text
from clusternet_ray.study.folder import SPLITS, Study, Trial
from clusternet_ray.study.spaces import space_text
from clusternet_ray.study.summary import Estimates, Summary, scored
from clusternet_ray.study.verdict import answers

CURVE_POINTS = 200
FOLD_CURVE_POINTS = 20  # each point is a row in MLflow's database, and these are most of a run's rows

Scores = dict[str, float | None]
Series = dict[str, list[tuple[int, float]]]  # by name, the steps in ascending order with their values


def trial_scores(study: Study, trial: Trial) -> Scores:
    """Only a complete trial has the means that the table is sorted by."""
    is_complete = trial.state == "complete"
    found: Scores = {}
    if trial.state != "unfinished":
        found["seconds"] = sum(fold["seconds"] for fold in trial.folds)
    for split in SPLITS:
        for metric in ("auroc", "balanced_accuracy", "loss"):
            known = []
            for fold in trial.folds:
                value = fold[split][metric]
                if value is not None:
                    found[f"per_fold/{split}_{metric}_{fold['fold']}"] = value
                    known.append(value)
            has_mean = is_complete and known
            found[f"{split}_{metric}"] = trial.mean(split, metric) if has_mean else None
            found[f"spread/{split}_{metric}"] = pstdev(known) if has_mean else None
    if is_complete:
        found |= _class_scores(study, trial)
        found["samples_without_clusters"] = sum(fold["without_clusters"] for fold in trial.folds)
    return found


def _class_scores(study: Study, trial: Trial) -> Scores:
    found = {}
    for label, name in enumerate(study.classes):
        # MLflow refuses names like CD4+, and the number keeps CD4+ and CD4* apart.
        key = f"{label}_{re.sub(r'[^A-Za-z0-9-]', '_', name)[:50]}"
        for split in SPLITS:
            scores = [fold[split] for fold in trial.folds]
            found[f"per_class/{split}_auroc_{key}"] = mean_of_known([own["class_auroc"][label] for own in scores])
            found[f"per_class/{split}_recall_{key}"] = mean_of_known([own["class_recall"][label] for own in scores])
    return found


def trial_series(study: Study, trial: Trial, sent: Container[str]) -> Series:
    """The running means and the learning curves. A fold's file is not read again once its curve has been `sent`."""
    found: Series = {}
    for metric in METRICS:
        means = {count: trial.mean("val", metric, slice(count)) for count in range(1, len(trial.folds) + 1)}
        found[f"so_far/val_{metric}"] = [(count, mean) for count, mean in means.items() if mean is not None]
    for number in (fold["fold"] for fold in trial.folds):
        name = f"fold_curve/{{}}_loss_{number}"
        if name.format("val") not in sent:
            with suppress(InputError):  # the next sweep trains a damaged fold again
                found |= _curves(name, trial.outputs(number)["curve"], FOLD_CURVE_POINTS)
    if trial.state == "complete":
        mean = np.mean([trial.outputs(fold)["curve"] for fold in range(study.all_folds)], axis=0)
        found |= _curves("curve/{}_loss", mean, CURVE_POINTS)
    return found


def _curves(name: str, curve: np.ndarray, points: int) -> Series:
    kept = curve[:: -math.ceil(len(curve) / points)][::-1].tolist()  # from the end, so that the last epoch is kept
    return {
        name.format("train"): [(round(epoch), loss) for epoch, loss, _ in kept],
        name.format("val"): [(round(epoch), loss) for epoch, _, loss in kept],
    }


def trial_tags(study: Study, trial: Trial, is_training: bool) -> dict[str, str]:
    tags = _data_tags(study) | {
        "trial": str(trial.number),
        "state": "running" if is_training else trial.state,
        "folds": f"{len(trial.folds)} of {study.all_folds}",
        "error": _without_names(study, trial.error)[:2000],
    }
    if trial.folds:
        tags["device"] = trial.folds[0]["device"]
        tags |= {f"version/{name}": number for name, number in trial.folds[0]["versions"].items()}
    return tags


def _without_names(study: Study, message: str) -> str:
    """A clustering that refuses a sample names it."""
    names = [name for name in study.cohort.names if name in message] if message else []
    for name in sorted(names, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "(a sample)", message)
    return message


def _data_tags(study: Study) -> dict[str, str]:
    return {
        "data": "simulated" if study.simulated else "measured",
        "data_fingerprint": study.fingerprint,
        "classes": json.dumps(study.classes, ensure_ascii=False)[:5000],
    }


def trial_files(study: Study, trial: Trial) -> dict[str, bytes]:
    """Artifacts by file name."""
    files = {"space.yaml": space_text(trial.values, f"The settings of trial {trial.number}.")}
    if trial.state == "complete":
        labels = study.splits.labels
        folds = ((trial.outputs(n)["test"], labels[study.splits.fold(n).test]) for n in range(study.folds))
        matrix = np.sum([confusion_matrix(*fold) for fold in folds], axis=0).tolist()
        header = ["true class", *(f"as {name}" for name in study.classes), "unclassified"]
        rows = [[name, *counts] for name, counts in zip(study.classes, matrix, strict=True)]
        files["test_confusion.csv"] = table_text(header, rows)
    return {name: text.encode() for name, text in files.items()}


def study_scores(summary: Summary) -> Scores:
    """No name is also a trial's, so that sorting by a trial's score never ranks the study among the trials."""
    found: Scores = {"p_value": summary["permutation"]["p"]}
    found |= _both("headline_", summary) | _both("reserved_", scored(summary["reserved"]))
    found |= _both("per_group_", summary["per_group"])
    for name, baseline in summary["baselines"].items():
        found |= _both(f"baseline/{name}_", baseline)
        found |= _with_interval(f"baseline/{name}_auroc_gain", baseline["auroc_gain"])
    return found


def _both(prefix: str, scores: Estimates | None) -> Scores:
    found: Scores = {}
    for metric in METRICS:
        found |= _with_interval(prefix + metric, scores[metric] if scores else None)
    return found


def _with_interval(name: str, estimate: Estimate | None) -> Scores:
    values = (estimate["value"], estimate["low"], estimate["high"]) if estimate else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def study_tags(study: Study, summary: Summary) -> dict[str, str]:
    """Tags and not parameters, which MLflow does not let an extended study change."""
    return _data_tags(study) | {
        "study": study.id,
        "state": "whole study" if summary["finished"] else "unfinished study",
        "verdict": summary["verdict"],
        "headline": summary["headline"],
        "best_trial": str(summary["best_trial"]),
        "complete_trials": str(summary["trials"]["complete"]),
        "samples": str(summary["samples"]),
        "groups": str(summary["groups"]),
    }


def study_note(summary: Summary, links: str) -> str:
    """The verdict in Markdown."""
    parts = [links]
    for conclusion, evidence in answers(summary):
        parts += [f"**{conclusion}**", "\n".join(f"- {line}" for line in evidence)]
    advice = "Compare trials by val_auroc. The best test score of many is partly luck."
    return "\n\n".join([*parts, advice])[:5000]  # MLflow's limit

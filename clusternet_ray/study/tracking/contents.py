"""What a trial's MLflow run holds."""

import json
import re
from statistics import pstdev

import numpy as np

from clusternet_ray.stats.scores import METRICS, confusion_matrix, mean_of_known
from clusternet_ray.study.record.study import Study
from clusternet_ray.study.record.trial import SPLITS, Trial
from clusternet_ray.study.search.space_file import space_text
from clusternet_ray.tables import table_text

CURVE_POINTS = 200


def run_metrics(study: Study, trial: Trial) -> list[tuple[str, float, int]]:
    """Name, value and step. Only a complete trial has the means that the table is sorted by."""
    found: list[tuple[str, float | None, int]] = []
    for split in SPLITS:
        for metric in (*METRICS, "loss"):
            values = {fold["fold"]: fold[split][metric] for fold in trial.folds if fold[split][metric] is not None}
            found += [(f"per_fold/{split}_{metric}_{fold}", value, 0) for fold, value in values.items()]
            if trial.state == "complete" and values:
                found.append((f"{split}_{metric}", trial.mean(split, metric), 0))
                found.append((f"spread/{split}_{metric}", pstdev(values.values()), 0))
        for label, name in enumerate(study.classes if trial.state == "complete" else ()):
            # MLflow refuses names like CD4+, and the number keeps CD4+ and CD4* apart.
            key = f"{label}_{re.sub(r'[^A-Za-z0-9-]', '_', name)[:50]}"
            for kind in ("auroc", "recall"):
                value = mean_of_known([fold[split][f"class_{kind}"][label] for fold in trial.folds])
                found.append((f"per_class/{split}_{kind}_{key}", value, 0))
    if trial.state == "complete":
        curves = np.mean([trial.outputs(fold)["curve"] for fold in range(study.folds)], axis=0)
        for epoch, training, validation in curves[::-1][:: -(-len(curves) // CURVE_POINTS)].tolist():
            found += [("curve/train_loss", training, round(epoch)), ("curve/val_loss", validation, round(epoch))]
        found.append(("samples_without_clusters", sum(fold["without_clusters"] for fold in trial.folds), 0))
    found.append(("seconds", sum(fold["seconds"] for fold in trial.folds), 0))
    return [(name, value, step) for name, value, step in found if value is not None and np.isfinite(value)]


def run_tags(study: Study, trial: Trial) -> dict[str, str]:
    tags = {
        "state": trial.state,
        "error": trial.error[:2000],
        "data": "simulated" if study.simulated else "measured",
        "data_fingerprint": study.fingerprint,
        "classes": json.dumps(study.classes, ensure_ascii=False)[:5000],
    }
    for fold in trial.folds[:1]:
        tags |= {"device": fold["device"]} | {f"version/{name}": number for name, number in fold["versions"].items()}
    return tags


def run_files(study: Study, trial: Trial) -> dict[str, str]:
    """Artifacts by file name. They hold no sample names, since a tracking server may be shared."""
    files = {"space.yaml": space_text(trial.values, f"The settings of trial {trial.number}.")}
    if trial.state == "complete":
        labels = study.samples.labels
        folds = ((trial.outputs(n)["test"], labels[study.samples.fold(n).test]) for n in range(study.folds))
        matrix = np.sum([confusion_matrix(*fold) for fold in folds], axis=0).tolist()
        header = ["true class", *(f"as {name}" for name in study.classes), "unclassified"]
        files["test_confusion.csv"] = table_text(header, ([n, *r] for n, r in zip(study.classes, matrix, strict=True)))
    return files

"""The nested predictions, and the statistics that say what they are worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clusternet_ray.stats.baselines import cluster_summaries, logistic_probabilities
from clusternet_ray.stats.intervals import resample
from clusternet_ray.stats.permutation import permutation_test
from clusternet_ray.stats.scores import calibration_error, confusion_matrix, score
from clusternet_ray.study.record.graph_cache import load_graphs
from clusternet_ray.study.record.study import Study
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.study.results.choice import preferred_trial
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import TEST


@dataclass(frozen=True)
class OutOfFold:
    """Every sample outside the reserved set, as predicted by the fold that never saw it."""

    samples: np.ndarray  # their numbers in the study
    folds: np.ndarray
    probabilities: np.ndarray
    chosen: list[Trial]  # by fold


def out_of_fold(study: Study, chosen: Sequence[Trial]) -> OutOfFold:
    samples = np.flatnonzero(~study.samples.reserved)
    folds = (study.samples.roles[:, samples] == TEST).argmax(axis=0)
    probabilities = np.empty((len(samples), len(study.classes)))
    for fold, trial in enumerate(chosen):
        probabilities[folds == fold] = trial.outputs(fold)["test"]
    return OutOfFold(samples, folds, probabilities, list(chosen))


def nested(study: Study, complete: Sequence[Trial]) -> OutOfFold:
    """Each fold is predicted by the trial that its own validation set prefers."""
    return out_of_fold(study, [preferred_trial(study, complete, fold) for fold in range(study.folds)])


def statistics(study: Study, found: OutOfFold) -> dict[str, Any]:
    table, probabilities = study.samples, found.probabilities
    labels, blocks = table.labels[found.samples], table.blocks[found.samples]
    resampled, scores = resample(probabilities, labels, blocks), score(probabilities, labels)
    baselines = {}
    for name, predicted in _baselines(study, found).items():
        theirs = resample(predicted, labels, blocks)
        baselines[name] = {metric: own.estimate() for metric, own in theirs.items()}
        baselines[name] |= {f"{metric}_gain": resampled[metric].minus(own) for metric, own in theirs.items()}
    confusion = confusion_matrix(probabilities, labels)
    return {
        **{metric: own.estimate() for metric, own in resampled.items()},
        "per_class": [
            {"class": name, "samples": int(row.sum()), "auroc": auroc, "recall": recall}
            for name, row, auroc, recall in zip(
                study.classes, confusion, scores.class_auroc, scores.class_recall, strict=True
            )
        ],
        "confusion": confusion.tolist(),
        "unclassified": int(confusion[:, -1].sum()),
        "calibration_error": calibration_error(probabilities, labels),
        "per_group": _per_group(study, found),
        "baselines": baselines,
        "permutation": permutation_test(probabilities, labels, blocks, found.folds, study.seed),
    }


def _baselines(study: Study, found: OutOfFold) -> dict[str, np.ndarray]:
    """On the same folds and each fold's own clustering. They need no validation set, so they train on it too."""
    table, counts = study.samples, np.log(study.samples.localizations)[:, None]
    summaries: dict[int, np.ndarray] = {}
    radii = np.log(table.radius, out=np.full(len(counts), np.nan), where=table.radius > 0)[:, None]
    predicted = {name: np.empty_like(found.probabilities) for name in ("count", "cluster_features", "radius")}
    for number, trial in enumerate(found.chosen):
        if trial.number not in summaries:
            graphs = load_graphs(study, Recipe.from_values(trial.values | {"views": 1}))
            summaries[trial.number] = np.hstack([counts, cluster_summaries(graphs, study.layout)])
        fold = table.fold(number)
        fit = np.concatenate([fold.training, fold.validation])
        for name, inputs in zip(predicted, (counts, summaries[trial.number], radii), strict=True):
            predicted[name][found.folds == number] = logistic_probabilities(inputs, table.labels, fold.test, fit)
    return predicted


def _per_group(study: Study, found: OutOfFold) -> dict[str, Any] | None:
    """Scores of the groups that have one label, each judged by its samples' mean probability."""
    table, rows_of = study.samples, dict[str, list[int]]()
    for row, sample in enumerate(found.samples):
        if (group := table.groups[sample]) is not None:
            rows_of.setdefault(group, []).append(row)
    pure = [rows for rows in rows_of.values() if len(set(table.labels[found.samples[rows]])) == 1]
    first = found.samples[[rows[0] for rows in pure]]
    if len(set(table.labels[first])) < 2:
        return None
    means = np.stack([found.probabilities[rows].mean(axis=0) for rows in pure])
    resampled = resample(means, table.labels[first], table.blocks[first])
    return {"groups": len(pure), **{metric: own.estimate() for metric, own in resampled.items()}}

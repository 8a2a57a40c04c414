"""From finished trials to the headline and its statistics, and the files that hold them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.familiarity import familiar_ranges
from clusternet_ray.graphs import GraphSet
from clusternet_ray.readers import ReadOptions
from clusternet_ray.stats.baselines import cluster_summaries, logistic_probabilities
from clusternet_ray.stats.intervals import resample
from clusternet_ray.stats.permutation import permutation_test
from clusternet_ray.stats.scores import calibration_error, confusion_matrix, predicted_classes, score
from clusternet_ray.storage import read_arrays, write_arrays, write_json, write_table
from clusternet_ray.study.choice import preferred_trial
from clusternet_ray.study.folder import RESERVED_OUTPUTS, SUMMARY, Study, Trial
from clusternet_ray.study.graph_cache import load_graphs
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import TEST


def trial_classifier(study: Study, trial: Trial, folds: Sequence[int] | None = None) -> Classifier:
    """All folds by default. The fold numbered `study.folds` is the final fit."""
    table, known = study.samples, ~study.samples.reserved
    names = {fold: "final" if fold == study.folds else f"fold-{fold}" for fold in folds or range(study.folds)}
    measures = {"localizations": table.localizations[known], "radius": table.radius[known]}
    return Classifier(
        Recipe.from_values(trial.values),
        study.layout,
        study.classes,
        study.seed,
        {name: trial.weights(fold) for fold, name in names.items()},
        ReadOptions.from_json(study.reading),
        familiar_ranges(measures),
    )


def score_reserved(study: Study, classifier: Classifier) -> tuple[dict[str, Any], np.ndarray]:
    """The scores, which need two classes among the reserved samples, and those samples' probabilities."""
    table, samples = study.samples, np.flatnonzero(study.samples.reserved)
    probabilities = classifier.probabilities(load_graphs(study, classifier.recipe).select(samples))
    labels = table.labels[samples]
    resampled = resample(probabilities, labels, table.blocks[samples]) if len(set(labels)) > 1 else {}
    scores = {metric: found.estimate(cross_validated=False) for metric, found in resampled.items()}
    return {"samples": len(samples), "classes": len(set(labels)), **scores}, probabilities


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


def write_results(study: Study, finished: bool) -> dict[str, Any] | None:
    """The summary, or None while no trial is complete. An unfinished search leaves the reserved set alone."""
    trials = study.trials()
    _write_trials(study, trials)
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return None
    table, found, best = study.samples, nested(study, complete), preferred_trial(study, complete)
    measured = statistics(study, found)  # the slow part comes first, so an interruption leaves no files that disagree
    reserved = None
    if finished and table.reserved.any():
        reserved, probabilities = score_reserved(study, trial_classifier(study, best))
        samples = np.flatnonzero(table.reserved)
        _write_predictions(study, study.folder / "reserved.csv", samples, ["reserved"] * len(samples), probabilities)
        write_arrays(study.folder / RESERVED_OUTPUTS, {"probabilities": probabilities})
        study.reserved_scored_for = sorted({*study.reserved_scored_for, best.number})
        study.save()
    states = Counter(trial.state for trial in trials)
    summary = {
        "headline": "nested, adaptive search" if study.search.adaptive and len(trials) > 1 else "nested",
        **measured,
        "reserved": reserved,
        "reserved_scored_for": study.reserved_scored_for,
        "trials": {state: states[state] for state in ("complete", "failed", "pruned")},
        "finished": finished,
        "best_trial": best.number,
        "best_trial_scores": best.mean_scores(),
        "fold_trials": [trial.number for trial in found.chosen],
        "samples": len(found.samples),
        "groups": len({table.groups[sample] for sample in found.samples} - {None}),
        "ungrouped": sum(table.groups[sample] is None for sample in found.samples),
        "classes": study.classes,
        "simulated": study.simulated,
        "notes": study.notes,
    }
    _write_predictions(study, study.folder / "predictions.csv", found.samples, found.folds, found.probabilities)
    write_json(study.folder / SUMMARY, summary)
    return summary


def _write_trials(study: Study, trials: Sequence[Trial]) -> None:
    settings = list(dict.fromkeys(name for trial in trials for name in trial.values))
    rows: list[dict[str, object]] = [
        {
            "trial": trial.number,
            "state": trial.state,
            **trial.mean_scores(),
            **{name: trial.values.get(name) for name in settings},
            "folds": len(trial.folds),
            "without_clusters": sum(fold["without_clusters"] for fold in trial.folds),
            "seconds": round(sum(fold["seconds"] for fold in trial.folds), 2),
            "error": trial.error,
        }
        for trial in trials
    ]
    if rows:
        write_table(study.folder / "trials.csv", list(rows[0]), (list(row.values()) for row in rows))


def _write_predictions(
    study: Study, path: Path, samples: np.ndarray, folds: Sequence[object] | np.ndarray, probabilities: np.ndarray
) -> None:
    table, names = study.samples, [*study.classes, None]
    header = ["sample", "group", "fold", "label", "predicted", *(f"p_{name}" for name in study.classes)]
    columns = zip(samples, folds, predicted_classes(probabilities), probabilities.tolist(), strict=True)
    rows = ([table.names[s], table.groups[s], f, names[table.labels[s]], names[p], *row] for s, f, p, row in columns)
    write_table(path, header, rows)


@dataclass(frozen=True, eq=False)
class Results:
    study: Study
    summary: dict[str, Any]
    trials: list[Trial]
    best: Trial
    nested: OutOfFold
    _graphs: dict[int, GraphSet] = field(default_factory=dict)  # by trial

    @classmethod
    def read(cls, folder: Path | str) -> Self:
        """The summary names the chosen trials, so all agrees with it even if a sweep has since added more."""
        study = Study.open(folder)
        summary, trials = study.summary(), {trial.number: trial for trial in study.trials()}
        nested = out_of_fold(study, [trials[number] for number in summary["fold_trials"]])
        return cls(study, summary, list(trials.values()), trials[summary["best_trial"]], nested)

    @property
    def labels(self) -> np.ndarray:
        """Those of the nested predictions."""
        return self.study.samples.labels[self.nested.samples]

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "complete"]

    @cached_property
    def classifiers(self) -> list[Classifier]:
        """By fold, the one network that made its nested predictions."""
        return [trial_classifier(self.study, trial, [fold]) for fold, trial in enumerate(self.nested.chosen)]

    def graphs(self, fold: int) -> GraphSet:
        """Every sample's first view, as this fold's chosen trial builds it."""
        trial = self.nested.chosen[fold]
        if trial.number not in self._graphs:
            self._graphs[trial.number] = load_graphs(self.study, Recipe.from_values(trial.values | {"views": 1}))
        return self._graphs[trial.number]

    def reserved_probabilities(self) -> np.ndarray:
        """As the sweep scored them, so that the reserved set is not looked at again."""
        return read_arrays(self.study.folder / RESERVED_OUTPUTS)["probabilities"]

"""From finished trials to the headline and its statistics, and the files that hold them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.familiarity import familiar_ranges
from clusternet_ray.graphs import GraphSet
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.stats.baselines import cluster_summaries, logistic_probabilities
from clusternet_ray.stats.intervals import Resampled, resample
from clusternet_ray.stats.permutation import permutation_test
from clusternet_ray.stats.scores import calibration_error, confusion_matrix, predicted_classes, score
from clusternet_ray.storage import read_arrays, write_arrays, write_json, write_table
from clusternet_ray.study.choice import preferred_trial
from clusternet_ray.study.folder import RESERVED_OUTPUTS, SUMMARY, Study, Trial
from clusternet_ray.study.graph_cache import load_graphs, load_textbook_statistics
from clusternet_ray.study.summary import (
    BASELINES,
    Baseline,
    Estimates,
    PerGroup,
    Reserved,
    Statistics,
    Summary,
    UnscoredReserved,
)
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import TEST


def trial_classifier(study: Study, trial: Trial, folds: Sequence[int] | None = None) -> Classifier:
    """All folds by default. The fold numbered `study.folds` is the final fit."""
    known = ~study.splits.reserved
    names = {fold: "final" if fold == study.folds else f"fold-{fold}" for fold in folds or range(study.folds)}
    measures = {"localizations": study.cohort.localizations[known], "radius": study.cohort.radius[known]}
    return Classifier(
        Recipe.from_values(trial.values),
        study.layout,
        study.classes,
        study.seed,
        {name: trial.weights(fold) for fold, name in names.items()},
        ReadOptions.from_json(study.reading),
        familiar_ranges(measures),
    )


def score_reserved(study: Study, classifier: Classifier) -> tuple[Reserved | UnscoredReserved, np.ndarray]:
    """The scores, which need two classes among the reserved samples, and those samples' probabilities."""
    samples = np.flatnonzero(study.splits.reserved)
    probabilities = classifier.probabilities(load_graphs(study, classifier.recipe.graphs).select(samples))
    labels = study.splits.labels[samples]
    classes = len(set(labels))
    if classes < 2:
        return UnscoredReserved(samples=len(samples), classes=classes), probabilities
    estimates = _estimates(resample(probabilities, labels, study.splits.blocks[samples]), cross_validated=False)
    reserved: Reserved = {"samples": len(samples), "classes": classes, **estimates}
    return reserved, probabilities


def _estimates(resampled: dict[str, Resampled], cross_validated: bool = True) -> Estimates:
    return {
        "auroc": resampled["auroc"].estimate(cross_validated),
        "balanced_accuracy": resampled["balanced_accuracy"].estimate(cross_validated),
    }


@dataclass(frozen=True)
class OutOfFold:
    """Every sample outside the reserved set, as predicted by the fold that never saw it."""

    samples: np.ndarray  # their numbers in the study
    folds: np.ndarray
    probabilities: np.ndarray
    chosen: list[Trial]  # by fold


def out_of_fold(study: Study, chosen: Sequence[Trial]) -> OutOfFold:
    samples = np.flatnonzero(~study.splits.reserved)
    folds = (study.splits.roles[:, samples] == TEST).argmax(axis=0)
    probabilities = np.empty((len(samples), len(study.classes)))
    for fold, trial in enumerate(chosen):
        probabilities[folds == fold] = trial.outputs(fold)["test"]
    return OutOfFold(samples, folds, probabilities, list(chosen))


def nested(study: Study, complete: Sequence[Trial]) -> OutOfFold:
    """Each fold is predicted by the trial that its own validation set prefers."""
    return out_of_fold(study, [preferred_trial(study, complete, fold) for fold in range(study.folds)])


def statistics(study: Study, found: OutOfFold) -> Statistics:
    probabilities = found.probabilities
    labels, blocks = study.splits.labels[found.samples], study.splits.blocks[found.samples]
    resampled, scores = resample(probabilities, labels, blocks), score(probabilities, labels)
    baselines: dict[str, Baseline] = {}
    for name, predicted in _baselines(study, found).items():
        theirs = resample(predicted, labels, blocks)
        baselines[name] = {
            **_estimates(theirs),
            "auroc_gain": resampled["auroc"].minus(theirs["auroc"]),
            "balanced_accuracy_gain": resampled["balanced_accuracy"].minus(theirs["balanced_accuracy"]),
        }
    confusion = confusion_matrix(probabilities, labels)
    return {
        **_estimates(resampled),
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
    counts = np.log(study.cohort.localizations)[:, None]
    summaries: dict[int, np.ndarray] = {}
    radii = np.log(study.cohort.radius, out=np.full(len(counts), np.nan), where=study.cohort.radius > 0)[:, None]
    textbook = load_textbook_statistics(study)
    predicted = {name: np.empty_like(found.probabilities) for name in BASELINES}
    for number, trial in enumerate(found.chosen):
        if trial.number not in summaries:
            graphs = _first_views(study, trial)
            summaries[trial.number] = np.hstack([counts, cluster_summaries(graphs, study.layout)])
        fold = study.splits.fold(number)
        fit = np.concatenate([fold.training, fold.validation])
        inputs = {"count": counts, "cluster_features": summaries[trial.number], "radius": radii, **textbook}
        for name, probabilities in predicted.items():
            fitted = logistic_probabilities(inputs[name], study.splits.labels, fold.test, fit)
            probabilities[found.folds == number] = fitted
    return predicted


def _first_views(study: Study, trial: Trial) -> GraphSet:
    return load_graphs(study, Recipe.from_values(trial.values | {"views": 1}).graphs)


def _per_group(study: Study, found: OutOfFold) -> PerGroup | None:
    """Scores of the groups that have one label, each judged by its samples' mean probability."""
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, sample in enumerate(found.samples):
        group = study.cohort.groups[sample]
        if group is not None:
            rows_of[group].append(row)
    pure = [rows for rows in rows_of.values() if len(set(study.splits.labels[found.samples[rows]])) == 1]
    first = found.samples[[rows[0] for rows in pure]]
    if len(set(study.splits.labels[first])) < 2:
        return None
    means = np.stack([found.probabilities[rows].mean(axis=0) for rows in pure])
    resampled = resample(means, study.splits.labels[first], study.splits.blocks[first])
    return {"groups": len(pure), **_estimates(resampled)}


def write_results(study: Study, finished: bool) -> Summary | None:
    """The summary, or None while no trial is complete. An unfinished search leaves the reserved set alone."""
    trials = study.trials()
    _write_trials(study, trials)
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return None
    found, best = nested(study, complete), preferred_trial(study, complete)
    measured = statistics(study, found)  # the slow part comes first, so an interruption leaves no files that disagree
    reserved = None
    if finished and study.splits.reserved.any():
        reserved, probabilities = score_reserved(study, trial_classifier(study, best))
        samples = np.flatnonzero(study.splits.reserved)
        _write_predictions(study, study.folder / "reserved.csv", samples, ["reserved"] * len(samples), probabilities)
        write_arrays(study.folder / RESERVED_OUTPUTS, {"probabilities": probabilities})
        study.reserved_scored_for = sorted({*study.reserved_scored_for, best.number})
        study.save()
    states = Counter(trial.state for trial in trials)
    summary: Summary = {
        "headline": "nested, adaptive search" if study.search.adaptive and len(trials) > 1 else "nested",
        **measured,
        "reserved": reserved,
        "reserved_scored_for": study.reserved_scored_for,
        "trials": {"complete": states["complete"], "failed": states["failed"], "pruned": states["pruned"]},
        "finished": finished,
        "best_trial": best.number,
        "best_trial_scores": best.mean_scores(),
        "fold_trials": [trial.number for trial in found.chosen],
        "samples": len(found.samples),
        "groups": len({study.cohort.groups[sample] for sample in found.samples} - {None}),
        "ungrouped": sum(study.cohort.groups[sample] is None for sample in found.samples),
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
    names = [*study.classes, None]
    header = ["sample", "group", "fold", "label", "predicted", *(f"p_{name}" for name in study.classes)]
    rows = []
    for sample, fold, predicted, own in zip(
        samples, folds, predicted_classes(probabilities), probabilities, strict=True
    ):
        label = names[study.splits.labels[sample]]
        name, group = study.cohort.names[sample], study.cohort.groups[sample]
        rows.append([name, group, fold, label, names[predicted], *own.tolist()])
    write_table(path, header, rows)


@dataclass(frozen=True, eq=False)
class Results:
    study: Study
    summary: Summary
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
        return self.study.splits.labels[self.nested.samples]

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
            self._graphs[trial.number] = _first_views(self.study, trial)
        return self._graphs[trial.number]

    def reserved_probabilities(self) -> np.ndarray:
        """As the sweep scored them, so that the reserved set is not looked at again."""
        return read_arrays(self.study.folder / RESERVED_OUTPUTS)["probabilities"]

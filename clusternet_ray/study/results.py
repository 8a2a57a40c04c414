"""From finished trials to the summary, and the files that hold it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.graphs import GraphSet
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.stats.settings import SettingEffect, setting_effects
from clusternet_ray.storage import read_arrays, write_arrays, write_json, write_table
from clusternet_ray.study.choice import preferred_trial
from clusternet_ray.study.folder import RESERVED_OUTPUTS, SUMMARY, Study, Trial, varied_settings
from clusternet_ray.study.graph_cache import load_graphs
from clusternet_ray.study.scoring import OutOfFold, first_views, out_of_fold, reserved_scores, statistics
from clusternet_ray.study.summary import Reserved, Summary, UnscoredReserved
from clusternet_ray.training.recipe import Recipe


def trial_classifier(study: Study, trial: Trial, folds: Sequence[int] | None = None) -> Classifier:
    """The first split's folds by default. The fold numbered `study.all_folds` is the final fit."""
    names = {fold: "final" if fold == study.all_folds else f"fold-{fold}" for fold in folds or range(study.folds)}
    return Classifier(
        Recipe.from_values(trial.values),
        study.layout,
        study.classes,
        study.seed,
        {name: trial.weights(fold) for fold, name in names.items()},
        ReadOptions.from_json(study.reading),
    )


def score_reserved(study: Study, classifier: Classifier) -> tuple[Reserved | UnscoredReserved, np.ndarray]:
    """The scores, which need two classes among the reserved samples, and those samples' probabilities."""
    samples = np.flatnonzero(study.splits.reserved)
    probabilities = classifier.probabilities(load_graphs(study, classifier.recipe.graphs).select(samples))
    return reserved_scores(study, probabilities), probabilities


def write_results(study: Study, finished: bool) -> Summary | None:
    """The summary, or None while no trial is complete. An unfinished search leaves the reserved set alone."""
    trials = study.trials()
    _write_trials(study, trials)
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return None
    chosen = [preferred_trial(study, complete, fold) for fold in range(study.all_folds)]
    splits, best = out_of_fold(study, chosen), preferred_trial(study, complete)
    measured = statistics(study, splits)  # the slow part comes first, so an interruption leaves no files that disagree
    reserved = None
    if finished and study.splits.reserved.any():
        reserved, probabilities = score_reserved(study, trial_classifier(study, best))
        samples = np.flatnonzero(study.splits.reserved)
        _write_predictions(study, study.folder / "reserved.csv", samples, ["reserved"] * len(samples), probabilities)
        write_arrays(study.folder / RESERVED_OUTPUTS, {"probabilities": probabilities})
        study.reserved_scored_for = sorted({*study.reserved_scored_for, best.number})
        study.save()
    found, states = splits[0], Counter(trial.state for trial in trials)
    summary: Summary = {
        "headline": "nested, adaptive search" if study.search.adaptive and len(trials) > 1 else "nested",
        **measured,
        "reserved": reserved,
        "reserved_scored_for": study.reserved_scored_for,
        "trials": {"complete": states["complete"], "failed": states["failed"], "pruned": states["pruned"]},
        "finished": finished,
        "best_trial": best.number,
        "best_trial_scores": best.mean_scores(),
        "fold_trials": [trial.number for trial in chosen],
        "samples": len(found.samples),
        "groups": len({study.cohort.groups[sample] for sample in found.samples} - {None}),
        "ungrouped": sum(study.cohort.groups[sample] is None for sample in found.samples),
        "classes": study.classes,
        "simulated": study.simulated,
        "notes": study.notes,
    }
    _write_predictions(study, study.folder / "predictions.csv", found.samples, found.folds, found.probabilities)
    if study.repeats > 1:
        columns = zip(*((split.samples, split.folds, split.probabilities) for split in splits[1:]), strict=True)
        _write_predictions(study, study.folder / "repeats.csv", *map(np.concatenate, columns))
    write_json(study.folder / SUMMARY, summary)
    return summary


def read_summary(study: Study) -> Summary:
    """One of format 1 has no verdict. Its statistics are computed again, from the predictions that it was made of."""
    summary = study.summary()
    if "verdict" in summary:
        return summary
    trials = {trial.number: trial for trial in study.trials()}
    summary |= statistics(study, out_of_fold(study, [trials[number] for number in summary["fold_trials"]]))
    if summary["reserved"]:
        summary["reserved"] = reserved_scores(study, read_arrays(study.folder / RESERVED_OUTPUTS)["probabilities"])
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
    splits: list[OutOfFold]
    _graphs: dict[int, GraphSet] = field(default_factory=dict)  # by trial

    @classmethod
    def read(cls, folder: Path | str) -> Self:
        """The summary names the chosen trials, so all agrees with it even if a sweep has since added more."""
        study = Study.open(folder)
        summary, trials = read_summary(study), {trial.number: trial for trial in study.trials()}
        splits = out_of_fold(study, [trials[number] for number in summary["fold_trials"]])
        return cls(study, summary, list(trials.values()), trials[summary["best_trial"]], splits)

    @property
    def nested(self) -> OutOfFold:
        """The first split, which the figures show."""
        return self.splits[0]

    @property
    def labels(self) -> np.ndarray:
        """Those of the nested predictions."""
        return self.study.splits.labels[self.nested.samples]

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "complete"]

    @cached_property
    def setting_effects(self) -> list[SettingEffect]:
        """On the validation AUROC of the complete trials, in the first split's folds that have one."""
        trials = self.complete
        aurocs = [[fold["val"]["auroc"] for fold in trial.folds[: self.study.folds]] for trial in trials]
        scores, configurations = np.array(aurocs, float), [trial.values for trial in trials]
        scores = scores[:, np.isfinite(scores).all(axis=0)]
        return setting_effects(varied_settings(configurations), configurations, scores) if scores.size else []

    @cached_property
    def classifiers(self) -> list[Classifier]:
        """By fold, the one network that made its nested predictions."""
        return [trial_classifier(self.study, trial, [fold]) for fold, trial in self.nested.chosen.items()]

    def graphs(self, fold: int) -> GraphSet:
        """Every sample's first view, as this fold's chosen trial builds it."""
        trial = self.nested.chosen[fold]
        if trial.number not in self._graphs:
            self._graphs[trial.number] = first_views(self.study, trial)
        return self._graphs[trial.number]

    def reserved_probabilities(self) -> np.ndarray:
        """As the sweep scored them, so that the reserved set is not looked at again."""
        return read_arrays(self.study.folder / RESERVED_OUTPUTS)["probabilities"]

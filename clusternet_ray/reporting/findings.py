"""A study as its summary describes it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.graphs import GraphSet
from clusternet_ray.storage import read_arrays
from clusternet_ray.study.record.graph_cache import load_graphs
from clusternet_ray.study.record.study import RESERVED_OUTPUTS, Study
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.study.results.ensemble import trial_classifier
from clusternet_ray.study.results.headline import OutOfFold, out_of_fold
from clusternet_ray.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Findings:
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

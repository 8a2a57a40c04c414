"""A scikit-learn classifier for point clouds. It trains in this process, without Ray."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Cohort, read_one_each, sources_in_memory
from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.familiarity import familiar_ranges, measure, unfamiliar_notes
from clusternet_ray.graphs.neighbourhoods import automatic_rings
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import group_slips, samples_of
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.training.checks import find_copies, training_problems
from clusternet_ray.training.fit import Task, fit_folds, torch_threads
from clusternet_ray.training.recipe import Recipe, automatic_values, refuse_unknown
from clusternet_ray.training.splits import FEWEST_FOLDS, TEST, Fold, assign_roles, number_blocks

_OVERRULE = "Here, give fit the groups, or give read_dataset ReadOptions(independent=True)."


class ClusterNetClassifier(ClassifierMixin, BaseEstimator):
    """The `quick` recipe. Each element of X is one sample: an N × 2 or N × 3 array, a data frame, or a Sample.

    Args:
        settings: Values that replace those of `quick`, such as `{"k": 24}`.
        networks: Members of the ensemble. Each leaves out another part of the data, to calibrate on.
        device: "cpu" or "cuda"; by default a GPU if there is one.

    Attributes:
        classifier_: The fitted model, which `save` writes for `clusternet predict`.
    """

    def __init__(
        self, settings: Mapping[str, Any] | None = None, networks: int = 5, seed: int = 0, device: str | None = None
    ) -> None:
        self.settings, self.networks, self.seed, self.device = settings, networks, seed, device

    def fit(self, X: Sequence[Any], y: Sequence[Any], groups: Sequence[Any] | None = None) -> Self:
        check_consistent_length(X, y, groups)
        refuse_unknown(self.settings or {})
        if self.networks < 1:
            raise InputError(f"networks must be at least 1, not {self.networks}.")
        self.classes_, labels = np.unique(y, return_inverse=True)
        sources = [source._replace(label=str(label)) for source, label in zip(sources_in_memory(X), y, strict=True)]
        cohort = read_one_each(sources)
        cohort.settle_layout()
        samples, layout, problems = cohort.samples, cohort.layout, list(cohort.problems)
        if groups is None:
            problems += [f"{doubt} {_OVERRULE}" for doubt in cohort.doubts]
        else:
            samples = [replace(sample, group=group) for sample, group in zip(samples, groups, strict=True)]
            problems += group_slips(samples)
        problems += [f"{s.name} is reserved, and fit trains on all that it gets." for s in samples if s.reserved]
        copies = find_copies(samples)
        blocks = number_blocks([sample.group for sample in samples], copies)
        reserved = np.zeros(len(samples), bool)
        problems += training_problems(samples, copies, blocks, reserved, FEWEST_FOLDS)
        raise_problems("The samples cannot be used", problems)

        parts = min(max(self.networks, 5), len(set(blocks)))
        held_out = assign_roles(labels, blocks, reserved, parts, self.seed)[: min(parts, self.networks)] == TEST
        folds = [Fold(n, np.flatnonzero(~row), np.flatnonzero(row), labels[:0]) for n, row in enumerate(held_out)]
        measures = measure(samples)
        automatic = automatic_values(measures["localizations"], layout, automatic_rings(samples), 1 - 1 / parts)
        recipe = Recipe.from_values(automatic | dict(self.settings or {}))
        task = Task.build(recipe, samples, labels, self.seed)
        with torch_threads(1):
            fitted = fit_folds(task, folds, self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
            weights = dict(sorted((f"fold-{fold.number}", result.weights) for fold, result in fitted))
        self.classifier_ = Classifier(
            recipe,
            layout,
            [str(name) for name in self.classes_],
            self.seed,
            weights,
            ReadOptions().with_shared_steps([sample.history.options for sample in samples]),
            familiar=familiar_ranges(measures),
            provenance={"simulated": any(sample.simulated for sample in samples)},
        )
        return self

    def predict_proba(self, X: Sequence[Any]) -> np.ndarray:
        """All classes are equally likely for a sample without clusters."""
        check_is_fitted(self)
        model = self.classifier_
        samples = read_one_each(sources_in_memory(X), model.reading.for_new_data(ReadOptions())).samples
        notes = unfamiliar_notes(model.familiar, measure(samples))
        odd = [number for number, note in enumerate(notes) if note]
        if odd:
            warnings.warn(f"{len(odd)} of X are unfamiliar. X[{odd[0]}] is {notes[odd[0]]}", stacklevel=2)
        batches = Cohort.find(samples).map(lambda rows: model.probabilities(model.graphs(samples_of(rows))))
        return np.concatenate([probabilities for _, probabilities in batches])

    def predict(self, X: Sequence[Any]) -> np.ndarray:
        best = predicted_classes(self.predict_proba(X))
        if (best < 0).any():
            raise InputError(f"X{np.flatnonzero(best < 0).tolist()} cannot be classified, having no clusters.")
        return self.classes_[best]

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
from clusternet_ray.graphs.neighbourhoods import automatic_rings
from clusternet_ray.messages import Progress
from clusternet_ray.prediction import NO_CLUSTERS, Prediction, classify
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import conform, group_slips
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.training.checks import find_copies, training_problems
from clusternet_ray.training.fit import Task, fit_folds, torch_threads
from clusternet_ray.training.recipe import Recipe, automatic_values, refuse_unknown
from clusternet_ray.training.splits import FEWEST_FOLDS, TEST, Fold, assign_roles, number_blocks
from clusternet_ray.trust import TrainingSet, with_trust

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
        counts, rings = cohort.localizations, automatic_rings(samples)
        recipe = Recipe.from_values(automatic_values(counts, layout, rings, 1 - 1 / parts) | dict(self.settings or {}))
        task = Task.build(recipe, samples, labels, self.seed)
        weights, probabilities = {}, np.full((len(samples), len(self.classes_)), np.nan)
        with torch_threads(1):
            for fold, fitted in fit_folds(task, folds, self.device or ("cuda" if torch.cuda.is_available() else "cpu")):
                weights[f"fold-{fold.number}"], probabilities[fold.validation] = fitted.weights, fitted.validation
        classifier = Classifier(
            recipe,
            layout,
            [str(name) for name in self.classes_],
            self.seed,
            dict(sorted(weights.items())),
            ReadOptions().with_shared_steps([sample.history.options for sample in samples]),
            provenance={"simulated": any(sample.simulated for sample in samples)},
        )
        training = TrainingSet(
            lambda numbers: [samples[number] for number in numbers],
            [sample.digest for sample in samples],
            *(counts, labels, blocks, rings, task.graphs, task.degraded),
            {f"fold-{number}": row for number, row in enumerate(held_out)},
            probabilities,
        )
        self.classifier_ = with_trust(classifier, training, Progress(quiet=True))
        return self

    def _predictions(self, X: Sequence[Any]) -> list[Prediction]:
        check_is_fitted(self)
        model = self.classifier_
        samples = read_one_each(sources_in_memory(X), model.reading.for_new_data(ReadOptions())).samples
        return classify(model, Cohort.find([conform(sample, model.layout) for sample in samples]), Progress(quiet=True))

    def declined(self, X: Sequence[Any]) -> list[str | None]:
        """For each sample, why `clusternet predict` would give it no class, or None. Here, `predict` gives one."""
        return [own.note if own.predicted is None else None for own in self._predictions(X)]

    def predict_proba(self, X: Sequence[Any]) -> np.ndarray:
        """All classes are equally likely for a sample without clusters."""
        predictions = self._predictions(X)
        if failed := [own.note for own in predictions if not own.probabilities and own.note != NO_CLUSTERS]:
            raise InputError(failed[0])
        if odd := [number for number, own in enumerate(predictions) if own.is_declined]:
            warnings.warn(
                f"{len(odd)} of X are unfamiliar. X[{odd[0]}] would be {predictions[odd[0]].note}", stacklevel=2
            )
        guess = [1 / len(self.classes_)] * len(self.classes_)
        return np.array([list(own.probabilities.values()) or guess for own in predictions]).reshape(-1, len(guess))

    def predict(self, X: Sequence[Any]) -> np.ndarray:
        best = predicted_classes(self.predict_proba(X))
        if (best < 0).any():
            raise InputError(f"X{np.flatnonzero(best < 0).tolist()} cannot be classified, having no clusters.")
        return self.classes_[best]

"""Cross-validate one recipe in this process, on the splits that a sweep with the same seed would make.

The benchmarks and tests share this. It needs neither Ray nor MLflow.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clusternet_ray.graphs.neighbourhoods import automatic_rings
from clusternet_ray.samples import Sample
from clusternet_ray.settings import Values
from clusternet_ray.stats.scores import Scores, calibration_error, score
from clusternet_ray.study.spaces import load_space
from clusternet_ray.training.checks import find_copies
from clusternet_ray.training.fit import FittedFold, Task, fit_folds, torch_threads
from clusternet_ray.training.recipe import Recipe, automatic_values
from clusternet_ray.training.splits import DEFAULT_FOLDS, Fold, assign_roles, number_blocks


@dataclass(frozen=True)
class Validated:
    task: Task
    folds: list[tuple[Fold, FittedFold]]
    probabilities: np.ndarray  # out of fold
    scores: Scores
    calibration_error: float
    seconds: float  # of training


def shipped_values(space: str, samples: Sequence[Sample]) -> Values:
    """The first trial of a shipped space."""
    return space_points(space, samples)[0]


def space_points(space: str | Mapping[str, object], samples: Sequence[Sample]) -> list[Values]:
    counts = np.array([len(sample.points) for sample in samples])
    automatic = automatic_values(counts, samples[0].layout, automatic_rings(samples))
    return load_space(space).fitted(automatic).points()


def make_task(samples: Sequence[Sample], values: Mapping[str, object], seed: int) -> tuple[Task, list[Fold]]:
    recipe = Recipe.from_values(values)
    labels = np.unique([str(sample.label) for sample in samples], return_inverse=True)[1]
    return Task.build(recipe, samples, labels, seed), make_folds(samples, labels, seed)


def make_folds(samples: Sequence[Sample], labels: np.ndarray, seed: int) -> list[Fold]:
    blocks = number_blocks([sample.group for sample in samples], find_copies(samples))
    roles = assign_roles(labels, blocks, np.zeros(len(samples), bool), DEFAULT_FOLDS, seed)
    return [Fold.from_roles(number, roles[number]) for number in range(DEFAULT_FOLDS)]


def cross_validate(
    samples: Sequence[Sample], values: Mapping[str, object], seed: int, device: str = "cpu"
) -> Validated:
    task, folds = make_task(samples, values, seed)
    started = time.perf_counter()
    with torch_threads(1):
        fitted = sorted(fit_folds(task, folds, device), key=lambda pair: pair[0].number)
    seconds = time.perf_counter() - started
    probabilities = np.empty((len(samples), task.labels.max() + 1))
    for fold, result in fitted:
        probabilities[fold.test] = result.test
    error = calibration_error(probabilities, task.labels)
    return Validated(task, fitted, probabilities, score(probabilities, task.labels), error, seconds)

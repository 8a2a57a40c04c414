"""What a worker does: fit some folds of one trial, and send each back. It opens no file."""

import math
import platform
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Literal, Self

import numpy as np
import torch

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet
from clusternet_ray.samples import Layout
from clusternet_ray.settings import Values
from clusternet_ray.stats.scores import score
from clusternet_ray.storage import Stored, is_whole, read_stored
from clusternet_ray.study.folder import Study, Trial, plugin_packages
from clusternet_ray.study.graph_cache import load_graphs
from clusternet_ray.training.fit import Checkpoints, OutOfTime, Task, fit_folds
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import Fold
from clusternet_ray.version import __version__

LIBRARIES = ("torch", "torch-geometric", "numpy", "numba", "scikit-learn", "ray", "optuna", "mlflow")
NO_MEMORY = ("allocate memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")  # in the text of a RuntimeError

Send = Callable[[int, Stored], None]  # takes a fold's number and its file


@dataclass(frozen=True)
class Job:
    trial: int
    folds: tuple[int, ...]


@dataclass(frozen=True)
class Outcome:
    """`refused` would happen again. `crashed`, `out_of_memory` and `lost` (the worker died) may not."""

    kind: Literal["done", "out_of_time", "refused", "crashed", "out_of_memory", "lost"]
    message: str = ""
    details: str = ""

    @classmethod
    def of(cls, error: Exception) -> Self:
        if isinstance(error, OutOfTime):
            return cls("out_of_time")
        if isinstance(error, InputError):
            return cls("refused", str(error))
        message, details = (
            f"{type(error).__name__}: {error}".splitlines()[0],
            "".join(traceback.format_exception(error)),
        )
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in message for text in NO_MEMORY):
            advice = "Out of memory. Lower batch_size or width, or run fewer trials at once."
            return cls("out_of_memory", f"{advice} ({message})", details)
        return cls("crashed", message, details)


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to know of the study, apart from the graphs."""

    values: Values
    folds: list[Fold]
    labels: np.ndarray
    layout: Layout
    seed: int
    checkpoints: dict[int, Stored]

    @classmethod
    def of(cls, study: Study, trial: Trial, folds: Sequence[int]) -> Self:
        """Folds that are already saved are left out."""
        todo = [study.splits.fold(number) for number in folds if not is_whole(trial.fold_path(number))]
        paths = {fold.number: trial.checkpoint_path(fold.number) for fold in todo}
        checkpoints = {number: read_stored(path) for number, path in paths.items() if is_whole(path)}
        return cls(trial.values, todo, study.splits.labels, study.layout, study.seed, checkpoints)

    def task(self, graph_sets: Sequence[GraphSet]) -> Task:
        """`graph_sets` are those of `Recipe.graph_sets`."""
        return Task(
            Recipe.from_values(self.values), graph_sets[0], self.labels, self.layout, self.seed, *graph_sets[1:]
        )

    def fit(
        self, graph_sets: Sequence[GraphSet], device: str, fitted: Send, checkpoint: Send, deadline: float = math.inf
    ) -> None:
        if not self.folds:
            return
        task, graphs = self.task(graph_sets), graph_sets[0]
        for fold, result in fit_folds(task, self.folds, device, Checkpoints(self.checkpoints, checkpoint), deadline):
            arrays = {"outputs/validation": result.validation, "outputs/test": result.test}
            arrays |= {"outputs/curve": result.curve} | {f"weights/{name}": own for name, own in result.weights.items()}
            most_clusters = graphs.sizes[graphs.graphs_of(fold.test)].max(axis=1, initial=0)  # of any view
            notes = {  # a FoldRecord
                "fold": fold.number,
                "val": asdict(score(result.validation, self.labels[fold.validation])),
                "test": asdict(score(result.test, self.labels[fold.test])) if len(fold.test) else None,
                "seconds": result.seconds,
                "device": torch.cuda.get_device_name() if device == "cuda" else device,
                "without_clusters": int((most_clusters == 0).sum()),
                "versions": _versions(*LIBRARIES, *task.recipe.architecture.libraries) | plugin_packages(self.values),
            }
            fitted(fold.number, (arrays, notes))


def fit_here(study: Study, trial: Trial, folds: Sequence[int], device: str) -> None:
    """Fit the folds that are missing in this process, without Ray."""
    assignment = Assignment.of(study, trial, folds)
    if assignment.folds:
        graph_sets = [load_graphs(study, settings) for settings in Recipe.from_values(trial.values).graph_sets]
        assignment.fit(graph_sets, device, trial.store_fold, trial.store_checkpoint)


@cache
def _versions(*libraries: str) -> dict[str, str]:
    found = {"clusternet-ray": __version__, "python": platform.python_version()}
    for library in libraries:
        with suppress(PackageNotFoundError):  # a plug-in's misspelt library must not cost a trained fold
            found[library] = version(library)
    return found

"""What a worker does: fit some folds of one trial and save each in the study."""

import math
import platform
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal

import torch

from clusternet_ray.errors import NO_ROOM, Damaged, InputError
from clusternet_ray.stats.scores import score
from clusternet_ray.storage import is_whole, write_arrays
from clusternet_ray.study.folder import Study, Trial
from clusternet_ray.study.graph_cache import load_graphs
from clusternet_ray.training.fit import OutOfTime, Task, fit_folds
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.version import __version__

LIBRARIES = ("torch", "torch-geometric", "numpy", "numba", "scikit-learn", "ray", "optuna", "mlflow")


@dataclass(frozen=True)
class Job:
    trial: int
    folds: tuple[int, ...]


@dataclass(frozen=True)
class Outcome:
    """`refused` would happen again, `crashed` and `lost` (the worker died) may not, and `disk` concerns all trials."""

    kind: Literal["done", "out_of_time", "refused", "crashed", "lost", "disk"]
    message: str = ""
    details: str = ""


def run_job(folder: Path, study_id: str, job: Job, device: str, seconds: float) -> Outcome:
    try:
        study = _open(folder, study_id)
        trial = Trial.open(study.trial_folder(job.trial))
    except (InputError, OSError) as error:  # the driver has just written both, so this machine's view is at fault
        return Outcome("lost", f"Its worker could not open the study: {error}")
    try:
        fit_trial(study, trial, job.folds, device, time.monotonic() + seconds)
    except OutOfTime:
        return Outcome("out_of_time")
    except Damaged as error:
        return Outcome("crashed", str(error))
    except InputError as error:
        return Outcome("refused", str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            return Outcome("disk", str(error.errno))
        message = f"{type(error).__name__}: {error}".splitlines()[0]
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in message:
            message = f"Out of memory. Lower batch_size or width, or run fewer trials at once. ({message})"
        return Outcome("crashed", message, traceback.format_exc())
    return Outcome("done")


def fit_trial(study: Study, trial: Trial, folds: Sequence[int], device: str, deadline: float = math.inf) -> None:
    """Folds that are already saved are left alone."""
    recipe = Recipe.from_values(trial.values)
    todo = [study.splits.fold(number) for number in folds if not is_whole(trial.fold_path(number))]
    if not todo:
        return
    graphs = load_graphs(study, recipe.graphs)
    degraded = load_graphs(study, recipe.degraded_graphs) if recipe.degraded_graphs else None
    checkpoints = {fold.number: trial.folder / f"resume-{fold.number}.safetensors" for fold in todo}
    task = Task(recipe, graphs, study.splits.labels, study.layout, study.seed, degraded)
    for fold, fitted in fit_folds(task, todo, device, checkpoints, deadline):
        arrays = {"outputs/validation": fitted.validation, "outputs/test": fitted.test, "outputs/curve": fitted.curve}
        arrays |= {f"weights/{name}": weights for name, weights in fitted.weights.items()}
        most_clusters = graphs.sizes[graphs.graphs_of(fold.test)].max(axis=1, initial=0)  # of any view
        notes = {  # a FoldRecord
            "fold": fold.number,
            "val": asdict(score(fitted.validation, study.splits.labels[fold.validation])),
            "test": asdict(score(fitted.test, study.splits.labels[fold.test])) if len(fold.test) else None,
            "seconds": fitted.seconds,
            "device": torch.cuda.get_device_name() if device == "cuda" else device,
            "without_clusters": int((most_clusters == 0).sum()),
            "versions": _versions(*LIBRARIES, *recipe.architecture.libraries) | trial.plugin_packages(),
        }
        write_arrays(trial.fold_path(fold.number), arrays, notes)
        checkpoints[fold.number].unlink(missing_ok=True)


@cache
def _versions(*libraries: str) -> dict[str, str]:
    found = {"clusternet-ray": __version__, "python": platform.python_version()}
    for library in libraries:
        with suppress(PackageNotFoundError):  # a plug-in's misspelt library must not cost a trained fold
            found[library] = version(library)
    return found


@lru_cache(maxsize=1)
def _open(folder: Path, study_id: str) -> Study:
    """The id keeps a long-lived worker from mistaking a new study for one that was in the same folder."""
    return Study.open(folder)

"""`sweep`: from data and a space to a finished study."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from clusternet_ray.errors import InputError
from clusternet_ray.progress import Progress
from clusternet_ray.readers import Data, ReadOptions
from clusternet_ray.settings import Setting
from clusternet_ray.storage import PARTIAL_SUFFIX, claim_folder, local_path
from clusternet_ray.study.budget import Budget
from clusternet_ray.study.chatter import LOG, chatter_to_log
from clusternet_ray.study.compute.cluster import Cluster
from clusternet_ray.study.compute.resources import Resources
from clusternet_ray.study.launch import run_trials
from clusternet_ray.study.record.design import open_study
from clusternet_ray.study.record.intake import read_data
from clusternet_ray.study.record.lock import exclusively
from clusternet_ray.study.record.study import DESCRIPTION, SHARDS, Study
from clusternet_ray.study.search.space import MAX_TRIALS
from clusternet_ray.study.search.space_file import load_space
from clusternet_ray.study.tracking.stores import server_from_environment, split_login

LIMITS = {
    "--trials": Setting(1, "", 1, MAX_TRIALS),
    "--seed": Setting(0, "", 0, 2**32 - 1),
    "--folds": Setting(5, "", 3, 100),
    "--minutes": Setting(1.0, "", 0.01, 1e6),
}


def sweep(
    data: Data,
    out: Path | str,
    space: str | Path | Mapping[str, Any] = "default",
    *,
    trials: int | None = None,
    seed: int | None = None,
    folds: int | None = None,
    reading: ReadOptions | None = None,
    resources: Resources | None = None,
    tracking_uri: str | None = None,
    minutes: float | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run the study in the folder `out`, or resume or extend it, and return what its summary.json holds.

    Args:
        data: A file, folder or manifest, or labelled samples.
        space: A shipped space's name, a YAML file, or the same as a mapping.
        trials: How many trials of the space to have in all.
        seed: Fixes splits, clusterings and training. 0 for a new study.
        folds: 5 for a new study.
        tracking_uri: An MLflow server, else MLFLOW_TRACKING_URI, else SQLite in the study.
        minutes: Stop cleanly within this time.

    Raises:
        InputError: The data, the space or an option cannot be used, or no trial succeeded.
        Unfinished: The time ran out or the tracking server stayed away. The same call continues.
    """
    folder, progress = local_path(out, "--out").absolute(), progress or Progress()
    for (option, limit), value in zip(LIMITS.items(), (trials, seed, folds, minutes), strict=True):
        if value is not None:
            limit.check(option, value)
    budget = Budget.of(minutes)
    searched = load_space(space)
    searched = replace(searched, trials=trials or searched.trials)
    tracking_uri = tracking_uri or server_from_environment()
    split_login(tracking_uri)
    reading = reading or ReadOptions()
    paths = [local_path(data, "DATA").absolute()] if isinstance(data, str | os.PathLike) else []
    cluster = Cluster(resources or Resources(), folder, paths, progress)
    with _working_in(folder), cluster, budget.enforced(folder):
        intake = read_data(data, reading, folder, cluster.spread, progress)
        study = open_study(folder, intake, reading, seed, folds, searched.reserved)
        del intake
        cluster.release_data()
        return run_trials(study, searched, cluster, tracking_uri, budget, progress)


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Own the folder for the sweep, and leave nothing in it that its study does not use."""
    existed = folder.exists()
    if (folder / DESCRIPTION).exists():
        Study.open(folder)
    else:
        claim_folder(folder, "study")
        if (folder / "trials").exists():
            raise InputError(f"{folder} has lost its {DESCRIPTION}. Restore it from a copy, or choose a new --out.")
    with exclusively(folder):
        for leftover in folder.rglob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink(missing_ok=True)
        try:
            with chatter_to_log(folder):
                yield
        finally:
            _tidy(folder, existed)


def _tidy(folder: Path, existed: bool) -> None:
    is_study = (folder / DESCRIPTION).exists()
    unused = set((folder / SHARDS).glob("*.safetensors")) - set(Study.open(folder).shard_paths() if is_study else ())
    for path in unused:
        path.unlink(missing_ok=True)
    if not is_study:
        with suppress(OSError):
            (folder / SHARDS).rmdir()
        ours = {folder / name for name in (LOG, ".lock", ".clusternet-study")}
        if set(folder.iterdir()) <= ours:
            for path in ours:
                path.unlink(missing_ok=True)
            if not existed:
                folder.rmdir()

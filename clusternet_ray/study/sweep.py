"""`sweep`: from data and a space to a finished study, within the time allowed."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from clusternet_ray.cohort import Cohort, Data
from clusternet_ray.errors import InputError, Unfinished
from clusternet_ray.messages import Progress, counted
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.settings import Setting
from clusternet_ray.storage import LEFTOVERS, claim_folder, local_path
from clusternet_ray.study.compute.cluster import Cluster
from clusternet_ray.study.compute.resources import Resources
from clusternet_ray.study.compute.schedule import Schedule, reopen_trials
from clusternet_ray.study.compute.spreading import read_files, read_shards
from clusternet_ray.study.design import open_study, reading_for
from clusternet_ray.study.folder import DESCRIPTION, Search, Study, Trial, exclusively
from clusternet_ray.study.graph_cache import cache_path, prepare_graphs
from clusternet_ray.study.localizations import SHARDS, copy_into_study
from clusternet_ray.study.logs import LOG, library_output_to_log
from clusternet_ray.study.search import Proposer
from clusternet_ray.study.spaces import MAX_TRIALS, Space, load_space
from clusternet_ray.study.summary import Summary
from clusternet_ray.study.tracking.runs import Tracker
from clusternet_ray.study.tracking.stores import Store, server_from_environment, split_login
from clusternet_ray.training.recipe import Recipe, automatic_values
from clusternet_ray.training.splits import FEWEST_FOLDS

# Each is a share of the budget or a number of seconds, whichever is less.
RESULTS_SHARE, RESULTS_SECONDS = 0.25, 300  # kept for saving the folds and computing the results
EXIT_SHARE, EXIT_SECONDS = 0.1, 30  # of that, kept for ending Ray and the program
RING_AGAIN_SECONDS = 5.0  # in case a library swallows the interruption

LIMITS = {
    "--trials": Setting(1, "", 1, MAX_TRIALS),
    "--seed": Setting(0, "", 0, 2**32 - 1),
    "--folds": Setting(5, "", FEWEST_FOLDS, 100),
    "--repeats": Setting(1, "", 1, 20),
    "--minutes": Setting(1.0, "", 0.01, 1e6),
}

DELIVERY_SECONDS = 60  # to wait for a tracking server at the end


@dataclass(frozen=True)
class Budget:
    for_work: float  # the `time.monotonic` at which training saves its progress and stops
    for_all: float  # and at which whatever is still going on is interrupted
    began: float = field(default_factory=time.time)

    @classmethod
    def of(cls, minutes: float | None, started: float | None = None) -> Self:
        seconds = 60 * minutes if minutes else math.inf
        end = (started or time.monotonic()) + seconds
        return cls(end - min(RESULTS_SHARE * seconds, RESULTS_SECONDS), end - min(EXIT_SHARE * seconds, EXIT_SECONDS))

    @contextmanager
    def enforced(self, folder: Path) -> Iterator[None]:
        """Interrupt the block as Ctrl-C would, which a study survives at any point, and raise Unfinished instead."""
        has_alarm = hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()
        if self.for_all == math.inf or not has_alarm:
            yield
            return
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, max(self.for_all - time.monotonic(), 1e-3), RING_AGAIN_SECONDS)
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            if time.monotonic() < self.for_all:
                raise
            raise self.time_is_up(folder) from None
        finally:
            signal.signal(signal.SIGALRM, before)

    def time_is_up(self, folder: Path) -> Unfinished:
        """Reading, building graphs and computing results start afresh in each run. Only training carries on."""
        if not (folder / DESCRIPTION).exists():
            return Unfinished("The time is up, and the files have not all been read. Run it again with more --minutes.")
        saved = f"The time is up, and what was done is saved in {folder}."
        if any(path.stat().st_mtime >= self.began for path in folder.glob("trials/*/*.safetensors")):
            return Unfinished(f"{saved} Run the same command again to continue.")
        return Unfinished(f"{saved} No training was done in this time, so run it again with more --minutes.")


def sweep(
    data: Data,
    out: Path | str,
    space: str | Path | Mapping[str, Any] = "default",
    *,
    trials: int | None = None,
    seed: int | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    reading: ReadOptions | None = None,
    resources: Resources | None = None,
    tracking_uri: str | None = None,
    minutes: float | None = None,
    started: float | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Run the study in the folder `out`, or resume or extend it, and return what its summary.json holds.

    Args:
        data: A file, folder or manifest, or labelled samples.
        space: A shipped space's name, a YAML file, or the same as a mapping.
        trials: How many trials of the space to have in all.
        seed: Fixes splits, clusterings and training. 0 for a new study.
        folds: 5 for a new study, or fewer if a class has fewer groups.
        repeats: How many different splits to cross-validate on. 3 for a small study of few groups, and otherwise 1.
        tracking_uri: An MLflow server, else MLFLOW_TRACKING_URI, else SQLite in the study.
        minutes: Stop cleanly within this time.
        started: The `time.monotonic()` from which the minutes count, if not now.

    Raises:
        InputError: The data, the space or an option cannot be used, or no trial succeeded.
        Unfinished: The time ran out or the tracking server stayed away. The same call continues.
    """
    folder, progress = local_path(out, "--out").absolute(), progress or Progress()
    for (option, limit), value in zip(LIMITS.items(), (trials, seed, folds, repeats, minutes), strict=True):
        if value is not None:
            limit.check(option, value)
    budget = Budget.of(minutes, started)
    searched = load_space(space)
    searched = replace(searched, trials=trials or searched.trials)
    tracking_uri = tracking_uri or server_from_environment()
    split_login(tracking_uri)
    cluster = Cluster(resources or Resources(), progress)
    with _working_in(folder), cluster, budget.enforced(folder):
        cohort = Cohort.find(data, reading_for(folder, reading or ReadOptions()), with_imaging=True)
        copy_into_study(cohort, folder, partial(read_files, cluster), progress, budget.for_work)
        if not cohort.is_read:
            raise budget.time_is_up(folder)
        study = open_study(folder, cohort, searched, seed, folds, repeats)
        del cohort  # the study has its own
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
        for leftover in [path for pattern in LEFTOVERS for path in folder.rglob(pattern) if path.is_file()]:
            leftover.unlink(missing_ok=True)
        try:
            with library_output_to_log(folder):
                yield
        finally:
            _tidy(folder, existed)


def _tidy(folder: Path, existed: bool) -> None:
    is_study = (folder / DESCRIPTION).exists()
    used = Study.open(folder).shard_paths() if is_study else []
    for path in set((folder / SHARDS).glob("*.safetensors")).difference(used):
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


def run_trials(
    study: Study, space: Space, cluster: Cluster, tracking_uri: str | None, budget: Budget, progress: Progress
) -> Summary:
    _introduce(study, progress)
    automatic = automatic_values(study.cohort.localizations[~study.splits.reserved], study.layout, study.rings)
    fitted = space.fitted(automatic)
    used = {name for branch in fitted.branches() for name in branch}
    chosen = [f"{name}={value:g}" for name, value in automatic.items() if name in used and space.is_automatic(name)]
    if chosen:
        progress.say(f"Chosen to suit the data: {', '.join(chosen)}")
    earlier = reopen_trials(study)
    proposer = Proposer(fitted, earlier, study.seed)
    folds = f"{study.folds} folds" + (f" on each of {study.repeats} splits" if study.repeats > 1 else "")
    progress.say(f"Space {space.name}: {counted(proposer.total, 'trial')} of {folds}, {proposer.remaining} to run.")
    if space.trials > proposer.total:
        progress.say(f"The space has no more than that. For {space.trials} trials, use a wider one, such as explore.")
    store = Store.of(study, tracking_uri)
    adaptive = study.search.adaptive or (space.is_adaptive and proposer.remaining > 0)
    incumbent = study.search.incumbent if space.search == "nearby" or not proposer.remaining else None
    samplers, pruning = study.search.samplers, study.search.pruning
    # Format 1 did not record how its trials were proposed, and a partial list would pass for the whole.
    if proposer.remaining and (samplers or not earlier):
        samplers = list(dict.fromkeys([*samplers, space.search]))
        pruning = pruning or space.prune
    study.search = Search(
        space.name, proposer.total, adaptive, incumbent, time.time(), store.server, samplers=samplers, pruning=pruning
    )
    study.save()

    tracker = Tracker(store, fitted.varied(), progress)
    deadline = budget.for_work
    with store.environment():
        try:
            finished = not proposer.remaining or _train(study, earlier, proposer, cluster, tracker, deadline, progress)
            cluster.close()
            progress.say("Testing whether the classes differ, and scoring the models.")
            summary = _conclude(study, proposer, tracker, finished)
            left = max(0.0, budget.for_all - time.monotonic())
            delivered = tracker.close(min(DELIVERY_SECONDS, left), hard=left < DELIVERY_SECONDS)
        finally:
            tracker.abandon()
    if not finished:
        raise budget.time_is_up(study.folder)
    if summary is None:
        causes = dict.fromkeys(trial.error for trial in study.trials() if trial.error)
        raise InputError(f"No trial succeeded. {' '.join(list(causes)[:3])}")
    if not delivered:
        raise Unfinished(
            f"The results are in {study.folder}, but not all runs reached MLflow: {tracker.error} "
            "Run the same command again to send them."
        )
    return summary


def _train(
    study: Study,
    earlier: list[Trial],
    proposer: Proposer,
    cluster: Cluster,
    tracker: Tracker,
    deadline: float,
    progress: Progress,
) -> bool:
    """Whether every trial has ended."""
    progress.say("Starting Ray and building graphs.")
    wanted = [settings for values in proposer.waiting for settings in Recipe.from_values(values).graph_sets]
    large = any(model.is_large for model in proposer.space.models())
    cluster.plan(proposer.total * study.all_folds, large, deadline)
    spread = partial(read_shards, cluster)
    refusals = prepare_graphs(study, wanted, spread, progress, deadline) if time.monotonic() < deadline else {}
    if time.monotonic() > deadline:
        return False
    progress.say(f"Training with {cluster.allocation()}.")

    def prepare(trial: Trial) -> str | None:
        graph_sets = Recipe.from_values(trial.values).graph_sets
        paths = [cache_path(study, settings) for settings in graph_sets]
        if not refusals.keys() & paths:
            refusals.update(prepare_graphs(study, graph_sets, spread, progress, deadline))
        return next((refusals[path] for path in paths if path in refusals), None)

    from clusternet_ray.study.compute.tuning import run_schedule  # a finished study can spare Tune's slow import

    schedule = Schedule(study, earlier, proposer, prepare, _reporter(study, proposer, tracker, progress))
    cluster.is_busy = True
    run_schedule(schedule, cluster, deadline)
    return schedule.is_done


def _reporter(study: Study, proposer: Proposer, tracker: Tracker, progress: Progress) -> Callable[[Trial], None]:
    settled: dict[int, int] = {}
    total = proposer.remaining * study.all_folds
    study.search.folds_to_fit = total
    study.save()

    def report(trial: Trial) -> None:
        settled[trial.number] = len(trial.folds) if trial.state == "unfinished" else study.all_folds
        tracker.submit(replace(trial))  # a copy, since another thread reads it
        if trial.state != "unfinished":
            result = trial.error or f"validation AUROC {trial.mean('val', 'auroc') or 0:.3f}"
            name = f"Trial {trial.number} {trial.describe(tracker.varied)}".strip()
            progress.say(f"{name}: {trial.state}, {result}")
        progress.count("Folds", sum(settled.values()), total)

    return report


def _conclude(study: Study, proposer: Proposer, tracker: Tracker, finished: bool) -> Summary | None:
    from clusternet_ray.study.results import write_results  # slow to import, and mistakes should be reported first

    trials = study.trials()
    if proposer.space.search == "nearby":
        starting = [trial.number for trial in trials if trial.values.items() <= proposer.known[0].items()]
        study.search.incumbent = starting[0] if starting else None
        study.save()
    for trial in trials:
        if trial.state != "unfinished":
            tracker.submit(trial)
    summary = write_results(study, finished)
    if summary:
        tracker.submit(summary)
    return summary


def _introduce(study: Study, progress: Progress) -> None:
    kind = "simulated samples" if study.simulated else "samples"
    parts = [f"{len(study.cohort.names):,} {kind}", f"{len(study.classes)} classes"]
    groups = set(study.cohort.groups) - {None}
    if groups:
        parts.append(f"{len(groups)} groups")
    else:
        parts.append("no groups (so all count as independent)")
    if batches := set(study.cohort.batches) - {None}:
        parts.append("1 batch" if len(batches) == 1 else f"{len(batches):,} batches")
    if study.splits.reserved.any():
        parts.append(f"{study.splits.reserved.sum():,} reserved")
    progress.say(f"Data: {', '.join(parts)}, {study.layout.dimensions}D, unit {study.layout.unit or 'not stated'}.")
    for note in study.notes[:10]:
        progress.say(f"  {note}")
    if len(study.notes) > 10:
        progress.say(f"  ... and {len(study.notes) - 10} more notes, which summary.json lists")

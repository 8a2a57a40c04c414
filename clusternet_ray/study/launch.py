"""One launch of a study: run what its space still lacks, then write and deliver the results."""

import time
from collections.abc import Callable
from typing import Any

from clusternet_ray.errors import InputError, Unfinished
from clusternet_ray.phrases import counted
from clusternet_ray.progress import Progress
from clusternet_ray.study.budget import Budget, time_is_up
from clusternet_ray.study.compute.cluster import Cluster
from clusternet_ray.study.compute.resources import allocate
from clusternet_ray.study.compute.schedule import Schedule, reopen_trials
from clusternet_ray.study.record.graph_cache import cache_path, prepare_graphs
from clusternet_ray.study.record.study import Search, Study
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.study.search.proposer import Proposer
from clusternet_ray.study.search.space import Space
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.study.tracking.tracker import Tracker
from clusternet_ray.training.automatic import automatic_values
from clusternet_ray.training.recipe import Recipe

DELIVERY_SECONDS = 60  # to wait for a tracking server at the end


def run_trials(
    study: Study, space: Space, cluster: Cluster, tracking_uri: str | None, budget: Budget, progress: Progress
) -> dict[str, Any]:
    _introduce(study, progress)
    automatic = automatic_values(study.samples.localizations[~study.samples.reserved])
    fitted = space.fitted(automatic)
    used = {name for branch in fitted.branches() for name in branch}
    if chosen := [f"{name}={value}" for name, value in automatic.items() if name in used and space.is_automatic(name)]:
        progress.say(f"Chosen to suit the data: {', '.join(chosen)}")
    earlier = reopen_trials(study)
    proposer = Proposer(fitted, earlier, study.seed)
    progress.say(
        f"Space {space.name}: {counted(proposer.total, 'trial')} of {study.folds} folds, {proposer.remaining} to run."
    )
    if space.trials > proposer.total:
        progress.say(f"The space has no more than that. For {space.trials} trials, use a wider one, such as explore.")
    store = Store.of(study, tracking_uri)
    adaptive = study.search.adaptive or (space.is_adaptive and proposer.remaining > 0)
    incumbent = study.search.incumbent if space.search == "nearby" or not proposer.remaining else None
    samplers, pruning = study.search.samplers, study.search.pruning
    # Format 1 did not record how its trials were proposed, and a partial list would pass for the whole.
    if proposer.remaining and (samplers or not earlier):
        samplers, pruning = list(dict.fromkeys([*samplers, space.search])), pruning or space.prune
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
            summary = _conclude(study, proposer, tracker, finished)
            left = max(0.0, budget.for_all - time.monotonic())
            delivered = tracker.close(min(DELIVERY_SECONDS, left), hard=left < DELIVERY_SECONDS)
        finally:
            tracker.abandon()
    if not finished:
        raise time_is_up(study.folder)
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
    recipes = [Recipe.from_values(values) for values in proposer.waiting]
    large = any(branch["model"] == ("lcf",) for branch in proposer.space.branches())
    allocation = allocate(cluster.resources, cluster.nodes, proposer.total * study.folds, large)
    refusals = prepare_graphs(study, recipes, cluster.spread, progress, deadline)
    if time.monotonic() > deadline:
        return False
    progress.say(f"Training with {allocation}.")

    def prepare(trial: Trial) -> str | None:
        recipe = Recipe.from_values(trial.values)
        if cache_path(study, recipe) not in refusals:
            refusals.update(prepare_graphs(study, [recipe], cluster.spread, Progress(quiet=True)))
        return refusals.get(cache_path(study, recipe))

    from clusternet_ray.study.compute.tuning import run_schedule  # a finished study can spare Tune's slow import

    schedule = Schedule(study, earlier, proposer, allocation, prepare, _reporter(study, proposer, tracker, progress))
    cluster.is_busy = True
    run_schedule(schedule, cluster, deadline, tracker.start)
    return schedule.is_done


def _reporter(study: Study, proposer: Proposer, tracker: Tracker, progress: Progress) -> Callable[[Trial], None]:
    settled: dict[int, int] = {}
    total = proposer.remaining * study.folds
    study.search.folds_to_fit = total
    study.save()

    def report(trial: Trial) -> None:
        settled[trial.number] = len(trial.folds) if trial.state == "unfinished" else study.folds
        if trial.state != "unfinished":
            tracker.submit(trial)
            result = trial.error or f"validation AUROC {trial.mean('val', 'auroc') or 0:.3f}"
            name = f"Trial {trial.number} {trial.describe(tracker.varied)}".strip()
            progress.say(f"{name}: {trial.state}, {result}")
        progress.count("Folds", sum(settled.values()), total)

    return report


def _conclude(study: Study, proposer: Proposer, tracker: Tracker, finished: bool) -> dict[str, Any] | None:
    from clusternet_ray.study.results.files import write_results

    trials = study.trials()
    if proposer.space.search == "nearby":
        study.search.incumbent = next((t.number for t in trials if t.values.items() <= proposer.known[0].items()), None)
        study.save()
    for trial in trials:
        if trial.state != "unfinished":
            tracker.submit(trial)
    if summary := write_results(study, finished):
        tracker.submit(summary)
    return summary


def _introduce(study: Study, progress: Progress) -> None:
    table = study.samples
    parts = [f"{len(table.names):,} {'simulated ' * study.simulated}samples", f"{len(study.classes)} classes"]
    if groups := len(set(table.groups) - {None}):
        parts.append(f"{groups} groups")
    else:
        parts.append("no groups (so all count as independent)")
    if table.reserved.any():
        parts.append(f"{table.reserved.sum():,} reserved")
    progress.say(f"Data: {', '.join(parts)}, {study.layout.dimensions}D, unit {study.layout.unit or 'not stated'}.")
    for note in study.notes[:10]:
        progress.say(f"  {note}")
    if len(study.notes) > 10:
        progress.say(f"  ... and {len(study.notes) - 10} more notes, which summary.json lists")

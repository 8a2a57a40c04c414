"""Turn proposed configurations into jobs, and finished jobs into the trials' states. Knows nothing of Ray."""

import itertools
import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import cast

import numpy as np

from clusternet_ray.storage import Stored, fingerprint
from clusternet_ray.study.compute.jobs import Job, Outcome
from clusternet_ray.study.compute.resources import Allocation
from clusternet_ray.study.folder import FoldRecord, State, Study, Trial
from clusternet_ray.study.search import PRUNE_AFTER, Proposer
from clusternet_ray.training.recipe import Recipe

ATTEMPTS = 3  # for a job whose worker dies


def reopen_trials(study: Study) -> list[Trial]:
    """The study's trials, with those that lost a fold's file or crashed marked as unfinished."""
    trials = study.trials()
    for trial in trials:
        trial.values = Recipe.from_values(trial.values).values()  # settings added since then take their defaults
        missing = [] if trial.state == "failed" else trial.collect(study.all_folds)
        if trial.retry or (missing and trial.state == "complete"):
            trial.state, trial.error, trial.retry = "unfinished", "", False
            trial.save()
    return trials


class Schedule:
    def __init__(
        self,
        study: Study,
        earlier: list[Trial],
        proposer: Proposer,
        prepare: Callable[[Trial], str | None],
        report: Callable[[Trial], None],
    ) -> None:
        """`prepare` makes a trial's graphs or says why not. `report` hears of a trial each time that it advances."""
        self.study, self.proposer = study, proposer
        self._prepare, self._report = prepare, report
        self._trials = {trial.number: trial for trial in earlier}
        self._numbers = {fingerprint(trial.values): trial.number for trial in earlier}
        self._new_numbers = itertools.count(study.last_trial_number() + 1)
        self._queue: deque[Job] = deque()
        self._open: Counter[int] = Counter()  # queued or running jobs, by trial
        self._losses: Counter[Job] = Counter()
        self._stored: deque[tuple[Trial, FoldRecord]] = deque()
        self._devices, self._on_gpus = 1, False
        self.greedy: set[int] = set()  # trials that have run out of memory on a shared GPU
        self.stopped = False

    @property
    def is_done(self) -> bool:
        return not self.proposer.remaining and not self._open

    @property
    def waiting(self) -> int:
        """How many jobs could start now."""
        return 0 if self.stopped else len(self._queue) + self.proposer.remaining

    def trial(self, job: Job) -> Trial:
        return self._trials[job.trial]

    def next_job(self, allocation: Allocation) -> Job | None:
        if self.stopped:
            return None
        self._devices, self._on_gpus = allocation.devices, bool(allocation.gpus)
        while not self._queue:
            values = self.proposer.propose()
            if not values:
                return None
            number = self._numbers.get(fingerprint(values)) or next(self._new_numbers)
            trial = self._trials.setdefault(number, Trial(self.study.trial_folder(number), number, values))
            trial.save()
            if refusal := self._prepare(trial):
                self._end(trial, "failed", refusal)
            else:
                self._advance(trial)
        return self._queue.popleft()

    def requeue(self, job: Job) -> None:
        """For a job that has found no room, or that its node has failed. That does not count against the trial."""
        self._queue.appendleft(job)

    def announce(self, job: Job) -> None:
        """For a job that has started."""
        self._report(self.trial(job))

    def store(self, number: int, fold: int, is_fitted: bool, file: Stored) -> None:
        """Save a fitted fold, or the checkpoint of one. Any thread may call this."""
        trial = self._trials[number]
        if is_fitted:
            trial.store_fold(fold, file)
            self._stored.append((trial, cast(FoldRecord, file[1])))
        else:
            trial.store_checkpoint(fold, file)

    def announce_folds(self) -> None:
        """Those that have been stored since the last call."""
        while self._stored:
            trial, record = self._stored.popleft()
            others = [other for other in trial.folds if other["fold"] != record["fold"]]
            trial.folds = sorted([*others, record], key=lambda own: own["fold"])
            self._report(trial)

    def finish(self, job: Job, outcome: Outcome, gpus: float = 0) -> None:
        """`gpus` is the share of a GPU that the job had."""
        trial = self._trials[job.trial]
        if outcome.message:
            logging.getLogger(__name__).warning("%s: %s\n%s", job, outcome.message, outcome.details)
        if outcome.kind == "out_of_memory" and gpus and (gpus < 1 or len(job.folds) > 1):
            # First with a GPU to itself, and then fold by fold, since a job's folds train side by side.
            smaller = [job] if gpus < 1 else [Job(job.trial, (fold,)) for fold in job.folds]
            self.greedy.add(job.trial)
            self._queue.extend(smaller)
            self._open[job.trial] += len(smaller) - 1
            return
        if outcome.kind == "out_of_time":
            self.stopped = True
            return
        if outcome.kind == "lost":
            self._losses[job] += 1
            if self._losses[job] < ATTEMPTS:
                self.requeue(job)
                return
        if outcome.kind != "done" and not trial.error:
            trial.error, trial.retry = outcome.message, outcome.kind != "refused"
        dropped = [other for other in self._queue if other.trial == job.trial and trial.error]
        for other in dropped:
            self._queue.remove(other)
        self._open -= Counter({job.trial: 1 + len(dropped)})
        if job.trial in self._open:
            return
        if trial.error:
            trial.collect(self.study.all_folds)
            self._end(trial, "failed", trial.error)
        else:
            self._advance(trial)

    def _advance(self, trial: Trial) -> None:
        missing = trial.collect(self.study.all_folds)
        if not missing:
            return self._end(trial, "complete")
        if self.proposer.space.prune:
            first = [fold for fold in missing if fold < PRUNE_AFTER]
            if not first and self.proposer.should_prune(trial):
                return self._end(trial, "pruned")
            missing = first or missing
        for part in np.array_split(missing, self._parts(len(missing))):
            self._queue.append(Job(trial.number, tuple(part.tolist())))
            self._open[trial.number] += 1
        return None

    def _parts(self, folds: int) -> int:
        """Whole trials cost the least overhead, until too few are left to keep every core or GPU busy."""
        left = self.proposer.remaining + 1
        if self._on_gpus:
            return min(folds, math.ceil(self._devices / left))
        return folds if left <= self._devices else 1

    def _end(self, trial: Trial, state: State, error: str = "") -> None:
        trial.state, trial.error, trial.ended = state, error, time.time()
        trial.save()
        self.proposer.tell(trial)
        self._report(trial)

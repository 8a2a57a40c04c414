"""Run a schedule's jobs with Ray Tune. The study keeps its own record, so each sweep starts a fresh Tuner."""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import ray
import torch
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup, remove_placement_group

from clusternet_ray.study import environment
from clusternet_ray.study.compute.cluster import Cluster, Needs, avoiding
from clusternet_ray.study.compute.jobs import Job, Outcome, run_job
from clusternet_ray.study.compute.runtime import own_handler
from clusternet_ray.study.compute.schedule import Schedule

GRACE_SECONDS = 20  # for running folds to save their progress once the time is up


@dataclass(frozen=True)
class Assignment:
    folder: Path
    study_id: str
    job: Job
    cpus: int
    gpus: float
    stop_at: float  # by the wall clock, since a job can wait for its worker and each machine has its own monotonic one
    needs: Needs
    selector: dict[str, str]  # of the nodes that may run it


class Reservation(tune.PlacementGroupFactory):
    """A worker's CPUs and GPU. After Ctrl-C, Tune leaves its workers training on them in a notebook's Ray."""

    _made: ClassVar[list[PlacementGroup]] = []

    def to_placement_group(self) -> PlacementGroup:
        group = super().to_placement_group()
        self._made.append(group)
        return group

    @classmethod
    @contextmanager
    def released_on_interrupt(cls) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            for group in cls._made:
                remove_placement_group(group)  # which also ends its worker
            raise
        finally:
            cls._made.clear()


class Worker(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        assignment = config["assignment"]
        bundle = {"CPU": assignment.cpus, "GPU": assignment.gpus}
        return Reservation([bundle], bundle_label_selector=[assignment.selector])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        assignment = self.config["assignment"]
        if lacking := assignment.needs.lacking():
            return {"outcome": Outcome("lost", f"Its node {lacking[0]}."), "done": True}
        torch.set_num_threads(assignment.cpus)
        # A trial without a share of a GPU can see them all the same, and must leave them alone.
        device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        seconds = assignment.stop_at - time.time()
        outcome = run_job(assignment.folder, assignment.study_id, assignment.job, device, seconds)
        return {"outcome": outcome, "done": True}


class JobSearcher(Searcher):
    def __init__(self, schedule: Schedule, cluster: Cluster, deadline: float) -> None:
        super().__init__()
        self.schedule, self.cluster, self.deadline = schedule, cluster, deadline
        self.running: dict[str, tuple[Job, int]] = {}  # each with the number of nodes at fault when it was sent
        self.error: Exception | None = None  # Tune would swallow or rewrap it

    def suggest(self, trial_id: str) -> Any:
        schedule = self.schedule
        if time.monotonic() >= self.deadline:
            schedule.stopped = True
        if len(self.running) >= schedule.allocation.slots:
            return None
        try:
            job = None if self.error else schedule.next_job()
        except Exception as error:
            self.error, job = error, None
        if job is None:
            return None if self.running else Searcher.FINISHED
        study, allocation, cluster = schedule.study, schedule.allocation, self.cluster
        self.running[trial_id] = job, len(cluster.faults)
        assignment = Assignment(
            study.folder,
            study.id,
            job,
            allocation.cpus,
            allocation.gpus,
            time.time() + self.deadline - time.monotonic(),
            cluster.needs,
            avoiding(cluster.faults),
        )
        return {"assignment": assignment}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        job, faults = self.running.pop(trial_id, (None, 0))
        if job is None or self.error or not (error or result):
            return
        if result and not error:
            outcome = result["outcome"]
        else:
            outcome = Outcome("lost", "Its worker died repeatedly, most likely from lack of memory.")
        try:
            if outcome.kind not in ("done", "out_of_time") and self.cluster.has_new_fault(faults):
                self.schedule.requeue(job)
            else:
                self.schedule.finish(job, outcome)
        except Exception as failure:
            self.error = failure

    def save(self, checkpoint_path: str) -> None:
        """The study's own record is what a later sweep resumes from."""


class StopOnError(tune.Stopper):
    def __init__(self, searcher: JobSearcher) -> None:
        self.searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.searcher.error is not None or time.monotonic() > self.searcher.deadline + GRACE_SECONDS

    def __getstate__(self) -> dict[str, Any]:
        return {}


class WhenUnderWay(tune.Callback):
    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self.action and trials and all(trial.status != TuneTrial.PENDING for trial in trials):
            action, self.action = self.action, None
            action()


def run_schedule(schedule: Schedule, cluster: Cluster, deadline: float, meanwhile: Callable[[], None]) -> None:
    """`meanwhile` is called once the first jobs are running, when the driver has time to spare."""
    searcher = JobSearcher(schedule, cluster, deadline)
    variables = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, Ctrl-C would look like success
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's snapshots grow with the trials, and nothing reads them
        "TUNE_MAX_PENDING_TRIALS_PG": str(schedule.allocation.slots),
        "RAY_AIR_NEW_OUTPUT": "0",
    }
    with (
        environment(variables),
        Reservation.released_on_interrupt(),
        own_handler(signal.SIGUSR1) if hasattr(signal, "SIGUSR1") else nullcontext(),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):
        tune.run(
            Worker,
            search_alg=searcher,
            num_samples=-1,
            stop=StopOnError(searcher),
            callbacks=[WhenUnderWay(meanwhile)],
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=scratch,
            name="sweep",
            trial_dirname_creator=_folder_name,
            verbose=0,
        )
    if searcher.error:
        raise searcher.error


def _folder_name(trial: TuneTrial) -> str:
    return trial.trial_id

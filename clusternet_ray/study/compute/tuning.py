"""Run a schedule's jobs with Ray Tune. The study keeps its own record, so each sweep starts a fresh Tuner."""

import logging
import math
import signal
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup, remove_placement_group

from clusternet_ray.graphs import GraphSettings
from clusternet_ray.study import environment
from clusternet_ray.study.compute.cluster import Cluster, avoiding
from clusternet_ray.study.compute.desk import Clerk
from clusternet_ray.study.compute.jobs import Assignment, Job, Outcome
from clusternet_ray.study.compute.resources import FIRST_SHARE, Allocation
from clusternet_ray.study.compute.runtime import own_handler
from clusternet_ray.study.compute.schedule import Schedule
from clusternet_ray.study.compute.worker import Order, Worker
from clusternet_ray.study.folder import Study
from clusternet_ray.study.graph_cache import load_graphs
from clusternet_ray.training.memory import gpu_bytes
from clusternet_ray.training.recipe import Recipe

TUNE_LOGS = "tune"
GRACE_SECONDS = 20  # for running folds to save their progress once the time is up
SLOW_SECONDS = 2  # a trial that took longer to prepare has had its graphs built
PATIENT_SECONDS = 60  # before the user hears that no job has started
SHARED_BYTES = 1_000_000_000  # of graphs that stay in the object store for later trials


class SharedGraphs:
    """The graph sets in Ray's object store. Those that were last used longest ago make room for new ones."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._held: OrderedDict[str, tuple[Any, int]] = OrderedDict()  # the reference and its bytes

    def references(self, wanted: list[GraphSettings]) -> list[Any]:
        keys = [repr(settings) for settings in wanted]
        for key, settings in zip(keys, wanted, strict=True):
            if key not in self._held:
                graphs = load_graphs(self._study, settings)
                self._held[key] = ray.put(graphs), graphs.nbytes
                del graphs  # before the next set is read
            self._held.move_to_end(key)
        while len(self._held) > len(keys) and sum(size for _, size in self._held.values()) > SHARED_BYTES:
            self._held.popitem(last=False)
        return [self._held[key][0] for key in keys]


class Reservation(tune.PlacementGroupFactory):
    """A worker's CPUs and GPU. After Ctrl-C, Tune leaves its workers training on them in a notebook's Ray."""

    _made: ClassVar[list[PlacementGroup]] = []

    @staticmethod
    def of(config: dict[str, Any]) -> Reservation:
        job = config["job"]
        return Reservation([{"CPU": job["cpus"], "GPU": job["gpus"]}], bundle_label_selector=[avoiding(job["avoid"])])

    def to_placement_group(self) -> PlacementGroup:
        group = super().to_placement_group()
        self._made.append(group)
        return group

    @classmethod
    @contextmanager
    def released_on_failure(cls) -> Iterator[None]:
        try:
            yield
        except BaseException:
            for group in cls._made:
                remove_placement_group(group)  # which also ends its worker
            raise
        finally:
            cls._made.clear()


@dataclass
class Sent:
    job: Job
    cpus: int
    gpus: float
    was_slow: bool
    faults: int  # nodes that were at fault when it was sent
    at: float
    has_started: bool = False
    is_announced: bool = False


class Dispatcher(Searcher):
    """Gives Tune a job whenever there is room for one, and saves what the workers send back."""

    def __init__(self, schedule: Schedule, cluster: Cluster, clerk: Clerk, deadline: float) -> None:
        super().__init__()
        self.schedule, self.cluster, self.clerk, self.deadline = schedule, cluster, clerk, deadline
        self.graphs = SharedGraphs(schedule.study)
        self.sent: dict[str, Sent] = {}  # by Tune's id
        self.error: Exception | None = None  # Tune would swallow or rewrap it
        self._sizes: dict[Job, float] = {}  # see `_needs_whole_gpu`
        self._has_said_busy = False

    def suggest(self, trial_id: str) -> Any:
        if time.monotonic() >= self.deadline:
            self.schedule.stopped = True
        with self._keeping_errors():
            if not self.error and (config := self._dispatch(trial_id)):
                return config
        return None if self.sent or (self.schedule.waiting and not self.error) else Searcher.FINISHED

    def _dispatch(self, trial_id: str) -> dict[str, Any] | None:
        schedule, cluster, allocation = self.schedule, self.cluster, self.cluster.allocation()
        if any(sent.was_slow and not sent.has_started for sent in self.sent.values()):
            return None  # Tune cannot start it while the next one's graphs are built
        # Jobs that began on CPUs before the first GPU joined take no GPU's place.
        taken = [sent.gpus for sent in self.sent.values() if sent.gpus or not allocation.gpus]
        began = time.monotonic()
        is_settled = all(sent.has_started for sent in self.sent.values() if sent.gpus >= FIRST_SHARE)
        job = None if allocation.free_share(taken, is_settled) is None else schedule.next_job(allocation)
        if job is None:
            return None
        if time.monotonic() >= self.deadline:  # its graphs may be unfinished
            schedule.stopped = True
            return None
        trial, was_slow = schedule.trial(job), time.monotonic() - began > SLOW_SECONDS
        assignment = Assignment.of(schedule.study, trial, job.folds)
        graph_sets = self.graphs.references(Recipe.from_values(trial.values).graph_sets)
        gpus = allocation.free_share(taken, is_settled, self._needs_whole_gpu(job, assignment, graph_sets, allocation))
        if gpus is None:
            schedule.requeue(job)
            return None
        order = Order(assignment, graph_sets, cluster.needs, time.time() + self.deadline - time.monotonic())
        ray.get(self.clerk.desk.leave_order.remote(trial_id, [ray.put(order)]))  # in a list, the desk need not open it
        self.sent[trial_id] = Sent(job, allocation.cpus, gpus, was_slow, cluster.faults, time.monotonic())
        place = {"cpus": allocation.cpus, "gpus": gpus, "avoid": sorted(cluster.misfits)}
        return {**trial.values, "job": {"trial": job.trial, "folds": list(job.folds), **place}}

    def _needs_whole_gpu(self, job: Job, assignment: Assignment, graph_sets: list[Any], allocation: Allocation) -> bool:
        if job.trial in self.schedule.greedy:
            return True
        smallest = min((node.gpu_bytes for node in self.cluster.nodes.values()), default=math.inf)
        if not 0 < allocation.gpus < 1 or self.cluster.resources.gpus_per_trial or smallest == math.inf:
            return False
        if job not in self._sizes:  # a job that finds no room comes here again and again
            try:
                self._sizes[job] = gpu_bytes(assignment.task(ray.get(graph_sets)), len(job.folds))
            except Exception as error:  # the worker will meet it too, and fail the trial alone
                logging.getLogger(__name__).warning("%s has no estimate of its memory: %s", job, error)
                self._sizes[job] = math.inf
        return self._sizes[job] > allocation.gpus * smallest

    def attend(self) -> None:
        """Called several times a second."""
        with self._keeping_errors():
            if self.clerk.error:
                raise self.clerk.error
            self.schedule.announce_folds()
            started = [sent for sent in self.sent.values() if sent.has_started]
            is_settled = len(started) == len(self.sent)
            self.cluster.further_jobs = self.schedule.waiting if is_settled else 0
            # The first announcement imports MLflow, which must not hold up the start of the other workers.
            for sent in started if is_settled else ():
                if not sent.is_announced:
                    sent.is_announced = True
                    self.schedule.announce(sent.job)
            self._mention_wait(bool(started))

    def withdraw_outdated(self) -> list[str]:
        """The ids of waiting jobs that were sized for other nodes than there are now. They are sent anew."""
        outdated = []
        with self._keeping_errors():
            allocation = self.cluster.allocation()
            for trial_id, sent in list(self.sent.items()):
                is_misfit = sent.cpus > allocation.cpus or bool(sent.gpus) != bool(allocation.gpus)
                if is_misfit and allocation.slots and not sent.has_started:
                    self.clerk.desk.take_order.remote(trial_id)
                    self.schedule.requeue(self.sent.pop(trial_id).job)
                    outdated.append(trial_id)
        return outdated

    def _mention_wait(self, is_training: bool) -> None:
        allocation = self.cluster.allocation()
        is_overdue = any(time.monotonic() - sent.at > PATIENT_SECONDS for sent in self.sent.values())
        is_waiting = is_overdue and bool(allocation.slots) and not is_training
        if is_waiting and not self._has_said_busy:
            self.cluster.progress.say(f"Waiting until other work on the cluster leaves {allocation.need} free.")
        self._has_said_busy = is_waiting

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        sent = self.sent.pop(trial_id, None)
        if sent is None or self.error or not (error or result):
            return
        if result and not error:
            outcome = Outcome(result["outcome/kind"], result["outcome/message"], result["outcome/details"])
        else:
            outcome = Outcome("lost", "Its worker died repeatedly, most likely from lack of memory.")
        with self._keeping_errors():
            self.clerk.save_files()
            self.schedule.announce_folds()
            if outcome.kind == "lost":
                self.clerk.desk.take_order.remote(trial_id)  # in case its worker never did
            if outcome.kind not in ("done", "out_of_time") and self.cluster.has_new_fault(sent.faults):
                self.schedule.requeue(sent.job)
            else:
                self.schedule.finish(sent.job, outcome, sent.gpus)

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def save(self, checkpoint_path: str) -> None:
        """The study's own record is what a later sweep resumes from."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class Watcher(tune.Callback):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        if sent := self.dispatcher.sent.get(trial.trial_id):
            sent.has_started = True

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self.dispatcher.attend()

    def __getstate__(self) -> dict[str, Any]:
        return {}


class InOrder(FIFOScheduler):
    """Only a scheduler may stop a Tune trial that has not started."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        trial.init_local_path()  # without it, Tune fails at the end over a trial that never started

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        outdated = self.dispatcher.withdraw_outdated()
        for trial in list(tune_controller.get_live_trials()) if outdated else ():
            if trial.trial_id in outdated:
                tune_controller.stop_trial(trial)
        return super().choose_trial_to_run(tune_controller)

    def __getstate__(self) -> dict[str, Any]:
        return {}


class Stop(tune.Stopper):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.dispatcher.error is not None or time.monotonic() > self.dispatcher.deadline + GRACE_SECONDS

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_schedule(schedule: Schedule, cluster: Cluster, deadline: float) -> None:
    clerk, logs = Clerk(schedule.store), schedule.study.folder / TUNE_LOGS
    dispatcher = Dispatcher(schedule, cluster, clerk, deadline)
    variables = {
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, Ctrl-C would look like success
        "TUNE_GLOBAL_CHECKPOINT_S": "60",  # each of Tune's snapshots copies the logs of all trials
        "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the dispatcher keeps count
        "RAY_AIR_NEW_OUTPUT": "0",
    }
    try:
        with (
            environment(variables),
            Reservation.released_on_failure(),
            own_handler(signal.SIGUSR1) if hasattr(signal, "SIGUSR1") else nullcontext(),
        ):
            tune.Tuner(
                tune.with_resources(tune.with_parameters(Worker, desk=clerk.desk), Reservation.of),
                tune_config=tune.TuneConfig(
                    search_alg=dispatcher,
                    scheduler=InOrder(dispatcher),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_name_creator=_name,
                    trial_dirname_creator=_name,
                ),
                run_config=tune.RunConfig(
                    name=time.strftime("sweep-%Y%m%d-%H%M%S"),
                    storage_path=str(logs),
                    stop=Stop(dispatcher),
                    callbacks=[Watcher(dispatcher)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()
        if dispatcher.error:
            raise dispatcher.error
    finally:
        cluster.further_jobs = 0
        clerk.close()
        # These serve only Tune's own way of resuming. The second kind is a pickle, whatever its name says.
        for pickled in [*logs.rglob("*.pkl"), *logs.glob("*/search_gen_state-*.json")]:
            pickled.unlink()


def _name(trial: TuneTrial) -> str:
    return f"trial-{trial.config['job']['trial']}-{trial.trial_id}"

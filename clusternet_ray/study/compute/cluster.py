"""The machines of one sweep: which nodes can take part, and asking and waiting for more.

Ray is imported where it is used, so that a mistake in the data or a finished study need not wait for it.
"""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import Progress, counted
from clusternet_ray.plugins import in_use, installed
from clusternet_ray.study.compute.resources import Allocation, Node, Resources, allocate, gpu_share
from clusternet_ray.study.compute.runtime import autoscaler_refuses, gpus_here, ray_session
from clusternet_ray.version import __version__

ANSWER_SECONDS = 60
MOST_SILENCES = 3
WATCH_SECONDS = 0.5
REMIND_SECONDS = 300
REFUSAL_SECONDS = 10  # the autoscaler also says no while it replaces a node
MOST_ASKED = 64  # jobs for which room is asked at one time


@dataclass(frozen=True)
class Needs:
    """What a node must have. Every piece of work checks this first, since nodes can join at any time."""

    version: str = __version__
    plugins: tuple[tuple[str, str], ...] = ()  # the kind and name of each

    def lacking(self) -> list[str]:
        """What this machine lacks, each as the rest of a sentence that starts with the node's name."""
        problems = []
        if self.version != __version__:
            problems.append(f"has clusternet-ray {__version__}, not {self.version}")
        for kind, name in self.plugins:
            if name not in installed(kind):
                problems.append(f"does not have the {kind} plug-in {name!r}. Install it on every node")
        return problems


def avoiding(node_ids: Collection[str]) -> dict[str, str]:
    """Ray's label selector for all other nodes."""
    return {"ray.io/node-id": f"!in({','.join(sorted(node_ids))})"} if node_ids else {}


def _examination() -> Callable[[dict[str, Any], bool], tuple[list[str], bool, float]]:
    """A local function is sent as code, not by name, so it also runs where the package is missing."""

    def examine(needs: dict[str, Any], has_gpus: bool) -> tuple[list[str], bool, float]:
        try:
            from clusternet_ray.study.compute.cluster import Needs

            problems = Needs(**needs).lacking()
        except ImportError, TypeError:  # it is missing, or of another release
            return [f"does not have clusternet-ray {needs['version']}. Install it on every node"], False, math.inf
        try:
            from clusternet_ray.study.compute import worker  # noqa: F401
            from clusternet_ray.study.compute.runtime import gpus_here

            _, usable, memory = gpus_here() if has_gpus else (0, 0, math.inf)
        except Exception as error:
            return problems or [f"cannot load the libraries that training needs ({error!r})"], False, math.inf
        return problems, usable > 0, memory

    return examine


def _described(info: dict[str, Any], cuda: bool, memory: float, gpus: int | None = None) -> Node:
    cpus, declared = (int(info["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    name = f"{info['NodeManagerHostname']} ({info['NodeID'][:6]})"
    return Node(name, cpus, declared if gpus is None else gpus, cuda, memory)


class Cluster(ExitStack):
    """Ray starts on first use. On a real cluster, a thread then follows the nodes as they come and go."""

    def __init__(self, resources: Resources, progress: Progress) -> None:
        super().__init__()
        self.resources, self.progress = resources, progress
        self.needs = Needs()
        self.is_embedded = self._has_started = False
        self.is_needed = False  # work has been sent to it
        self.is_busy = False  # trials hold its CPUs
        self.nodes: dict[str, Node] = {}  # those that can take part now, by id
        self.misfits: dict[str, list[str]] = {}  # sentences on what each lacks
        self.further_jobs = 0  # that could start if there were room
        self._ever: dict[str, Node] = {}
        self._dead: set[str] = set()
        self._silences: Counter[str] = Counter()  # examinations without an answer, by node
        self._work: tuple[int, bool] | None = None  # see `plan`
        self._refusal: InputError | None = None
        self._surveying, self._closing = threading.Lock(), threading.Event()

    def start(self) -> None:
        if self._has_started:
            return
        import ray

        self._has_started = True
        self.is_embedded = self.enter_context(ray_session(self.resources))
        self.needs = Needs(plugins=in_use())
        if self.is_embedded:
            [info], (present, usable, memory) = ray.nodes(), gpus_here()
            self._admit(info["NodeID"], _described(info, usable > 0, memory, present))
            return
        self._survey()
        self._require_fit_node()
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        self.callback(watcher.join)  # before Ray is shut down, since a later call would start a new one
        self.callback(self._closing.set)

    def plan(self, folds: int, large_models: bool, deadline: float) -> None:
        """Wait until a node has room for a job of a sweep with this many folds, or until the deadline."""
        self.start()
        self._work = folds, large_models
        if self.is_embedded:
            allocation, [node] = self.allocation(), self.nodes.values()
            if not allocation.slots or (allocation.gpus and not node.cuda):
                raise InputError(
                    f"A trial needs {allocation.need}, and this machine offers {counted(node.cpus, 'CPU')} and "
                    f"{counted(node.gpus * node.cuda, 'GPU')}. Lower --cpus-per-trial or --gpus-per-trial."
                )
        while not self.allocation().slots and time.monotonic() < deadline:
            time.sleep(WATCH_SECONDS / 5)

    def allocation(self) -> Allocation:
        """For the nodes that are there now. Raises InputError once it is certain that none will do."""
        if self._refusal:
            raise self._refusal
        folds, large_models = self._work or (0, False)
        share = gpu_share(self.resources, list(self._ever.values()), large_models)
        return allocate(self.resources, list(self.nodes.values()), folds, share)

    @property
    def faults(self) -> int:
        """Grows whenever a node dies, fails to answer or is found to lack something."""
        return len(self._dead | self.misfits.keys()) + sum(list(self._silences.values()))

    def has_new_fault(self, known: int) -> bool:
        """Whether a node is to blame for a failure of work that started when `faults` was `known`."""
        if not self.is_embedded and self.faults == known:
            self._survey(again=True)
        self._require_fit_node()
        return self.faults > known

    def on_nodes(self, function: Callable[..., Any], arguments: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        """Run the function on these nodes, each with its arguments. A node that gives no answer is left out."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        remote = ray.remote(num_cpus=0, max_calls=1)(function)  # its process ends, and keeps no memory on a GPU
        calls = {
            remote.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(*own): node
            for node, own in arguments.items()
        }
        answers, give_up_at = {}, time.monotonic() + ANSWER_SECONDS
        while calls and time.monotonic() < give_up_at and not self._closing.is_set():
            for call in ray.wait(list(calls), timeout=WATCH_SECONDS)[0]:
                node = calls.pop(call)
                try:
                    answers[node] = ray.get(call)
                except ray.exceptions.RayError as error:
                    logging.getLogger(__name__).warning("The node %s gave no answer: %s", node, error)
        return answers

    def _survey(self, again: bool = False) -> None:
        """Examine the new nodes, or all of them `again`, and take note of those that have left."""
        import ray

        with self._surveying:
            infos = {
                info["NodeID"]: info
                for info in ray.nodes()
                if info["Alive"] and info["Resources"].get("CPU") and info["NodeID"] not in self.misfits
            }
            asked = {
                node: (vars(self.needs), "GPU" in info["Resources"] and node not in self.nodes)
                for node, info in infos.items()
                if again or node not in self.nodes
            }
            answers = self.on_nodes(_examination(), asked) if asked else {}
            if self._closing.is_set():
                return
            self._dead = {info["NodeID"] for info in ray.nodes() if not info["Alive"]}
            for node in asked.keys() - self._dead:
                self._silences[node] += node not in answers
                if node not in answers and self._silences[node] < MOST_SILENCES:  # it may only be slow
                    continue
                problems, cuda, memory = answers.get(
                    node, (["does not answer. STUDY/sweep.log may say why"], False, math.inf)
                )
                described = _described(infos[node], cuda, memory)
                if problems:
                    self.misfits = self.misfits | {node: [f"The node {described.name} {text}." for text in problems]}
                    self.progress.say(f"{' '.join(self.misfits[node])} That node is left out.")
                elif node not in self.nodes:
                    self._admit(node, described)
            for node in self.nodes.keys() & self._dead:
                self.progress.say(f"The node {self.nodes[node].name} has left. Its work goes to other nodes.")
            gone = self._dead | self.misfits.keys()
            self.nodes = {node: described for node, described in self.nodes.items() if node not in gone}

    def _admit(self, node: str, described: Node) -> None:
        if self._work:
            offer = counted(described.cpus, "CPU") + (f" and {counted(described.gpus, 'GPU')}" * bool(described.gpus))
            self.progress.say(f"The node {described.name} has joined, with {offer}.")
        if described.gpus and not described.cuda and self.resources.gpus != 0:
            self.progress.say(
                f"PyTorch cannot use the GPUs of {described.name}, so that machine trains on its CPUs. "
                "Most likely the NVIDIA driver is too old for this PyTorch, or PyTorch was built without CUDA."
            )
        # New dictionaries, since another thread may be reading the old ones.
        self._ever, self.nodes = self._ever | {node: described}, self.nodes | {node: described}

    def _require_fit_node(self) -> None:
        """Further nodes would come from the same image, so waiting for them is of no use."""
        if not self._ever:
            problems = [problem for problems in self.misfits.values() for problem in problems]
            raise_problems("The cluster cannot run this sweep", problems)

    def _watch(self) -> None:
        demand, waiting, answered_at = _Demand(), _Waiting(self.progress), time.monotonic()
        while not self._refusal and not self._closing.wait(WATCH_SECONDS):
            try:
                self._survey()
                self._require_fit_node()
                allocation = self.allocation()
                is_empty = not allocation.slots if self._work else self.is_needed and not self.nodes
                wanted = min(max(self.further_jobs, is_empty), allocation.most_devices - allocation.devices, MOST_ASKED)
                demand.keep_up(int(wanted), allocation, avoiding(self.misfits))
                waiting.note(is_empty, allocation, list(self.nodes.values()))
                answered_at = time.monotonic()
            except InputError as refusal:
                self._refusal = refusal
            except Exception as error:
                logging.getLogger(__name__).warning("The cluster did not answer: %r", error)
                if time.monotonic() > answered_at + ANSWER_SECONDS:
                    self._refusal = InputError(f"The Ray cluster no longer answers ({error}). Finished folds are kept.")
        demand.withdraw()


class _Demand:
    """Tasks that do nothing, and that an autoscaler starts nodes for.

    Unlike a call of `request_resources`, they end with the driver, so a killed sweep leaves no nodes running.
    """

    def __init__(self) -> None:
        self._tasks: list[Any] = []
        self._asked: tuple[object, ...] = ()

    def keep_up(self, count: int, allocation: Allocation, selector: dict[str, str]) -> None:
        import ray

        if self._asked != (allocation, selector) or len(self._tasks) > count:
            self.withdraw()
        self._asked = allocation, selector
        if self._tasks:
            self._tasks = ray.wait(self._tasks, num_returns=len(self._tasks), timeout=0)[1]
        if len(self._tasks) < count:
            gpus = math.ceil(allocation.gpus)
            task = ray.remote(num_cpus=allocation.cpus, num_gpus=gpus, label_selector=selector)(lambda: None)
            self._tasks += [task.remote() for _ in range(count - len(self._tasks))]

    def withdraw(self) -> None:
        import ray

        while self._tasks:
            ray.cancel(self._tasks.pop())


class _Waiting:
    """Tells the user what the sweep waits for, and notices when that can never come."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._said_at, self._hoped_at = progress, -math.inf, time.monotonic()

    def note(self, is_waiting: bool, allocation: Allocation, nodes: Sequence[Node]) -> None:
        now = time.monotonic()
        if not is_waiting:
            self._said_at, self._hoped_at = -math.inf, now
            return
        advice = "Lower --cpus-per-trial, or give --gpus 0 to train on CPUs."
        if not autoscaler_refuses(allocation.cpus, math.ceil(allocation.gpus)):
            self._hoped_at = now
        elif now - self._hoped_at > REFUSAL_SECONDS:
            raise InputError(f"A trial needs {allocation.need}, and this cluster can start no such node. {advice}")
        if now - self._said_at > REMIND_SECONDS:
            self._said_at = now
            sizes = sorted({f"{counted(node.cpus, 'CPU')} and {counted(node.gpus, 'GPU')}" for node in nodes})
            present = f"Its nodes have {', or '.join(sizes)}." if nodes else "It has no worker at the moment."
            way_out = f" If no such node will join, press Ctrl-C. {advice}" * bool(nodes)
            self._progress.say(f"Waiting for a node with {allocation.need} to join the cluster. {present}{way_out}")

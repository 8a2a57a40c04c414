"""The machines of one sweep: which nodes can take part, and running a function over them with Ray Data.

Ray is imported where it is used, so that a mistake in the data or a finished study need not wait for it.
"""

import pickle
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import Progress
from clusternet_ray.plugins import in_use, installed
from clusternet_ray.storage import PARTIAL_SUFFIX
from clusternet_ray.study.compute.resources import Node, Resources
from clusternet_ray.study.compute.runtime import gpus_here, ray_session
from clusternet_ray.version import __version__

ANSWER_SECONDS = 60

RETRIES = 2  # of a task whose worker dies; Ray Data's own number is infinite


@dataclass(frozen=True)
class Needs:
    """What a node must have. Every piece of work checks this first, since nodes can join at any time."""

    token: Path  # a file in the study that only this sweep has, so that a copy of the folder does not pass
    data: tuple[Path, ...]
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
        problems += [f"cannot see {path}. Put the data on shared storage" for path in self.data if not path.exists()]
        try:
            self.token.open("r+b").close()
        except OSError:
            problems.append(f"does not share the folder {self.token.parent}. Put --out on shared storage")
        return problems


def living_nodes() -> list[dict[str, Any]]:
    """Ray's descriptions of the nodes that can run work."""
    import ray

    return [info for info in ray.nodes() if info["Alive"] and info["Resources"].get("CPU")]


def describe_node(info: dict[str, Any], cuda: bool) -> Node:
    cpus, gpus = (int(info["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    return Node(f"{info['NodeManagerHostname']} ({info['NodeID'][:6]})", cpus, gpus, cuda)


def examine_nodes(infos: Sequence[dict[str, Any]], needs: Needs) -> list[tuple[Node, list[str]]]:
    """Each node, and a sentence for each thing that it lacks."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    probe = ray.remote(_probe())
    answers = [
        probe.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(info["NodeID"], soft=False)
        ).remote(vars(needs), "GPU" in info["Resources"])
        for info in infos
    ]
    ray.wait(answers, num_returns=len(answers), timeout=ANSWER_SECONDS)
    examined = []
    for info, answer in zip(infos, answers, strict=True):
        try:
            problems, cuda = ray.get(answer, timeout=0.1)
        except ray.exceptions.RayError as error:
            problems, cuda = [f"did not answer ({type(error).__name__})"], False
        node = describe_node(info, cuda)
        examined.append((node, [f"The node {node.name} {problem}." for problem in problems]))
    return examined


def avoiding(node_ids: Collection[str]) -> dict[str, str]:
    """Ray's label selector for all other nodes."""
    return {"ray.io/node-id": f"!in({','.join(sorted(node_ids))})"} if node_ids else {}


def _probe() -> Callable[[dict[str, Any], bool], tuple[list[str], bool]]:
    """A local function is sent as code, not by name, so it also runs where the package is missing."""

    def probe(needs: dict[str, Any], has_gpus: bool) -> tuple[list[str], bool]:
        try:
            from clusternet_ray.study.compute.cluster import Needs
        except ImportError:
            return [f"does not have clusternet-ray {needs['version']}. Install it on every node"], False
        problems = Needs(**needs).lacking()
        if not has_gpus:
            return problems, False
        import torch

        return problems, torch.cuda.is_available()

    return probe


def spread(
    function: Callable[[Any], Any],
    jobs: Mapping[int, Any],
    workers: int,
    needs: Needs,
    selector: dict[str, str],
    reserve_cpus: bool,
) -> Iterator[tuple[int, Any]]:
    """Yield each job's number and its result, in any order. A job's InputError or OSError is raised as it is.

    While trials hold every CPU, tasks that reserved one would wait for ever.
    """
    import ray.data

    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.verbose_progress = False
    rows = [{"number": number, "job": pickle.dumps((needs, function, job))} for number, job in jobs.items()]
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # nothing else limits the retries
    with ray.data.DataContext.current(context), _naming_deaths():
        dataset = ray.data.from_items(rows, override_num_blocks=min(len(rows), 16 * workers)).map(
            _run,
            num_cpus=int(reserve_cpus),
            compute=ray.data.TaskPoolStrategy(size=min(workers, len(rows))),
            max_retries=RETRIES,
            label_selector=selector or None,
        )
        batches: Any = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        for batch in batches:
            for row in batch.to_pylist():
                result = pickle.loads(row["result"])
                if isinstance(result, InputError | OSError):
                    raise result
                yield row["number"], result


@contextmanager
def _naming_deaths() -> Iterator[None]:
    from ray import exceptions

    try:
        yield
    except (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError, exceptions.NodeDiedError) as error:
        raise InputError(
            "A worker died repeatedly while preparing the data, most likely from lack of memory. Lower --cpus."
        ) from error


def _run(row: dict[str, Any]) -> dict[str, Any]:
    """Jobs and results travel as bytes, since they are no tables. They never leave the cluster's memory."""
    needs, function, job = pickle.loads(row["job"])
    try:
        lacking = needs.lacking()
        if lacking:
            raise OSError(f"A node {lacking[0]}")
        result = function(job)
    except (InputError, OSError) as error:
        result = error
    return {"number": row["number"], "result": pickle.dumps(result)}


class Cluster(ExitStack):
    def __init__(self, resources: Resources, folder: Path, data: Sequence[Path], progress: Progress) -> None:
        super().__init__()
        self.resources, self._progress = resources, progress
        self.needs = Needs(folder / f".probe-{uuid.uuid4().hex}{PARTIAL_SUFFIX}", tuple(data))
        self.is_busy = False  # trials hold its CPUs
        self.faults: set[str] = set()  # nodes that have died or lack something, by id
        self._is_embedded = False

    @cached_property
    def nodes(self) -> list[Node]:
        """Those that are there at the start. All of them must be fit for the sweep."""
        self._is_embedded = self.enter_context(ray_session(self.resources))
        self.needs = replace(self.needs, plugins=in_use())
        self.needs.token.touch()
        self.callback(self.needs.token.unlink, missing_ok=True)
        infos = living_nodes()
        if self._is_embedded:
            present, usable = gpus_here()
            nodes = [replace(describe_node(info, cuda=usable > 0), gpus=present) for info in infos]
        elif not infos:
            raise InputError("The Ray cluster has no node with CPUs. Start its workers first.")
        else:
            examined = examine_nodes(infos, self.needs)
            raise_problems("The cluster cannot run this sweep", [p for _, problems in examined for p in problems])
            nodes = [node for node, _ in examined]
        for node in nodes:
            if node.gpus and not node.cuda and self.resources.gpus != 0:
                self._progress.say(
                    f"PyTorch cannot use the GPUs of {node.name}, so that machine trains on its CPUs. "
                    "Most likely the NVIDIA driver is too old for this PyTorch, or PyTorch was built without CUDA."
                )
        return nodes

    def release_data(self) -> None:
        """From now on the study's own copy is enough, so a node need not see the user's files."""
        self.needs = replace(self.needs, data=())

    def has_new_fault(self, known: int) -> bool:
        """Whether a node is to blame for a failure of work that started when `known` nodes were at fault."""
        if self._is_embedded or len(self.faults) > known:
            return len(self.faults) > known
        import ray

        infos = [info for info in living_nodes() if info["NodeID"] not in self.faults]
        examined = examine_nodes(infos, self.needs)
        self.faults |= {info["NodeID"] for info in ray.nodes() if not info["Alive"]}
        for info, (_, problems) in zip(infos, examined, strict=True):
            if problems and info["NodeID"] not in self.faults:
                self.faults.add(info["NodeID"])
                self._progress.say(f"{' '.join(problems)} The sweep goes on without that node.")
        if examined and all(problems for _, problems in examined):
            raise InputError("No node is left that can run this sweep. Finished folds are kept for the next try.")
        return len(self.faults) > known

    def spread(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
        """`map` on Ray Data, as a cohort's runner. Jobs that a node fails are run again on the others."""
        from ray.exceptions import RayError

        cpus = sum(node.cpus for node in self.nodes)
        workers = min(cpus, self.resources.cpus or cpus)
        waiting = dict(enumerate(jobs))
        early: dict[int, Any] = {}  # results that came before their turn
        turn = 0
        while waiting:
            known = len(self.faults)
            try:
                for number, result in spread(
                    function, dict(waiting), workers, self.needs, avoiding(self.faults), not self.is_busy
                ):
                    del waiting[number]
                    early[number] = result
                    while turn in early:
                        yield early.pop(turn)
                        turn += 1
            except (RayError, ImportError, InputError, OSError):
                if not self.has_new_fault(known):
                    raise

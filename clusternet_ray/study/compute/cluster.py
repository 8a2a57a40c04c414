"""The machines of one sweep. Ray starts when they are first needed, so a finished study resumes without it."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.progress import Progress
from clusternet_ray.storage import PARTIAL_SUFFIX
from clusternet_ray.study.compute.nodes import Needs, avoiding, describe_node, examine_nodes, living_nodes
from clusternet_ray.study.compute.resources import Node, Resources
from clusternet_ray.study.compute.runtime import gpus_here, ray_session
from clusternet_ray.study.compute.spread import spread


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
        self.needs.token.touch()
        self.callback(self.needs.token.unlink, missing_ok=True)
        infos = living_nodes()
        if self._is_embedded:
            installed, usable = gpus_here()
            nodes = [replace(describe_node(info, cuda=usable > 0), gpus=installed) for info in infos]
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

    def spread(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        """As `spread`. Jobs that a node fails are run again on the others."""
        from ray.exceptions import RayError

        cpus = sum(node.cpus for node in self.nodes)
        workers, waiting = min(cpus, self.resources.cpus or cpus), dict(enumerate(jobs))
        while waiting:
            known = len(self.faults)
            try:
                for number, result in spread(
                    function, dict(waiting), workers, self.needs, avoiding(self.faults), not self.is_busy
                ):
                    del waiting[number]
                    yield number, result
            except (RayError, ImportError, InputError, OSError):
                if not self.has_new_fault(known):
                    raise

"""The machines of one sweep. Ray starts when they are first needed, so a finished study resumes without it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from clusternet_ray.study.compute.resources import Node, Resources
from clusternet_ray.study.compute.runtime import ray_session
from clusternet_ray.study.compute.spread import spread


class Cluster(ExitStack):
    def __init__(self, resources: Resources, folder: Path, data: Sequence[Path]) -> None:
        super().__init__()
        self.resources, self._folder, self._data = resources, folder, data
        self.is_busy = False  # trials hold its CPUs

    @cached_property
    def nodes(self) -> list[Node]:
        from clusternet_ray.study.compute.nodes import check_nodes

        embedded = self.enter_context(ray_session(self.resources))
        return check_nodes(self._folder, self._data, embedded)

    def spread(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        cpus = sum(node.cpus for node in self.nodes)
        return spread(function, jobs, min(cpus, self.resources.cpus or cpus), reserve_cpus=not self.is_busy)

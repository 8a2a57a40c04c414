"""Which nodes of the cluster can take part in a sweep."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clusternet_ray.study.compute.resources import Node
from clusternet_ray.version import __version__

ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Needs:
    """What a node must have. Every piece of work checks this first, since nodes can join at any time."""

    token: Path  # a file in the study that only this sweep has, so that a copy of the folder does not pass
    data: tuple[Path, ...]
    version: str = __version__

    def lacking(self) -> list[str]:
        """What this machine lacks, each as the rest of a sentence that starts with the node's name."""
        problems = []
        if self.version != __version__:
            problems.append(f"has clusternet-ray {__version__}, not {self.version}")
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
            from clusternet_ray.study.compute.nodes import Needs
        except ImportError:
            return [f"does not have clusternet-ray {needs['version']}. Install it on every node"], False
        problems = Needs(**needs).lacking()
        if not has_gpus:
            return problems, False
        import torch

        return problems, torch.cuda.is_available()

    return probe

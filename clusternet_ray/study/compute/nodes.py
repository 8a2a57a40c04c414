"""Before any work: can every node of the cluster take part?"""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clusternet_ray.errors import raise_problems
from clusternet_ray.study.compute.resources import Node
from clusternet_ray.version import __version__

ANSWER_SECONDS = 60


def check_nodes(folder: Path, data: Sequence[Path], embedded: bool) -> list[Node]:
    """Each node that can run work must have this version, see the data, and share the study folder."""

    def probe(token: str, has_gpus: bool) -> tuple[list[str], bool]:
        """Sent as code, not by name, so that it also runs where the package is missing."""
        try:
            from clusternet_ray.version import __version__ as theirs
        except ImportError:
            return ["does not have clusternet-ray. Install it on every node"], False
        problems = [f"has clusternet-ray {theirs}, not {__version__}"] * (theirs != __version__)
        problems += [f"cannot see {path}. Put the data on shared storage" for path in data if not path.exists()]
        try:
            Path(token).open("r+b").close()
        except OSError:
            problems.append(f"does not share the folder {folder}. Put --out on shared storage")
        if has_gpus:
            import torch

            return problems, torch.cuda.device_count() > 0
        return problems, False

    def node(info: dict[str, Any], cuda: bool) -> Node:
        counts = (int(info["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        return Node(f"{info['NodeManagerHostname']} ({info['NodeID'][:6]})", next(counts), next(counts), cuda)

    infos = [info for info in ray.nodes() if info["Alive"] and info["Resources"].get("CPU")]
    if embedded:
        return [node(info, cuda=True) for info in infos]
    token = folder / f".probe-{uuid.uuid4().hex}"
    token.touch()
    nodes, problems = [], [] if infos else ["The Ray cluster has no node with CPUs. Start its workers first."]
    try:
        answers = [
            ray.remote(probe)
            .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(info["NodeID"], soft=False))
            .remote(str(token), "GPU" in info["Resources"])
            for info in infos
        ]
        ray.wait(answers, num_returns=len(answers), timeout=ANSWER_SECONDS)
        for info, answer in zip(infos, answers, strict=True):
            try:
                found, cuda = ray.get(answer, timeout=0.1)
            except ray.exceptions.RayError as error:
                found, cuda = [f"did not answer ({type(error).__name__})"], False
            nodes.append(node(info, cuda))
            problems += [f"The node {nodes[-1].name} {problem}." for problem in found]
    finally:
        token.unlink()
    raise_problems("The cluster cannot run this sweep", problems)
    return nodes

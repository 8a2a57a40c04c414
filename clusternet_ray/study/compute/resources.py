"""What a sweep may use, and how that is divided among trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from clusternet_ray.errors import InputError
from clusternet_ray.messages import counted

GPU_SHARE = 0.5  # these networks cannot fill a GPU, even with their folds side by side
MAX_THREADS = 8


@dataclass(frozen=True)
class Resources:
    """None means: use what is there."""

    address: str | None = None  # of a Ray cluster; else RAY_ADDRESS, else an embedded Ray
    cpus: int | None = None
    gpus: int | None = None
    cpus_per_trial: int | None = None
    gpus_per_trial: float | None = None

    def __post_init__(self) -> None:
        for name, least in (("cpus", 1), ("gpus", 0), ("cpus_per_trial", 1), ("gpus_per_trial", 0)):
            value = getattr(self, name)
            if value is not None and not least <= value < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")
        if (self.gpus_per_trial or 0) > 1:
            raise InputError("--gpus-per-trial can be 1 at most. A trial's folds spread over the GPUs by themselves.")


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpus: int
    cuda: bool  # whether its torch can use a GPU


@dataclass(frozen=True)
class Allocation:
    cpus: int  # per job
    gpus: float
    slots: int  # jobs at once
    devices: int  # GPUs in use, or else slots

    def __str__(self) -> str:
        share = f" and {self.gpus:g} of a GPU" if self.gpus else ""
        return f"{counted(self.slots, 'worker')} of {counted(self.cpus, 'CPU')}{share}"


def allocate(resources: Resources, nodes: Sequence[Node], folds: int, large_models: bool) -> Allocation:
    """`folds` counts those of all trials; with fewer of them than CPUs, each gets several threads."""
    cpus = min(resources.cpus or math.inf, sum(node.cpus for node in nodes))
    gpus = sum(node.gpus for node in nodes)
    for option, asked, present in (("--cpus", resources.cpus, cpus), ("--gpus", resources.gpus, gpus)):
        if (asked or 0) > present:
            raise InputError(f"{option} is {asked}, and the cluster has {present}.")
    if resources.gpus is not None:
        gpus = resources.gpus

    if resources.gpus_per_trial is not None:
        share = resources.gpus_per_trial
    elif gpus and any(node.gpus and node.cuda for node in nodes):
        share = 1 if large_models else GPU_SHARE
    else:
        share = 0

    if resources.cpus_per_trial:
        threads = resources.cpus_per_trial
    elif share:
        threads = 1
    else:
        spare = min(cpus // max(folds, 1), MAX_THREADS, *(node.cpus for node in nodes if node.cpus))
        threads = max(1, int(spare))

    def jobs_that_fit(cpus: float, gpus: int) -> int:
        by_gpu = gpus * int(1 / share + 1e-9) if share else math.inf
        return int(min(cpus // threads, by_gpu))

    slots = min(jobs_that_fit(cpus, gpus), sum(jobs_that_fit(node.cpus, node.gpus) for node in nodes))
    if not slots:
        most = ", ".join(sorted({f"{node.cpus} CPU and {node.gpus} GPU" for node in nodes}))
        raise InputError(
            f"A trial needs {threads} CPU and {share:g} GPU, and the nodes have {most}, of which the sweep may use "
            f"{cpus:g} CPU and {gpus} GPU. Lower --cpus-per-trial or --gpus-per-trial."
        )
    return Allocation(threads, share, slots, min(gpus, slots) if share else slots)

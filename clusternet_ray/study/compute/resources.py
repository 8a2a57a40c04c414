"""What a sweep may use, and how that is divided among jobs. Knows nothing of Ray."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from clusternet_ray.errors import InputError
from clusternet_ray.messages import counted

GPU_SHARE = 0.5  # these networks cannot fill a GPU, even with their folds side by side
# Ray packs small shares onto one GPU and leaves the others idle. No two shares of this size fit on one.
FIRST_SHARE = 0.55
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
        if (self.cpus_per_trial or 0) > (self.cpus or math.inf):
            raise InputError(f"--cpus is {self.cpus}, which is too few for one trial. Lower --cpus-per-trial.")
        if self.gpus_per_trial and self.gpus == 0:
            raise InputError("--gpus is 0, so a trial can have no share of a GPU. Leave out --gpus-per-trial.")


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpus: int
    cuda: bool  # whether its torch can use a GPU
    gpu_bytes: float = math.inf  # of its smallest GPU, where torch can tell


@dataclass(frozen=True)
class Allocation:
    """How the nodes that are there now are used."""

    cpus: int  # per job
    gpus: float  # a job's share, unless it needs a whole GPU
    slots: int  # jobs at once
    devices: int  # GPUs in use, or else slots
    most_devices: float = math.inf  # that the options allow, if more nodes join

    def __str__(self) -> str:
        share = f" and {self.gpus:g} of a GPU" if self.gpus else ""
        return f"{counted(self.slots, 'worker')} of {counted(self.cpus, 'CPU')}{share}"

    @property
    def need(self) -> str:
        """What one job needs of a node, in words."""
        return counted(self.cpus, "CPU") + (" and a GPU" if self.gpus else "")

    def free_share(self, taken: Sequence[float], is_settled: bool, whole: bool = False) -> float | None:
        """The share of a GPU for which a further job asks Ray, or None if there is no room for one.

        Every GPU gets a first job before any gets a second.

        Args:
            taken: What the jobs that are under way have asked for.
            is_settled: Whether the GPUs' first jobs have all started. A later one could else take their place.
            whole: Whether the job needs a GPU to itself.
        """
        if len(taken) >= self.slots:
            return None
        if not self.gpus:
            return 0
        firsts = [share for share in taken if share >= FIRST_SHARE]
        others = _jobs_per_gpu(self.gpus) - 1
        if len(firsts) < self.devices:
            return FIRST_SHARE if others and not whole else 1
        joined = sum(0 < share < FIRST_SHARE for share in taken)
        if whole or not is_settled or joined >= others * firsts.count(FIRST_SHARE):
            return None
        return max(1, round(1e4 * (1 - FIRST_SHARE)) // others) / 1e4  # Ray counts in ten-thousandths


def gpu_share(resources: Resources, nodes: Sequence[Node], large_models: bool) -> float:
    """A job's share of a GPU, or 0 for training on CPUs. `nodes` are all that the sweep has ever had."""
    if resources.gpus_per_trial is not None:
        return resources.gpus_per_trial
    with_gpus = [node for node in nodes if node.gpus]
    are_awaited = bool(resources.gpus) and not with_gpus
    if resources.gpus != 0 and (are_awaited or any(node.cuda for node in with_gpus)):
        return 1 if large_models else GPU_SHARE
    return 0


def allocate(resources: Resources, nodes: Sequence[Node], folds: int, share: float) -> Allocation:
    """`folds` counts those of all trials; with fewer of them than CPUs, each gets several threads."""
    if resources.cpus_per_trial:
        threads = resources.cpus_per_trial
    elif share or not nodes:
        threads = 1
    else:
        cpus = min(resources.cpus or math.inf, sum(node.cpus for node in nodes))
        threads = max(1, int(min(cpus // max(folds, 1), MAX_THREADS, *(node.cpus for node in nodes))))

    def room(per_gpu: int) -> tuple[int, float]:
        """How many jobs the nodes hold, and how many the options allow."""
        allowed = resources.cpus // threads if resources.cpus else math.inf
        if share and resources.gpus:
            allowed = min(allowed, resources.gpus * per_gpu)
        held = sum(min(node.cpus // threads, node.gpus * per_gpu if share else math.inf) for node in nodes)
        return int(min(held, allowed)), allowed

    slots, _ = room(_jobs_per_gpu(share) if share else 1)
    return Allocation(threads, share, slots, *room(1))


def _jobs_per_gpu(share: float) -> int:
    return int(1 / share + 1e-9)

"""Where the driver and its workers leave things for each other, so that they need no disk in common.

Tune itself passes only a trial's settings one way and its scores the other, and keeps both for good.
"""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class Desk:
    """It holds nothing that the study's folder could not give again, so it may die and start empty."""

    def __init__(self) -> None:
        self.orders: dict[str, Any] = {}
        self.files: dict[tuple[int, int], Any] = {}

    def leave_order(self, job: str, order: Any) -> None:
        self.orders[job] = order

    def take_order(self, job: str) -> Any:
        return self.orders.pop(job, None)

    def leave_file(self, trial: int, fold: int, is_fitted: bool, file: Any) -> None:
        """It replaces an earlier checkpoint of that fold."""
        self.files[trial, fold] = trial, fold, is_fitted, file

    def take_files(self) -> list[Any]:
        files, self.files = self.files, {}
        return list(files.values())


def open_desk() -> Any:
    """On the driver's own node, which stays for as long as the sweep does."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(Desk).options(num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here).remote()

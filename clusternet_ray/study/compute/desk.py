"""Where the driver and its workers leave things for each other, so that they need no disk in common.

Tune itself passes only a trial's settings one way and its scores the other, and keeps both for good.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

VISIT_SECONDS, LAST_VISIT_SECONDS = 0.5, 3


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


class Clerk:
    """The driver's side of a desk. Its thread saves the files also while the driver builds graphs or examines nodes."""

    def __init__(self, save: Callable[[int, int, bool, Any], None]) -> None:
        # On the driver's own node, which stays for as long as the sweep does.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "scheduling_strategy": here}
        self.desk: Any = ray.remote(Desk).options(**options).remote()
        self.error: Exception | None = None
        self._save, self._saving, self._closing = save, threading.Lock(), threading.Event()
        self._asked: Any = None  # an answer that is yet to be saved, which an interruption must not lose
        self._thread = threading.Thread(target=self._visit, daemon=True)
        self._thread.start()

    def save_files(self, seconds: float | None = None) -> None:
        """All that has been left on the desk so far."""
        with self._saving:
            for _ in range(1 + (self._asked is not None)):
                if self._asked is None:
                    self._asked = self.desk.take_files.remote()
                for file in ray.get(self._asked, timeout=seconds):
                    self._save(*file)
                self._asked = None

    def _visit(self) -> None:
        try:
            while not self._closing.wait(VISIT_SECONDS):
                with suppress(ray.exceptions.GetTimeoutError):
                    self.save_files(VISIT_SECONDS)
        except Exception as error:
            self.error = error

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        with suppress(ray.exceptions.RayError, OSError):  # what is lost here is trained again
            self.save_files(LAST_VISIT_SECONDS)
        ray.kill(self.desk)

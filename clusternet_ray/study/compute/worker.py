"""A Tune trial: one job of a study's trial, which reports each fold's validation scores."""

import math
import queue
import threading
import time
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import ray
import torch
from ray import tune

from clusternet_ray.storage import Stored
from clusternet_ray.study.compute.cluster import Needs
from clusternet_ray.study.compute.jobs import Assignment, Outcome

SCORES = ("auroc", "balanced_accuracy", "loss")


@dataclass(frozen=True)
class Order:
    assignment: Assignment
    graph_sets: list[Any]  # references, so that each node fetches a set once and its workers share the memory
    needs: Needs
    stop_at: float  # by the wall clock, since a job can wait for its worker and each machine has its own monotonic one


class Worker(tune.Trainable):
    """A thread trains, so that it goes on while the driver is too busy to ask for the next step."""

    def setup(self, config: dict[str, Any], desk: Any = None) -> None:
        self.desk, self.is_sound = desk, True
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.news: queue.SimpleQueue[dict[str, Any] | Outcome] = queue.SimpleQueue()
        self.aurocs: list[float] = []
        return self.is_sound

    def step(self) -> dict[str, Any]:
        if not self.aurocs:
            # A trial without a share of a GPU can see them all the same, and must leave them alone.
            device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
            threading.Thread(target=self._work, args=[device], daemon=True).start()
        result: dict[str, Any] = {"gpu_ids": ",".join(map(str, ray.get_gpu_ids()))}
        news = self.news.get()
        if not isinstance(news, Outcome):
            scores = {f"val_{name}": math.nan if news["val"][name] is None else news["val"][name] for name in SCORES}
            self.aurocs.append(scores["val_auroc"])
            result |= {"fold": news["fold"], **scores, "mean_val_auroc": fmean(self.aurocs)}
            if len(self.aurocs) < self.folds:
                return result
            news = self.news.get()
        return result | {"outcome": vars(news), "done": True}

    def _work(self, device: str) -> None:
        outcome = Outcome("lost", "Its worker stopped.")
        try:
            outcome = self._fit(device)
        except ray.exceptions.RayError as error:
            outcome = Outcome("lost", f"Its worker lost touch with the sweep ({type(error).__name__}).", str(error))
        except Exception as error:
            outcome = Outcome.of(error)
            self.is_sound = device != "cuda" or outcome.kind != "crashed"  # a CUDA error stays with its process
        finally:
            self.news.put(outcome)

    def _fit(self, device: str) -> Outcome:
        job = self.config["job"]
        wrapped = ray.get(self.desk.take_order.remote(self.trial_id))
        if wrapped is None:
            return Outcome("lost", "Its worker lost touch with the sweep.")
        order: Order = ray.get(wrapped[0])
        if lacking := order.needs.lacking():
            return Outcome("lost", f"Its node {lacking[0]}.")

        receipts = []

        def checkpoint(fold: int, file: Stored) -> None:
            receipts.append(self.desk.leave_file.remote(job["trial"], fold, False, file))

        def fitted(fold: int, file: Stored) -> None:
            receipts.append(self.desk.leave_file.remote(job["trial"], fold, True, file))
            self.news.put(file[1])

        self.folds = len(order.assignment.folds)
        torch.set_num_threads(job["cpus"])
        deadline = time.monotonic() + order.stop_at - time.time()
        try:
            order.assignment.fit(ray.get(order.graph_sets), device, fitted, checkpoint, deadline)
        finally:
            ray.get(receipts)  # the files must be on the desk before the driver hears that the job has ended
        return Outcome("done")

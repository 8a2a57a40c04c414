"""The Ray Tune trainable. It is reused from job to job, since starting one costs seconds of imports."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune

from clusternet_ray.study.compute.jobs import Job, Outcome, run_job
from clusternet_ray.study.compute.nodes import Needs


@dataclass(frozen=True)
class Assignment:
    folder: Path
    study_id: str
    job: Job
    cpus: int
    gpus: float
    stop_at: float  # by the wall clock, since a job can wait for its worker and each machine has its own monotonic one
    needs: Needs
    selector: dict[str, str]  # of the nodes that may run it


class Worker(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        assignment = config["assignment"]
        bundle = {"CPU": assignment.cpus, "GPU": assignment.gpus}
        return tune.PlacementGroupFactory([bundle], bundle_label_selector=[assignment.selector])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        assignment = self.config["assignment"]
        if lacking := assignment.needs.lacking():
            return {"outcome": Outcome("lost", f"Its node {lacking[0]}."), "done": True}
        torch.set_num_threads(assignment.cpus)
        # A trial without a share of a GPU can see them all the same, and must leave them alone.
        device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        seconds = assignment.stop_at - time.time()
        outcome = run_job(assignment.folder, assignment.study_id, assignment.job, device, seconds)
        return {"outcome": outcome, "done": True}

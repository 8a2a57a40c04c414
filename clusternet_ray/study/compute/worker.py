"""The Ray Tune trainable. It is reused from job to job, since starting one costs seconds of imports."""

import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune

from clusternet_ray.study.compute.jobs import Job, run_job


@dataclass(frozen=True)
class Assignment:
    folder: Path
    study_id: str
    job: Job
    threads: int
    seconds: float  # left of the sweep's time budget


class Worker(tune.Trainable):
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        assignment = self.config["assignment"]
        torch.set_num_threads(assignment.threads)
        # A trial without a share of a GPU can see them all the same, and must leave them alone.
        device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        outcome = run_job(assignment.folder, assignment.study_id, assignment.job, device, assignment.seconds)
        if device == "cuda":  # torch caches memory by stream and each job has new ones, on a GPU that others share
            gc.collect()
            torch.cuda.empty_cache()
        return {"outcome": outcome, "done": True}

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.profiler import profile

from clusternet_ray.errors import InputError
from clusternet_ray.simulate import simulate_origami
from clusternet_ray.study.compute.resources import Node, Resources, allocate, gpu_share
from clusternet_ray.training.fit import Task, fit_folds
from clusternet_ray.training.memory import CONTEXT_BYTES, gpu_bytes
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import Fold

GPU_NODES = [Node("a", 16, 4, True), Node("b", 16, 4, True), Node("head", 2, 0, False)]


def allocation_of(resources, nodes):
    return allocate(resources, nodes, 5, gpu_share(resources, nodes, large_models=False))


@pytest.mark.parametrize(
    ("resources", "nodes", "expected"),
    [
        (Resources(), [Node("laptop", 4, 0, True)], (1, 0, 4, 4)),
        (Resources(), [Node("server", 20, 0, True)], (4, 0, 5, 5)),
        (Resources(), GPU_NODES, (1, 0.5, 16, 8)),
        (Resources(gpus_per_trial=0.25, gpus=2), GPU_NODES, (1, 0.25, 8, 2)),
        (Resources(gpus=0, cpus=6, cpus_per_trial=2), GPU_NODES, (2, 0, 3, 3)),
        (Resources(), [Node("torch without CUDA", 4, 1, False)], (1, 0, 4, 4)),
        (Resources(), [], (1, 0, 0, 0)),
        (Resources(gpus=4), [Node("before the GPUs join", 4, 0, False)], (1, 0.5, 0, 0)),
        (Resources(cpus_per_trial=3), [Node("small", 2, 0, False)] * 2, (3, 0, 0, 0)),
    ],
)
def test_resources_are_divided_among_one_trials_folds(resources, nodes, expected):
    found = allocation_of(resources, nodes)
    assert (found.cpus, found.gpus, found.slots, found.devices) == expected


@pytest.mark.parametrize("options", [{"cpus": 2, "cpus_per_trial": 3}, {"gpus": 0, "gpus_per_trial": 0.5}])
def test_options_that_no_cluster_could_meet_are_refused(options):
    with pytest.raises(InputError, match="-per-trial"):
        Resources(**options)


@given(st.integers(1, 8), st.sampled_from([1, 0.5, 1 / 3, 0.25, 0.1]))
def test_every_gpu_gets_a_job_before_any_gets_two(gpus, share):
    """Ray gives a request the GPU with the least room that is enough."""
    allocation, taken = allocation_of(Resources(gpus_per_trial=share), [Node("a", 100, gpus, True)]), []
    room = [10_000] * gpus
    while (asked := allocation.free_share(taken, is_settled=True)) is not None:
        fitting = min((left, gpu) for gpu, left in enumerate(room) if left >= round(asked * 10_000))[1]
        room[fitting] -= round(asked * 10_000)
        taken.append(asked)
        assert sum(left < 10_000 for left in room) == min(len(taken), gpus)
    assert len(taken) == gpus * round(1 / share)


def test_nothing_joins_a_job_that_has_a_whole_gpu_or_has_not_started():
    allocation = allocation_of(Resources(), [Node("a", 8, 1, True)])
    whole, first = allocation.free_share([], True, whole=True), allocation.free_share([], True)
    assert whole == 1
    assert allocation.free_share([first], True) == 0.45
    for case in ([whole], True), ([first], False), ([first], True, True):
        assert allocation.free_share(*case) is None


@pytest.mark.parametrize("values", [{"model": "multiscale", "outer_radius": 50}, {"model": "hcf", "batch_size": 128}])
def test_the_estimate_of_a_jobs_memory_bounds_what_torch_takes(values):
    samples = list(simulate_origami(140))
    labels, numbers = np.arange(140) % 7, np.arange(140)
    task = Task.build(Recipe.from_values(values | {"epochs": 1, "views": 2}), samples, labels, 0)
    with profile(profile_memory=True) as recorded:
        list(fit_folds(task, [Fold(0, numbers, numbers[:70], numbers[70:])]))
    events = [event for event in recorded.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = (
        torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).cumsum(0).max()
    )
    assert peak < gpu_bytes(task, 1) - CONTEXT_BYTES < 12 * peak


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize(
    "limit",
    ["os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "os.environ['SLURM_CPUS_PER_TASK'] = '1'"],
)
def test_only_the_granted_cpus_are_used(limit):
    code = f"import os; {limit}; from clusternet_ray.workers import granted_cpus; print(granted_cpus())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"

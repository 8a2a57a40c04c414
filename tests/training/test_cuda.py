"""These need neither Ray nor MLflow."""

import numpy as np
import pytest
import torch
from validation import cross_validate, make_task, shipped_values

from clusternet_ray.models.paper import CONVOLUTIONS
from clusternet_ray.simulate import simulate_cells, simulate_origami
from clusternet_ray.training import steps
from clusternet_ray.training.fit import Checkpoints, OutOfTime, fit_folds, load_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

ORIGAMI = list(simulate_origami(105, seed=1))
UNEVEN = {"clustering": "dbscan", "eps": 3.0, "min_points": 3}
GENTLE = {"epochs": 3, "batch_size": 16, "full_batches": False, "learning_rate": 1e-4, "calibrate": False}


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"model": "invariant"},
        UNEVEN,
        UNEVEN | {"model": "hcf"},
        {"model": "lcf"},
        *({"model": "hcf", "convolution": c} for c in CONVOLUTIONS),
    ],
    ids=str,
)
def test_folds_side_by_side_on_a_gpu_follow_those_on_the_cpu(values):
    task, folds = make_task(ORIGAMI, GENTLE | values, seed=0)
    on_cpu = {fold.number: fitted for fold, fitted in fit_folds(task, folds[:2])}
    for fold, fitted in fit_folds(task, folds[:2], "cuda"):
        np.testing.assert_allclose(fitted.curve, on_cpu[fold.number].curve, rtol=5e-3)
        np.testing.assert_allclose(fitted.test, on_cpu[fold.number].test, atol=1e-2)
        network = load_network(task.recipe, task.layout, 7, fitted.weights)
        reloaded = network.probabilities(network.pack(task.graphs), task.graphs.graphs_of(fold.test))
        np.testing.assert_allclose(reloaded, fitted.test, atol=1e-4)


def test_a_fold_resumes_on_a_gpu():
    task, folds = make_task(ORIGAMI, GENTLE, seed=0)
    saved = {}
    checkpoints = Checkpoints(saved, saved.__setitem__)
    with pytest.raises(OutOfTime):
        list(fit_folds(task, folds[:1], "cuda", checkpoints, deadline=0))
    [(_, resumed)], [(_, direct)] = fit_folds(task, folds[:1], "cuda", checkpoints), fit_folds(task, folds[:1], "cuda")
    np.testing.assert_allclose(resumed.test, direct.test, atol=1e-3)


@pytest.mark.parametrize("difference", ["arrangement", "depth", "overlap"])
def test_quick_learns_on_a_gpu(difference):
    samples = list(simulate_cells(100, difference=difference))
    assert cross_validate(samples, shipped_values("quick", samples) | {"views": 2}, 0, "cuda").scores.auroc > 0.9


@pytest.mark.parametrize("model", ["multiscale", "invariant", "hcf"])
def test_recapturing_keeps_every_graph_until_the_folds_end(model, monkeypatch):
    monkeypatch.setattr(steps, "SPARE_ROWS", 1.0)
    alive, release = [], steps.Stepper.release
    monkeypatch.setattr(steps.Stepper, "release", lambda self: (alive.append(len(self._graphs)), release(self)))
    task, folds = make_task(ORIGAMI, GENTLE | UNEVEN | {"model": model, "full_batches": True, "epochs": 6}, seed=0)
    on_cpu = {fold.number: fitted for fold, fitted in fit_folds(task, folds)}
    for fold, fitted in fit_folds(task, folds, "cuda"):
        np.testing.assert_allclose(fitted.curve, on_cpu[fold.number].curve, rtol=1e-2)
    assert (len(alive), max(alive) > 1) == (5, True)

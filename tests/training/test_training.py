import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from validation import cross_validate, make_task, shipped_values

from clusternet_ray.cohort import read_dataset
from clusternet_ray.errors import InputError
from clusternet_ray.estimator import ClusterNetClassifier
from clusternet_ray.graphs import build_graphs
from clusternet_ray.models.batches import CPU_ROWS, Packed, Streamed
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami
from clusternet_ray.stats.scores import balanced_loss, log_softmax
from clusternet_ray.training.checks import find_copies, training_problems
from clusternet_ray.training.fit import Checkpoints, OutOfTime, Task, fit_folds, fit_temperature
from clusternet_ray.training.recipe import Recipe, Training
from clusternet_ray.training.splits import RESERVED, TEST, TRAINING, VALIDATION, assign_roles, number_blocks, reserve
from clusternet_ray.training.steps import FlatAdam, step_rates

ORIGAMI = list(simulate_origami(70, seed=1))


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_no_group_spans_two_roles_and_every_role_has_every_class(seed, mixed):
    random = np.random.default_rng(seed)
    blocks = np.repeat(np.arange(23), random.integers(2, 32, 23))
    labels = np.arange(len(blocks)) % 2 if mixed else (blocks < 6).astype(int)
    reserved = reserve(labels, blocks, 1, seed) & np.isin(blocks, [0, 22])
    roles = assign_roles(labels, blocks, reserved, 5, seed)
    assert all(len(set(row[blocks == block])) == 1 for row in roles for block in range(23))
    np.testing.assert_array_equal((roles == TEST).sum(axis=0), ~reserved)
    np.testing.assert_array_equal((roles == RESERVED).all(axis=0), reserved)
    assert all(set(labels[row == role]) == {0, 1} for row in roles[:5] for role in (TRAINING, VALIDATION, TEST))


def test_splits_are_stratified_64_16_20_and_the_final_fit_80_20():
    labels, blocks = np.repeat([0, 1], [135, 35]), np.arange(170)
    roles = assign_roles(labels, blocks, reserve(labels, blocks, 10, 0), 5, 0)
    assert [np.bincount(roles[3, labels == label]).tolist() for label in (0, 1)] == [[80, 20, 25, 10], [16, 4, 5, 10]]
    assert np.bincount(roles[5]).tolist() == [120, 30, 0, 20]


def test_copies_join_their_groups_into_one_block():
    blocks = number_blocks(["p", "p", "q", "r", None, None, None], [[1, 2], [4, 5]]).tolist()
    assert [blocks.index(block) for block in blocks] == [0, 0, 0, 3, 4, 4, 6]


@pytest.mark.parametrize("decimals", [0, 1, 3])
def test_a_rounded_copy_is_a_copy(decimals):
    rounded = [replace(sample, points=sample.points.round(decimals)) for sample in ORIGAMI[:30]]
    assert find_copies(rounded) == []
    assert find_copies([*ORIGAMI, rounded[7]]) == [[7, 70]]


def test_every_obstacle_to_training_is_named():
    a, b, c = (sample.points for sample in ORIGAMI[:3])
    copy = a[::-1].astype(np.float32)
    samples = [Sample("a", a, "x", "p"), Sample("copy", copy, "y", "q"), Sample("b", b, "x", "p"), Sample("c", c)]
    problems = training_problems(
        samples, find_copies(samples), np.array([0, 0, 0, 1]), np.array([False, False, True, False]), 5
    )
    expected = ["No label for", "same localizations under different labels", "Only part of", "'x' has 1 group", "'y'"]
    assert [part in problem for part, problem in zip(expected, problems, strict=True)] == [True] * 5


@pytest.mark.parametrize(("name", "reference"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_the_optimizer_equals_torchs(name, reference):
    training = Training(optimizer=name, schedule="constant", learning_rate=0.01, weight_decay=0.1)
    ours, theirs, x = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3), torch.linspace(-1, 1, 20).view(5, 4)
    theirs.load_state_dict(ours.state_dict())
    flat, stock = FlatAdam(ours, training), reference(theirs.parameters(), lr=0.01, weight_decay=0.1)
    for rates in torch.tensor(step_rates(training, np.arange(1, 21), 20), dtype=torch.float32):
        flat.step(flat.gradient(ours(x).sin().sum()), rates)
        stock.zero_grad()
        theirs(x).sin().sum().backward()
        stock.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("space", ["quick", "paper_hcf"])
def test_test_samples_and_their_labels_leave_no_trace_in_the_weights(space):
    task, folds = make_task(ORIGAMI, shipped_values(space, ORIGAMI) | {"epochs": 3, "views": 2}, seed=0)
    fold, features, labels = folds[0], task.graphs.features.copy(), task.labels.copy()
    features[task.graphs.nodes_of(task.graphs.graphs_of(fold.test).ravel())] *= 7
    labels[fold.test] = 0
    changed = replace(task, graphs=replace(task.graphs, features=features), labels=labels)
    if task.degraded is not None:
        samples = [replace(s, points=s.points * 3) if n in fold.test else s for n, s in enumerate(ORIGAMI)]
        changed = Task.build(task.recipe, samples, labels, task.seed)
    [(_, before)], [(_, after)] = fit_folds(task, [fold]), fit_folds(changed, [fold])
    np.testing.assert_equal(after.weights, before.weights)
    assert not np.allclose(after.test, before.test)


def test_the_papers_recipe_keeps_the_epoch_of_lowest_validation_loss():
    task, folds = make_task(ORIGAMI, shipped_values("paper_hcf", ORIGAMI) | {"epochs": 25, "learning_rate": 0.05}, 0)
    task.labels[folds[0].validation] = np.roll(task.labels[folds[0].validation], 1)  # so that learning does harm
    [(fold, fitted)] = fit_folds(task, folds[:1])
    losses = fitted.curve[:, 2]
    assert balanced_loss(fitted.validation, task.labels[fold.validation]) == pytest.approx(losses.min())
    assert losses.argmin() < 24


@pytest.mark.parametrize("space", ["quick", "paper_hcf"])
def test_a_fold_resumed_after_every_step_equals_an_undisturbed_one(space):
    task, folds = make_task(
        ORIGAMI, shipped_values(space, ORIGAMI) | {"epochs": 3, "views": 2, "batch_size": 16}, seed=0
    )
    saved = {}
    checkpoints = Checkpoints(saved, saved.__setitem__)
    steps = -(-len(folds[0].training) // 16)
    assert steps > 1
    for _ in range(3 * steps):
        with pytest.raises(OutOfTime):
            list(fit_folds(task, folds[:1], checkpoints=checkpoints, deadline=0))
    [(_, resumed)], [(_, direct)] = fit_folds(task, folds[:1], "cpu", checkpoints, 0), fit_folds(task, folds[:1])
    np.testing.assert_equal((resumed.weights, resumed.curve), (direct.weights, direct.curve))


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"k": 4096}, "k = 4096 leaves no training sample"),
        ({"clustering": "dbscan", "eps": 1e-6}, "eps = 1e-06 leaves no training sample"),
        ({"clustering": "dbscan", "eps": 1e4}, "merges every sample into one cluster"),
    ],
)
def test_a_useless_clustering_is_refused_on_the_training_samples_alone(values, advice):
    task, [fold, *_] = make_task(ORIGAMI, values, seed=0)
    apart = np.repeat(np.eye(2) * 1e6, 9, axis=0)  # two clusters under any of these settings
    samples = [sample if n in fold.training else replace(sample, points=apart) for n, sample in enumerate(ORIGAMI)]
    graphs = build_graphs(samples, task.recipe.graphs, 0)
    assert graphs.sizes.max() == 2
    with pytest.raises(InputError, match=advice):
        next(fit_folds(replace(task, graphs=graphs), [fold]))


@pytest.mark.parametrize("noise", [1, 30])
def test_one_dense_spot_among_noise_is_a_clustering_to_learn_from(noise):
    random = np.random.default_rng(0)
    clouds = [np.vstack([random.normal(0, 15, (200, 2)), random.uniform(200, 3000, (noise, 2))]) for _ in ORIGAMI]
    samples = [replace(sample, points=points) for sample, points in zip(ORIGAMI, clouds, strict=True)]
    task, folds = make_task(samples, {"clustering": "dbscan", "eps": 30, "epochs": 1}, seed=0)
    assert (task.graphs.sizes == 1).all()
    assert np.isfinite(next(fit_folds(task, folds[:1]))[1].test).all()


def test_divergence_is_an_error_and_no_score():
    with pytest.raises(InputError, match="NaN"):
        cross_validate(ORIGAMI, {"learning_rate": 1e20, "epochs": 3}, seed=0)


def test_temperature_undoes_overconfidence_and_resists_a_tiny_perfect_set():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 3))
    labels = (log_softmax(logits) + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.1)
    assert 0.6 < fit_temperature(np.array([[3.0, 0], [0, 3]]), np.array([0, 1])) < 1


def test_the_unit_of_the_coordinates_does_not_matter():
    microns = [replace(sample, points=sample.points / 1024) for sample in ORIGAMI]
    in_nm, in_microns = (
        cross_validate(samples, {"epochs": 3, "inner_radius": 1 / unit, "outer_radius": 50 / unit}, 0).probabilities
        for samples, unit in ((ORIGAMI, 1), (microns, 1024))
    )
    np.testing.assert_allclose(in_nm, in_microns, atol=2e-3)


@pytest.mark.parametrize("model", ["multiscale", "invariant", "hcf"])
@pytest.mark.parametrize("difference", ["depth", "overlap"])
def test_z_and_channels_carry_what_the_plane_alone_does_not(difference, model):
    samples = list(simulate_cells(80, patients=80, localizations=600, difference=difference))
    flat = [replace(s, points=s.points[:, :2], channels=None, channel_names=()) for s in samples]
    values = {"model": model, "k": 24, "epochs": 15, "batch_size": 16, "depth": 2, "learning_rate": 0.01}
    assert cross_validate(samples, values, 0).scores.auroc > 0.9
    assert 0.25 < cross_validate(flat, values, 0).scores.auroc < 0.75


def test_quick_on_real_origami(real_data):
    samples = read_dataset(real_data / "origami").samples
    assert cross_validate(samples, shipped_values("quick", samples), 0).scores.balanced_accuracy >= 0.96


def test_degraded_graphs_are_drawn_for_training_alone_and_say_nothing_of_the_class():
    task, [fold, *_] = make_task(ORIGAMI[:40], {"views": 4, "degraded": 0.3}, seed=0)
    graphs, labels, chances = task.draws(fold.training)
    is_degraded = graphs >= len(task.graphs)
    samples = np.where(is_degraded, (graphs - len(task.graphs)) // 2, graphs // 4)
    assert set(samples) == set(fold.training)
    np.testing.assert_array_equal(labels, task.labels[samples])
    np.testing.assert_allclose(np.bincount(labels, chances * is_degraded), 0.3 / 7)
    np.testing.assert_allclose(np.bincount(labels, chances), 1 / 7)


@pytest.mark.slow
@pytest.mark.parametrize(("difference", "least"), [("rings", 0.9), ("offset", 0.9), ("density", 0.85)])
def test_quick_sees_the_nanoscale_and_a_true_difference_in_density(difference, least):
    """On cells as small as these, the graph branch alone scores under 0.8 for rings and offset."""
    samples = list(simulate_cells(60, patients=30, difference=difference, localizations=2500))
    assert cross_validate(samples, shipped_values("quick", samples), 0).scores.auroc > least


@pytest.mark.slow
def test_degraded_copies_make_the_model_hold_up_on_thinned_samples():
    samples, new = list(simulate_origami(140, seed=1)), list(simulate_origami(140, seed=2))
    thinned = [replace(sample, points=sample.points[::3]) for sample in new]
    accuracy = {}
    for share in (0, 0.3):
        classifier = ClusterNetClassifier({"degraded": share}, networks=1).fit(samples, [s.label for s in samples])
        accuracy[share] = classifier.score(thinned, [s.label for s in new])
    assert accuracy[0.3] > max(accuracy[0] + 0.1, 0.7)


def test_a_step_in_parts_is_the_same_step(monkeypatch):
    task, folds = make_task(ORIGAMI, shipped_values("quick", ORIGAMI) | {"epochs": 1, "views": 1}, seed=0)
    gradients, parts, gradient = [], [], FlatAdam.gradient
    monkeypatch.setattr(FlatAdam, "step", lambda _, own, rates: gradients.append(own))
    monkeypatch.setattr(FlatAdam, "gradient", lambda *given: (parts.append(1), gradient(*given))[1])
    list(fit_folds(task, folds[:1]))
    steps = len(gradients)
    monkeypatch.setattr("clusternet_ray.training.steps.MOST_NODES", 50)
    list(fit_folds(task, folds[:1]))
    assert len(parts) > 3 * steps
    torch.testing.assert_close(gradients[steps:], gradients[:steps], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("space", ["quick", "paper_hcf", "paper_lcf"])
def test_a_large_cohort_is_packed_batch_by_batch_with_the_same_result(space, monkeypatch):
    task, folds = make_task(ORIGAMI, shipped_values(space, ORIGAMI) | {"epochs": 1, "views": 2, "batch_size": 8}, 0)
    [(_, whole)] = fit_folds(task, folds[:1])
    sizes, create = [], Packed.__init__
    monkeypatch.setattr(
        Packed, "__init__", lambda self, *given: (create(self, *given), sizes.append(len(self.sizes)))[0]
    )
    monkeypatch.setattr("clusternet_ray.training.fit.MOST_PACKED_BYTES", 0)
    monkeypatch.setattr("clusternet_ray.training.fit.PREPARED_ROWS", 300)
    [(_, streamed)] = fit_folds(task, folds[:1])
    assert max(sizes) < len(task.graphs) / 2
    np.testing.assert_allclose(streamed.test, whole.test, atol=1e-4)


def test_streamed_batches_are_bounded_in_localizations_too():
    cells = list(simulate_cells(8, localizations=4000))
    task = Task.build(Recipe.from_values({"model": "lcf", "k": 8}), cells, np.arange(8) % 2, seed=0)
    streamed = Streamed(task.recipe.architecture.build(task.layout, 2).pack, task.graph_sets)
    points = [len(batch["points"].graph) for batch in streamed.batches(np.arange(8))]
    assert sum(points) == len(task.graphs.points) and max(points) < 2 * CPU_ROWS < sum(points)


@pytest.mark.parametrize("space", ["quick", "paper_hcf"])
def test_a_finished_job_frees_its_graphs_without_a_garbage_collection(space, monkeypatch):
    task, folds = make_task(ORIGAMI, shipped_values(space, ORIGAMI) | {"epochs": 1, "views": 1}, seed=0)
    list(fit_folds(task, folds[:1]))  # an import on first use can hold on to its callers
    alive, create = weakref.WeakSet(), Packed.__init__
    monkeypatch.setattr(Packed, "__init__", lambda self, *given: (alive.add(self), create(self, *given))[1])
    gc.disable()
    try:
        assert [len(alive) for _ in fit_folds(task, folds[:2])] == [1, 1] and not alive
    finally:
        gc.enable()

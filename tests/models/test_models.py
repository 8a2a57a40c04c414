import copy
from dataclasses import replace

import numpy as np
import plain_script
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference_levels import reference_levels
from torch_geometric.data import Batch

from clusternet_ray.graphs import build_graphs, cluster_labels
from clusternet_ray.models import locnet
from clusternet_ray.models.clusternet import MinMaxFeatures
from clusternet_ray.models.paper import CONVOLUTIONS
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.steps import Stepper

ORIGAMI = list(simulate_origami(7, seed=2))
EVERY_MODEL = [
    {"model": "multiscale"},
    {"model": "invariant"},
    {"model": "lcf"},
    *({"model": "hcf", "convolution": c} for c in CONVOLUTIONS),
]


def untrained(samples, **values):
    torch.manual_seed(0)
    recipe = Recipe.from_values(values)
    graphs = build_graphs(samples, recipe.graphs, 0)
    network = recipe.architecture.build(samples[0].layout, 7)
    network.fit_scaling(graphs)
    for parameter in network.parameters():  # fresh biases put self-loops right on the ReLU's kink
        parameter.data += 0.01 * torch.randn_like(parameter)
    return network.double(), graphs, recipe


def whole_batch(network, graphs, angles=None, spare=0):
    packed, numbers = network.pack(graphs), np.arange(len(graphs))
    rows = tuple(count + spare for count in packed.rows(numbers))
    return packed.gather(torch.from_numpy(numbers), rows, angles, padded=bool(spare))


def assert_same_gradients(ours, our_output, theirs, their_output):
    direction = torch.randn_like(our_output)
    found, expected = (
        torch.autograd.grad((output * direction).sum(), parameters, materialize_grads=True)
        for output, parameters in ((our_output, ours), (their_output, theirs))
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4 * max(g.abs().max() for g in expected))


@pytest.mark.parametrize("training", [True, False])
def test_clusternet_equals_stock_pyg_in_outputs_gradients_and_statistics(training):
    ours, graphs, recipe = untrained(ORIGAMI, model="hcf")
    theirs = plain_script.ClusterNet(7).double()
    assert sum(parameter.numel() for parameter in ours.parameters()) == 20_415
    for layer, conv in zip(ours.layers, theirs.convs, strict=True):
        conv.load_state_dict(layer.conv.state_dict())
    theirs.head.load_state_dict(ours.head.state_dict())
    theirs.low, theirs.span = ours.encoder.low, ours.encoder.span
    labels = [cluster_labels(sample, recipe.graphs.clustering, 0) for sample in ORIGAMI]
    batch = Batch.from_data_list([plain_script.build_graph(s.points, c) for s, c in zip(ORIGAMI, labels, strict=True)])

    found = ours.train(training)(whole_batch(ours, graphs)).log_softmax(1)
    expected = theirs.train(training)(batch.x.double(), batch.pos.double(), batch.edge_index, batch.batch)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert_same_gradients(list(ours.parameters()), found, list(theirs.parameters()), expected)
    for name, statistic in theirs.convs[3].named_buffers():
        if "running" in name:
            torch.testing.assert_close(ours.layers[3].conv.get_buffer(name), statistic, rtol=1e-4, atol=1e-5)


def test_locnet_equals_stock_pyg_in_outputs_and_gradients():
    network, graphs, _ = untrained(ORIGAMI[:2], model="lcf")
    ours, theirs, batch = network.encoder, plain_script.LocNet().double(), whole_batch(network, graphs)
    with torch.no_grad():
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.copy_(own)
    levels = reference_levels(batch["points"]["positions"].numpy(), graphs.point_counts)
    found, expected = ours(batch), theirs(levels, torch.repeat_interleave(torch.from_numpy(graphs.point_counts)))
    torch.testing.assert_close(found, expected)
    assert_same_gradients(list(ours.parameters()), found, list(theirs.parameters()), expected)


def test_locnet_in_chunks_has_the_gradients_of_its_own_outputs(monkeypatch):
    network, graphs, _ = untrained(ORIGAMI[:2], model="lcf")
    monkeypatch.setattr(locnet, "CHUNK_POINTS", 200)
    batch, weights = whole_batch(network.train(), graphs), list(network.parameters())
    recomputed = network(batch)
    monkeypatch.setattr(locnet, "checkpoint", lambda function, *parts, use_reentrant: function(*parts))
    assert_same_gradients(weights, recomputed, weights, network(batch))


def test_locnet_in_chunks_holds_less_and_predicts_the_same(monkeypatch):
    network, graphs, _ = untrained(ORIGAMI, model="lcf")

    def run():
        held = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: held.append(t.numel()) or t, lambda t: t):
            return network.eval()(whole_batch(network, graphs)), sum(held)

    whole, held_whole = run()
    monkeypatch.setattr(locnet, "CHUNK_POINTS", 500)
    chunked, held_chunked = run()
    torch.testing.assert_close(chunked, whole)
    assert held_chunked < held_whole / 10


@pytest.mark.parametrize("model", ["hcf", "invariant", "multiscale"])
def test_padding_changes_neither_outputs_nor_gradients_nor_statistics(model):
    plain, graphs, _ = untrained(ORIGAMI, model=model)
    padded, angles = copy.deepcopy(plain), torch.rand(7).double()
    expected, found = plain(whole_batch(plain, graphs, angles)), padded(whole_batch(padded, graphs, angles, spare=37))
    torch.testing.assert_close(found, expected)
    assert_same_gradients(list(padded.parameters()), found, list(plain.parameters()), expected)
    torch.testing.assert_close(padded.state_dict(), plain.state_dict())


@pytest.mark.parametrize("model", ["hcf", "invariant", "multiscale"])
def test_a_padded_step_never_reads_a_value_back_from_its_device(model):
    """A CUDA graph could not replay that. The meta device has no values, and so fails wherever one is asked for."""
    network, graphs, recipe = untrained(ORIGAMI, model=model)
    packed = network.float().to("meta").train().pack(graphs)
    stepper, rows = Stepper(network, packed, recipe.training), packed.rows(np.arange(7))
    draws, numbers = torch.empty(14, dtype=torch.long, device="meta"), torch.empty(10, device="meta")
    stepper._step(draws, numbers, tuple(count + 9 for count in rows), padded=True)
    assert stepper.optimizer.moments.is_meta


def test_training_rotates_about_z_and_never_mirrors():
    network, graphs, _ = untrained(list(simulate_cells(2, difference="depth", localizations=300)), model="hcf")
    batch = whole_batch(network, graphs, torch.tensor([torch.pi / 2] * 2, dtype=torch.float64))
    x, y, z = batch["edges"]["offsets"].T
    torch.testing.assert_close(batch.rotated("edges", "offsets"), torch.stack([-y, x, z], dim=1))


@pytest.mark.parametrize("samples", [ORIGAMI, list(simulate_cells(4, difference="depth"))], ids=["2D", "3D"])
@pytest.mark.parametrize("model", ["multiscale", "invariant"])
@given(st.integers(0, 2**32 - 1))
def test_our_models_ignore_rotation_translation_and_order_but_not_mirroring_or_size(samples, model, seed):
    network, _, recipe = untrained(samples, views=2, model=model)
    random = np.random.default_rng(seed)
    sample, angle = samples[random.integers(len(samples))], random.uniform(0, 7)
    dimensions = sample.layout.dimensions
    turn = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    moved = random.permutation(sample.points) @ turn[:dimensions, :dimensions] + random.normal(0, 1e4, dimensions)
    versions = [sample.points, moved, sample.points * [-1, 1, 1][:dimensions], sample.points * 2]
    graphs = build_graphs([replace(sample, points=points) for points in versions], recipe.graphs, 0)
    original, *others = network.logits(network.pack(graphs), graphs.graphs_of(np.arange(4)))
    turned, mirrored, doubled = (np.abs(other - original).max() for other in others)
    assert turned < 1e-4 < min(mirrored, doubled) / 10


@pytest.mark.parametrize("values", EVERY_MODEL, ids=str)
def test_samples_with_few_flat_or_no_clusters_train_and_predict_finitely(values):
    line, spot = np.c_[np.arange(30.0), np.zeros(30)], np.zeros((5, 2))
    odd = [Sample("odd", points, unit="nm") for points in (spot, np.vstack([spot, spot + 9]), line, line[:2])]
    network, graphs, _ = untrained(odd + ORIGAMI[:1], k=4, **values)
    assert graphs.sizes.tolist() == [1, 2, 4, 0, 4]
    for some in ([0], [0, 1, 2, 4]):
        output = network.train()(whole_batch(network, graphs.select(some)))
        gradients = torch.autograd.grad(output.sum(), list(network.parameters()), materialize_grads=True)
        assert all(gradient.isfinite().all() for gradient in gradients)
    probabilities = network.probabilities(network.pack(graphs), graphs.graphs_of(np.arange(5)))
    assert np.isfinite(probabilities).all()
    np.testing.assert_allclose(probabilities[3], 1 / 7)


@pytest.mark.parametrize("model", ["multiscale", "invariant", "hcf", "lcf"])
@pytest.mark.parametrize("difference", ["depth", "overlap"])
def test_every_model_sees_z_and_channels(model, difference):
    [cell] = simulate_cells(1, difference=difference, localizations=300)
    swapped = replace(cell, channels=1 - cell.channels) if cell.channel_names else None
    network, graphs, _ = untrained([cell, swapped or replace(cell, points=cell.points * [1, 1, -1])], model=model)
    first, second = network.logits(network.pack(graphs), graphs.graphs_of(np.arange(2)))
    assert np.abs(first - second).max() > 1e-5


def test_one_flat_cluster_does_not_squash_the_others_density():
    flat = Sample("flat", [[0, 0], [1e-3, 0], [2e-3, 0]], unit="nm")
    graphs = build_graphs([*ORIGAMI, flat], Recipe.from_values({"k": 1}).graphs, 0)
    scaling = MinMaxFeatures(8)
    scaling.fit(graphs.features)
    assert scaling.low[7] + scaling.span[7] == pytest.approx(graphs.features[:7, 7].max())

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csgraph

from clusternet_ray.explanations.shapley import ORDERINGS, Game, Orderings, OutOfWork, Topology, exact_rewards
from clusternet_ray.explanations.subgraphx import find_subgraph
from clusternet_ray.models import MODELS, Embedding, Network
from clusternet_ray.models.network import segment_sum
from clusternet_ray.samples import Sample


def hops(graph, nodes=None):
    adjacency = np.zeros((graph.sizes[0],) * 2)
    adjacency[graph.edges()] = 1
    return csgraph.shortest_path(adjacency if nodes is None else adjacency[np.ix_(nodes, nodes)])


def is_connected(graph, nodes):
    return np.isfinite(hops(graph, list(nodes))).all()


def plain_values(network, graph, keep):
    return network.probabilities(network.pack(graph.subgraphs(0, keep)), np.arange(len(keep))[:, None])[:, 0]


def random_masks(graph, count=20):
    return np.random.default_rng(0).random((count, graph.sizes[0])) < 0.5


class Planted(Network):
    """Class 0 grows likelier with each cluster whose first feature is 1."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(1, 2)
        self.head.load_state_dict({"weight": torch.tensor([[1.0], [0.0]]), "bias": torch.tensor([-3.0, 0.0])})

    def tables(self, graphs):
        return {"nodes": (graphs.sizes, {"mark": graphs.features[:, :1]})}

    def fit_scaling(self, graphs):
        pass

    def embed(self, batch):
        marks = batch["nodes"]["mark"]
        return Embedding(marks, marks, segment_sum(marks, batch["nodes"].graph, batch.size))


def plant(graph, node):
    marked = [node, *graph.neighbours[node, :3].tolist()]
    return replace(graph, features=np.isin(np.arange(graph.sizes[0]), marked)[:, None].astype(np.float32)), marked


@pytest.mark.parametrize("neighbours", [1, 2])
def test_exact_rewards_are_the_mean_gain_over_all_orderings(blobs, network_and_graph, neighbours):
    network, graph = network_and_graph(blobs(7, columns=7), neighbours=neighbours)
    subsets = list(itertools.product([False, True], repeat=7))
    value = dict(zip(subsets, plain_values(network, graph, np.array(subsets)), strict=True))
    expected = {}
    for nodes in (c for size in (1, 2, 3) for c in itertools.combinations(range(7), size) if is_connected(graph, c)):
        distance = hops(graph)[list(nodes)].min(axis=0)
        gains = []
        for ordering in itertools.permutations(["set", *np.flatnonzero((distance > 0) & (distance <= 3)).tolist()]):
            before = [d > 3 or node in ordering[: ordering.index("set")] for node, d in enumerate(distance)]
            gains.append(value[tuple(before | (distance == 0))] - value[tuple(before)])
        expected[frozenset(nodes)] = np.mean(gains)

    assert (hops(graph) > 3).any()
    assert exact_rewards(Game(network, graph, 0), Topology(graph), 3) == pytest.approx(expected, abs=1e-6)
    found = find_subgraph(network, graph, 0, size=3)
    assert (found.method, frozenset(found.nodes)) == ("exact", max(expected, key=expected.get))
    chosen = np.isin(np.arange(7), found.nodes)
    assert found.fidelity_plus == pytest.approx(value[(True,) * 7] - value[tuple(~chosen)], abs=1e-6)
    assert found.fidelity_minus == pytest.approx(value[(True,) * 7] - value[tuple(chosen)], abs=1e-6)


def test_sampled_rewards_average_to_the_exact_ones(blobs, network_and_graph):
    network, graph = network_and_graph(blobs(10, columns=10), neighbours=2)
    game, topology, random = Game(network, graph, 0), Topology(graph), np.random.default_rng(0)
    exact = exact_rewards(game, topology, 3)
    sampled = [Orderings(game, topology, random).rewards(list(exact), ORDERINGS) for _ in range(20)]
    assert np.mean(sampled, axis=0) == pytest.approx(list(exact.values()), abs=0.05 * np.ptp(list(exact.values())))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("round_scales", [False, True])
def test_removed_clusters_leave_no_trace(blobs, network_and_graph, model, round_scales):
    network, graph = network_and_graph(blobs(12), model)
    removed = np.isin(np.arange(12), [0, 5, 11])
    counts = [own for own in (1, graph.point_counts, graph.probe_counts) if own is not None]
    rows = {len(removed.repeat(own)): removed.repeat(own) for own in counts}
    altered = {}
    for name, array in graph.arrays().items():
        if array.dtype.kind == "f":
            altered[name] = array.copy()
            altered[name][rows[len(array)]] = 3 * array[rows[len(array)]] + (name != "anisotropy") * 1000
    keep = np.vstack([random_masks(graph) & ~removed, ~removed, np.ones(12, bool)])
    before, after = (Game(network, g, 0, round_scales).values(keep) for g in (graph, replace(graph, **altered)))
    assert after[:-1] == pytest.approx(before[:-1], abs=1e-6)
    assert after[-1] != pytest.approx(before[-1], abs=1e-6)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dimensions", [2, 3])
def test_values_are_the_networks_own(blobs, network_and_graph, model, dimensions):
    network, graph = network_and_graph(blobs(9, dimensions=dimensions), model)
    keep = np.vstack([random_masks(graph), np.eye(9, dtype=bool), np.zeros(9, bool)])
    assert Game(network, graph, 0).values(keep) == pytest.approx(plain_values(network, graph, keep), abs=2e-6)
    assert Game(network, graph, 0).values(keep[-1:]) == pytest.approx([1 / 3])


def test_no_set_is_evaluated_twice_or_beyond_the_limit(blobs, network_and_graph):
    network, graph = network_and_graph(blobs(12))
    game, keep = Game(network, graph, 0), np.unique(random_masks(graph), axis=0)
    game.limit = keep.sum()
    assert game.values(np.vstack([keep, keep])).tolist() == 2 * game.values(keep).tolist()
    with pytest.raises(OutOfWork):
        game.values(np.ones((1, 12), bool))
    assert game.work == keep.sum()


def test_locnet_is_shared_between_subgraphs(blobs, network_and_graph):
    network, graph = network_and_graph(blobs(11), "lcf")
    found = find_subgraph(network, graph, 0)
    assert found.method == "exact"
    assert found.work < len(graph.points) * 2**10 / 4


def test_a_budget_that_locnet_uses_up_is_reported(network_and_graph):
    sample = Sample("dense", np.random.default_rng(0).random((12_000, 2)))
    network, graph = network_and_graph(sample, "lcf", clustering="kmeans", k=20)
    found = find_subgraph(network, graph, 0, budget=45_000)
    assert found.starved and found.work <= 45_000


def test_random_subgraphs_show_when_any_set_would_do(blobs, network_and_graph):
    graph = network_and_graph(blobs(9))[1]
    alike = find_subgraph(Planted(), replace(graph, features=np.ones((9, 1), np.float32)), 0, size=4)
    assert alike.random_fidelity_plus == pytest.approx(alike.fidelity_plus)
    assert alike.random_fidelity_minus == pytest.approx(alike.fidelity_minus)
    special = find_subgraph(Planted(), plant(graph, 0)[0], 0, size=4)
    assert special.random_fidelity_plus < special.fidelity_plus - 0.05


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("size", "budget"), [(1, 20_000), (8, 1), (8, 3_000), (12, 20_000)])
def test_any_budget_gives_a_repeatable_connected_set(blobs, network_and_graph, model, size, budget):
    network, graph = network_and_graph(blobs(40), model, neighbours=2)
    found = find_subgraph(network, graph, 0, size, budget)
    assert (found.method, found.starved) == ("tree search", True)
    assert 1 <= len(found.nodes) <= size and is_connected(graph, found.nodes)
    assert found.work <= budget
    assert found == find_subgraph(network, graph, 0, size, budget)


@pytest.mark.parametrize(("count", "budget"), [(24, 100_000), (144, 500_000), (3000, 2_000_000)])
def test_the_tree_search_finds_planted_clusters(blobs, network_and_graph, count, budget):
    graph, marked = plant(network_and_graph(blobs(count))[1], count // 3)
    found = find_subgraph(Planted(), graph, 0, budget=budget)
    assert found.method == "tree search"
    assert set(marked) <= set(found.nodes) and is_connected(graph, found.nodes)
    assert found.fidelity_plus == pytest.approx(0.6836, abs=1e-3)


@pytest.mark.parametrize("count", [6, 40])
def test_the_smallest_component_can_win(blobs, network_and_graph, count):
    sample = blobs(count)
    island = blobs(4, seed=1).points + 50_000
    graph = network_and_graph(replace(sample, points=np.vstack([sample.points, island])), neighbours=3)[1]
    graph, marked = plant(graph, int(graph.centres[:, 0].argmax()))
    assert not is_connected(graph, range(count + 4))
    assert find_subgraph(Planted(), graph, 0, budget=200_000).nodes == tuple(sorted(marked))


def test_the_search_imports_no_heavy_library():
    code = "import sys, clusternet_ray.explanations.subgraphx; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "mlflow", "optuna", "polars", "matplotlib", "umap"} & set(loaded)

from importlib.util import find_spec

import numpy as np
import pytest
from dig_oracle import Dig

from clusternet_ray.explanations.shapley import Game, Topology, exact_rewards
from clusternet_ray.explanations.subgraphx import find_subgraph, tree_search
from clusternet_ray.models import MODELS

pytestmark = pytest.mark.skipif(not find_spec("dig"), reason="pip install --no-deps dive-into-graphs==1.1.0")


@pytest.mark.parametrize("model", MODELS)
def test_rewards_equal_digs(blobs, network_and_graph, model):
    network, graph = network_and_graph(blobs(9, columns=9), model, neighbours=2)  # long, so some nodes lie beyond
    ours, dig = exact_rewards(Game(network, graph, 1), Topology(graph), 4), Dig(network, graph, 1)
    expected = {nodes: dig.reward(nodes) for nodes in list(ours)[::3]}
    assert {nodes: ours[nodes] for nodes in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_both_searches_do_as_well_as_digs(blobs, network_and_graph, seed):
    network, graph = network_and_graph(blobs(9, seed), neighbours=3)
    topology = Topology(graph)
    theirs = Dig(network, graph, seed).search(6, exact_rewards=True)
    exact = exact_rewards(Game(network, graph, seed), topology, 9)
    met = tree_search(topology, [topology.nodes], lambda sets: np.array([exact[nodes] for nodes in sets]), 6)

    assert {nodes: exact[nodes] for nodes in theirs} == pytest.approx(theirs, abs=1e-6)
    assert max(reward for nodes, reward in met.items() if len(nodes) <= 6) >= max(theirs.values()) - 1e-6
    assert find_subgraph(network, graph, seed, 6).reward >= max(theirs.values()) - 1e-6

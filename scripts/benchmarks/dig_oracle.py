"""Runs DIG's SubgraphX, unchanged, on our networks: the oracle of the tests and the peer of the benchmark.

DIG is GPL-3 and no dependency of the package. Install it with `pip install --no-deps dive-into-graphs==1.1.0`.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from clusternet_ray.graphs import GraphSet
from clusternet_ray.models import Network

PAPER_SETTINGS = {"rollout": 100, "min_atoms": 5, "c_puct": 10.0, "expand_atoms": 14, "sample_num": 100}
LOCAL_RADIUS = 4  # DIG counts the set itself, so this is three hops


@cache
def load_dig() -> SimpleNamespace:
    """DIG's two SubgraphX modules, without its package, whose imports need libraries that no longer install."""
    spec = importlib.util.find_spec("dig")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("DIG is missing. Install it with: pip install --no-deps dive-into-graphs==1.1.0")
    package, rdkit = ModuleType("dig_method"), ModuleType("rdkit")
    package.__path__ = [str(Path(spec.origin).parent / "xgraph" / "method")]
    rdkit.__dict__["Chem"] = None  # only used to draw molecules
    sys.modules.update(dig_method=package, rdkit=rdkit)
    try:
        return SimpleNamespace(**{n: importlib.import_module(f"dig_method.{n}") for n in ("subgraphx", "shapley")})
    finally:
        del sys.modules["rdkit"]


class _Removing(nn.Module):
    """Our network as DIG calls it. Each node's one feature is 1, and DIG's `zero_filling` sets it to 0 to remove it."""

    def __init__(self, network: Network, graph: GraphSet) -> None:
        super().__init__()
        self.network, self.graph, self.evaluations = network, graph, 0

    def forward(self, x: Tensor | Data | None = None, edge_index: Tensor | None = None, data: Batch = None) -> Tensor:
        present = x if isinstance(x, Tensor) else (data if x is None else x).x
        keep = present.numpy().reshape(-1, self.graph.sizes[0]) > 0
        self.evaluations += len(keep)
        if not keep.any():
            return torch.zeros(len(keep), self.network.head.out_features)
        packed = self.network.pack(self.graph.subgraphs(0, keep))
        logits = self.network.logits(packed, np.arange(len(keep))[:, None])
        return torch.from_numpy(logits / self.network.temperature.item())


class Dig:
    """DIG on one graph and class."""

    def __init__(self, network: Network, graph: GraphSet, target: int) -> None:
        self.model, self.target, self.classes = _Removing(network, graph), target, network.head.out_features
        self.data = Data(x=torch.ones(int(graph.sizes[0]), 1), edge_index=torch.from_numpy(np.stack(graph.edges())))

    def reward(self, nodes: Iterable[int]) -> float:
        """The exact reward."""
        shapley = load_dig().shapley
        value = shapley.GnnNetsGC2valueFunc(self.model, self.target)
        return float(shapley.l_shapley(sorted(nodes), self.data, LOCAL_RADIUS, value))

    def search(self, size: int, exact_rewards: bool, **settings: Any) -> dict[frozenset[int], float]:
        """DIG's reward of every set of at most `size` nodes that its search meets. By default as in the paper."""
        explainer = load_dig().subgraphx.SubgraphX(
            self.model,
            self.classes,
            "cpu",
            num_hops=LOCAL_RADIUS,
            local_radius=LOCAL_RADIUS,
            reward_method="l_shapley" if exact_rewards else "mc_l_shapley",
            vis=False,
            **PAPER_SETTINGS | settings,
        )
        states, _ = explainer.explain(self.data.x, self.data.edge_index, self.target, max_nodes=size)
        return {frozenset(state["coalition"]): state["P"] for state in states if len(state["coalition"]) <= size}

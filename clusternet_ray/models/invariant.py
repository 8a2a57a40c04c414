"""The default network. It sees only what no rotation about the optical axis changes, and keeps handedness and size."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.features import is_magnitude
from clusternet_ray.graphs.spacing import SPACING_NAMES
from clusternet_ray.models.batches import Batch, Tables
from clusternet_ray.models.frames import edge_features, harmonic_orders, node_geometry
from clusternet_ray.models.network import Embedding, Network
from clusternet_ray.models.segments import segment_max, segment_sum
from clusternet_ray.samples import Layout
from clusternet_ray.settings import setting

LIMIT = 5.0  # standard deviations
SCALING_GRAPHS, SCALING_NODES = 200, 8_000  # ample for means and spreads


@dataclass(frozen=True)
class Invariant:
    depth: int = setting(2, "Graph layers.", 1, 16)
    width: int = setting(48, "Channels of every layer.", 4, 1024)
    spacing: bool = setting(True, "Add the distances between neighbouring localizations to each cluster's features.")
    shapes: bool = setting(True, "Tell each edge the shape of the sample and of both ends' surroundings.")

    with_points = False

    @property
    def with_spacing(self) -> bool:
        return self.spacing

    def build(self, layout: Layout, classes: int) -> Network:
        return InvariantNet(self, layout, classes)


class Standardise(nn.Module):
    """NaN stands for the logarithm of zero, and becomes the lowest value."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, rows: Tensor) -> None:
        mean = rows.double().nanmean(dim=0)
        spread = (rows - mean).square().nanmean(dim=0).sqrt()
        self.mean.copy_(mean.nan_to_num())
        self.scale.copy_(torch.where(spread > 1e-5 * mean.abs(), 1 / spread, 0))  # rounding noise is no signal

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).mul_(self.scale).nan_to_num_(-LIMIT).clamp_(-LIMIT, LIMIT)


class GatedLayer(nn.Module):
    """Each neighbour's state scales what the edge's geometry says."""

    def __init__(self, width: int, edge_features: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.own, self.gate, self.update = (nn.Linear(width, width) for _ in range(3))
        self.edge = nn.Linear(edge_features, width, bias=False)
        self.gate.bias.data.add_(1)

    def forward(self, x: Tensor, edges: Tensor, neighbours: Tensor) -> Tensor:
        """x: (nodes, width), edges: (nodes, neighbours, features), neighbours: (nodes, neighbours)."""
        state = self.norm(x)
        gates = self.gate(state).index_select(0, neighbours.flatten()).view(*neighbours.shape, -1)
        messages = (self.edge(edges) * gates).add_(self.own(state)[:, None]).relu_()
        return x + self.update(messages.sum(dim=1) / neighbours.shape[1])


class InvariantNet(Network):
    orders: Tensor
    accepts_padding = True

    def __init__(self, settings: Invariant, layout: Layout, classes: int) -> None:
        super().__init__()
        self.settings, self.magnitudes = settings, is_magnitude(layout)
        orders, self.shared = harmonic_orders(settings.shapes)
        self.register_buffer("orders", torch.tensor(orders), persistent=False)
        heights = layout.dimensions - 2
        inputs = len(self.magnitudes) + len(SPACING_NAMES) * settings.spacing + 5 + heights
        edges = 1 + heights + 2 * (len(orders) + self.shared)
        self.scale_nodes, self.scale_edges = Standardise(inputs), Standardise(edges)
        self.enter = nn.Linear(inputs, settings.width)
        self.layers = nn.ModuleList(GatedLayer(settings.width, edges) for _ in range(settings.depth))
        self.norm = nn.LayerNorm(settings.width)
        self.head = nn.Linear(2 * settings.width, classes)

    def tables(self, graphs: GraphSet) -> Tables:
        columns = node_geometry(graphs, self.settings.shapes)
        inputs = [np.where(self.magnitudes, _log(graphs.features), graphs.features)]
        if self.settings.spacing and graphs.spacing is not None:
            inputs.append(_log(graphs.spacing))
        columns["inputs"] = np.hstack([*inputs, columns.pop("place"), _log(columns.pop("gaps"))], dtype=np.float32)
        return {"nodes": (graphs.sizes, columns)}

    def fit_scaling(self, graphs: GraphSet) -> None:
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(graphs.sizes))
        enough = max(SCALING_GRAPHS, graphs.sizes[shuffled].cumsum().searchsorted(SCALING_NODES))
        some = replace(graphs, views=1).select(shuffled[:enough])
        packed, numbers = self.pack(some), np.arange(len(some))
        batch = packed.gather(torch.from_numpy(numbers), packed.rows(numbers))
        self.scale_nodes.fit(batch["nodes"]["inputs"])
        self.scale_edges.fit(self._edges(batch)[0].flatten(0, 1))

    def embed(self, batch: Batch) -> Embedding:
        nodes, (edges, neighbours) = batch["nodes"], self._edges(batch)
        inputs, edges = self.scale_nodes(nodes["inputs"]), self.scale_edges(edges)
        x = self.enter(inputs)
        for layer in self.layers:
            x = layer(x, edges, neighbours)
        x = self.norm(x)
        mean = segment_sum(x, nodes.graph, batch.size + 1)[:-1] / nodes.first.diff()[:, None]
        return Embedding(inputs, x, torch.cat([mean, segment_max(x, nodes.graph, batch.size + 1)[:-1]], dim=1))

    def _edges(self, batch: Batch) -> tuple[Tensor, Tensor]:
        nodes = batch["nodes"]
        neighbours = nodes.link("neighbours", nodes)
        return edge_features(nodes["harmonics"], nodes["heights"], neighbours, self.orders, self.shared), neighbours


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.where(values > 0, values, np.nan))

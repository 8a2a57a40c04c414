"""A graph network that sees only what no rotation about the optical axis changes, and keeps handedness and size.

A direction in the plane is a complex number, and a shape with m-fold symmetry is one that turns m times as fast: a
"harmonic" of order m. Multiplying it by the m-th power of an edge's inverse direction cancels the rotation. A mirror
image flips the sign of the imaginary parts, so handedness is kept.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.features import COUNT, SPACING_NAMES, is_magnitude
from clusternet_ray.models.batches import Batch, Tables
from clusternet_ray.models.network import Architecture, Embedding, Network, segment_max, segment_sum
from clusternet_ray.samples import Layout
from clusternet_ray.settings import setting

NEARNESS = 4  # a neighbour's weight in its cluster's surroundings falls with this power of its distance
SURROUNDINGS, OUTLINE = (1, 2, 3), (2, 3, 4)  # orders for the neighbours' directions, and for the whole sample

PLACE_FEATURES = 5  # in the plane: the columns of "place" and "gaps" in `node_geometry`
LIMIT = 5.0  # standard deviations
SCALING_GRAPHS, SCALING_NODES = 200, 8_000  # ample for means and spreads


def harmonic_orders(shapes: bool) -> tuple[list[int], int]:
    """The orders of a node's harmonics, and how many of them an edge also reads from its other end."""
    own = [1, 2]  # position, anisotropy
    if not shapes:
        return own, len(own)
    own += SURROUNDINGS
    return [*own, *OUTLINE], len(own)


def node_geometry(graphs: GraphSet, shapes: bool) -> dict[str, np.ndarray]:
    """Everything is measured anew from the graph's own nodes, so that a subgraph knows nothing of the rest."""
    counts = graphs.features[:, COUNT, None].astype(np.float64)
    share = counts / graphs.per_graph(np.add, counts)
    positions = graphs.centres - graphs.per_graph(np.add, share * graphs.centres)
    plane, anisotropy = (pairs[:, 0] + 1j * pairs[:, 1] for pairs in (positions, graphs.anisotropy))
    first = graphs.starts[graphs.owners, None]
    neighbours, present = _filled(graphs.neighbours, np.arange(len(plane)) - first[:, 0])
    lengths = np.sqrt(sum((axis[first + neighbours] - axis[:, None]) ** 2 for axis in positions.T))

    harmonics = [plane, anisotropy]
    if shapes:
        directions = _unit(plane[first + neighbours] - plane[:, None])
        weights = present * (lengths[:, :1] / np.maximum(lengths, 1e-30)) ** NEARNESS
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        harmonics += [np.einsum("nk,nk->n", weights, directions**order) for order in SURROUNDINGS]
        reach = share[:, 0] * np.abs(plane)
        reach /= np.maximum(graphs.per_graph(np.add, reach), 1e-30)
        harmonics += [graphs.per_graph(np.add, reach * _unit(plane) ** order) for order in OUTLINE]
    radial = anisotropy * _unit(plane).conj() ** 2
    return {
        "neighbours": neighbours,
        "harmonics": np.stack(harmonics, axis=1).astype(np.complex64).view(np.float32),
        "heights": positions[:, 2:],
        "place": np.column_stack([np.abs(plane), radial.real, radial.imag, positions[:, 2:]]),
        "gaps": np.column_stack([lengths[:, 0], lengths.mean(axis=1)]),
    }


def edge_features(harmonics: Tensor, heights: Tensor, neighbours: Tensor, orders: Tensor, shared: int) -> Tensor:
    """(nodes, neighbours, features): the edge's length and rise, and the harmonics of both ends in its frame."""
    own = torch.view_as_complex(harmonics.view(len(harmonics), -1, 2))
    other = own[:, :shared].index_select(0, neighbours.flatten()).view(*neighbours.shape, shared)
    offset = other[..., 0] - own[:, None, 0]
    length = (offset.real.square() + offset.imag.square()).sqrt()
    back = (offset.conj() * length.clamp(min=1e-30).reciprocal())[..., None]
    twice = back * back
    turns = torch.cat([back, twice, twice * back, twice * twice], dim=2).index_select(2, orders - 1)
    turned = torch.view_as_real(torch.cat([own[:, None] * turns, other * turns[..., :shared]], dim=2)).flatten(2)
    return torch.cat([length[..., None], heights[neighbours] - heights[:, None], turned], dim=2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors * (1 / np.maximum(np.abs(vectors), 1e-30))


def _filled(neighbours: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Missing neighbours are replaced by those present, in turn, or by the node itself. Also: which are no repeats."""
    counts, slots = (neighbours >= 0).sum(axis=1, keepdims=True), np.arange(neighbours.shape[1])
    rows = np.flatnonzero(counts < len(slots))
    order = np.argsort(neighbours[rows] < 0, axis=1, kind="stable")
    repeated = np.take_along_axis(order, slots % counts[rows].clip(min=1), axis=1)
    filled = neighbours.copy()
    filled[rows] = np.where(counts[rows] > 0, neighbours[rows[:, None], repeated], own[rows, None])
    return filled, slots < counts


@dataclass(frozen=True)
class Invariant(Architecture):
    title = "a graph network of clusternet-ray's own design that is invariant to rotation about the optical axis"

    depth: int = setting(2, "Graph layers.", 1, 16)
    width: int = setting(48, "Channels of every layer.", 4, 1024)
    spacing: bool = setting(True, "Add the distances between neighbouring localizations to each cluster's features.")
    shapes: bool = setting(True, "Add features for the sample's outline and the directions of nearby clusters.")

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
        inputs = len(self.magnitudes) + PLACE_FEATURES + heights
        if settings.spacing:
            inputs += len(SPACING_NAMES)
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
        some = graphs.take(shuffled[:enough])
        packed, numbers = self.pack(some), np.arange(len(some))
        batch = packed.gather(torch.from_numpy(numbers), packed.rows(numbers))
        self.scale_nodes.fit(batch["nodes"]["inputs"])
        self.scale_edges.fit(self._edges(batch)[0].flatten(0, 1))

    def embed(self, batch: Batch) -> Embedding:
        nodes = batch["nodes"]
        edges, neighbours = self._edges(batch)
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

"""The paper's ClusterNet: graph convolutions over clusters, a maximum over each graph, and a linear layer."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MLP, GINConv, PointNetConv, TransformerConv

from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.features import DENSITY
from clusternet_ray.models.batches import Batch, Tables
from clusternet_ray.models.network import Embedding, Network, segment_max
from clusternet_ray.models.point_transformer import Edges, PointTransformer

DENSITY_QUANTILE = 0.99  # a few nearly flat clusters would otherwise squash every other density to zero


class MinMaxFeatures(nn.Module):
    """The handcrafted features, scaled to [0, 1] by the training set's range."""

    low: Tensor
    span: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.zeros(features))
        self.register_buffer("span", torch.ones(features))

    def fit(self, features: np.ndarray) -> None:
        low, high = features.min(axis=0), features.max(axis=0)
        high[DENSITY] = np.quantile(features[:, DENSITY], DENSITY_QUANTILE, method="lower")
        self.low.copy_(torch.from_numpy(low))
        self.span.copy_(torch.from_numpy(np.where(high > low, high - low, np.inf)))

    def forward(self, batch: Batch) -> Tensor:
        return ((batch["nodes"]["features"] - self.low) / self.span).clamp(0, 1)


class ClusterNet(Network):
    def __init__(
        self, encoder: nn.Module, convolution: str, widths: list[int], hidden: int, dimensions: int, classes: int
    ) -> None:
        """`encoder` gives each of a batch's clusters `widths[0]` features."""
        super().__init__()
        self.encoder = encoder
        self.layers = nn.ModuleList(_layer(convolution, *pair, hidden, dimensions) for pair in pairwise(widths))
        self.head = nn.Linear(widths[-1], classes)
        self.accepts_padding = convolution == "point_transformer" and isinstance(encoder, MinMaxFeatures)

    def tables(self, graphs: GraphSet) -> Tables:
        low = graphs.per_graph(np.minimum, graphs.bounds[:, 0])
        side = (graphs.per_graph(np.maximum, graphs.bounds[:, 1]) - low).max(axis=1, keepdims=True)
        scale = 2 / np.where(side > 0, side, 1)
        positions = (graphs.centres - low) * scale - 1
        source, target = graphs.edges()
        owners = graphs.owners[target]
        ends = (np.stack([source, target], axis=1) - graphs.starts[owners, None]).astype(np.int32)
        nodes = {"features": graphs.features, "positions": positions}
        edges = {"ends": ends, "offsets": positions.take(target, axis=0) - positions.take(source, axis=0)}
        tables = {"nodes": (graphs.sizes, nodes), "edges": (np.bincount(owners, minlength=len(graphs)), edges)}
        if graphs.points is not None and graphs.point_counts is not None and graphs.point_neighbours is not None:
            nodes["point_counts"] = graphs.point_counts
            node = np.repeat(np.arange(len(low)), graphs.point_counts)
            points = {"positions": (graphs.points - low[node]) * scale[node] - 1, "neighbours": graphs.point_neighbours}
            tables["points"] = (np.bincount(graphs.owners[node], minlength=len(graphs)), points)
        return tables

    def fit_scaling(self, graphs: GraphSet) -> None:
        if isinstance(self.encoder, MinMaxFeatures):
            self.encoder.fit(graphs.features)

    def embed(self, batch: Batch) -> Embedding:
        nodes, valid = batch["nodes"], batch["edges"].valid
        source, target = batch["edges"].link("ends", nodes).T.contiguous()
        offsets = batch.rotated("edges", "offsets")
        shares = None if valid is None else valid.to(offsets.dtype) / valid.sum()
        edges = Edges(len(nodes.graph), source, target, offsets, shares)
        x = inputs = self.encoder(batch)
        for layer in self.layers:
            x = layer(x, edges) if isinstance(layer, PointTransformer) else _stock(layer, x, edges, batch)
        return Embedding(inputs, x, segment_max(x, nodes.graph, batch.size + 1)[:-1])


def _layer(convolution: str, inputs: int, outputs: int, hidden: int, dimensions: int) -> nn.Module:
    def mlp(first: int) -> MLP:
        return MLP([first, hidden, outputs], plain_last=False, norm_kwargs={"allow_single_element": True})

    if convolution == "pointnet":
        return PointNetConv(mlp(inputs + dimensions), add_self_loops=False)
    if convolution == "gin":
        return GINConv(mlp(inputs), eps=-1.0)  # the edges already hold each node itself
    if convolution == "transformer":
        return TransformerConv(inputs, outputs, edge_dim=dimensions)
    return PointTransformer(inputs, outputs, hidden, dimensions, "add")


def _stock(layer: nn.Module, x: Tensor, edges: Edges, batch: Batch) -> Tensor:
    edge_index = torch.stack([edges.source, edges.target])
    if isinstance(layer, PointNetConv):
        return layer(x, batch.rotated("nodes", "positions"), edge_index)
    if isinstance(layer, TransformerConv):
        return layer(x, edge_index, edges.offsets).relu()
    return layer(x, edge_index)

"""PyG's PointTransformerConv with the paper's MLPs, in fewer passes over the edges and with padding."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MLP, PointTransformerConv

from clusternet_ray.models.network import segment_max, segment_sum

# Attention logits leave a ReLU, so capping them keeps exp finite without softmax's pass for the maximum.
MAX_LOGIT = 60.0

Norm = Any  # nn.BatchNorm1d, whose buffers are typed as optional


@dataclass(frozen=True)
class Edges:
    """Directed edges sorted by target, one from each node to itself included."""

    nodes: int
    source: Tensor  # (edges,)
    target: Tensor  # (edges,)
    offsets: Tensor  # (edges, dimensions) target's position minus source's
    shares: Tensor | None = None  # (edges,) weight in batch statistics: equal for real edges, zero for padding

    @cached_property
    def weights(self) -> Tensor:
        """`shares`, also where there is no padding."""
        if self.shares is not None:
            return self.shares
        return self.offsets.new_full((len(self.offsets),), 1 / len(self.offsets))

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The offsets' mean, the offsets from that mean, and their covariance."""
        mean = self.weights @ self.offsets
        centred = self.offsets - mean
        return mean, centred, (centred.T * self.weights) @ centred

    @cached_property
    def unbias(self) -> Tensor:
        """n / (n - 1), which batch norm's running variance is corrected by."""
        return 1 / (1 - self.weights[0].clamp(max=0.5))


class PointTransformer(nn.Module):
    def __init__(self, inputs: int, outputs: int, hidden: int, dimensions: int, aggregation: str) -> None:
        super().__init__()
        position = MLP([dimensions, hidden, outputs], plain_last=False)
        attention = MLP([outputs, hidden, outputs], plain_last=False)
        self.conv = PointTransformerConv(inputs, outputs, position, attention, aggr=aggregation)
        self.aggregate = segment_max if aggregation == "max" else segment_sum
        self.stages = [
            (linear, norm.module)
            for mlp in (position, attention)
            for linear, norm in zip(mlp.lins, mlp.norms, strict=True)
        ]

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        """(nodes, inputs) to (nodes, outputs)."""
        position_in, position_out, attention_in, attention_out = self.stages
        own = self.conv.lin_dst(x).index_select(0, edges.target)
        other = self.conv.lin_src(x).index_select(0, edges.source)
        values = self.conv.lin(x).index_select(0, edges.source)

        position = _normed_offsets(*position_in, edges).relu_()
        delta = _normed(position, *position_out, edges).relu_()
        attention = _normed(own.sub_(other).add_(delta), *attention_in, edges).relu_()
        logits = nn.functional.hardtanh(_normed(attention, *attention_out, edges), 0, MAX_LOGIT)
        weights = logits.mul_(math.log2(math.e)).exp2_()  # exp is slow on some processors
        totals = segment_sum(weights, edges.target, edges.nodes).clamp(min=0.5)  # only padding has less than one
        return self.aggregate(values.add_(delta) * weights, edges.target, edges.nodes) / totals


def _normed(x: Tensor, linear: nn.Linear, norm: Norm, edges: Edges) -> Tensor:
    """A linear layer and its batch norm, over the edges that are not padding."""
    if not norm.training:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return torch.addmm(norm.bias + (linear.bias - norm.running_mean) * scale, x, linear.weight.T * scale)
    z = nn.functional.linear(x, linear.weight, linear.bias)
    if edges.shares is None and len(z) > 1:
        statistics = norm.running_mean, norm.running_var
        return nn.functional.batch_norm(z, *statistics, norm.weight, norm.bias, True, norm.momentum, norm.eps)
    mean = edges.weights @ z
    centred = z - mean
    return torch.addcmul(norm.bias, centred, _batch_scale(norm, mean, edges.weights @ centred.square(), edges))


def _normed_offsets(linear: nn.Linear, norm: Norm, edges: Edges) -> Tensor:
    """`_normed` of the offsets, whose two or three columns have statistics that are cheaper to map than to measure."""
    if not norm.training:
        return _normed(edges.offsets, linear, norm, edges)
    mean, centred, covariance = edges.moments
    weight = linear.weight.T
    variance = ((covariance @ weight) * weight).sum(dim=0)
    scale = _batch_scale(norm, mean @ weight + linear.bias, variance, edges)
    return torch.addmm(norm.bias, centred, weight * scale)


def _batch_scale(norm: Norm, mean: Tensor, variance: Tensor, edges: Edges) -> Tensor:
    """Update the running statistics, and give the factor for this batch's centred values."""
    if len(edges.source) > 1:
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() * edges.unbias, norm.momentum)
    return norm.weight * (variance + norm.eps).rsqrt()

"""PyG's PointTransformerConv with the paper's MLPs, in fewer passes over the edges and with padding."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MLP, PointTransformerConv

from clusternet_ray.models.edges import Edges
from clusternet_ray.models.normed_linear import (
    Tape,
    normed,
    normed_backward,
    normed_offsets,
    normed_offsets_backward,
    take,
)
from clusternet_ray.models.segments import segment_sum

# Attention logits leave a ReLU, so capping them keeps exp finite without softmax's pass for the maximum.
MAX_LOGIT = 60.0


class PointTransformer(nn.Module):
    def __init__(self, inputs: int, outputs: int, hidden: int, dimensions: int, aggregation: str) -> None:
        super().__init__()
        position = MLP([dimensions, hidden, outputs], plain_last=False)
        attention = MLP([outputs, hidden, outputs], plain_last=False)
        self.conv = conv = PointTransformerConv(inputs, outputs, position, attention, aggr=aggregation)
        self.takes_maximum = aggregation == "max"
        self.projections = [conv.lin_dst, conv.lin_src, conv.lin]
        self.stages = [(a, b.module) for mlp in (position, attention) for a, b in zip(mlp.lins, mlp.norms, strict=True)]

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        """(nodes, inputs) to (nodes, outputs)."""
        if not self.training:
            return self.attend(x, edges, [])
        weights = [projection.weight for projection in self.projections]
        weights += [weight for linear, norm in self.stages for weight in (linear.weight, norm.weight, norm.bias)]
        return _Trained.apply(self, edges, x, *weights)

    def attend(self, x: Tensor, edges: Edges, tape: Tape) -> Tensor:
        (position_in, position_out, attention_in, attention_out), source = self.stages, edges.source
        projections = [projection.weight for projection in self.projections]
        own, other, values = (nn.functional.linear(x, weight) for weight in projections)
        position = normed_offsets(*position_in, edges, tape).relu_()
        delta = normed(position, *position_out, edges, tape).relu_()
        difference = own.index_select(0, edges.target).sub_(other.index_select(0, source)).add_(delta)
        attention = normed(difference, *attention_in, edges, tape).relu_()
        logits = normed(attention, *attention_out, edges, tape).clamp_(0, MAX_LOGIT)
        weights = logits.mul_(math.log2(math.e)).exp2_()  # exp is slow on some processors
        totals = edges.by_target.sum(weights).clamp_(min=0.5)  # only padding nodes have less than one
        weighted = values.index_select(0, source).add_(delta).mul_(weights)
        if self.takes_maximum:
            assert edges.shares is None  # a padding node would have no winner
            output, winners = edges.by_target.max(weighted)
            tape.append(winners)
        else:
            output = edges.by_target.sum(weighted)
        tape += x, *projections, position, delta, attention, weights, weighted, totals, output.div_(totals)
        return output

    def gradients(self, gradient: Tensor, edges: Edges, tape: Tape) -> list[Tensor]:
        """Those of x and of the weights that `forward` lists, by going through `attend` backwards."""
        x, *projections, position, delta, attention, weights, weighted, totals, output = take(tape, 11)
        source, target, gradient = edges.source, edges.target, gradient / totals
        if self.takes_maximum:
            spread = torch.zeros_like(weights).scatter_(0, tape.pop(), gradient)
        else:
            spread = gradient.index_select(0, target)
        for_logits = gradient.mul_(output).neg_().index_select(0, target).mul_(weights).addcmul_(spread, weighted)
        for_messages = spread.mul_(weights)
        for_attention, *attention_out = normed_backward(_where_above(1, weights, for_logits), edges, tape)
        for_difference, *attention_in = normed_backward(_where_above(0, attention, for_attention), edges, tape)
        for_own, for_other = edges.by_target.sum(for_difference), segment_sum(for_difference, source, edges.nodes)
        for_nodes = torch.cat([for_own, for_other.neg_(), segment_sum(for_messages, source, edges.nodes)], dim=1)
        for_delta = for_difference.add_(for_messages)
        for_position, *position_out = normed_backward(_where_above(0, delta, for_delta), edges, tape)
        position_in = normed_offsets_backward(_where_above(0, position, for_position), edges, tape)
        for_x, for_projections = for_nodes.mm(torch.cat(projections)), for_nodes.t().mm(x).chunk(3)
        return [for_x, *for_projections, *position_in, *position_out, *attention_in, *attention_out]


def _where_above(floor: float, output: Tensor, gradient: Tensor) -> Tensor:
    """A ReLU's gradient, in place."""
    return torch.ops.aten.threshold_backward.grad_input(gradient, output, floor, grad_input=gradient)


class _Trained(torch.autograd.Function):
    """Written out, the gradient takes half the operations that autograd would make, and most of them in place."""

    @staticmethod
    def forward(ctx: Any, layer: PointTransformer, edges: Edges, x: Tensor, *_: Tensor) -> Tensor:
        ctx.layer, ctx.edges, tape = layer, edges, Tape()
        output = layer.attend(x, edges, tape)
        ctx.save_for_backward(*tape)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.layer.gradients(gradient, ctx.edges, list(ctx.saved_tensors))

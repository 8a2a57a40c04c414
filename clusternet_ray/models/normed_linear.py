"""A linear layer and its batch norm over edges, forwards and backwards.

The forward functions put what their gradient needs on a tape, and the backward ones take it off again. They give the
gradients of the input, the weight, and the norm's weight and bias. The norm cancels the linear layer's own bias.
"""

from typing import Any

import torch
from torch import Tensor, nn

from clusternet_ray.models.edges import Edges

Tape = list[Tensor]
Norm = Any  # nn.BatchNorm1d, whose buffers are typed as optional


def normed(x: Tensor, linear: nn.Linear, norm: Norm, edges: Edges, tape: Tape) -> Tensor:
    weight, scale = linear.weight, norm.weight
    if not norm.training:
        scale = scale * (norm.running_var + norm.eps).rsqrt()
        return torch.addmm(norm.bias + (linear.bias - norm.running_mean) * scale, x, weight.T * scale)
    z = nn.functional.linear(x, weight, linear.bias)
    if edges.shares is None:
        mean, var = (norm.running_mean, norm.running_var) if z.shape[0] > 1 else (None, None)  # one row has none
        output, mean, inverse = torch.native_batch_norm(z, scale, norm.bias, mean, var, True, norm.momentum, norm.eps)
    else:
        mean = edges.shares @ z
        inverse = _observe(norm, mean, edges.shares @ z.sub_(mean).square(), edges)
        output = torch.addcmul(norm.bias, z.mul_(inverse), scale)
    tape += x, weight, scale, z, mean, inverse
    return output


def normed_backward(gradient: Tensor, edges: Edges, tape: Tape) -> list[Tensor]:
    x, weight, scale, z, mean, inverse = take(tape, 6)
    if edges.shares is None:
        for_z, for_scale, for_shift = torch.ops.aten.native_batch_norm_backward.default(
            gradient, z, scale, None, None, mean, inverse, True, 0.0, (True, True, True)
        )
    else:
        for_scale, for_shift = (gradient * z).sum(dim=0), gradient.sum(dim=0)
        common = torch.addcmul(for_shift, z, for_scale)
        for_z = gradient.addcmul_(edges.shares[:, None], common, value=-1).mul_(scale * inverse)
    return [for_z.mm(weight), for_z.t().mm(x), for_scale, for_shift]


def normed_offsets(linear: nn.Linear, norm: Norm, edges: Edges, tape: Tape) -> Tensor:
    """`normed` of the offsets, whose two or three columns have statistics that are cheaper to map than to measure."""
    if not norm.training:
        return normed(edges.offsets, linear, norm, edges, tape)
    weight, (mean, covariance) = linear.weight.t(), edges.moments
    spread = covariance.mm(weight)
    inverse = _observe(norm, torch.addmv(linear.bias, linear.weight, mean), (spread * weight).sum(dim=0), edges)
    scale = norm.weight * inverse
    tape += weight, scale, spread, inverse
    return edges.centred.mm(torch.vstack([weight * scale, norm.bias]))


def normed_offsets_backward(gradient: Tensor, edges: Edges, tape: Tape) -> list[Tensor]:
    weight, scale, spread, inverse = take(tape, 4)
    both = edges.centred.t().mm(gradient)  # this way round is six times faster
    folded, for_shift = both[:-1], both[-1]
    for_scale = (folded * weight).sum(dim=0).mul_(inverse)
    return [folded.addcmul_(spread, for_scale * inverse, value=-1).mul_(scale).t(), for_scale, for_shift]


def take(tape: Tape, count: int) -> Tape:
    taken, tape[-count:] = tape[-count:], []
    return taken


def _observe(norm: Norm, mean: Tensor, variance: Tensor, edges: Edges) -> Tensor:
    """Update the running statistics, and give the batch's inverse standard deviation."""
    if edges.source.shape[0] > 1:
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * edges.unbias, norm.momentum)
    return variance.add_(norm.eps).rsqrt_()

"""Sums and maxima over groups of rows."""

import torch
from torch import Tensor, nn


def segment_sum(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """Sum (rows, channels) values, in any order, into (count, channels)."""
    return values.new_zeros(count, values.shape[1]).index_add_(0, segment, values)


def segment_max(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """For rows sorted by segment, and zero for an empty one. An embedding bag is faster at this than scattering."""
    rows = torch.arange(len(segment), device=segment.device)
    starts = torch.searchsorted(segment, torch.arange(count, device=segment.device))
    return nn.functional.embedding_bag(rows, values, starts, mode="max")

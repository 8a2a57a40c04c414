"""Sums and maxima over groups of rows."""

import torch
from torch import Tensor

SUM_MODE, MAXIMUM_MODE = 0, 2  # of torch.embedding_bag


class Segments:
    """Rows sorted by segment. Embedding bags reduce them several times faster than scattering does."""

    def __init__(self, segment: Tensor, count: int) -> None:
        self._rows = torch.arange(len(segment), device=segment.device)
        self._starts = torch.searchsorted(segment, torch.arange(count, device=segment.device))

    def sum(self, values: Tensor) -> Tensor:
        return torch.embedding_bag(values, self._rows, self._starts, False, SUM_MODE)[0]

    def max(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The (count, channels) maxima, zero for an empty segment, and the row of each."""
        maxima, _, _, winners = torch.embedding_bag(values, self._rows, self._starts, False, MAXIMUM_MODE)
        return maxima, winners


def segment_sum(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """Sum (rows, channels) values, in any order, into (count, channels)."""
    return values.new_zeros(count, values.shape[1]).index_add_(0, segment, values)


def segment_max(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """For rows sorted by segment."""
    return Segments(segment, count).max(values)[0]

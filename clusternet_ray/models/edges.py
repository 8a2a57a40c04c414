"""A batch's edges, and what all layers share about them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from clusternet_ray.models.segments import Segments


@dataclass(frozen=True)
class Edges:
    """Directed edges sorted by target, one from each node to itself included."""

    nodes: int
    source: Tensor  # (edges,)
    target: Tensor  # (edges,)
    offsets: Tensor  # (edges, dimensions) target's position minus source's
    shares: Tensor | None = None  # (edges,) weight in batch statistics: equal for real edges, zero for padding

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The offsets' mean and covariance."""
        shares = (
            self.offsets.new_full((len(self.offsets),), 1 / len(self.offsets)) if self.shares is None else self.shares
        )
        centred = self.offsets - (mean := shares @ self.offsets)
        return mean, (centred.T * shares) @ centred

    @cached_property
    def centred(self) -> Tensor:
        """(edges, dimensions + 1) the offsets from their mean, and a one that stands for a layer's bias."""
        return torch.nn.functional.pad(self.offsets - self.moments[0], (0, 1), value=1)

    @cached_property
    def unbias(self) -> Tensor | float:
        """n / (n - 1), which batch norm's running variance is corrected by."""
        return 1 / (1 - (1 / len(self.source) if self.shares is None else self.shares[0].clamp(max=0.5)))

    @cached_property
    def by_target(self) -> Segments:
        return Segments(self.target, self.nodes)

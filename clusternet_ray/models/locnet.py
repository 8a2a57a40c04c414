"""LocNet: a Point Transformer over each cluster's own localizations."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from clusternet_ray.models.batches import Batch
from clusternet_ray.models.network import segment_max, segment_sum
from clusternet_ray.models.point_transformer import Edges, PointTransformer

WIDTHS = (16, 32, 64)
HIDDEN = 64
OUTPUTS = 8
CHUNK_POINTS = 100_000  # about 3 GB of activations


class Block(nn.Module):
    def __init__(self, width: int, dimensions: int) -> None:
        super().__init__()
        self.before = nn.Linear(width, width)
        self.transformer = PointTransformer(width, width, HIDDEN, dimensions, "max")
        self.after = nn.Linear(width, width)

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        return self.after(self.transformer(self.before(x).relu(), edges)).relu()


class LocNet(nn.Module):
    def __init__(self, dimensions: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.start = nn.Parameter(torch.randn(WIDTHS[0]))
        self.blocks = nn.ModuleList(Block(width, dimensions) for width in WIDTHS)
        self.downs = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(WIDTHS))
        self.out = nn.Sequential(nn.Linear(WIDTHS[-1], 128), nn.ReLU(), nn.Linear(128, OUTPUTS), nn.Sigmoid())

    def forward(self, batch: Batch) -> Tensor:
        """(clusters, OUTPUTS) learned features, followed by each cluster's channel shares if there are any."""
        counts, features = batch["nodes"]["point_counts"], batch["nodes"]["features"]
        # Clusters do not see each other here, so a large batch goes through in chunks that are recomputed for the
        # backward pass. Each chunk is then a batch of its own to batch norm.
        chunks = -(-len(batch["points"].graph) // CHUNK_POINTS)
        chunk_of = (counts.cumsum(0) - 1) * chunks // len(batch["points"].graph)
        count_parts = counts.split(chunk_of.unique_consecutive(return_counts=True)[1].tolist())
        sizes = [int(part.sum()) for part in count_parts]
        positions, neighbours = batch.rotated("points", "positions"), batch["points"]["neighbours"]
        parts = zip(count_parts, positions.split(sizes), neighbours.split(sizes), strict=True)
        recompute = chunks > 1 and torch.is_grad_enabled()
        learned = [checkpoint(self.encode, *p, use_reentrant=False) if recompute else self.encode(*p) for p in parts]
        return torch.cat([torch.cat(learned), features[:, features.shape[1] - self.channels :]], dim=1)

    def encode(self, counts: Tensor, positions: Tensor, neighbours: Tensor) -> Tensor:
        """Clusters of `counts` points in farthest-point order, see `graphs.point_levels`, to (clusters, OUTPUTS)."""
        x = self.start.expand(len(positions), -1)
        for level, block in enumerate(self.blocks):
            cluster = torch.repeat_interleave(counts, output_size=len(x))
            rows = torch.arange(len(x), device=x.device)
            first = (counts.cumsum(0) - counts)[cluster]
            places = torch.cat([(rows - first)[:, None], neighbours[:, level]], dim=1)
            target, slot = (places >= 0).nonzero().T.contiguous()
            source = first[target] + places[target, slot]
            offsets = positions.index_select(0, target) - positions.index_select(0, source)
            x = block(x, Edges(len(x), source, target, offsets))
            if level == len(self.downs):
                break
            x = _instance_norm(self.downs[level](x), cluster, counts).relu()
            counts = (counts + 1) // 2
            kept = rows - first < counts[cluster]
            # A kept point's six nearest in the finer level are itself and its five neighbours there.
            pooled = kept[target]
            x = segment_max(x.index_select(0, source[pooled]), (kept.cumsum(0) - 1)[target[pooled]], int(counts.sum()))
            positions, neighbours = positions[kept], neighbours[kept]
        return self.out(segment_max(x, cluster, len(counts)))


def _instance_norm(x: Tensor, cluster: Tensor, counts: Tensor) -> Tensor:
    x = x - (segment_sum(x, cluster, len(counts)) / counts[:, None]).index_select(0, cluster)
    variance = segment_sum(x.square(), cluster, len(counts)) / counts[:, None]
    return x * (variance + 1e-5).rsqrt().index_select(0, cluster)

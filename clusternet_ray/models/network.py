"""What training, prediction and explanation need from any model, and the pooling that models share."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.probes import Probes
from clusternet_ray.models.batches import Batch, Batcher, Packed, Tables
from clusternet_ray.samples import Layout

PIECE_NODES = 30_000


class Embedding(NamedTuple):
    inputs: Tensor  # (nodes, ·) what enters the graph layers: scaled handcrafted features, or LocNet's
    clusters: Tensor  # (nodes, ·) after the last graph layer
    graphs: Tensor  # (graphs, ·) after pooling


class NetworkOutputs(NamedTuple):
    probabilities: np.ndarray
    features: np.ndarray


class Network(nn.Module, ABC):
    head: nn.Linear
    temperature: Tensor
    accepts_padding = False  # padded batches have fixed shapes, which CUDA graphs need

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.ones(()))

    @abstractmethod
    def tables(self, graphs: GraphSet) -> Tables:
        """This network's unscaled inputs, the table "nodes" first. They are the same for every fold."""

    @abstractmethod
    def fit_scaling(self, graphs: GraphSet) -> None:
        """Learn the inputs' scaling from these training graphs."""

    @abstractmethod
    def embed(self, batch: Batch) -> Embedding: ...

    def forward(self, batch: Batch) -> Tensor:
        """(graphs, classes) logits."""
        return self.classify(self.embed(batch).graphs)

    def classify(self, pooled: Tensor) -> Tensor:
        """The logits, from `Embedding.graphs`."""
        return self.head(pooled)

    def branches(self, batch: Batch) -> list[Tensor]:
        """The logits that training scores: the network's own, or those of parts that each learn to classify alone."""
        return [self(batch)]

    def learning_factor(self, parameter: str) -> float:
        """By which the learning rate is multiplied for the parameter of this name."""
        return 1.0

    def pack(self, *graph_sets: GraphSet) -> Packed:
        """One set after the other, and piece by piece, since making the tables takes several times their memory."""
        parts = []
        for graphs in graph_sets:
            pieces = np.array_split(np.arange(len(graphs) // graphs.views), len(graphs.owners) // PIECE_NODES + 1)
            parts += [self.tables(graphs.select(part) if len(pieces) > 1 else graphs) for part in pieces if len(part)]
        tables = {
            name: (
                np.concatenate([part[name][0] for part in parts]),
                {column: np.concatenate([part[name][1][column] for part in parts]) for column in columns},
            )
            for name, (_, columns) in parts[0].items()
        }
        return Packed(tables, self.temperature.device, self.temperature.dtype)

    @torch.no_grad()
    def logits(self, packed: Batcher, graphs: np.ndarray) -> np.ndarray:
        """Uncalibrated logits for (samples, views) graphs, averaged over the views that have clusters.

        A sample without any cluster gets zeros: no class is more likely than another.
        """
        self.eval()
        filled = packed.sizes[graphs, 0] > 0
        return self._averaged([self(batch) for batch in packed.batches(graphs[filled])], filled)

    def _averaged(self, found: list[Tensor], filled: np.ndarray) -> np.ndarray:
        logits = np.zeros((*filled.shape, self.head.out_features))
        if found:
            logits[filled] = torch.cat(found).cpu().numpy()
        return logits.sum(axis=1) / filled.sum(axis=1, keepdims=True).clip(min=1)

    def probabilities(self, packed: Batcher, graphs: np.ndarray) -> np.ndarray:
        """Calibrated (samples, classes) probabilities for (samples, views) graphs."""
        return self._calibrated(self.logits(packed, graphs))

    @torch.no_grad()
    def outputs(self, packed: Batcher, graphs: np.ndarray) -> NetworkOutputs:
        """The probabilities, and the pooled features of each sample's first view."""
        self.eval()
        filled, logits, pooled = packed.sizes[graphs, 0] > 0, [], []
        for batch in packed.batches(graphs[filled]):
            pooled.append(self.embed(batch).graphs)
            logits.append(self.classify(pooled[-1]))
        features = np.full((len(graphs), pooled[0].shape[1] if pooled else 0), np.nan)
        if pooled:
            features[filled[:, 0]] = torch.cat(pooled).cpu().numpy()[np.nonzero(filled)[1] == 0]
        return NetworkOutputs(self._calibrated(self._averaged(logits, filled)), features)

    def _calibrated(self, logits: np.ndarray) -> np.ndarray:
        return torch.from_numpy(logits / self.temperature.item()).softmax(dim=1).numpy()


class Architecture(ABC):
    """A model: a frozen dataclass whose fields are made with `setting`, with its description and its needs."""

    title: ClassVar[str]  # for the report, in "the graphs were classified by ..."
    training_details: ClassVar[str] = ""  # sentences for the report, after those on the optimizer
    libraries: ClassVar[tuple[str, ...]] = ()  # that it is built on beside torch, for the report
    is_large: ClassVar[bool] = False  # whether a trial needs a whole GPU
    is_rotated: ClassVar[bool] = False  # whether it reads `Batch.rotated`, and so trains on turned samples
    with_points: ClassVar[bool] = False  # whether it learns each cluster's features from the localizations

    @property
    def with_spacing(self) -> bool:
        """Whether its graphs need `GraphSet.spacing`."""
        return False

    @property
    def probing(self) -> Probes | None:
        """How its graphs get `GraphSet.probes`, if they need them."""
        return None

    @property
    def most_clustered(self) -> int:
        """The localizations that a view needs at most, or 0 for all of them."""
        return 0

    @property
    def degraded_share(self) -> float:
        """The share of its training draws that are degraded copies. Only a model with probes can have any."""
        return 0.0

    @abstractmethod
    def build(self, layout: Layout, classes: int) -> Network: ...


def segment_sum(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """Sum (rows, channels) values, in any order, into (count, channels)."""
    return values.new_zeros(count, values.shape[1]).index_add_(0, segment, values)


def segment_max(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """For rows sorted by segment, and zero for an empty one. An embedding bag is faster at this than scattering."""
    rows = torch.arange(len(segment), device=segment.device)
    starts = torch.searchsorted(segment, torch.arange(count, device=segment.device))
    return nn.functional.embedding_bag(rows, values, starts, mode="max")

"""The default network: the graph of clusters, joined with the neighbourhoods of single localizations.

It has two branches. One is the `invariant` network, which sees the whole sample's layout. In the other, a small MLP
reads each probe and its output is pooled over the sample, so a nanoscale difference is seen even where the clusters are
a micrometre wide. Each branch learns to classify alone, since the one that learns first would else starve the other.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.build import AMPLE_POINTS
from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.graphs.probes import Probes, probe_width
from clusternet_ray.models.batches import Batch, Tables
from clusternet_ray.models.invariant import Invariant, InvariantNet, Standardise
from clusternet_ray.models.network import Embedding, Network, segment_sum
from clusternet_ray.samples import Layout
from clusternet_ray.settings import LENGTH, setting

SCALING_PROBES = 20_000  # ample for means and spreads
PROBE_LEARNING_FACTOR = 6.0  # at the graph layers' rate, the probes' MLP does not find rare structures in time
PROBE_WEIGHT = 0.7  # of that branch in the answer
FLOOR = 1e-4  # under the root of a mean square, whose slope would else be infinite at zero
JITTER = 0.15  # standard deviations by which training shifts each feature of all of a graph's probes


@dataclass(frozen=True)
class Multiscale(Invariant):
    title = (
        "a network of clusternet-ray's own design that joins the graph of clusters with the neighbourhoods of single "
        "localizations, and is invariant to rotation about the optical axis"
    )
    training_details = (
        "The graph branch and the probe branch were trained with separate losses, the latter at "
        f"{PROBE_LEARNING_FACTOR:g} times that learning rate, and their logits were averaged with a weight of "
        f"{PROBE_WEIGHT:g} for the probes."
    )

    probes: int = setting(128, "Localizations per view whose neighbourhoods are measured.", 1, 4096)
    inner_radius: float = setting(10.0, "Radius of the smallest ring around a probe.", 1e-12, 1e12, unit=LENGTH)
    outer_radius: float = setting(1500.0, "Radius of the largest ring.", 1e-12, 1e12, unit=LENGTH)
    degraded: float = setting(0.4, "Share of training draws that are thinned, blurred or noisy copies.", 0, 0.9)

    def __post_init__(self) -> None:
        if self.outer_radius <= self.inner_radius:
            raise InputError(
                f"outer_radius is {self.outer_radius:g}, and must be above inner_radius, {self.inner_radius:g}. "
                "Give both in the data's unit, since one that is left to `auto` does not follow the other."
            )

    @property
    def probing(self) -> Probes:
        return Probes(self.probes, Rings(self.inner_radius, self.outer_radius))

    @property
    def most_clustered(self) -> int:
        """The probes see every localization, so the graph is needed only for what is coarse."""
        return AMPLE_POINTS

    @property
    def degraded_share(self) -> float:
        return self.degraded

    def build(self, layout: Layout, classes: int) -> Network:
        return MultiscaleNet(self, layout, classes)


class MultiscaleNet(InvariantNet):
    frequencies: Tensor

    def __init__(self, settings: Multiscale, layout: Layout, classes: int) -> None:
        super().__init__(settings, layout, classes)
        features, width = probe_width(layout), settings.width
        self.scale_probes = Standardise(features)
        self.probe_layers = nn.Sequential(
            nn.Linear(features, width), nn.ReLU(inplace=True), nn.Linear(width, width), nn.ReLU(inplace=True)
        )
        self.probe_head = nn.Linear(2 * width, classes)
        frequencies = 1 + np.random.default_rng(0).permutation(4 * features)[:features]
        self.register_buffer("frequencies", torch.tensor(frequencies, dtype=torch.float32), persistent=False)

    def learning_factor(self, parameter: str) -> float:
        return PROBE_LEARNING_FACTOR if parameter.startswith("probe_") else 1.0

    def tables(self, graphs: GraphSet) -> Tables:
        assert graphs.probes is not None and graphs.probe_counts is not None
        counts = np.bincount(graphs.owners, graphs.probe_counts, len(graphs)).astype(np.int64)
        return {**super().tables(graphs), "probes": (counts, {"features": graphs.probes})}

    def fit_scaling(self, graphs: GraphSet) -> None:
        super().fit_scaling(graphs)
        assert graphs.probes is not None
        some = graphs.probes[:: math.ceil(len(graphs.probes) / SCALING_PROBES)]
        self.scale_probes.fit(torch.from_numpy(some).float())

    def classify(self, pooled: Tensor) -> Tensor:
        of_graph, of_probes = self._heads(pooled)
        return of_graph.lerp(of_probes, PROBE_WEIGHT)

    def branches(self, batch: Batch) -> list[Tensor]:
        return self._heads(self.embed(batch).graphs)

    def _heads(self, pooled: Tensor) -> list[Tensor]:
        of_graph, of_probes = pooled.chunk(2, dim=1)
        return [self.head(of_graph), self.probe_head(of_probes)]

    def embed(self, batch: Batch) -> Embedding:
        inputs, clusters, pooled = super().embed(batch)
        return Embedding(inputs, clusters, torch.cat([pooled, self._pool_probes(batch)], dim=1))

    def probe_terms(self, features: Tensor) -> Tensor:
        """(probes, classes) for all probes of one sample. Their mean is the probe branch's logits."""
        described = self.probe_layers(self.scale_probes(features.to(self.temperature.dtype)))
        squares = described.square() + FLOOR
        return self.probe_head(torch.cat([described, squares / squares.mean(dim=0).sqrt()], dim=1))

    def _pool_probes(self, batch: Batch) -> Tensor:
        """The mean, and the root mean square, in which a few probes on a rare structure stand out."""
        probes = batch["probes"]
        features = self.scale_probes(probes["features"].to(self.temperature.dtype))
        if batch.angles is not None:
            features.add_(self._jitter(batch.angles).index_select(0, probes.graph))
        described = self.probe_layers(features)
        counts = probes.first.diff().clamp(min=1)[:, None]  # a subgraph may have none
        mean = segment_sum(described, probes.graph, batch.size + 1)[:-1] / counts
        mean_square = segment_sum(described.square(), probes.graph, batch.size + 1)[:-1] / counts
        return torch.cat([mean, (mean_square + FLOOR).sqrt()], dim=1)

    def _jitter(self, angles: Tensor) -> Tensor:
        """(graphs + 1, features) uncorrelated noise, so that no cell can be recognised by its exact averages.

        It is made from each graph's random angle, which this network has no other use for. Training then repeats
        exactly after an interruption, and needs no random numbers on the device.
        """
        waves = torch.sin(nn.functional.pad(angles, (0, 1))[:, None] * self.frequencies)
        return waves * (JITTER * math.sqrt(2))

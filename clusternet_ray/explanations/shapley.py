"""SubgraphX's rewards: the Shapley value of a set of clusters, exact or sampled."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from clusternet_ray.graphs import GraphSet
from clusternet_ray.models import Network
from clusternet_ray.models.batches import Batch

Nodes = frozenset[int]

HOPS = 3

LOCALIZATION_WORK = 2  # a localization costs LocNet about as much as two clusters cost the graph layers
SCALES_PER_DOUBLING = 8

CHUNK_NODES = 30_000  # packed at once

MAX_NODES = 18  # the sums below grow threefold with each node

ORDERINGS = 100
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Topology:
    def __init__(self, graph: GraphSet) -> None:
        source, target = graph.edges()
        parts = np.split(source, np.flatnonzero(np.diff(target)) + 1)
        self.adjacent = [frozenset(part.tolist()) - {node} for node, part in enumerate(parts)]
        self.nodes: Nodes = frozenset(range(len(self.adjacent)))

    def __len__(self) -> int:
        return len(self.nodes)

    def masks(self, sets: Sequence[Nodes]) -> np.ndarray:
        """(sets, nodes), true for each set's members."""
        masks = np.zeros((len(sets), len(self)), bool)
        for mask, nodes in zip(masks, sets, strict=True):
            mask[list(nodes)] = True
        return masks

    def beside(self, nodes: Iterable[int]) -> Nodes:
        return frozenset().union(*(self.adjacent[node] for node in nodes))

    def near(self, nodes: Nodes) -> Nodes:
        """These nodes and all within `HOPS` of them."""
        reached = front = nodes
        for _ in range(HOPS):
            front = self.beside(front) - reached
            reached |= front
        return reached

    def components(self, nodes: Nodes) -> list[Nodes]:
        """The connected parts of the induced subgraph, the largest first."""
        parts = []
        while nodes:
            part = front = frozenset([min(nodes)])
            while front:
                front = (self.beside(front) & nodes) - part
                part |= front
            parts.append(part)
            nodes -= part
        return sorted(parts, key=len, reverse=True)

    def random_connected(self, size: int, count: int, random: np.random.Generator) -> list[Nodes]:
        """Connected sets of `size` nodes, each grown from a random node by random neighbours."""
        starts = [node for part in self.components(self.nodes) if len(part) >= size for node in sorted(part)]
        sets = []
        for start in random.choice(starts, count).tolist():
            nodes = frozenset([start])
            while len(nodes) < size:
                nodes |= {int(random.choice(sorted(self.beside(nodes) - nodes)))}
            sets.append(nodes)
        return sets

    def by_degree(self, nodes: Nodes) -> list[int]:
        """From the lowest degree in the induced subgraph to the highest."""
        return sorted(nodes, key=lambda node: (len(self.adjacent[node] & nodes), node))


class _GivenFeatures(nn.Module):
    def forward(self, batch: Batch) -> Tensor:
        return batch["nodes"]["features"]


class LearnedFeatures:
    """LocNet sees a cluster's own localizations, divided by the longest side of the box around the kept clusters.

    Thousands of subgraphs share a few dozen sides. `round_scales` moves each side by up to 4.4% onto a fixed
    ladder, which makes them fewer still and depends on no removed cluster either.
    """

    def __init__(self, network: Network, graph: GraphSet, round_scales: bool) -> None:
        assert graph.point_counts is not None
        self._network, self._graph, self._counts, self._round_scales = network, graph, graph.point_counts, round_scales
        self._without_points = replace(graph, point_counts=None, points=None, point_neighbours=None)
        self._known: dict[float, dict[int, np.ndarray]] = {}  # by side and node
        self.rest_of_network = copy.deepcopy(network)
        self.rest_of_network.encoder = _GivenFeatures()

    def work_for(self, keep: np.ndarray) -> int:
        """What LocNet has yet to do for the subgraphs of this (sets, nodes) mask."""
        sides = self._sides(keep)
        missing = (self._missing(side, keep[sides == side]) for side in np.unique(sides).tolist())
        return LOCALIZATION_WORK * sum(int(self._counts[nodes].sum()) for nodes in missing)

    def subgraphs(self, keep: np.ndarray) -> GraphSet:
        """Subgraphs for `rest_of_network`, with LocNet's output as their features."""
        sides = self._sides(keep)
        for side in np.unique(sides).tolist():
            nodes = self._missing(side, keep[sides == side])
            if nodes:
                self._known.setdefault(side, {}).update(zip(nodes, self._encode(nodes, side), strict=True))
        subset, node = np.nonzero(keep)
        features = [self._known[side][n] for side, n in zip(sides[subset].tolist(), node.tolist(), strict=True)]
        return replace(self._without_points.subgraphs(0, keep), features=np.array(features))

    def _sides(self, keep: np.ndarray) -> np.ndarray:
        sides = np.zeros(len(keep), np.float32)
        for low, high in self._graph.bounds.transpose(2, 1, 0):
            extent = np.where(keep, high, -np.inf).max(axis=1) - np.where(keep, low, np.inf).min(axis=1)
            sides = np.maximum(sides, extent)
        sides[sides == 0] = 1
        if self._round_scales:
            return 2 ** (np.round(np.log2(sides) * SCALES_PER_DOUBLING) / SCALES_PER_DOUBLING)
        return sides

    def _missing(self, side: float, keep: np.ndarray) -> list[int]:
        known = self._known.get(side, {})
        return [node for node in np.flatnonzero(keep.any(axis=0)).tolist() if node not in known]

    @torch.no_grad()
    def _encode(self, nodes: list[int], side: float) -> np.ndarray:
        """Each cluster goes through as a graph of its own, in a box with this side."""
        alone = self._graph.subgraphs(0, np.isin(np.arange(len(self._counts)), nodes)[None])
        alone = replace(
            alone,
            sizes=np.ones(len(nodes), np.int64),
            neighbours=np.full_like(alone.neighbours, -1),
            bounds=np.broadcast_to(np.array([[0], [side]], np.float32), alone.bounds.shape),
        )
        batches = self._network.eval().pack(alone).batches(np.arange(len(nodes)))
        return torch.cat([self._network.embed(batch).inputs for batch in batches]).cpu().numpy()


class OutOfWork(Exception):
    """The values asked for would take more work than is allowed. None of it was done."""


class Game:
    """Evaluates in batches, remembers every value, and counts its work: one unit per cluster put through the network.

    Args:
        graph: One graph.
        target: The class number. Without any cluster, it is as likely as every other class.
        round_scales: See `LearnedFeatures`.
    """

    def __init__(self, network: Network, graph: GraphSet, target: int, round_scales: bool = False) -> None:
        self._learned = None if graph.points is None else LearnedFeatures(network, graph, round_scales)
        self._network = self._learned.rest_of_network if self._learned else network
        self._graph, self._target = graph, target
        self._known: dict[bytes, float] = {}
        self.work = 0
        self.limit = math.inf

    def values(self, keep: np.ndarray) -> np.ndarray:
        """A probability for each row of the (sets, nodes) mask."""
        keys = list(map(bytes, np.packbits(keep, axis=1)))
        unknown = {key: row for row, key in enumerate(keys) if key not in self._known}
        if unknown:
            self._known.update(zip(unknown, self._evaluate(keep[list(unknown.values())]).tolist(), strict=True))
        return np.array([self._known[key] for key in keys])

    def _evaluate(self, keep: np.ndarray) -> np.ndarray:
        work = int(keep.sum())
        if self._learned and self.work + work <= self.limit:
            work += self._learned.work_for(keep)
        if self.work + work > self.limit:
            raise OutOfWork
        self.work += work
        chunks = np.array_split(keep, min(len(keep), 1 + int(keep.sum()) // CHUNK_NODES))
        return np.concatenate([self._probabilities(chunk) for chunk in chunks])

    def _probabilities(self, keep: np.ndarray) -> np.ndarray:
        if not keep.any():
            return np.full(len(keep), 1 / self._network.head.out_features)
        graphs = self._learned.subgraphs(keep) if self._learned else self._graph.subgraphs(0, keep)
        return self._network.probabilities(self._network.pack(graphs), np.arange(len(keep))[:, None])[:, self._target]


def exact_rewards(game: Game, topology: Topology, size: int) -> dict[Nodes, float]:
    """The rewards of all connected sets of at most `size` nodes, smaller sets first."""
    count = len(topology)
    bits = 1 << np.arange(count)
    masks = (np.arange(2**count)[:, None] & bits) > 0
    values = game.values(masks)
    adjacent = topology.masks(topology.adjacent) @ bits
    near = topology.masks([topology.near(frozenset([node])) for node in range(count)]) @ bits

    levels = [bits]
    for _ in range(min(size, count) - 1):
        joined = np.bitwise_or.reduce(masks[levels[-1]] * adjacent, axis=1) & ~levels[-1]
        levels.append(np.unique((levels[-1][:, None] | bits)[masks[joined]]))
    sets = np.concatenate(levels)
    players = np.bitwise_or.reduce(masks[sets] * near, axis=1) & ~sets
    weights = [[1 / ((m + 1) * math.comb(m, s)) if s <= m else 0 for s in range(count)] for m in range(count)]
    rewards = _shapley(values, sets, players, masks.sum(axis=1), np.array(weights))
    return {frozenset(masks[bit].nonzero()[0].tolist()): r for bit, r in zip(sets, rewards.tolist(), strict=True)}


@njit(cache=True, nogil=True)
def _shapley(
    values: np.ndarray, sets: np.ndarray, players: np.ndarray, sizes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`weights[m, s]` is that of a coalition of s out of m other players."""
    rewards = np.zeros(len(sets))
    for i in range(len(sets)):
        beyond = (len(values) - 1) & ~(sets[i] | players[i])
        coalition = players[i]
        for _ in range(1 << sizes[players[i]]):
            gain = values[beyond | coalition | sets[i]] - values[beyond | coalition]
            rewards[i] += weights[sizes[players[i]], sizes[coalition]] * gain
            coalition = (coalition - 1) & players[i]  # the next lower subset of the players
    return rewards


class Orderings:
    """In each ordering, every node and the set to be rewarded arrive at a random time between 0 and 1.

    All sets meet the same orderings. Their differences are then far less noisy, and half their values are shared.
    """

    def __init__(self, game: Game, topology: Topology, random: np.random.Generator) -> None:
        self._game, self._topology = game, topology
        set_times = (random.random() + GOLDEN_RATIO * np.arange(ORDERINGS)) % 1  # any first few are evenly spread
        self._earlier = random.random((ORDERINGS, len(topology))) < set_times[:, None]
        self.cut_short = False  # whether a race ran out of work

    def affordable(self, work: float, sets: int) -> int:
        """The orderings per set that this work is sure to pay for, but at least one."""
        return int(np.clip(work / (2 * sets * len(self._topology)), 1, ORDERINGS))

    def rewards(self, sets: Sequence[Nodes], orderings: int) -> np.ndarray:
        members = self._topology.masks(sets)[:, None]
        beyond = ~self._topology.masks([self._topology.near(nodes) for nodes in sets])[:, None]
        before = (self._earlier[:orderings] | beyond) & ~members
        keep = np.stack([before | members, before])
        joined, absent = self._game.values(keep.reshape(-1, keep.shape[-1])).reshape(keep.shape[:-1])
        return (joined - absent).mean(axis=1)

    def race(self, sets: Sequence[Nodes], winners: int, work: float) -> list[Nodes]:
        """The best sets first, by successive halving. If the work runs out, the standing so far decides."""
        field, orderings = list(sets), 0
        rounds = math.ceil(math.log2(len(field) / winners))
        try:
            for _ in range(rounds):
                orderings = min(orderings + self.affordable(work / rounds, len(field)), ORDERINGS)
                standing = np.argsort(-self.rewards(field, orderings), kind="stable")
                field = [field[place] for place in standing[: max(winners, math.ceil(len(field) / 2))]]
        except OutOfWork:
            self.cut_short = True
        return field[:winners]

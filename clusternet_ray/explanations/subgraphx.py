"""SubgraphX (Yuan et al., ICML 2021): the search for the connected clusters that matter most to a network."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.explanations.shapley import MAX_NODES, Game, Nodes, Orderings, OutOfWork, Topology, exact_rewards
from clusternet_ray.graphs import GraphSet
from clusternet_ray.models import Network

ROLLOUTS = 100
LEAF_NODES = 5
CHILDREN = 14
EXPLORATION = 10.0

ROOTS = 3
SHRINK = 6  # of a region at each level
OVERLAP = 2  # patches that a node lies in, on average and at least

SIZE = 8
MAX_SIZE = 64
BUDGET = 4_000_000
EXACT, TREE_SEARCH = "exact", "tree search"

SPARE_NODES = 8  # what a root has beyond the size asked for
PAID_ROLLOUTS = 8  # that the tree's share of the work should pay for even if no value were shared
FINALISTS = 32
EXCHANGES = 4
# The share of the budget that may be used by the end of each stage.
NARROWING_SHARE, TREE_SHARE, FINAL_SHARE, EXCHANGE_SHARE = 0.25, 0.5, 0.65, 0.97
AMPLE_EVALUATIONS = 2_000  # of the whole graph; a budget that pays for fewer leaves much to chance
RANDOM_SUBGRAPHS = 20


@dataclass
class _State:
    reward: float
    visits: int = 0
    total: float = 0.0  # of the rewards of the leaves that its visits ended in

    def appeal(self, sibling_visits: int) -> tuple[float, float]:
        """Before any visit the formula is zero for all children, and the reward decides."""
        bonus = EXPLORATION * self.reward * math.sqrt(sibling_visits) / (1 + self.visits)
        return self.total / max(self.visits, 1) + bonus, self.reward


def children(topology: Topology, nodes: Nodes) -> list[Nodes]:
    """What is left connected after dropping one of the nodes of lowest degree."""
    return list(dict.fromkeys(topology.components(nodes - {n})[0] for n in topology.by_degree(nodes)[:CHILDREN]))


def tree_search(
    topology: Topology, roots: Sequence[Nodes], rewards_of: Callable[[Sequence[Nodes]], np.ndarray], size: int
) -> dict[Nodes, float]:
    """The reward of every set met below these connected roots, until the rollouts or the work are used up."""
    states: dict[Nodes, _State] = {}
    expanded: dict[Nodes, list[Nodes]] = {}

    def rollout(options: Sequence[Nodes]) -> float:
        new = [nodes for nodes in options if nodes not in states]
        if new:
            states.update(zip(new, map(_State, rewards_of(new).tolist()), strict=True))
        visits = sum(states[nodes].visits for nodes in options)
        chosen = max(options, key=lambda nodes: states[nodes].appeal(visits))
        state = states[chosen]
        if len(chosen) <= min(size, LEAF_NODES):
            leaf_reward = state.reward
        else:
            if chosen not in expanded:
                expanded[chosen] = children(topology, chosen)
            leaf_reward = rollout(expanded[chosen])
        state.visits, state.total = state.visits + 1, state.total + leaf_reward
        return leaf_reward

    with suppress(OutOfWork):
        for _ in range(ROLLOUTS):
            rollout(roots)
    return {nodes: state.reward for nodes, state in states.items()}


def promising_patches(centres: np.ndarray, orderings: Orderings, size: int, work: float) -> list[Nodes]:
    """A few compact patches of `size` nodes: the best-rewarded ones within the best-rewarded larger ones."""
    count = len(centres)
    levels = max(1, math.ceil(math.log(count / size, SHRINK) - 0.5))
    leaders = [frozenset(range(count))]
    for level, nodes in enumerate(np.geomspace(count, size, levels + 1)[1:].round().astype(int).tolist(), 1):
        region = np.array(sorted(frozenset().union(*leaders)))
        patches = [_patch(centres, cell, nodes) for cell in _cells(centres, region, math.ceil(nodes / OVERLAP))]
        leaders = orderings.race(list(dict.fromkeys(patches)), ROOTS if level == levels else 1, work / levels)
    return leaders


def _cells(centres: np.ndarray, nodes: np.ndarray, most: int) -> list[np.ndarray]:
    """Halving by count and not by area gives crowded and empty places the same attention per cluster."""
    if len(nodes) <= most:
        return [nodes]
    ordered = nodes[centres[nodes, np.ptp(centres[nodes], axis=0).argmax()].argsort(kind="stable")]
    return [cell for half in np.array_split(ordered, 2) for cell in _cells(centres, half, most)]


def _patch(centres: np.ndarray, cell: np.ndarray, size: int) -> Nodes:
    """The cell and the nodes nearest to its middle, so that a structure on its border is whole in some patch."""
    distances = np.linalg.norm(centres - centres[cell].mean(axis=0), axis=1)
    distances[cell] = -1
    return frozenset(distances.argsort(kind="stable")[:size].tolist())


@dataclass(frozen=True)
class Subgraph:
    """A connected set of nodes, and the class's probability with and without it."""

    nodes: tuple[int, ...]
    method: str  # EXACT or TREE_SEARCH
    reward: float | None  # estimated after a tree search, and None if no work was left for that
    work: int
    starved: bool  # the budget was too small for this graph
    whole: float
    without: float
    alone: float
    # The means over random connected sets of the same size. Removing most of a small graph tends to hurt anyway.
    random_fidelity_plus: float
    random_fidelity_minus: float

    @property
    def fidelity_plus(self) -> float:
        """What the probability loses when the set is removed. High is good."""
        return self.whole - self.without

    @property
    def fidelity_minus(self) -> float:
        """What the probability loses when all else is removed. Low is good."""
        return self.whole - self.alone


def check_limits(size: int, budget: int) -> None:
    if not (isinstance(size, int) and 1 <= size <= MAX_SIZE):
        raise InputError(f"--size must be a whole number of clusters from 1 to {MAX_SIZE}, not {size!r}.")
    if not (isinstance(budget, int) and budget >= 1):
        raise InputError(f"--budget must be a whole number above 0, such as {BUDGET}, not {budget!r}.")


def find_subgraph(
    network: Network, graph: GraphSet, target: int, size: int = SIZE, budget: int = BUDGET, seed: int = 0
) -> Subgraph:
    """The connected set of at most `size` nodes of one graph with the highest Shapley reward for class `target`.

    The search does at most `budget` units of work, see `Game`. The evaluations for the fidelities come on top.
    """
    check_limits(size, budget)
    if len(graph) != 1 or not graph.sizes[0]:
        raise ValueError("An explanation takes one graph with at least one node.")
    topology, game, random = Topology(graph), Game(network, graph, target), np.random.default_rng(seed)
    reward: float | None
    rewards = _all_rewards(game, topology, size, budget)
    if rewards:
        nodes, reward = max(rewards.items(), key=lambda item: item[1])
        method, work, starved = EXACT, game.work, False
    else:
        rough = Game(network, graph, target, round_scales=True)
        nodes, reward, starved = _search(rough, topology, graph.centres, size, budget, random)
        method, work = TREE_SEARCH, rough.work

    game.limit = math.inf
    [whole] = game.values(topology.masks([topology.nodes])).tolist()
    masks = topology.masks([nodes, *topology.random_connected(len(nodes), RANDOM_SUBGRAPHS, random)])
    without, *others_without = game.values(~masks).tolist()
    alone, *others_alone = game.values(masks).tolist()
    by_chance = whole - fmean(others_without), whole - fmean(others_alone)
    return Subgraph(tuple(sorted(nodes)), method, reward, work, starved, whole, without, alone, *by_chance)


def _all_rewards(game: Game, topology: Topology, size: int, budget: int) -> dict[Nodes, float]:
    """Empty if the graph is too large for that."""
    game.limit = budget
    with suppress(OutOfWork):
        if len(topology) <= MAX_NODES:
            return exact_rewards(game, topology, size)
    return {}


def _search(
    game: Game, topology: Topology, centres: np.ndarray, size: int, budget: int, random: np.random.Generator
) -> tuple[Nodes, float | None, bool]:
    """The best set found, its reward, and whether the search was starved of work.

    Each stage draws new orderings, so a set's luck in one neither wins the next nor inflates the final reward.
    """
    root_size = min(size + SPARE_NODES, len(topology))
    game.limit = NARROWING_SHARE * budget
    orderings = Orderings(game, topology, random)
    patches = promising_patches(centres, orderings, root_size, game.limit)
    starved = orderings.cut_short or budget < AMPLE_EVALUATIONS * len(topology)
    roots = list(dict.fromkeys(part for patch in patches for part in topology.components(patch)))

    game.limit = TREE_SHARE * budget
    orderings = Orderings(game, topology, random)
    depth = max(root_size - min(size, LEAF_NODES), 1)
    count = orderings.affordable(game.limit - game.work, PAID_ROLLOUTS * depth * CHILDREN // 2)
    met = tree_search(topology, roots, partial(orderings.rewards, orderings=count), size)
    ranked = sorted(met, key=met.__getitem__, reverse=True) or roots
    finalists = [nodes for nodes in ranked if len(nodes) <= size][:FINALISTS]
    if not finalists:
        finalists, starved = [_pruned(topology, ranked[0], size)], True

    game.limit = FINAL_SHARE * budget
    [winner] = Orderings(game, topology, random).race(finalists, 1, game.limit - game.work)

    game.limit = EXCHANGE_SHARE * budget
    for left in range(EXCHANGES, 0, -1):
        winner = _exchanged(topology, Orderings(game, topology, random), winner, size, (game.limit - game.work) / left)

    game.limit = budget
    orderings = Orderings(game, topology, random)
    with suppress(OutOfWork):
        return winner, float(orderings.rewards([winner], orderings.affordable(budget - game.work, 1))[0]), starved
    return winner, None, True


def _exchanged(topology: Topology, orderings: Orderings, nodes: Nodes, size: int, work: float) -> Nodes:
    """Take in the best neighbour and let the worst member go, if that is better. This can leave the tree's roots."""
    grown = [nodes | {node} for node in sorted(topology.beside(nodes) - nodes)] or [nodes]
    [larger] = orderings.race(grown, 1, work / 2)
    options = [nodes, larger]
    for node in sorted(larger):
        options += topology.components(larger - {node})[:1]
    return orderings.race([option for option in dict.fromkeys(options) if len(option) <= size], 1, work / 2)[0]


def _pruned(topology: Topology, nodes: Nodes, size: int) -> Nodes:
    """For a search whose work ran out before it reached any set that is small enough."""
    while len(nodes) > size:
        nodes = children(topology, nodes)[0]
    return nodes

"""All graphs of a dataset in a few packed arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

# Arrays that have several rows for each node, by the array that counts those rows.
ROWS_OF_NODES = {"point_counts": ("points", "point_neighbours"), "probe_counts": ("probes",)}


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of some consecutive runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The concatenation of `range(start, start + size)` for each pair."""
    return np.repeat(starts - starts_of(sizes)[:-1], sizes) + np.arange(sizes.sum())


@dataclass(frozen=True, eq=False)
class GraphSet:
    """Unscaled graphs, one per view of each sample: graph `s * views + v` is view v of sample s.

    A node is a cluster. Positions are relative to the mean of the sample's localizations. A graph may be empty.
    """

    views: int
    sizes: np.ndarray  # (graphs,) nodes per graph
    features: np.ndarray  # (nodes, features), see `feature_names`
    centres: np.ndarray  # (nodes, dimensions)
    bounds: np.ndarray  # (nodes, 2, dimensions) lowest and highest coordinates
    anisotropy: np.ndarray  # (nodes, 2) elongation in the plane × (cos, sin) of twice its angle
    neighbours: np.ndarray  # (nodes, neighbours) places within the graph, nearest first; -1 for none
    spacing: np.ndarray | None = None  # (nodes, 8), see `SPACING_NAMES`
    point_counts: np.ndarray | None = None  # (nodes,); this and the next two are for LocNet
    points: np.ndarray | None = None  # (points, dimensions)
    point_neighbours: np.ndarray | None = None  # (points, levels, 5) places within the cluster; -1 for none
    probe_counts: np.ndarray | None = None  # (nodes,) the probes that lie nearest to each
    probes: np.ndarray | None = None  # (probes, features) in half precision, see `probe_columns`

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        return starts_of(self.sizes)

    @cached_property
    def owners(self) -> np.ndarray:
        """The graph of each node."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def _row_starts(self) -> dict[str, np.ndarray]:
        return {name: starts_of(counts) for name, counts in self.arrays().items() if name in ROWS_OF_NODES}

    @property
    def further_rows(self) -> np.ndarray:
        """How many points and probes each graph has."""
        return sum((np.diff(starts[self.starts]) for starts in self._row_starts.values()), np.zeros_like(self.sizes))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = [part.arrays() for part in parts]
        return cls(parts[0].views, **{name: np.concatenate([part[name] for part in columns]) for name in columns[0]})

    def graphs_of(self, samples: np.ndarray, views: int | None = None) -> np.ndarray:
        """The (samples, views) graph numbers of these samples' first views."""
        return np.asarray(samples)[:, None] * self.views + np.arange(views or self.views)

    def nodes_of(self, graphs: np.ndarray) -> np.ndarray:
        return runs(self.starts[graphs], self.sizes[graphs])

    def select(self, samples: np.ndarray | None = None, views: int | None = None) -> Self:
        """These samples, or all, with their first `views` views."""
        graphs = self.graphs_of(np.arange(len(self) // self.views) if samples is None else samples, views)
        return self.take(graphs.ravel(), graphs.shape[1])

    def take(self, graphs: np.ndarray, views: int = 1) -> Self:
        """These graphs, of which every `views` count as one sample."""
        return self._with_nodes(self.nodes_of(graphs), self.sizes[graphs], views)

    def subgraphs(self, graph: int, keep: np.ndarray) -> Self:
        """One induced subgraph per row of the (subsets, nodes) mask.

        A removed cluster goes with its probes. What the other probes have measured around them stays as it was.
        """
        subset, node = np.nonzero(keep)
        result = self._with_nodes(self.starts[graph] + node, keep.sum(axis=1), 1)
        places = np.where(keep, keep.cumsum(axis=1, dtype=np.int32) - 1, -1)
        neighbours = np.where(result.neighbours < 0, -1, places[subset[:, None], result.neighbours])
        return replace(result, neighbours=neighbours)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Source and target nodes, sorted by target: each node to itself and its neighbours, in both directions."""
        count = len(self.owners)
        node, slot = np.nonzero(self.neighbours >= 0)
        other = self.starts[self.owners[node]] + self.neighbours[node, slot]
        keys = np.sort(np.concatenate([node * count + other, other * count + node, np.arange(count) * (count + 1)]))
        target, source = np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(count, 1))
        return source, target

    def per_graph(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce (nodes, ...) values over each graph, and hand the result back to each of its nodes."""
        filled = self.sizes > 0
        return np.repeat(reduction.reduceat(values, self.starts[:-1][filled]), self.sizes[filled], axis=0)

    def _with_nodes(self, nodes: np.ndarray, sizes: np.ndarray, views: int) -> Self:
        rows = dict.fromkeys(self.arrays().keys() - {"sizes"}, nodes)
        for name, starts in self._row_starts.items():
            rows |= dict.fromkeys(ROWS_OF_NODES[name], runs(starts[nodes], getattr(self, name)[nodes]))
        return type(self)(views, sizes, **{name: getattr(self, name).take(rows[name], axis=0) for name in rows})

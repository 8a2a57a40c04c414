"""A dataset as a few tensors that move to the device once, and batches gathered from them there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clusternet_ray.graphs.graphset import GraphSet, starts_of
from clusternet_ray.workers import keep_freed_memory

Tables = Mapping[str, tuple[np.ndarray, Mapping[str, np.ndarray]]]  # name: (rows per graph, columns)

CPU_NODES, CPU_ROWS, GPU_ROWS = 2_000, 6_000, 500_000  # per batch outside training


@dataclass(frozen=True)
class Rows:
    """The rows of one table for a batch of B graphs. Padding rows belong to a spare graph B."""

    columns: dict[str, Tensor]
    graph: Tensor  # (rows,) the graph in the batch that each row belongs to
    first: Tensor  # (B + 1,) each graph's first row
    valid: Tensor | None  # (rows,) false for padding; None where there is none

    def __getitem__(self, column: str) -> Tensor:
        return self.columns[column]

    def link(self, column: str, to: "Rows") -> Tensor:
        """Turn a (rows, links) column of places within a graph into rows of `to`. Padding links to padding."""
        places = self[column] if self.valid is None else self[column] * self.valid[:, None]
        return to.first.index_select(0, self.graph)[:, None] + places


@dataclass(frozen=True)
class Batch:
    tables: dict[str, Rows]
    size: int
    angles: Tensor | None = None  # (B,) each graph's rotation about the optical axis

    def __getitem__(self, table: str) -> Rows:
        return self.tables[table]

    def rotated(self, table: str, column: str) -> Tensor:
        """A (rows, dimensions) column of vectors, each turned by its graph's angle."""
        vectors = self[table][column]
        if self.angles is None:
            return vectors
        turn = torch.polar(torch.ones_like(self.angles), self.angles)[self[table].graph.clamp(max=self.size - 1)]
        plane = torch.view_as_real(torch.complex(vectors[:, 0], vectors[:, 1]) * turn)
        return torch.cat([plane, vectors[:, 2:]], dim=1)


def parts_within(sizes: np.ndarray, budget: int) -> list[slice]:
    """Consecutive runs of items whose sizes add up to about `budget`."""
    ends = np.flatnonzero(np.diff(sizes.cumsum() // budget)) + 1
    return list(map(slice, [0, *ends], [*ends, len(sizes)])) if len(sizes) else []


class Batcher(ABC):
    """Gives a network batches of graphs, by their numbers."""

    device: torch.device
    sizes: np.ndarray  # (graphs, tables), nodes first. They stay on the host, so no batch has to wait for the device.

    def rows(self, graphs: np.ndarray) -> tuple[int, ...]:
        """The rows that these graphs have in each table."""
        return tuple(self.sizes[graphs].sum(axis=0).tolist())

    def prepare(self, graphs: np.ndarray) -> None:  # noqa: B027  (only some need to)
        """The next batches will be of these graphs."""

    @abstractmethod
    def gather(
        self, graphs: Tensor, rows: tuple[int, ...], angles: Tensor | None = None, padded: bool = False
    ) -> Batch:
        """Padding fills each table up to `rows`, which must leave it at least one row."""

    def batches(self, graphs: np.ndarray) -> Iterator[Batch]:
        """These graphs in order, in batches that suit the device's memory."""
        on_cpu = CPU_NODES if self.sizes.shape[1] == 1 else CPU_ROWS
        for part in parts_within(self.sizes[graphs].sum(axis=1), on_cpu if self.device.type == "cpu" else GPU_ROWS):
            yield self.gather(torch.from_numpy(graphs[part]).to(self.device), self.rows(graphs[part]))


class Packed(Batcher):
    """What a network reads of every graph."""

    def __init__(self, tables: Tables, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        def move(array: np.ndarray) -> Tensor:
            tensor = torch.from_numpy(np.ascontiguousarray(array))
            return tensor.to(device, dtype if array.dtype in (np.float32, np.float64) else tensor.dtype)

        keep_freed_memory()
        self.device = torch.device(device)
        self.sizes = np.stack([sizes for sizes, _ in tables.values()], axis=1)
        self._starts = {name: move(starts_of(sizes)) for name, (sizes, _) in tables.items()}
        self._columns = {name: {k: move(v) for k, v in columns.items()} for name, (_, columns) in tables.items()}

    def gather(
        self, graphs: Tensor, rows: tuple[int, ...], angles: Tensor | None = None, padded: bool = False
    ) -> Batch:
        tables = {}
        for (name, starts), count in zip(self._starts.items(), rows, strict=True):
            begins = starts[graphs]
            first = torch.nn.functional.pad((starts[1:][graphs] - begins).cumsum(0), (1, 0))
            place = torch.arange(count, device=self.device)
            shift = begins - first[:-1]
            if padded:
                graph = torch.searchsorted(first[1:], place, right=True)
                valid = graph < len(graphs)
                source = (place + shift[graph * valid]) * valid
            else:
                graph, valid = torch.repeat_interleave(first.diff(), output_size=count), None
                source = place + shift.index_select(0, graph)
            columns = {column: values.index_select(0, source) for column, values in self._columns[name].items()}
            tables[name] = Rows(columns, graph, first, valid)
        return Batch(tables, len(graphs), angles)


class Streamed(Batcher):
    """Packs graphs only when they are needed, on the CPU. A machine's workers then share them, and hold no copy."""

    def __init__(self, pack: Callable[[GraphSet], Packed], graph_sets: Sequence[GraphSet]) -> None:
        self.device = torch.device("cpu")
        self.sizes = np.vstack([np.column_stack([graphs.sizes, graphs.further_rows]) for graphs in graph_sets])
        self._pack, self._graph_sets = pack, graph_sets
        self._firsts = starts_of(np.array([len(graphs) for graphs in graph_sets]))
        self._held = np.zeros(0, int)  # the graphs of `_packed`, sorted

    def prepare(self, graphs: np.ndarray) -> None:
        self._held = np.unique(graphs)
        by_set = np.split(self._held, self._held.searchsorted(self._firsts[1:-1]))
        parts = [own.take(by_set[place] - self._firsts[place]) for place, own in enumerate(self._graph_sets)]
        self._packed = self._pack(GraphSet.concatenate(parts))

    def gather(
        self, graphs: Tensor, rows: tuple[int, ...], angles: Tensor | None = None, padded: bool = False
    ) -> Batch:
        if not np.isin(graphs.numpy(), self._held).all():
            self.prepare(graphs.numpy())
        places = self._held.searchsorted(graphs.numpy())
        return self._packed.gather(torch.from_numpy(places), self._packed.rows(places), angles)

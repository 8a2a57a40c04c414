"""A dataset as a few tensors that move to the device once, and batches gathered from them there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clusternet_ray.graphs.graphset import starts_of
from clusternet_ray.workers import keep_freed_memory

Tables = Mapping[str, tuple[np.ndarray, Mapping[str, np.ndarray]]]  # name: (rows per graph, columns)

CPU_NODES, CPU_ROWS, GPU_ROWS = 2_000, 12_000, 500_000  # per batch outside training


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


class Packed:
    """What a network reads of every graph. Sizes stay on the host too, so no batch has to wait for the device."""

    def __init__(self, tables: Tables, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        def move(array: np.ndarray) -> Tensor:
            tensor = torch.from_numpy(np.ascontiguousarray(array))
            return tensor.to(device, dtype if array.dtype in (np.float32, np.float64) else tensor.dtype)

        keep_freed_memory()
        self.device = torch.device(device)
        self.cpu_rows = CPU_NODES if len(tables) == 1 else CPU_ROWS
        self.sizes = np.stack([sizes for sizes, _ in tables.values()], axis=1)  # (graphs, tables), nodes first
        self._starts = {name: move(starts_of(sizes)) for name, (sizes, _) in tables.items()}
        self._columns = {name: {k: move(v) for k, v in columns.items()} for name, (_, columns) in tables.items()}

    def rows(self, graphs: np.ndarray) -> tuple[int, ...]:
        """The rows that these graphs have in each table."""
        return tuple(self.sizes[graphs].sum(axis=0).tolist())

    def gather(
        self, graphs: Tensor, rows: tuple[int, ...], angles: Tensor | None = None, padded: bool = False
    ) -> Batch:
        """Padding fills each table up to `rows`, which must leave it at least one row."""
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

    def batches(self, graphs: np.ndarray) -> Iterator[Batch]:
        """These graphs in order, in batches that suit the device's memory."""
        budget = self.cpu_rows if self.device.type == "cpu" else GPU_ROWS
        load = self.sizes[graphs].sum(axis=1).cumsum() // budget
        for part in np.split(graphs, np.flatnonzero(np.diff(load)) + 1) if len(graphs) else ():
            yield self.gather(torch.from_numpy(part).to(self.device), self.rows(part))

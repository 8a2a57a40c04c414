"""The half of prediction that runs in worker processes, and so imports no torch: inputs to graphs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet, GraphSettings, build_graphs
from clusternet_ray.prediction.familiarity import measure
from clusternet_ray.progress import Progress
from clusternet_ray.readers import ReadOptions, conform
from clusternet_ray.readers.inputs import Input, Missing, map_inputs, read_entries
from clusternet_ray.samples import Layout, Sample


@dataclass(slots=True)
class Row:
    """A sample without its localizations."""

    name: str
    origin: int  # the number of its input
    failure: str = ""
    simulated: bool = False


@dataclass
class Prepared:
    """Rows in their inputs' order. Those without a failure are in `graphs` and `measures`."""

    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    graphs: GraphSet | None = None
    measures: dict[str, np.ndarray] = field(default_factory=dict)


def prepare(
    inputs: Sequence[Input],
    options: ReadOptions,
    layout: Layout,
    settings: GraphSettings,
    seed: int,
    progress: Progress,
) -> Iterator[Prepared]:
    """Batch by batch, so that memory does not grow with the number of inputs."""
    for part in map_inputs(partial(_prepare_batch, options, layout, settings, seed), inputs, settings.views):
        for note in part.notes:
            progress.say(note)
        yield part
        progress.count("Classifying", part.rows[-1].origin + 1, len(inputs))


def _prepare_batch(
    options: ReadOptions, layout: Layout, settings: GraphSettings, seed: int, batch: Sequence[tuple[int, Input]]
) -> Prepared:
    prepared = Prepared()
    usable: list[tuple[Row, Sample]] = []
    for number, item in batch:
        entries, notes = read_entries(item, options)
        prepared.notes += notes
        for entry in entries:
            prepared.rows.append(row := Row(entry.name, number))
            if isinstance(entry, Missing):
                row.failure = entry.reason
                continue
            row.simulated = entry.simulated
            try:
                usable.append((row, conform(entry, layout)))
            except InputError as error:
                row.failure = str(error)
    try:
        parts = [build_graphs([sample for _, sample in usable], settings, seed)] if usable else []
    except InputError:  # some sample is beyond the clustering's limits; the others must not suffer
        parts = []
        for row, sample in usable:
            try:
                parts.append(build_graphs([sample], settings, seed))
            except InputError as error:
                row.failure = str(error)
    if parts:
        prepared.graphs = GraphSet.concatenate(parts)
        prepared.measures = measure([sample for row, sample in usable if not row.failure])
    return prepared

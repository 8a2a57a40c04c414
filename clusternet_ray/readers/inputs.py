"""DATA as a list of inputs: files that are yet to be read, or samples that are already in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from clusternet_ray.batching import in_batches, in_workers
from clusternet_ray.errors import raise_problems
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import Reading, as_samples, read_source
from clusternet_ray.readers.sources.discovery import find_sources
from clusternet_ray.readers.sources.source import Source
from clusternet_ray.samples import Sample

Data = Path | str | Sample | Iterable[Any]  # a file, folder or manifest, or whatever `as_samples` takes
Input = Source | Sample
R = TypeVar("R")

PARALLEL_BATCHES = 6  # below this, starting worker processes costs more than it saves


class Missing(NamedTuple):
    """A file that could not be read, or a sample that the options leave out."""

    name: str
    reason: str


def find_inputs(data: Data, options: ReadOptions) -> tuple[Sequence[Input], list[str]]:
    """The inputs, and every problem found on the way to them."""
    return find_sources(Path(data)) if isinstance(data, str | os.PathLike) else (as_samples(data, options), [])


def require_inputs(data: Data, options: ReadOptions) -> Sequence[Input]:
    inputs, problems = find_inputs(data, options)
    raise_problems("The data cannot be read", problems)
    return inputs


def doubts_about_groups(inputs: Sequence[Input], options: ReadOptions) -> list[str]:
    doubts = (item.doubt for item in inputs if isinstance(item, Source) and item.doubt)
    return [] if options.independent else list(dict.fromkeys(doubts))


def read_input(item: Input, options: ReadOptions) -> Reading:
    return Reading([item], "in memory") if isinstance(item, Sample) else read_source(item, options)


def read_entries(item: Input, options: ReadOptions) -> tuple[list[Sample | Missing], list[str]]:
    """All that gets a row in a table of results, and the notes on it."""
    reading = read_input(item, options)
    missing = [(item.name, reading.problem)] if reading.problem else reading.skipped
    return [*reading.samples, *(Missing(*entry) for entry in missing)], reading.notes


def map_inputs(
    function: Callable[[list[tuple[int, Input]]], R], inputs: Sequence[Input], passes: int = 1
) -> Iterator[R]:
    """Apply `function` to batches of numbered inputs, over each of which it makes `passes` passes.

    Many files go to worker processes. Samples in memory would cost about as much to send as to work on.
    """
    batches = in_batches(enumerate(inputs), lambda numbered: input_bytes(numbered[1]) * passes)
    is_worth_it = len(batches) >= PARALLEL_BATCHES and isinstance(inputs[0], Source)
    return in_workers(function, batches) if is_worth_it else map(function, batches)


def input_bytes(item: Input) -> int:
    with suppress(OSError):  # reading the file will report it
        return item.points.nbytes if isinstance(item, Sample) else item.path.stat().st_size
    return 0

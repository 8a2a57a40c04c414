"""DATA as a list of inputs: files that are yet to be read, or samples that are already in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from clusternet_ray.batching import in_batches, in_workers
from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import DEFAULTS, idle_option_problems, read_source, require_samples
from clusternet_ray.readers.reading import Input as Input
from clusternet_ray.readers.sources.discovery import survey
from clusternet_ray.readers.sources.source import InMemory, Source
from clusternet_ray.samples import Sample
from clusternet_ray.storage import local_path

Data = Path | str | Sample | Iterable[Any]  # a file, folder or manifest, or samples, arrays and data frames
R = TypeVar("R")

PARALLEL_BATCHES = 6  # below this, starting worker processes costs more than it saves


class Missing(NamedTuple):
    """A file that could not be read, or a sample that the options leave out."""

    name: str
    reason: str


class Found(NamedTuple):
    inputs: Sequence[Input]
    problems: list[str]
    notes: list[str]
    passed_over: list[tuple[str, str]]  # files that are not samples, and why


def find_inputs(data: Data, options: ReadOptions) -> Found:
    if isinstance(data, str | os.PathLike):
        found = Found(*survey(local_path(os.fspath(data), "DATA"), options))
    else:
        found = Found(_in_memory(data), [], [], [])
    return found._replace(problems=found.problems + idle_option_problems(found.inputs, options))


def require_inputs(data: Data, options: ReadOptions) -> Sequence[Input]:
    found = find_inputs(data, options)
    raise_problems("The data cannot be read", found.problems)
    return found.inputs


def as_samples(data: Any, options: ReadOptions = DEFAULTS) -> list[Sample]:
    """One sample for each Sample, array or data frame, or else an InputError."""
    samples = []
    for item in _in_memory(data):
        pieces = require_samples(item, options)
        if len(pieces) > 1:
            raise InputError(
                f"{item.name} is cut into {len(pieces):,} samples, as the training data was, and needs to be one. "
                "Cut it first with from_table, or use predict."
            )
        samples += pieces
    return samples


def _in_memory(data: Any) -> list[Input]:
    is_one = isinstance(data, Sample | dict) or len(getattr(data, "shape", ())) == 2
    is_one |= isinstance(data, np.ndarray) and bool(data.dtype.names)
    inputs: list[Input] = []
    for number, item in enumerate([data] if is_one else data):
        if isinstance(item, str | Path):
            raise InputError(f"{item} is a path in a list. Give one file, folder or manifest instead.")
        if isinstance(item, list) and item and isinstance(item[0], Sample):
            inputs += item
        else:
            inputs.append(item if isinstance(item, Sample) else InMemory(item, f"sample {number}"))
    return inputs


def doubt_about(item: Input, options: ReadOptions) -> str | None:
    return None if options.independent or isinstance(item, InMemory) else item.doubt


def doubts_about_groups(inputs: Sequence[Input], options: ReadOptions) -> list[str]:
    return list(dict.fromkeys(filter(None, (doubt_about(item, options) for item in inputs))))


def read_entries(item: Input, options: ReadOptions) -> tuple[list[Sample | Missing], list[str]]:
    """All that gets a row in a table of results, and the notes on it."""
    reading = read_source(item, options)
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
    with suppress(OSError, TypeError):  # reading it will report that
        if isinstance(item, InMemory):
            return 24 * len(item.table)  # as three coordinates
        return item.points.nbytes if isinstance(item, Sample) else item.path.stat().st_size
    return 0

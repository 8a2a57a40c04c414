"""A cohort: the samples that DATA stands for, what is known about them, and mapping a function over them."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import Progress, listed
from clusternet_ray.readers.discovery import survey
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import DEFAULTS, Reading, idle_option_problems, read_source, require_samples
from clusternet_ray.readers.reading import Input as Input
from clusternet_ray.samples import InMemory, Layout, Sample, Source
from clusternet_ray.storage import local_path
from clusternet_ray.workers import in_batches, in_workers

T = TypeVar("T")

_UNITS = {"nm": "nm", "px": "pixels of unknown size", None: "no stated unit"}

Data = Path | str | Sample | Iterable[Any]  # a file, folder or manifest, or samples, arrays and data frames
R = TypeVar("R")

PARALLEL_BATCHES = 6  # below this, starting worker processes costs more than it saves


def settle_groups(
    inputs: Sequence[Source | InMemory | Sample], sample_counts: Sequence[int], options: ReadOptions
) -> list[str | None]:
    """The group of each input's samples, given how many samples each gave.

    Samples from one patient's subfolder share a group. So do those from one file, except in a class's only file:
    that class could not be split into folds.
    """
    cut_from = [item.history.cut_from if isinstance(item, Sample) else None for item in inputs]
    origins = [origin or item.name for origin, item in zip(cut_from, inputs, strict=True)]
    wholes = {(item.label, origin) for item, origin, count in zip(inputs, origins, sample_counts, strict=True) if count}
    files = Counter(label for label, _ in wholes)
    # A Sample may have been cut before, and then has its group already.
    asked = bool(options.split_by or options.tile) and not all(isinstance(item, Sample) for item in inputs)
    by_file = (asked or any(cut_from) or max(sample_counts, default=0) > 1) and not options.independent

    def implied(item: Source | InMemory | Sample, origin: str) -> str | None:
        if isinstance(item, Source) and item.folder and not options.independent:
            return item.folder
        return origin if by_file and (item.label is None or files[item.label] > 1) else None

    return [
        implied(item, origin) if item.group is None else item.group
        for item, origin in zip(inputs, origins, strict=True)
    ]


def common_layout(names: Sequence[str], layouts: Sequence[Layout]) -> tuple[Layout, list[str]]:
    """The layout of these samples, and a problem for each way in which they differ."""
    problems = []

    def commonest(values: list[T], default: T, what: str, describe: Callable[[T], str], advice: str) -> T:
        holders = defaultdict(list)
        for name, value in zip(names, values, strict=True):
            holders[value].append(name)
        if len(holders) > 1:
            kinds = "; ".join(f"{describe(value)} in {listed(found, 3)}" for value, found in holders.items())
            problems.append(f"The samples differ in {what}: {kinds}. {advice}")
        return max(holders, key=lambda value: len(holders[value]), default=default)

    units = [layout.unit for layout in layouts]
    dimensions = [layout.dimensions for layout in layouts]
    channels = [layout.channels for layout in layouts]
    name_them = "Name the channels to use, with one --channel each."
    layout = Layout(
        commonest(units, None, "unit", _UNITS.__getitem__, _unit_advice(units)),
        commonest(dimensions, 2, "dimensions", "{}D".format, "Drop z with --flatten, or remove the 2D files."),
        commonest(channels, (), "channels", _channels, name_them),
    )
    return layout, problems


def conform(sample: Sample, layout: Layout) -> Sample:
    """The sample as a model with this layout takes it. Raises InputError where that would take a guess."""
    if sample.unit != layout.unit:
        if layout.unit == "nm":
            advice = _unit_advice([sample.unit])
        elif sample.unit is None:
            advice = "If it has the same pixels, say so with --unit px."
        else:
            advice = "Train again with --unit or --pixel-size so that the model is in nm, or give files like those."
        raise InputError(
            f"{sample.name} has {_UNITS[sample.unit]}, and the training data had {_UNITS[layout.unit]}. {advice}"
        )
    if sample.layout.dimensions != layout.dimensions:
        advice = "Drop z with --flatten." if layout.dimensions == 2 else "Name its z with --z, or train with --flatten."
        raise InputError(
            f"{sample.name} is {sample.layout.dimensions}D, and the model is {layout.dimensions}D. {advice}"
        )
    if set(sample.channel_names) != set(layout.channels):
        advice = " ".join(f"--channel {name}" for name in layout.channels) or "one --channel"
        raise InputError(
            f"{sample.name} has {_channels(sample.channel_names)}, "
            f"and the model takes {_channels(layout.channels)}. Give {advice}."
        )
    if sample.channels is None or sample.channel_names == layout.channels:
        return sample
    places = np.array([layout.channels.index(name) for name in sample.channel_names], dtype=sample.channels.dtype)
    return replace(sample, channels=places[sample.channels], channel_names=layout.channels)


def _channels(names: tuple[str, ...]) -> str:
    return f"the channels {listed(names)}" if names else "one channel"


def _unit_advice(units: Sequence[str | None]) -> str:
    if None in units:
        return "Say what files without a unit are in: --unit nm, --unit um, or --unit px with --pixel-size."
    return "Give the pixel size in nm with --pixel-size."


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


@dataclass
class Dataset:
    """All that could be read. It is fit to train on only if there are no problems or doubts."""

    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # about its groups
    formats: dict[str, str] = field(default_factory=dict)  # by sample name
    layout: Layout = field(default_factory=Layout)
    passed_over: list[tuple[str, str]] = field(default_factory=list)  # files that are not samples, and why


def read_dataset(data: Data, options: ReadOptions = DEFAULTS, progress: Progress | None = None) -> Dataset:
    """Read a file, folder or manifest, or samples, arrays and data frames.

    Problems are logged as warnings. A doubt about the groups stays with the samples, and stops training on them.
    """
    dataset = read_mixed(data, options, progress or Progress())
    names, layouts = [sample.name for sample in dataset.samples], [sample.layout for sample in dataset.samples]
    dataset.layout, disagreements = common_layout(names, layouts)
    dataset.problems += disagreements
    try:
        raise_problems("The data cannot be used as it is", dataset.problems)
    except InputError as error:  # a script that takes only the samples would lose files without a word
        logging.getLogger(__name__).warning(error)
    return dataset


def read_mixed(data: Data, options: ReadOptions, progress: Progress) -> Dataset:
    """As `read_dataset`, without asking the samples to share a layout."""
    inputs, problems, notes, passed_over = find_inputs(data, options)
    doubts = [doubt for doubt in doubts_about_groups(inputs, options) if doubt not in problems]
    dataset = Dataset(notes=notes, problems=problems, doubts=doubts, passed_over=passed_over)
    readings: list[Reading] = []
    for batch in map_inputs(partial(_read_batch, options), inputs):
        readings += batch
        progress.count("Reading files", len(readings), len(inputs))
    groups = settle_groups(inputs, [len(reading.samples) for reading in readings], options)
    for item, reading, group in zip(inputs, readings, groups, strict=True):
        dataset.samples += [_settled(sample, group, doubt_about(item, options)) for sample in reading.samples]
        dataset.notes += reading.notes
        dataset.skipped += reading.skipped
        dataset.problems += filter(None, [reading.problem])
        dataset.formats |= {sample.name: reading.format for sample in reading.samples}
    return dataset


def _settled(sample: Sample, group: str | None, doubt: str | None) -> Sample:
    if (sample.group, sample.doubt, sample.history.cut_from) == (group, doubt, None):
        return sample
    history = replace(sample.history, cut_from=None, doubt=doubt, doubted_group=group)
    return replace(sample, group=group, history=history)


def _read_batch(options: ReadOptions, batch: Sequence[tuple[int, Input]]) -> list[Reading]:
    return [read_source(item, options) for _, item in batch]

"""All of DATA, read into memory."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.progress import Progress
from clusternet_ray.readers.agreement import common_layout, settle_groups
from clusternet_ray.readers.inputs import Data, Input, doubt_about, doubts_about_groups, find_inputs, map_inputs
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import DEFAULTS, Reading, read_source
from clusternet_ray.samples import Layout, Sample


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

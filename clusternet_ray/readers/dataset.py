"""All of DATA, read into memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from clusternet_ray.progress import Progress
from clusternet_ray.readers.agreement import common_layout, settle_groups
from clusternet_ray.readers.inputs import Data, Input, doubts_about_groups, find_inputs, map_inputs, read_input
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import DEFAULTS, Reading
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


def read_dataset(data: Data, options: ReadOptions = DEFAULTS, progress: Progress | None = None) -> Dataset:
    """Read a file, folder or manifest, or arrays and data frames."""
    dataset = read_mixed(data, options, progress or Progress())
    names, layouts = [sample.name for sample in dataset.samples], [sample.layout for sample in dataset.samples]
    dataset.layout, disagreements = common_layout(names, layouts)
    dataset.problems += disagreements
    return dataset


def read_mixed(data: Data, options: ReadOptions, progress: Progress) -> Dataset:
    """As `read_dataset`, without asking the samples to share a layout."""
    inputs, problems = find_inputs(data, options)
    dataset = Dataset(problems=problems, doubts=doubts_about_groups(inputs, options))
    readings: list[Reading] = []
    for batch in map_inputs(partial(_read_batch, options), inputs):
        readings += batch
        progress.count("Reading files", len(readings), len(inputs))
    groups = settle_groups(inputs, [len(reading.samples) for reading in readings], options)
    for reading, group in zip(readings, groups, strict=True):
        dataset.samples += [s if s.group == group else replace(s, group=group) for s in reading.samples]
        dataset.notes += reading.notes
        dataset.skipped += reading.skipped
        dataset.problems += filter(None, [reading.problem])
        dataset.formats |= {sample.name: reading.format for sample in reading.samples}
    return dataset


def _read_batch(options: ReadOptions, batch: Sequence[tuple[int, Input]]) -> list[Reading]:
    return [read_input(item, options) for _, item in batch]

"""A cohort: the samples that DATA stands for, what is known about them, and mapping a function over them."""

import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import Progress, listed
from clusternet_ray.readers.colours import united_channels
from clusternet_ray.readers.discovery import find_sources
from clusternet_ray.readers.options import ALL_CHANNELS, ReadOptions
from clusternet_ray.readers.reading import DEFAULTS, channels_in, idle_option_problems, read_source, require_samples
from clusternet_ray.samples import Layout, Row, Sample, Source, common_layout, group_slips, with_samples
from clusternet_ray.storage import local_path
from clusternet_ray.workers import BATCH_BYTES, in_batches, in_workers

Data = Path | str | Sample | Iterable[Any]  # a file, folder or manifest, or samples, arrays and data frames
Reader = Callable[[Source, ReadOptions], list[Row]]
Batch = list[tuple[int, Source]]  # sources, with their places in the cohort
# Where the work runs: `map` here, `in_workers` in local processes, those of `spreading` on Ray Data.
Runner = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

PARALLEL_BATCHES = 6  # below this, starting worker processes costs more than it saves


@dataclass(eq=False)
class Cohort:
    """Sources, and the table of the samples in them. It is fit to train on only if there are no problems or doubts.

    The first pass over the sources fills in the table. Localizations are held only where that is asked for.
    """

    sources: list[Source] = field(repr=False)
    options: ReadOptions = field(default=DEFAULTS, repr=False)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    passed_over: list[tuple[str, str]] = field(default_factory=list)  # files that are not samples, and why
    layout: Layout = field(default_factory=Layout)  # see `settle_layout`
    rows: list[Row] = field(default_factory=list, repr=False)  # in the order of the sources
    is_read: bool = False
    reader: Reader = field(default=read_source, repr=False)

    @classmethod
    def find(cls, data: Data, options: ReadOptions = DEFAULTS, with_imaging: bool = False, unite: bool = True) -> Self:
        """The cohort of DATA, which is yet to be read. See `read_source` for `with_imaging`.

        Args:
            unite: Where all channels are used, give each sample those that only others have, as empty ones.
        """
        if isinstance(data, str | os.PathLike):
            sources, problems, notes, passed_over = find_sources(local_path(os.fspath(data), "DATA"), options)
            cohort = cls(sources, options, problems, notes, passed_over)
        else:
            cohort = cls(sources_in_memory(data), options)
        cohort.reader = partial(read_source, with_imaging=with_imaging)
        cohort.problems += idle_option_problems(cohort.sources, options)
        if unite:
            cohort._unite_channels()
        return cohort

    def _unite_channels(self) -> None:
        options = self.options
        uses_all = options.channels == ALL_CHANNELS or (
            not options.channels and all(own.sample for own in self.sources)
        )
        if not uses_all or len(self.sources) < 2:
            return
        batches = self.portions()
        found = self._local_runner(len(batches))(partial(_channels, options), batches)
        names = united_channels(set().union(*found))
        if names:
            self.options = replace(options, channels=names)

    def map[R](
        self,
        *functions: Callable[[list[Row]], R],
        runner: Runner | None = None,
        progress: Progress | None = None,
        stage: str = "Reading files",
        batch_bytes: float = BATCH_BYTES,
        keep: bool = False,
        deadline: float = math.inf,
    ) -> Iterator[tuple[list[Row], R]]:
        """Read the sources batch by batch, and yield in order each batch's rows and what a function makes of them.

        The rows hold their samples while the function runs. What it writes into them on the first pass, such as why
        a sample cannot be used, stays in the table. Take labels and groups from the table once the pass has ended.

        Args:
            functions: Each gets a pass of its own. Given together, they share the workers.
            runner: By default local workers for many files, and this process otherwise.
            progress: Counts the sources that are done, under the name `stage`.
            batch_bytes: A batch is full at this size. Lower it for slow functions.
            keep: Leave the samples in their rows, so that memory grows with the cohort.
            deadline: A time of `time.monotonic`, after which no further batch is awaited.
        """
        batches = self.portions(batch_bytes)
        jobs = [(function, batch) for function in functions for batch in batches]
        runner = runner or self._local_runner(len(jobs))
        if not batches:
            self.is_read = True
        if not jobs:
            return
        table: list[Row] = []
        done, total = 0, len(functions) * len(self.sources)
        for number, (rows, result) in enumerate(runner(partial(_run, self.reader, self.options, keep), jobs)):
            done += len(jobs[number][1])
            if not self.is_read:
                table += rows
                if done == len(self.sources):
                    self._take_table(table)
            yield rows, result
            if progress:
                progress.count(stage, done, total)
            if done < total and time.monotonic() > deadline:
                return

    def read(self, progress: Progress | None = None) -> None:
        """Fill in the table, and hold all localizations in memory."""
        for _ in self.map(len, progress=progress, keep=True):
            pass

    def load(self, numbers: Iterable[int]) -> list[Sample]:
        """These of the usable samples, as the table describes them. Those not in memory are read again."""
        rows = [self.usable[number] for number in numbers]
        wanted = defaultdict(set)
        for row in rows:
            if row.sample is None:
                wanted[row.source].add(row.name)
        found = {}
        for place, names in wanted.items():
            for row, sample in with_samples(self.reader(self.sources[place], self.options)):
                if row.name in names:
                    found[place, row.name] = sample
        return [self._as_in_table(row.sample or found[row.source, row.name], row) for row in rows]

    def settle_layout(self) -> None:
        """Take the commonest layout, and add a problem for each way in which the samples differ."""
        self.layout, differences = common_layout(self.usable)
        self.problems += differences

    def portions(self, batch_bytes: float = BATCH_BYTES) -> list[Batch]:
        return in_batches(enumerate(self.sources), lambda numbered: self._sizes[numbered[0]], batch_bytes)

    @property
    def is_on_disk(self) -> bool:
        return any(source.is_file for source in self.sources)

    @property
    def doubts(self) -> list[str]:
        """Why its groups cannot be trusted for training."""
        doubts = list(filter(None, dict.fromkeys(map(self._doubt, self.sources))))
        if not doubts and not self.options.independent and any(source.group for source in self.sources):
            # The pieces of a class's only file rightly have no group.
            doubts = group_slips([row for row in self.usable if row.group is not None or not row.cut_from])
        return [doubt for doubt in doubts if doubt not in self.problems]

    @property
    def notes_on_files(self) -> list[str]:
        """One line on the files that were passed over, if any were."""
        # Those that could be taken for samples come first.
        names = [name for name, why in sorted(self.passed_over, key=lambda file: "table" not in file[1])]
        return [f"Passed over {listed(names, 3)}; `clusternet inspect` says why"] if names else []

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """The samples that were read and left out, and why."""
        return [(row.name, row.missing) for row in self.rows if row.missing and not row.unreadable]

    @cached_property
    def usable(self) -> list[Row]:
        """The rows that are not missing. Samples are numbered by their place here, as in the columns below."""
        if not self.is_read:
            self.read()
        return [row for row in self.rows if not row.missing]

    @cached_property
    def samples(self) -> list[Sample]:
        return self.load(range(len(self.usable)))

    @cached_property
    def names(self) -> list[str]:
        return [row.name for row in self.usable]

    @cached_property
    def groups(self) -> list[str | None]:
        return [row.group for row in self.usable]

    @cached_property
    def batches(self) -> list[str | None]:
        return [row.batch for row in self.usable]

    @cached_property
    def localizations(self) -> np.ndarray:
        return np.array([row.localizations for row in self.usable])

    @cached_property
    def radius(self) -> np.ndarray:
        """Known in a study, and after a pass that has measured it."""
        return np.array([row.radius for row in self.usable])

    @cached_property
    def _sizes(self) -> list[int]:
        return [source.size_in_bytes() for source in self.sources]

    def _local_runner(self, jobs: int) -> Runner:
        """Samples in memory would cost about as much to send as to work on."""
        return in_workers if self.is_on_disk and jobs >= PARALLEL_BATCHES else map

    def _take_table(self, rows: list[Row]) -> None:
        self.rows, self.is_read = rows, True
        self.notes += [note for row in rows for note in row.notes]
        self.problems += [row.missing for row in rows if row.unreadable]
        groups = settle_groups(self.sources, {row.source: row.cut_from for row in self.usable}, self.options)
        for row in rows:
            row.label, row.group = self.sources[row.source].label, groups[row.source]

    def _doubt(self, source: Source) -> str | None:
        return None if self.options.independent else source.doubt

    def _as_in_table(self, sample: Sample, row: Row) -> Sample:
        doubt = self._doubt(self.sources[row.source])
        cut_from = None if self.options.independent else sample.history.cut_from
        known = (sample.label, sample.group, sample.batch, sample.simulated, sample.doubt, sample.history.cut_from)
        if known == (row.label, row.group, row.batch, row.simulated, doubt, cut_from):
            return sample
        history = replace(sample.history, cut_from=cut_from, doubt=doubt, doubted_group=row.group)
        return replace(
            sample, label=row.label, group=row.group, batch=row.batch, simulated=row.simulated, history=history
        )


def _run[R](
    reader: Reader, options: ReadOptions, keep: bool, job: tuple[Callable[[list[Row]], R], Batch]
) -> tuple[list[Row], R]:
    """The work on one batch, wherever it runs."""
    function, batch = job
    rows = []
    for place, source in batch:
        for row in reader(source, options):
            row.source = place
            rows.append(row)
    result = function(rows)
    if not keep:
        for row in rows:
            row.sample = None
    return rows, result


def _channels(options: ReadOptions, batch: Batch) -> set[frozenset[str]]:
    return {frozenset(channels_in(source, options)) for _, source in batch}


def settle_groups(
    sources: Sequence[Source], cut_from: Mapping[int, tuple[str, int] | None], options: ReadOptions
) -> list[str | None]:
    """The group of each source's samples, given `History.cut_from` for the place of each source that has samples.

    Samples from one patient's subfolder share a group. So do those from one file, except in a class's only file:
    that class could not be split into folds. The cells of an outlined field always do.
    """
    if options.independent:
        return [source.group for source in sources]
    origins = [cut_from.get(place) or (source.name, 0) for place, source in enumerate(sources)]
    files = defaultdict(set)
    for place in cut_from:
        files[sources[place].label].add(origins[place])
    is_cut = any(cut_from.values())

    groups: list[str | None] = []
    for source, (origin, _) in zip(sources, origins, strict=True):
        if source.group is not None:
            groups.append(source.group)
        elif source.folder:
            groups.append(source.folder)
        elif is_cut and (source.label is None or source.outlines or len(files[source.label]) > 1):
            groups.append(origin)
        else:
            groups.append(None)
    return groups


def sources_in_memory(data: Any) -> list[Source]:
    """From one Sample, array or data frame, or from several."""
    is_table = isinstance(data, dict) or len(getattr(data, "shape", ())) == 2
    is_record_array = isinstance(data, np.ndarray) and bool(data.dtype.names)
    if isinstance(data, Sample) or is_table or is_record_array:
        data = [data]
    sources = []
    for number, item in enumerate(data):
        if isinstance(item, str | Path):
            raise InputError(f"{item} is a path in a list. Give one file, folder or manifest instead.")
        if isinstance(item, Sample):
            sources.append(Source(item, item.name, item.label, item.group, item.reserved, None, item.doubt, item.batch))
        elif isinstance(item, list) and item and isinstance(item[0], Sample):
            sources += sources_in_memory(item)
        else:
            sources.append(Source(item, f"sample {number}"))
    return sources


def read_dataset(data: Data, options: ReadOptions = DEFAULTS, progress: Progress | None = None) -> Cohort:
    """Read a file, folder or manifest, or samples, arrays and data frames.

    Problems are logged as warnings. A doubt about the groups stays with the samples, and stops training on them.
    """
    cohort = Cohort.find(data, options, with_imaging=True)
    cohort.read(progress or Progress())
    cohort.settle_layout()
    try:
        raise_problems("The data cannot be used as it is", cohort.problems)
    except InputError as error:  # a script that takes only the samples would lose files without a word
        logging.getLogger(__name__).warning(error)
    return cohort


def read_one_each(sources: list[Source], options: ReadOptions = DEFAULTS) -> Cohort:
    """A cohort with exactly one sample for each source, or else an InputError."""
    cohort = Cohort(sources, options)
    cohort.read()
    for place, rows in groupby(cohort.rows, lambda row: row.source):
        pieces = require_samples(list(rows))
        if len(pieces) > 1:
            raise InputError(
                f"{sources[place].name} is cut into {len(pieces):,} samples, as the training data was, "
                "and needs to be one. Cut it first with from_table, or use predict."
            )
    return cohort

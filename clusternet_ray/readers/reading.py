"""Samples from one file, table in memory or Sample. All three pass through the same steps."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import counted
from clusternet_ray.readers.colours import join_clouds
from clusternet_ray.readers.columns import select
from clusternet_ray.readers.formats import open_table
from clusternet_ray.readers.imaging import summarise_imaging
from clusternet_ray.readers.options import ALL_CHANNELS, Filter, ReadOptions
from clusternet_ray.readers.repeats import may_repeat
from clusternet_ray.readers.steps import Cloud, Piece, cut, present_channels, read_cloud
from clusternet_ray.readers.table import Table, category_name, describe_failure
from clusternet_ray.readers.units import Units
from clusternet_ray.samples import History, Row, Sample, Source, samples_of

_COLUMN_OPTIONS = ("x", "y", "z", "channel_column", "split_by", "background")
_FOR_SOME_FILES = ("unit", "z_unit", "pixel_size", "background")  # in a mixed dataset, others may have no use for them
_ONLY_POSITIONS = "A Sample holds only positions and channels, so give such options to read_dataset or from_table."

DEFAULTS = ReadOptions()


def read_source(source: Source, options: ReadOptions = DEFAULTS, with_imaging: bool = False) -> list[Row]:
    """A row for each of its samples, and then for each that is left out. A bad source gives a row, not an exception.

    Groups are the manifest's until the cohort settles them.

    Args:
        with_imaging: Also read the columns behind `History.imaging`, which takes time.
    """
    try:
        if source.sample:
            source = source._replace(content=with_true_history(source.sample))
        if source.sample and _is_ready(source.sample, options):
            return [Row.of(source.sample, "in memory")]
        cloud, table, remaining = read_field(source, options, with_imaging)
        with _failing_as(source):
            return _as_rows(cloud, table, source, remaining)
    except InputError as error:
        problem = str(error)
        if source.sample and "Its columns are" in problem:
            problem = f"{problem} {_ONLY_POSITIONS}"
        return [Row(source.name, missing=problem, unreadable=True)]


def channels_in(source: Source, options: ReadOptions) -> tuple[str, ...]:
    """The names of all its channels, even if it has only one. A source that cannot be read has none."""
    if source.colours:
        return tuple(category_name(channel) for channel, _ in source.colours)
    if source.sample:
        return source.sample.channel_names
    with suppress(Exception), _opened(source, options) as (table, remaining):
        return table.channel_names or present_channels(table, remaining)
    return ()


def idle_option_problems(sources: Sequence[Source], options: ReadOptions) -> list[str]:
    """A problem for each option that applies to no source. The first source usually settles that they all do."""
    suspects = {name for name in _FOR_SOME_FILES if name in options.steps and options.insists_on(name)}
    reasons: dict[str, str] = {}
    for source in sources:
        if not suspects:
            break
        try:
            with _opened(source, options) as (table, remaining):
                idle = _idle_options(table, remaining, "background" in suspects)
        except Exception:  # reading it will report that
            continue
        suspects &= idle.keys()
        reasons = {name: f"{source.name} {reason}" for name, reason in idle.items()} | reasons
    return [
        f"--{name.replace('_', '-')} {getattr(options, name)} applies to none of the data: {reason}. "
        "Correct it, or leave it out."
        for name, reason in reasons.items()
        if name in suspects
    ]


def from_table(
    table: Any, name: str = "table", options: ReadOptions = DEFAULTS, label: str | None = None, group: str | None = None
) -> list[Sample]:
    """Samples from an N × 2 or N × 3 array, or a pandas, polars or pyarrow table.

    Raises InputError if there are none. Rows and samples that are left out are logged as warnings.
    """
    if isinstance(table, Path | Sample):
        raise InputError(f"{name} is not an array or data frame. Give files and samples to read_dataset.")
    source = Source(table, name, label, group)
    raise_problems(f"{name} cannot be read", idle_option_problems([source], options))
    return require_samples(read_source(source, options, with_imaging=True))


def require_samples(rows: Sequence[Row]) -> list[Sample]:
    """The samples of one source, for callers that have no table of results to put notes and problems in."""
    first, samples = rows[0], samples_of(rows)
    if first.unreadable:
        raise InputError(first.missing)
    skipped = [f"{row.name} {row.missing}" for row in rows if row.missing]
    if not samples:
        raise InputError(f"{skipped[0]}.")
    for note in [*first.notes, *skipped]:
        logging.getLogger(__name__).warning(note)
    return samples


def with_true_history(sample: Sample) -> Sample:
    """Without the steps that its points contradict, as they can after `replace(sample, points=...)`."""
    steps = dict(sample.history.options)
    axes = dict(zip("xyz", sample.points.T, strict=False))

    def holds(rule: Filter) -> bool:
        values = axes.get(rule.column.lower())
        return values is None or rule.low <= values.min() <= values.max() <= rule.high

    if "filters" in steps:
        steps["filters"] = [text for text in steps["filters"] if holds(Filter.parse(text))]
    if "z" in axes:
        steps.pop("flatten", None)
    if "tile" in steps and max(np.ptp(axes["x"]), np.ptp(axes["y"])) > steps["tile"]:
        del steps["tile"]
    if steps == sample.history.options:
        return sample
    return replace(sample, history=replace(sample.history, options=steps))


def _is_ready(sample: Sample, options: ReadOptions) -> bool:
    """Whether reading would leave it as it is, so that it need not be copied."""
    is_checked = sample.history.localizations == len(sample.points) or not may_repeat(list(sample.points.T))
    left = options.without(sample.history.options).steps.keys() - {"min_localizations", "keep_beads"}
    return is_checked and not left and len(sample.points) >= options.min_localizations


@contextmanager
def _opened(source: Source, options: ReadOptions) -> Iterator[tuple[Table, ReadOptions]]:
    """The table, and the options that it has not been through yet."""
    if source.is_file:
        with open_table(source.path, options) as table:
            remaining = options.without(table.history.options) if table.history else options
            # A written file keeps all of its channels, and so needs the choice again.
            yield table, replace(remaining, channels=options.channels) if table.channel_names else remaining
        return
    from clusternet_ray.readers.frames import as_table, sample_table  # Arrow is slow to import

    sample = source.sample
    if sample is None:
        yield as_table(source.content), options
        return
    # A model's column names say nothing about a Sample.
    unnamed: dict[str, Any] = {name: None for name in _COLUMN_OPTIONS if not options.insists_on(name)}
    if options.insists_on("background"):
        unnamed.pop("split_by", None)
    remaining = replace(options.without(sample.history.options), **unnamed)
    if sample.channel_names and not remaining.channels:
        remaining = replace(remaining, channels=ALL_CHANNELS)
    yield sample_table(sample), remaining


def _idle_options(table: Table, options: ReadOptions, with_background: bool) -> dict[str, str]:
    chosen = select(table.headers, table.dialect, options)
    idle = Units(table, chosen.axes[0], options).idle_options(chosen.axes[2] if len(chosen.axes) == 3 else None)
    if with_background and options.background is not None:
        values = table.load([], [chosen.split])[1][chosen.split].names if chosen.split else []
        if category_name(options.background).casefold() not in map(str.casefold, values):
            idle["background"] = f"has no such value under {options.split_by!r}"
    return idle


def read_field(source: Source, options: ReadOptions, with_imaging: bool = False) -> tuple[Cloud, Table, ReadOptions]:
    """All that is kept of a source before it is cut, its table, which is closed, and the options that it went through.

    Raises InputError with a whole sentence.
    """
    if not source.colours:
        with _failing_as(source), _opened(source, options) as (table, remaining):
            return read_cloud(table, remaining, with_imaging), table, remaining
    clouds = {}
    for channel, path in source.colours:
        file = source._replace(content=path, colours=())
        with _failing_as(file), open_table(path, options) as table:
            clouds[channel] = read_cloud(table, replace(options, channels=ALL_CHANNELS), with_imaging)
            if clouds[channel].channel_names:
                raise InputError(
                    f"has channels of its own, and so cannot be the channel {channel!r} of {source.name}. "
                    "Pass --independent if each file is a sample."
                )
    with _failing_as(source):
        return join_clouds(clouds, options), table, options


@contextmanager
def _failing_as(source: Source) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(describe_failure(source.path if source.is_file else source.name, error)) from error


def _outlined(cloud: Cloud, path: Path, options: ReadOptions) -> tuple[list[Piece], dict[str, bytes | None]]:
    """A piece for each outline, and the outlines by the pieces' names. One without an area is None."""
    from clusternet_ray.readers.outlines import Cells  # slow to import

    cells = Cells.read(path, cloud.unit, options)
    members = cells.members(cloud.points)
    if not options.trust_outlines and (misfit := cells.misfit(cloud.points, members)):
        raise InputError(
            f"does not fit its outlines {path.name}: {misfit}. Check --outline-pixel-size {cells.pixel:g}, and look at "
            "them with `clusternet inspect --sheet sheet.png`. If they are right, give --trust-outlines."
        )
    owners = np.bincount(np.concatenate(members), minlength=len(cloud.points))
    cloud.notes += cells.notes
    if outside := np.count_nonzero(owners == 0):
        cloud.notes.append(f"left out {outside:,} of {len(owners):,} localizations that lie outside its outlines")
    if shared := int(np.count_nonzero(owners > 1)):
        cloud.notes.append(f"has outlines that overlap, so several cells share {counted(shared, 'localization')}")
    shapes = {f"#{name}": None if area.is_empty else area.wkb for name, area in cells.outlines}
    return list(zip(shapes, members, strict=True)), shapes


def _as_rows(cloud: Cloud, table: Table, source: Source, options: ReadOptions) -> list[Row]:
    if not len(cloud.points) and not options.min_localizations:
        if any("left out" in note for note in cloud.notes):
            raise InputError(f"has no localizations left ({'; '.join(cloud.notes)}). Check the file and the options.")
        raise InputError("holds no localizations. Remove it, or leave such files out with --min-localizations 1.")
    # A whole field must not pass for one cell.
    if options.outline_pixel_size and not (source.outlines or table.history):
        raise InputError(
            "has no outlines. Put them beside its file under the same name, or in a manifest's column 'outlines'."
        )
    before = table.history or History()
    steps = options.after(before.options)
    cells: list[Piece] = []
    outlines = {"": table.outline}
    if source.outlines and options.outline_pixel_size:  # without it, finding the sources has reported a problem
        cells, outlines = _outlined(cloud, source.outlines, options)
    # After a filter on the position, the localizations no longer fill their outline.
    is_cropped = any(Filter.parse(text).column.lower() in ("x", "y") for text in options.filters)
    pieces = cut(cloud, options.tile, cells) or [("", slice(None))]
    # Pieces may join another cohort later, which then needs to know which of them belong together.
    cut_from = before.cut_from or ((source.name, len(cloud.points)) if pieces[0][0] else None)
    rows, skipped = [], []
    for suffix, members in pieces:
        name, points = source.name + suffix, cloud.points[members]
        if len(points) < max(options.min_localizations, 1):
            reason = f"has {len(points):,} localizations, fewer than --min-localizations {options.min_localizations}"
            if cells and not len(points):
                reason = "is an outline without " + ("localizations" if outlines[suffix] else "area, such as a line")
            skipped.append(Row(name, missing=reason, format=table.format))
            continue
        imaging = summarise_imaging(points, {name: own[members] for name, own in cloud.imaging.items()}, cloud.unit)
        sample = Sample(
            name,
            points,
            label=source.label,
            group=source.group,
            reserved=source.reserved,
            unit=cloud.unit,
            channels=cloud.channels[members].astype(int) if cloud.channel_names else None,
            channel_names=cloud.channel_names,
            file_scale=cloud.file_scale,
            simulated=table.simulated,
            history=History(
                steps, len(points), cut_from, before.doubt, before.doubted_group, imaging or before.imaging
            ),
            batch=source.batch,
            outline=None if is_cropped else outlines.get(suffix),
        )
        rows.append(Row.of(sample, table.format))
    rows += skipped
    rows[0].notes = [f"{source.name}: {note}" for note in cloud.notes]
    return rows

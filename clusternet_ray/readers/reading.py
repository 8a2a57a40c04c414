"""Samples from one file, or from one table in memory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clusternet_ray.errors import InputError
from clusternet_ray.readers.failures import describe_failure
from clusternet_ray.readers.formats import family_of, reader
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.sources.source import Source
from clusternet_ray.readers.steps.cloud import read_cloud
from clusternet_ray.readers.steps.cutting import cut
from clusternet_ray.readers.tables.table import Table
from clusternet_ray.samples import Sample

DEFAULTS = ReadOptions()


@dataclass
class Reading:
    """What one file gave. With a problem, it gave no samples."""

    samples: list[Sample] = field(default_factory=list)
    format: str = "unknown"
    notes: list[str] = field(default_factory=list)  # each starts with the source's name
    skipped: list[tuple[str, str]] = field(default_factory=list)  # (sample, reason)
    problem: str | None = None


def read_source(source: Source, options: ReadOptions = DEFAULTS) -> Reading:
    """Read one file. A bad file gives a problem, not an exception. Groups are the manifest's until `settle_groups`."""
    try:
        with reader(family_of(source.path)).read(source.path, options) as table:
            return _read_table(table, source, options)
    except Exception as error:
        return Reading(problem=describe_failure(source.path, error))


def from_table(
    table: Any, name: str = "table", options: ReadOptions = DEFAULTS, label: str | None = None, group: str | None = None
) -> list[Sample]:
    """Samples from an N × 2 or N × 3 array, or a pandas, polars or pyarrow table.

    Raises InputError if there are none. Rows and samples that are left out are logged as warnings.
    """
    import logging

    from clusternet_ray.readers.tables.memory import as_table

    try:
        reading = _read_table(as_table(table), Source(Path(name), name, label, group), options)
    except InputError as error:
        raise InputError(describe_failure(name, error)) from error
    skipped = [f"{sample} {reason}" for sample, reason in reading.skipped]
    if not reading.samples:
        raise InputError(f"{skipped[0]}.")
    for note in reading.notes + skipped:
        logging.getLogger(__name__).warning(note)
    return reading.samples


def as_samples(data: Any, options: ReadOptions = DEFAULTS) -> list[Sample]:
    """Samples from one or several of: a Sample, an array, a data frame. `options` apply to the latter two."""
    is_one = isinstance(data, Sample | dict) or len(getattr(data, "shape", ())) == 2
    samples = []
    for number, item in enumerate([data] if is_one else data):
        if isinstance(item, str | Path):
            raise InputError(f"{item} is a path in a list. Give one file, folder or manifest instead.")
        if isinstance(item, list) and item and isinstance(item[0], Sample):
            samples += item
        else:
            samples += [item] if isinstance(item, Sample) else from_table(item, f"sample {number}", options)
    return samples


def _read_table(table: Table, source: Source, options: ReadOptions) -> Reading:
    cloud = read_cloud(table, options)
    if not len(cloud.points) and not options.min_localizations:
        if any("left out" in note for note in cloud.notes):
            raise InputError(f"has no localizations left ({'; '.join(cloud.notes)}). Check the file and the options.")
        raise InputError("holds no localizations. Remove it, or leave such files out with --min-localizations 1.")
    reading = Reading(format=table.format, notes=[f"{source.name}: {note}" for note in cloud.notes])
    for suffix, rows in cut(cloud, options.tile) or [("", slice(None))]:
        name, points = source.name + suffix, cloud.points[rows]
        if len(points) < options.min_localizations:
            reason = f"has {len(points):,} localizations, fewer than --min-localizations {options.min_localizations}"
            reading.skipped.append((name, reason))
            continue
        reading.samples.append(
            Sample(
                name,
                points,
                label=source.label,
                group=source.group,
                reserved=source.reserved,
                unit=cloud.unit,
                channels=cloud.channels[rows].astype(int) if cloud.channel_names else None,
                channel_names=cloud.channel_names,
                file_scale=cloud.file_scale,
                simulated=table.simulated,
            )
        )
    return reading

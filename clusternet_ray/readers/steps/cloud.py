"""From a table to its usable localizations: units, quality steps and channels. Every row left out is counted."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.phrases import listed
from clusternet_ray.readers.options import ALL_CHANNELS, ReadOptions
from clusternet_ray.readers.steps.channels import choose_channels, declared_channels, unnamed_channel
from clusternet_ray.readers.steps.repeats import repeated_rows
from clusternet_ray.readers.steps.units import Units
from clusternet_ray.readers.tables.selection import Range, select
from clusternet_ray.readers.tables.table import Categories, Table, category_name
from clusternet_ray.readers.tables.vocabulary import LENGTHS, Flag, is_variance, parse_header

_AXIS_OF_LENGTH = {"y": 1, "z": 2, "precision_z": 2}


@dataclass
class Cloud:
    """All that is kept of one file."""

    points: np.ndarray
    unit: str | None
    file_scale: tuple[float, ...]
    channels: np.ndarray
    channel_names: tuple[str, ...]
    parts: Categories | None  # the sample that each localization belongs to
    notes: list[str]


class _Sieve:
    def __init__(self, rows: int, notes: list[str]) -> None:
        self.kept = np.ones(rows, dtype=bool)
        self.notes = notes

    def keep(self, passing: np.ndarray, others: str) -> None:
        if np.count_nonzero(passing) == len(passing):  # quicker than all() on the many small files
            return
        if lost := np.count_nonzero(self.kept & ~passing):
            self.notes.append(f"left out {lost:,} of {len(self.kept):,} rows {others}")
        self.kept &= passing


def read_cloud(table: Table, options: ReadOptions) -> Cloud:
    chosen = select(table.headers, table.dialect, options)
    units = Units(table, chosen.axes[0], options)
    if options.merge_blinks and units.unit != "nm":
        raise InputError("is not known in nm, which --merge-blinks needs. Give --unit, and --pixel-size for pixels.")
    split = chosen.split or table.sample_column
    numbers, names = table.load(chosen.numbers, list(dict.fromkeys(filter(None, (*chosen.names, split)))))
    rows = len(numbers[chosen.axes[0]])
    sieve = _Sieve(rows, [*table.notes, *chosen.notes, *units.notes])

    if not table.history or table.history.localizations != rows:
        repeated = repeated_rows(table, {header: numbers[header] for header in chosen.axes})
        if repeated is not None:
            sieve.keep(~repeated, "that repeat earlier rows, as when an export is appended to itself")
    if chosen.valid:
        sieve.keep(numbers[chosen.valid] == 1, "that are not marked valid")
    for header, flag in chosen.flags:
        _drop_flagged(sieve, header, names[header], flag)
    axes = chosen.axes
    if len(axes) == 3 and not table.history and not _varies(numbers[axes[2]][sieve.kept]):
        axes = axes[:2]
    scale = [units.factor(header, axis) for axis, header in enumerate(axes)]
    sieve.keep(reduce(np.logical_and, (np.isfinite(numbers[h]) for h in axes)), "without finite coordinates")

    channels_are_samples = split == chosen.channel and options.channels in ((), ALL_CHANNELS)
    if not chosen.channel or channels_are_samples:
        choice = unnamed_channel(rows, options)
    elif table.channel_names and chosen.channel == "channel" and options.channels in ((), ALL_CHANNELS):
        choice = declared_channels(names[chosen.channel], options)
    else:
        choice = choose_channels(names[chosen.channel], sieve.kept, table.channel_labels, options)
    sieve.notes += choice.notes
    sieve.keep(choice.codes >= 0, "that are not in the channels used")
    for rule in chosen.ranges:
        sieve.keep(_within(rule, numbers, units), f"outside --filter {rule.text!r}")
    parts = names[split] if split else None
    if parts:
        sieve.keep(_other_than("", parts), f"without a value for {split!r}")
        if options.background is not None:
            sieve.keep(_other_than(options.background, parts), "of background")
    if chosen.frame:
        sieve.keep(np.isfinite(numbers[chosen.frame]), "without a frame number")

    if chosen.acquisition:
        kinds = _kinds(choice.codes, parts)
        _refuse_pooling(chosen.acquisition, numbers[chosen.acquisition][sieve.kept], kinds[sieve.kept])

    points = np.empty((np.count_nonzero(sieve.kept), len(axes)))
    kept: np.ndarray | slice = slice(None) if len(points) == rows else sieve.kept
    for axis, header in enumerate(axes):
        np.multiply(numbers[header][kept], scale[axis], out=points[:, axis], dtype=np.float64)
    if parts and (emptied := _emptied(parts, sieve.kept, options.background)):
        sieve.notes.append(f"has no localizations left for {split!r} {listed(emptied, 10)}")
    parts = parts and Categories(parts.names, parts.codes[kept])
    file_scale = tuple(earlier * now for earlier, now in zip(table.file_scale, (*scale, 1.0), strict=False))
    cloud = Cloud(points, units.unit, file_scale, choice.codes[kept], choice.names, parts, sieve.notes)
    if chosen.frame and len(points):
        _merge_blinks(cloud, numbers[chosen.frame][kept].astype(np.float64))
    return cloud


def _drop_flagged(sieve: _Sieve, header: str, column: Categories, flag: Flag) -> None:
    if flag.accepted is None or all(name.casefold() in flag.rejected + flag.accepted for name in column.names):
        for name in column.names:
            if name.casefold() in flag.rejected:
                sieve.keep(_other_than(name, column), f"that are marked as rejected, with {name!r} under {header!r}")


def _kinds(channels: np.ndarray, parts: Categories | None) -> np.ndarray:
    """One number for each pair of a channel and a sample."""
    return channels + (parts.codes * (channels.max(initial=0) + 2.0) if parts else 0.0)


def _refuse_pooling(column: str, acquisitions: np.ndarray, kinds: np.ndarray) -> None:
    """A sample can have one acquisition for each channel. More could be different cells laid over each other."""
    _, first, kind = np.unique(kinds, return_index=True, return_inverse=True)
    if (acquisitions != acquisitions[first][kind]).any():
        raise InputError(
            f"joins several acquisitions. Make a sample of each with --split-by {column}, "
            f"or name those that belong together, like --filter {column}=1..2."
        )


def _emptied(parts: Categories, kept: np.ndarray, background: str | None) -> list[str]:
    before, after = (np.bincount(codes, minlength=len(parts.names)) for codes in (parts.codes, parts.codes[kept]))
    no_samples = {category_name(name).casefold() for name in ("", background or "")}
    lost = (parts.names[code] for code in np.flatnonzero((before > 0) & (after == 0)))
    return [name for name in lost if name.casefold() not in no_samples]


def _varies(z: np.ndarray) -> bool:
    finite = z[np.isfinite(z)]
    return bool(len(finite) and finite.min() < finite.max())


def _other_than(name: str, column: Categories) -> np.ndarray:
    unwanted = category_name(name).casefold()
    return np.array([other.casefold() != unwanted for other in column.names], dtype=bool)[column.codes]


def _within(rule: Range, numbers: dict[str, np.ndarray], units: Units) -> np.ndarray:
    """Lengths named by the vocabulary are compared in the samples' unit, anything else as the file has it."""
    quantity, passing = rule.filter.column.lower(), []
    for place, header in enumerate(rule.headers):
        values = numbers[header].astype(np.float64)
        if quantity in LENGTHS:
            values = np.sqrt(np.abs(values)) if is_variance(parse_header(header)[0]) else values
            values *= units.factor(header, _AXIS_OF_LENGTH.get(quantity, place))
        passing.append((rule.filter.low <= values) & (values <= rule.filter.high))
    return np.logical_and.reduce(passing)


def _merge_blinks(cloud: Cloud, frames: np.ndarray) -> None:
    from clusternet_ray.readers.steps.blinks import MAX_FRAMES_LONG, merge_blinks  # SciPy is slow to import

    blinks = merge_blinks(cloud.points, frames, _kinds(cloud.channels, cloud.parts))
    cloud.notes.append(
        f"merged {len(frames) - blinks.too_long:,} rows into {len(blinks.rows):,} blinks, "
        f"and left out {blinks.too_long:,} that lasted more than {MAX_FRAMES_LONG} frames"
    )
    cloud.points, cloud.channels = blinks.points, cloud.channels[blinks.rows]
    cloud.parts = cloud.parts and Categories(cloud.parts.names, cloud.parts.codes[blinks.rows])

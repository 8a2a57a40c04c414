"""From a table to samples: filters, beads, blinks and cutting. Every row that is left out is counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import counted, listed
from clusternet_ray.readers.beads import find_beads
from clusternet_ray.readers.channels import Choice, choose_channels, declared_channels, is_spectrum, unnamed_channel
from clusternet_ray.readers.columns import LENGTHS, Flag, Range, is_variance, parse_header, select
from clusternet_ray.readers.imaging import IMAGING, imaging_columns, imaging_headers, load_with_optional
from clusternet_ray.readers.options import ALL_CHANNELS, ReadOptions
from clusternet_ray.readers.repeats import repeated_rows
from clusternet_ray.readers.table import Categories, Table, category_name
from clusternet_ray.readers.units import Units

MAX_SAMPLES_PER_FILE = 100_000

_AXIS_OF_LENGTH = {"y": 1, "z": 2, "precision_z": 2}

Piece = tuple[str, np.ndarray | slice]  # what to add to the file's name, and the rows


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
    imaging: dict[str, np.ndarray] = field(default_factory=dict)  # see `imaging_columns`


class _Sieve:
    def __init__(self, rows: int, notes: list[str]) -> None:
        self.kept = np.ones(rows, dtype=bool)
        self.notes = notes

    def keep(self, passing: np.ndarray, others: str) -> None:
        if np.count_nonzero(passing) == len(passing):  # quicker than all() on the many small files
            return
        lost = np.count_nonzero(self.kept & ~passing)
        if lost:
            self.notes.append(f"left out {lost:,} of {len(self.kept):,} rows {others}")
        self.kept &= passing


def read_cloud(table: Table, options: ReadOptions, with_imaging: bool = False) -> Cloud:
    chosen = select(table.headers, table.dialect, options)
    units = Units(table, chosen.axes[0], options)
    if options.merge_blinks and units.unit != "nm":
        raise InputError("is not known in nm, which --merge-blinks needs. Give --unit, and --pixel-size for pixels.")
    split = chosen.split or table.sample_column
    optional = imaging_headers(table, IMAGING if with_imaging else () if options.keep_beads else ["frame"])
    named = list(dict.fromkeys(filter(None, (*chosen.names, split))))
    numbers, names = load_with_optional(table, chosen.numbers, named, optional)
    imaging = imaging_columns(numbers, optional, lambda header: units.factor(header, 0))
    rows = len(numbers[chosen.axes[0]])
    if chosen.raw and table.dialect.uncorrected and not _is_correction(numbers, chosen.raw, chosen.axes[:2]):
        note = (
            f"has too few different values in {listed(chosen.axes[:2])} for positions, so {listed(chosen.raw)} are used"
        )
        uncorrected = replace(table, dialect=table.dialect.uncorrected, notes=(*table.notes, note))
        return read_cloud(uncorrected, options, with_imaging)
    sieve = _Sieve(rows, [*table.notes, *chosen.notes, *units.notes])

    if not table.history or table.history.localizations != rows:
        repeated = repeated_rows(table, {header: numbers[header] for header in chosen.axes})
        if repeated is not None:
            sieve.keep(~repeated, "that repeat earlier rows, as when an export is appended to itself")
    if chosen.valid:
        sieve.keep(numbers[chosen.valid] == 1, "that are not marked valid")
    for header, flag in chosen.flags:
        _drop_flagged(sieve, header, names[header], flag)
    if chosen.iteration:
        iterations = numbers[chosen.iteration]
        last = np.nanmax(iterations[sieve.kept], initial=0)
        sieve.keep(~(iterations < last), "that are not of the final iteration")
    axes = chosen.axes
    if len(axes) == 3 and not table.history and not _varies(numbers[axes[2]][sieve.kept]):
        axes = axes[:2]
    scale = [units.factor(header, axis) for axis, header in enumerate(axes)]
    sieve.keep(reduce(np.logical_and, (np.isfinite(numbers[h]) for h in axes)), "without finite coordinates")

    channels_are_samples = split == chosen.channel and options.channels in ((), ALL_CHANNELS)
    if not chosen.channel or channels_are_samples or is_spectrum(chosen.channel, names[chosen.channel], options):
        choice = unnamed_channel(rows, options)
    elif table.channel_names and chosen.channel == "channel" and options.channels in ((), ALL_CHANNELS):
        choice = declared_channels(names[chosen.channel], options)
    else:
        choice = choose_channels(names[chosen.channel], sieve.kept, table.channel_labels, options)
    sieve.notes += choice.notes
    sieve.keep(choice.codes >= 0, "that are not in the channels used")
    if "frame" in imaging and not options.keep_beads:  # before the filters, which could leave half of a bead
        lateral = [(numbers[header], factor) for header, factor in zip(axes[:2], scale, strict=False)]
        _drop_beads(sieve, lateral, imaging["frame"], choice, units.unit)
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
    if parts:
        emptied = _emptied(parts, sieve.kept, options.background)
        if emptied:
            sieve.notes.append(f"has no localizations left for {split!r} {listed(emptied, 10)}")
        parts = Categories(parts.names, parts.codes[kept])
    file_scale = tuple(earlier * now for earlier, now in zip(table.file_scale, (*scale, 1.0), strict=False))
    cloud = Cloud(points, units.unit, file_scale, choice.codes[kept], choice.names, parts, sieve.notes)
    if with_imaging:
        cloud.imaging = {name: values[kept] for name, values in imaging.items()}
    if chosen.frame and len(points):
        _merge_blinks(cloud, numbers[chosen.frame][kept].astype(np.float64))
    return cloud


def present_channels(table: Table, options: ReadOptions) -> tuple[str, ...]:
    """Without loading the positions."""
    chosen = select(table.headers, table.dialect, options)
    if not chosen.channel or chosen.channel == chosen.split:
        return ()
    names = table.load([], chosen.names)[1]
    column = names[chosen.channel]
    sieve = _Sieve(len(column.codes), [])
    for header, flag in chosen.flags:
        _drop_flagged(sieve, header, names[header], flag)
    if is_spectrum(chosen.channel, column, options):
        return ()
    found = (column.names[code] for code in np.flatnonzero(np.bincount(column.codes[sieve.kept])))
    return tuple(table.channel_labels.get(name, name) for name in found if name)


def _drop_beads(
    sieve: _Sieve, lateral: list[tuple[np.ndarray, float]], frames: np.ndarray, choice: Choice, unit: str | None
) -> None:
    """Channel by channel, since each can have frames of its own."""
    passing, places = np.ones(len(frames), bool), []
    for channel in range(max(len(choice.names), 1)):
        is_own = sieve.kept & (choice.codes == channel) & np.isfinite(frames)
        rows: np.ndarray | slice = slice(None) if is_own.all() else is_own  # a slice copies nothing
        x, y = (np.multiply(values[rows], factor, dtype=np.float64) for values, factor in lateral)
        for bead in find_beads(x, y, frames[rows], is_in_nm=unit == "nm"):
            passing[np.flatnonzero(is_own)[bead]] = False
            places.append(f"({np.median(x[bead]):.5g}, {np.median(y[bead]):.5g})")
    if places:
        where = ", ".join(places[:5]) + (" and elsewhere" if len(places) > 5 else "")
        what = f"{counted(len(places), 'bead')}, lit in most frames at {where}"
        sieve.keep(passing, f"that belong to {what}; --keep-beads keeps them")


def _is_correction(numbers: dict[str, np.ndarray], raw: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """False for the centres of clusters and for empty columns. Raises InputError where it cannot be told."""
    before, after = (numbers[x][:100_000] + 1j * numbers[y][:100_000] for x, y in (raw, second))
    n_before, n_after = (len(np.unique(points[np.isfinite(points)])) for points in (before, after))
    if n_before < 10:  # too few to tell
        return True
    if n_after < 0.5 * n_before:
        return False
    # Drift can make up all of a small structure's spread, but only a header that says "corrected" is trusted so far.
    (key, unit), shifts = parse_header(second[0]), after - before
    is_far = np.nanstd(shifts) > (0.5 if key == "xc" else 1.2) * np.nanstd(before)
    if n_after < 0.9 * n_before or (is_far and unit in (None, parse_header(raw[0])[1])):
        raise InputError(
            f"has {listed(second)} beside {listed(raw)}, and they do not look like the same positions corrected. "
            "Name the coordinates with --x and --y."
        )
    return True


def _drop_flagged(sieve: _Sieve, header: str, column: Categories, flag: Flag) -> None:
    if flag.accepted is None or all(name.casefold() in flag.rejected + flag.accepted for name in column.names):
        for name in column.names:
            if name.casefold() in flag.rejected:
                sieve.keep(_other_than(name, column), f"that are marked as rejected, with {name!r} under {header!r}")


def _kinds(channels: np.ndarray, parts: Categories | None) -> np.ndarray:
    """One number for each pair of a channel and a sample."""
    if parts is None:
        return channels.astype(np.float64)
    return channels + parts.codes * (channels.max(initial=0) + 2.0)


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
    from clusternet_ray.readers.blinks import MAX_FRAMES_LONG, merge_blinks  # SciPy is slow to import

    blinks = merge_blinks(cloud.points, frames, _kinds(cloud.channels, cloud.parts))
    cloud.notes.append(
        f"merged {len(frames) - blinks.too_long:,} rows into {len(blinks.rows):,} blinks, "
        f"and left out {blinks.too_long:,} that lasted more than {MAX_FRAMES_LONG} frames"
    )
    cloud.points, cloud.channels = blinks.points, cloud.channels[blinks.rows]
    cloud.imaging = {name: values[blinks.rows] for name, values in cloud.imaging.items()}
    if cloud.parts:
        cloud.parts = Categories(cloud.parts.names, cloud.parts.codes[blinks.rows])


def cut(cloud: Cloud, tile: float | None, cells: Sequence[Piece] = ()) -> list[Piece]:
    pieces: list[Piece] = list(cells) or [("", slice(None))]
    if cloud.parts:
        _check_count(len(cloud.parts.names), "Give --split-by a column that numbers the cells or picks.")
        pieces = [(f"#{cloud.parts.names[code]}", rows) for code, rows in _rows_by(cloud.parts.codes)]
    if not tile or not len(cloud.points):
        return pieces
    advice = f"--tile {tile:g} is in {cloud.unit or 'the unit of the file'}; give a larger one."
    tiles: list[Piece] = []
    for suffix, part in pieces:
        rows = np.arange(len(cloud.points))[part] if isinstance(part, slice) else part
        lateral = cloud.points[part, :2]
        if not len(lateral):  # an empty outline, which is reported
            tiles.append((suffix, part))
            continue
        # Counting from the data's own corner keeps a file whole that already is one tile.
        column, row = np.floor((lateral - lateral.min(axis=0)) / tile).T
        height = row.max() + 1
        keys = column * height + row
        _check_count(len(tiles) + len(np.unique(keys)), advice)
        for key, inside in _rows_by(keys):
            tiles.append((f"{suffix}#x{key // height:.0f}y{key % height:.0f}", rows[inside]))
    return tiles


def _rows_by(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def _check_count(samples: int, advice: str) -> None:
    if samples > MAX_SAMPLES_PER_FILE:
        raise InputError(
            f"would give {samples:,} samples, and the limit is {MAX_SAMPLES_PER_FILE:,} per file. {advice}"
        )

"""One localization cloud, where it comes from, its row in a cohort, and the layout that samples must share."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed

LANDMARKS = 16
_UNITS = {"nm": "nm", "px": "pixels of unknown size", None: "no stated unit"}
_MISSING = ("None", "nan", "<NA>", "NaT", "")  # what the empty cells of data frames become as text
_MIXERS = np.array([1, 2**32, 0x9E3779B97F4A7C15], np.uint64)  # one number per localization


@dataclass(frozen=True)
class Layout:
    """What all samples of a dataset share, and what a model expects of new ones."""

    unit: str | None = None  # "nm", "px" (camera pixels of unknown size), or None where files give no unit
    dimensions: int = 2
    channels: tuple[str, ...] = ()  # empty unless several channels are used together

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(document["unit"], document["dimensions"], tuple(document["channels"]))


@dataclass(frozen=True)
class History:
    """What reading has done to a sample, so that no step is taken twice and no warning is lost on the way."""

    options: Mapping[str, Any] = field(default_factory=dict)  # the reading options that are not at their default
    localizations: int = 0  # how many it had when it was checked for repeated rows
    cut_from: tuple[str, int] | None = None  # the name and the size of the file or table that it is a piece of
    doubt: str | None = None  # why `doubted_group` cannot be trusted for training
    doubted_group: str | None = None
    imaging: Mapping[str, float] = field(default_factory=dict)  # what the file's other columns said, if they were read


@dataclass(frozen=True, eq=False)
class Sample:
    """The localizations of one cell or structure."""

    name: str
    points: np.ndarray  # (localizations, 2 or 3), finite float64
    label: str | None = None
    group: str | None = None  # a patient or slide: its samples are never split between training and testing
    reserved: bool = False
    unit: str | None = None
    channels: np.ndarray | None = None  # (localizations,), indices into channel_names
    channel_names: tuple[str, ...] = ()
    file_scale: tuple[float, ...] = (1.0, 1.0, 1.0)  # per axis: points = the file's own coordinates × this
    simulated: bool = False
    history: History = field(default_factory=History, repr=False)
    batch: str | None = None  # a day of staining or imaging: classes are compared only within one
    outline: bytes | None = field(default=None, repr=False)  # of its cell, in the unit of the points, as WKB

    def __post_init__(self) -> None:
        points = np.asarray(self.points, dtype=np.float64)
        if points.ndim != 2 or points.shape[1] not in (2, 3) or not len(points) or not np.isfinite(points).all():
            raise InputError(f"{self.name} needs N × 2 or N × 3 finite points; got the shape {points.shape}.")
        if self.unit not in (None, "nm", "px"):
            raise InputError(f"{self.name} has the unit {self.unit!r}. Convert it to 'nm', or give 'px' or None.")
        object.__setattr__(self, "points", points)
        for name in ("label", "group", "batch"):  # numbers from a data frame are names too
            value = getattr(self, name)
            is_missing = not isinstance(value, str) and str(value) in _MISSING
            object.__setattr__(self, name, None if is_missing else str(value))

    @property
    def layout(self) -> Layout:
        return Layout(self.unit, self.points.shape[1], self.channel_names)

    @property
    def doubt(self) -> str | None:
        """Why its group cannot be trusted for training. Giving it another group settles that."""
        return self.history.doubt if self.group == self.history.doubted_group else None

    @property
    def radius(self) -> float:
        """The root-mean-square distance of the localizations from their mean."""
        centred = self.points - self.points[0]
        mean = np.ones(len(centred)) @ centred / len(centred)  # ten times faster than `var` on so narrow an array
        return float(np.sqrt(max(np.vdot(centred, centred) / len(centred) - mean @ mean, 0)))

    @cached_property
    def digest(self) -> str:
        """Equal for samples with the same localizations, in whatever row order they were saved."""
        rows = self.points.astype(np.float32).view(np.uint32).astype(np.uint64) @ _MIXERS[: self.points.shape[1]]
        return xxhash.xxh3_64_hexdigest(np.sort(rows).tobytes())

    @property
    def landmarks(self) -> np.ndarray:
        """The count and a few evenly spaced rows, by which a rounded copy can be recognised."""
        rows = self.points[np.arange(LANDMARKS) * len(self.points) // LANDMARKS]
        return np.concatenate([[len(self.points)], rows.ravel(), np.zeros(3 * LANDMARKS - rows.size)])


class Source(NamedTuple):
    """One input, before it is read. It can give any number of samples."""

    content: Any  # a file's absolute path, an array or data frame, or a Sample
    name: str  # unique among files
    label: str | None = None
    group: str | None = None
    reserved: bool = False
    folder: str | None = None  # a subfolder that names no class, and so most likely a patient or slide
    doubt: str | None = None  # why its group cannot be trusted for training
    batch: str | None = None
    colours: tuple[tuple[str, Path], ...] = ()  # where each channel has a file: its name and that file
    stem: str | None = None  # what those files are called together
    outlines: Path | None = None  # of the cells, where it is a field of view

    @property
    def is_file(self) -> bool:
        return isinstance(self.content, Path)

    @property
    def path(self) -> Path:
        """Only a file has one."""
        return self.content

    @property
    def files(self) -> list[Path]:
        """All that reading it opens, apart from side files. The outlines come last."""
        own = [path for _, path in self.colours] or [self.path] * self.is_file
        return [*own, self.outlines] if self.outlines else own

    @property
    def sample(self) -> Sample | None:
        return self.content if isinstance(self.content, Sample) else None

    def size_in_bytes(self) -> int:
        if self.sample:
            return self.sample.points.nbytes
        try:
            if self.is_file:
                return sum(path.stat().st_size for path in self.files)
            return 24 * len(self.content)  # as three coordinates
        except (OSError, TypeError):  # reading it will report that
            return 0


@dataclass(slots=True)
class Row:
    """A cohort's table has one for each sample, and one for each sample or source that is missing."""

    name: str
    label: str | None = None
    group: str | None = None
    reserved: bool = False
    batch: str | None = None
    source: int = 0  # its place among the cohort's sources
    missing: str = ""  # why there is no sample to use
    unreadable: bool = False  # it is missing because its whole source could not be read
    notes: Sequence[str] = ()  # from reading its source, on that source's first row
    format: str = "unknown"
    layout: Layout = Layout()
    simulated: bool = False
    localizations: int = 0
    steps: Mapping[str, Any] = field(default_factory=dict)  # see `History.options`
    cut_from: tuple[str, int] | None = None
    imaging: Mapping[str, float] = field(default_factory=dict)  # see `History.imaging`
    sample: Sample | None = None  # for as long as its localizations are in memory

    # These take a pass over the localizations, so they are filled in only where they are needed.
    radius: float = 0.0
    digest: str = ""
    landmarks: ArrayLike = ()
    signature: ArrayLike = ()
    checksum: str = ""  # changes with any change to the localizations
    shard: str = ""  # the file that holds it in a study

    @classmethod
    def of(cls, sample: Sample, format: str) -> Self:
        return cls(
            sample.name,
            sample.label,
            sample.group,
            sample.reserved,
            sample.batch,
            format=format,
            layout=sample.layout,
            simulated=sample.simulated,
            localizations=len(sample.points),
            steps=sample.history.options,
            cut_from=sample.history.cut_from,
            imaging=sample.history.imaging,
            sample=sample,
        )

    def measure(self, sample: Sample) -> None:
        """Keep what the checks before training need of the localizations."""
        self.radius, self.digest, self.landmarks = sample.radius, sample.digest, sample.landmarks


def with_samples(rows: Iterable[Row]) -> list[tuple[Row, Sample]]:
    """The rows that are not missing, each with its sample."""
    return [(row, row.sample) for row in rows if row.sample and not row.missing]


def samples_of(rows: Iterable[Row]) -> list[Sample]:
    return [sample for _, sample in with_samples(rows)]


def look_alikes(names: Iterable[str | None], pads_numbers: bool) -> list[list[str]]:
    """Names that differ only in case, spacing, accents or, if `pads_numbers`, the zeros in P01 and 1.0."""
    spellings = defaultdict(list)
    for name in filter(None, dict.fromkeys(names)):
        bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).casefold().strip().rstrip(".")
        if pads_numbers:
            bare = re.sub(r"(?<=[^\d.])0+(?=\d)|(?<=\d)\.0+$", "", bare)
        spellings[" ".join(bare.split())].append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


def group_slips(samples: Sequence[Sample] | Sequence[Row]) -> list[str]:
    """Mistakes in the names of groups that would divide a patient."""
    slips = [
        f"The groups {listed(spellings)} look like one name. Spell them alike, or give them distinct names."
        for spellings in look_alikes((sample.group for sample in samples), pads_numbers=True)
    ]
    ungrouped = [sample.name for sample in samples if str(sample.group).strip() in _MISSING]
    if 0 < len(ungrouped) < len(samples):
        slips.append(f"There is no group for {listed(ungrouped, 3)}. Give every sample a group, or none.")
    return slips


def common_layout(rows: Sequence[Row]) -> tuple[Layout, list[str]]:
    """The layout of these samples, and a problem for each way in which they differ."""
    problems = []

    def commonest[T](values: list[T], default: T, what: str, describe: Callable[[T], str], advice: str) -> T:
        holders = defaultdict(list)
        for row, value in zip(rows, values, strict=True):
            holders[value].append(row.name)
        if len(holders) > 1:
            kinds = "; ".join(f"{describe(value)} in {listed(found, 3)}" for value, found in holders.items())
            problems.append(f"The samples differ in {what}: {kinds}. {advice}")
        return max(holders, key=lambda value: len(holders[value]), default=default)

    units = [row.layout.unit for row in rows]
    dimensions = [row.layout.dimensions for row in rows]
    channels = [row.layout.channels for row in rows]
    name_them = "If one channel has two names, spell it alike in all files. Else give one --channel for each to use."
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
    if bool(sample.channel_names) != bool(layout.channels) or set(sample.channel_names) - set(layout.channels):
        advice = " ".join(f"--channel {name}" for name in layout.channels) or "one --channel"
        raise InputError(
            f"{sample.name} has {_channels(sample.channel_names)}, "
            f"and the model takes {_channels(layout.channels)}. Give {advice}."
        )
    if len(sample.points) > 2 and (sample.points == sample.points[0]).all():  # fewer make no cluster anyway
        raise InputError(f"{sample.name} has all its localizations at one position. Check its x and y columns.")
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

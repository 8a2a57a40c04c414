"""What users can say about their files. The command line imports this at start, so it stays light."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from clusternet_ray.errors import InputError
from clusternet_ray.messages import suggest

UNITS = ("nm", "um", "mm", "m", "px")
ALL_CHANNELS = ("all",)
_OF_OUTLINES = ("outline_pixel_size", "ignore_outlines", "trust_outlines")
_NO_STEPS = ("independent", *_OF_OUTLINES)

_FILTER = re.compile(r"(?P<column>[^<>=]+?)\s*(?P<operator><=|>=|==|<|>|=)\s*(?P<bounds>.+)")


class Filter(NamedTuple):
    """Keeps rows with low ≤ column ≤ high."""

    column: str
    low: float
    high: float

    @classmethod
    def parse(cls, text: str) -> Self:
        advice = f"--filter {text!r} is not a range. Write it like 'photons<=30000' or 'psf_width=75..200'."
        match = _FILTER.fullmatch(text.strip())
        if not match:
            raise InputError(advice)
        operator, bounds = match["operator"], match["bounds"]
        try:
            if operator.startswith("="):
                first, dots, last = (part.strip() for part in bounds.partition(".."))
                if dots:
                    low, high = float(first or "-inf"), float(last or "inf")
                else:
                    low = high = float(first)
            elif operator.startswith(">"):
                low, high = float(bounds), math.inf
            else:
                low, high = -math.inf, float(bounds)
        except ValueError:
            raise InputError(advice) from None
        if operator == ">":
            low = math.nextafter(low, math.inf)
        elif operator == "<":
            high = math.nextafter(high, -math.inf)
        if not low <= high:
            raise InputError(f"--filter {text!r} keeps nothing. Put the lower bound first.")
        return cls(match["column"], low, high)

    @property
    def is_open(self) -> bool:
        return (self.low, self.high) == (-math.inf, math.inf)

    def implies(self, other: Filter) -> bool:
        return self.column.lower() == other.column.lower() and other.low <= self.low and self.high <= other.high


def _option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class ReadOptions:
    """How to turn files into samples. The defaults suit any file that describes itself."""

    x: str | None = _option(None, "The column that holds x, where it is not recognised.")
    y: str | None = _option(None, "The column that holds y, where it is not recognised.")
    z: str | None = _option(None, "The column that holds z, where it is not recognised.")
    channel_column: str | None = _option(None, "The column that holds the channel, where it is not recognised.")
    unit: str | None = _option(None, "The unit of files that give none: nm, um, mm, m or px.")
    z_unit: str | None = _option(None, "The unit of z in files that give none, where it is not that of --unit.")
    pixel_size: float | None = _option(None, "The camera's pixel size in nm, for files in pixels that give none.")
    channels: tuple[str, ...] = _option((), "The channel to use. Repeat it, or say 'all', to use several together.")
    flatten: bool = _option(False, "Drop z, and treat 3D data as 2D.")
    split_by: str | None = _option(None, "Make one sample per value of this column, such as a pick or cell number.")
    background: str | None = _option(None, "The value of the --split-by column that belongs to no sample.")
    tile: float | None = _option(None, "Cut each file into squares of this side, in nm or else the data's own unit.")
    outline_pixel_size: float | None = _option(
        None, "Cut fields into cells along their outlines. The size in nm of a pixel of the image they were drawn on."
    )
    ignore_outlines: bool = _option(False, "Use whole files, although outlines lie beside them.")
    trust_outlines: bool = _option(False, "Use outlines even if they seem not to fit their field.")
    independent: bool = _option(False, "Do not group samples by their file, subfolder or a manifest's other columns.")
    filters: tuple[str, ...] = _option((), "Keep rows in a range, like 'photons<=30000' or 'psf_width=75..200'.")
    min_localizations: int = _option(0, "Leave out samples with fewer localizations than this.")
    keep_beads: bool = _option(False, "Keep spots that are lit in most frames, which are taken for fiducial beads.")
    merge_blinks: bool = _option(
        False, "Merge localizations within 60 nm and 2 frames, and drop those that last more than 5 frames."
    )

    def __post_init__(self) -> None:
        for name in ("channels", "filters"):
            given = getattr(self, name) or ()
            if isinstance(given, str | int):
                given = [given]
            texts = [str(text).strip() for text in given]
            object.__setattr__(self, name, tuple(dict.fromkeys(texts)))
        if self.background is not None:
            object.__setattr__(self, "background", str(self.background))
        for flag, unit in (("--unit", self.unit), ("--z-unit", self.z_unit)):
            if unit not in (None, *UNITS):
                raise InputError(f"{flag} cannot be {unit!r}. Choose from: {', '.join(UNITS)}.")
        pixels = (("--pixel-size", self.pixel_size), ("--outline-pixel-size", self.outline_pixel_size))
        for flag, length in (*pixels, ("--tile", self.tile)):
            if length is not None and not (isinstance(length, int | float) and 0 < length < math.inf):
                raise InputError(f"{flag} must be a number above 0, not {length!r}.")
        for flag, length in pixels:
            if length is not None and length < 1:
                raise InputError(f"{flag} is in nm, and {length} looks like µm. Write 130 for 0.13 µm.")
        if self.outline_pixel_size and (self.ignore_outlines or self.split_by):
            other = "--split-by" if self.split_by else "--ignore-outlines"
            raise InputError(f"--outline-pixel-size cuts files along outlines, which {other} rules out. Give one.")
        if not isinstance(self.min_localizations, int) or self.min_localizations < 0:
            raise InputError(f"--min-localizations must be a whole number from 0, not {self.min_localizations!r}.")
        if "all" in self.channels and self.channels != ALL_CHANNELS:
            raise InputError("--channel all already names every channel. Give it alone, or name the channels.")
        if self.background is not None and not self.split_by:
            raise InputError("--background is a value of the column that --split-by names. Add --split-by.")
        if self.z and self.flatten:
            raise InputError("--z names a column that --flatten drops. Give one of the two.")
        for text in self.filters:
            Filter.parse(text)

    def to_json(self) -> dict[str, Any]:
        values = {option.name: getattr(self, option.name) for option in fields(ReadOptions)}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @staticmethod
    def from_json(document: Mapping[str, Any]) -> ReadOptions:
        known = [option.name for option in fields(ReadOptions)]
        for name in document:
            if name not in known:
                raise InputError(f"{name!r} is not a reading option. {suggest(name, known)}")
        return ReadOptions(**{"keep_beads": True, **document})  # format 1 did not look for beads

    @cached_property
    def steps(self) -> dict[str, Any]:
        """The options that act on localizations and are not at their default, as a sample's history keeps them."""
        return {name: value for name, value in self.to_json().items() if value and name not in _NO_STEPS}

    def without(self, done: Mapping[str, Any]) -> Self:
        """What is left to do for a sample that has been through the steps `done`."""
        if not done:
            return self
        defaults = {option.name: option.default for option in fields(ReadOptions)}
        left: dict[str, Any] = {name: defaults[name] for name, value in self.steps.items() if done.get(name) == value}
        left.pop("min_localizations", None)  # a further step can take a sample below it
        if "split_by" in left:
            left["background"] = None
        elif self.split_by:
            left.pop("background", None)
        passed = [Filter.parse(text) for text in done.get("filters", ())]
        left["filters"] = [text for text in self.filters if not any(old.implies(Filter.parse(text)) for old in passed)]
        return replace(self, **left)

    def after(self, done: Mapping[str, Any]) -> Mapping[str, Any]:
        """The steps `done`, followed by these."""
        if not done:
            return self.steps
        steps = {**done, **self.steps}
        filters = list(dict.fromkeys([*done.get("filters", ()), *self.filters]))
        if filters:
            steps["filters"] = filters
        if self.channels == ALL_CHANNELS:  # all of those that were chosen before
            steps["channels"] = done.get("channels", steps["channels"])
        if steps.get("flatten"):
            steps.pop("z", None)
        return steps

    def with_shared_steps(self, histories: Sequence[Mapping[str, Any]]) -> ReadOptions:
        """These options and the steps that all samples have been through, which is what their model must repeat."""
        shared = dict(histories[0]) if histories else {}
        for steps in histories:
            filters = [text for text in shared.get("filters", ()) if text in steps.get("filters", ())]
            shared = {name: value for name, value in shared.items() if steps.get(name) == value} | {"filters": filters}
        if "split_by" not in shared:
            shared.pop("background", None)
        return ReadOptions(**self.after(shared), **{name: getattr(self, name) for name in _NO_STEPS})

    def for_new_data(self, given: ReadOptions) -> ReadOptions:
        """The options for files that a model trained with these ones is to classify. Whatever is `given` wins.

        Units and outlines describe the training files, so they never carry over. Column names, that of
        `split_by` too, carry over to files that have the column. A given filter replaces those on its column.
        """
        defaults = ReadOptions().to_json()
        stated = {name: value for name, value in given.to_json().items() if value != defaults[name]}
        saved = self.to_json() | {name: defaults[name] for name in ("unit", "z_unit", "pixel_size", *_OF_OUTLINES)}
        if given.outline_pixel_size:
            saved |= {"split_by": None, "background": None}
        for option, undone in (("split_by", "background"), ("flatten", "z"), ("z", "flatten")):
            if option in stated and stated[option] != saved[option]:
                saved[undone] = defaults[undone]
        replaced = {Filter.parse(text).column for text in given.filters}
        filters = [text for text in self.filters if Filter.parse(text).column not in replaced] + [*given.filters]
        values: dict[str, Any] = saved | stated | {"filters": filters}
        return _InheritedOptions(**values, stated=frozenset(stated))

    def insists_on(self, option: str) -> bool:
        """Whether it is a mistake if this option cannot apply to a file, as it is not for a model's own."""
        return True


@dataclass(frozen=True)
class _InheritedOptions(ReadOptions):
    stated: frozenset[str] = frozenset()

    def insists_on(self, option: str) -> bool:
        return option in self.stated

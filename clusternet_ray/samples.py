"""One localization cloud, what is known about it, and where it comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from clusternet_ray.errors import InputError

LANDMARKS = 16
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
    cut_from: str | None = None  # the table in memory that it is a piece of
    doubt: str | None = None  # why `doubted_group` cannot be trusted for training
    doubted_group: str | None = None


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

    def __post_init__(self) -> None:
        points = np.asarray(self.points, dtype=np.float64)
        if points.ndim != 2 or points.shape[1] not in (2, 3) or not len(points) or not np.isfinite(points).all():
            raise InputError(f"{self.name} needs N × 2 or N × 3 finite points; got the shape {points.shape}.")
        if self.unit not in (None, "nm", "px"):
            raise InputError(f"{self.name} has the unit {self.unit!r}. Convert it to 'nm', or give 'px' or None.")
        object.__setattr__(self, "points", points)
        for name in ("label", "group"):  # numbers from a data frame are names too
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value))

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
    path: Path  # absolute
    name: str  # unique in its dataset
    label: str | None = None
    group: str | None = None
    reserved: bool = False
    folder: str | None = None  # a subfolder that names no class, and so most likely a patient or slide
    doubt: str | None = None  # why its manifest's groups cannot be trusted for training


class InMemory(NamedTuple):
    """An array or data frame that is yet to be read."""

    table: Any
    name: str
    label: str | None = None
    group: str | None = None
    reserved: bool = False

"""What samples must agree on, with each other and with a model. These rules need no localizations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.phrases import listed
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.sources.source import InMemory, Source
from clusternet_ray.samples import Layout, Sample

T = TypeVar("T")

_UNITS = {"nm": "nm", "px": "pixels of unknown size", None: "no stated unit"}


def settle_groups(
    inputs: Sequence[Source | InMemory | Sample], sample_counts: Sequence[int], options: ReadOptions
) -> list[str | None]:
    """The group of each input's samples, given how many samples each gave.

    Samples from one patient's subfolder share a group. So do those from one file, except in a class's only file:
    that class could not be split into folds.
    """
    cut_from = [item.history.cut_from if isinstance(item, Sample) else None for item in inputs]
    origins = [origin or item.name for origin, item in zip(cut_from, inputs, strict=True)]
    wholes = {(item.label, origin) for item, origin, count in zip(inputs, origins, sample_counts, strict=True) if count}
    files = Counter(label for label, _ in wholes)
    # A Sample may have been cut before, and then has its group already.
    asked = bool(options.split_by or options.tile) and not all(isinstance(item, Sample) for item in inputs)
    by_file = (asked or any(cut_from) or max(sample_counts, default=0) > 1) and not options.independent

    def implied(item: Source | InMemory | Sample, origin: str) -> str | None:
        if isinstance(item, Source) and item.folder and not options.independent:
            return item.folder
        return origin if by_file and (item.label is None or files[item.label] > 1) else None

    return [
        implied(item, origin) if item.group is None else item.group
        for item, origin in zip(inputs, origins, strict=True)
    ]


def common_layout(names: Sequence[str], layouts: Sequence[Layout]) -> tuple[Layout, list[str]]:
    """The layout of these samples, and a problem for each way in which they differ."""
    problems = []

    def commonest(values: list[T], default: T, what: str, describe: Callable[[T], str], advice: str) -> T:
        holders = defaultdict(list)
        for name, value in zip(names, values, strict=True):
            holders[value].append(name)
        if len(holders) > 1:
            kinds = "; ".join(f"{describe(value)} in {listed(found, 3)}" for value, found in holders.items())
            problems.append(f"The samples differ in {what}: {kinds}. {advice}")
        return max(holders, key=lambda value: len(holders[value]), default=default)

    units = [layout.unit for layout in layouts]
    dimensions = [layout.dimensions for layout in layouts]
    channels = [layout.channels for layout in layouts]
    name_them = "Name the channels to use, with one --channel each."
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
    if set(sample.channel_names) != set(layout.channels):
        advice = " ".join(f"--channel {name}" for name in layout.channels) or "one --channel"
        raise InputError(
            f"{sample.name} has {_channels(sample.channel_names)}, "
            f"and the model takes {_channels(layout.channels)}. Give {advice}."
        )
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

"""The study's own copy of the localizations, in pieces. Ray Data's workers run this, so it imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from clusternet_ray.batching import in_batches
from clusternet_ray.graphs import GraphSet, GraphSettings, build_graphs
from clusternet_ray.readers import ReadOptions, read_source
from clusternet_ray.readers.inputs import Input
from clusternet_ray.samples import History, Layout, Sample
from clusternet_ray.storage import fingerprint, is_whole, read_arrays, read_json, read_notes, write_arrays


@dataclass(slots=True)
class Entry:
    """All that the driver needs to know of a sample."""

    name: str
    label: str | None
    group: str | None
    reserved: bool
    layout: Layout
    simulated: bool
    localizations: int
    radius: float
    digest: str  # shared by copies, see `Sample.digest`
    landmarks: np.ndarray
    content: str  # changes with any change at all
    steps: Mapping[str, Any]  # see `History.options`
    shard: str = ""


@dataclass
class Intake:
    entries: list[Entry] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # samples per input
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def store_inputs(inputs: Sequence[Input], options: ReadOptions, folder: Path) -> Intake:
    readings = [read_source(item, options) for item in inputs]
    return Intake(
        _store([sample for reading in readings for sample in reading.samples], folder),
        [len(reading.samples) for reading in readings],
        [note for r in readings for note in (*r.notes, *(f"Left out: {name} {why}" for name, why in r.skipped))],
        [reading.problem for reading in readings if reading.problem],
    )


def _store(samples: Sequence[Sample], folder: Path) -> list[Entry]:
    entries = []
    for batch in in_batches(samples, lambda sample: sample.points.nbytes):
        described = [_describe(sample) for sample in batch]
        shard = f"{fingerprint([(entry.name, entry.content) for entry in described])}.safetensors"
        # Samples of different layouts are refused once all have been read.
        if len({entry.layout for entry in described}) == 1 and not is_whole(folder / shard):
            _write(folder / shard, batch)
        for entry in described:
            entry.shard = shard
        entries += described
    return entries


def load_shard(path: Path) -> list[Sample]:
    """The samples, marked as having been through their study's reading options."""
    return _samples_in(path, ReadOptions.from_json(read_json(path.parent.parent / "study.json")["reading"]).steps)


def _samples_in(path: Path, steps: Mapping[str, Any]) -> list[Sample]:
    arrays, notes = read_arrays(path), read_notes(path)
    layout, ends = Layout.from_json(notes), arrays["sizes"].cumsum()[:-1]
    channels = np.split(arrays["channels"], ends) if layout.channels else [None] * len(notes["names"])
    return [
        Sample(
            name,
            points,
            unit=layout.unit,
            channels=own,
            channel_names=layout.channels,
            history=History(steps, len(points)),
        )
        for name, points, own in zip(notes["names"], np.split(arrays["points"], ends), channels, strict=True)
    ]


def build_shard(path: Path, settings: GraphSettings, seed: int) -> GraphSet:
    return build_graphs(_samples_in(path, {}), settings, seed)


def _describe(sample: Sample) -> Entry:
    content = xxhash.xxh3_64(sample.points.astype(np.float64, copy=False).tobytes())
    if sample.channels is not None:
        content.update(sample.channels.astype(np.int32).tobytes())
    return Entry(
        sample.name,
        sample.label,
        sample.group,
        sample.reserved,
        sample.layout,
        sample.simulated,
        len(sample.points),
        sample.radius,
        sample.digest,
        sample.landmarks,
        content.hexdigest(),
        sample.history.options,
    )


def _write(path: Path, samples: Sequence[Sample]) -> None:
    arrays = {
        "points": np.concatenate([sample.points for sample in samples], dtype=np.float64),
        "sizes": np.array([len(sample.points) for sample in samples]),
    }
    if channels := [sample.channels for sample in samples if sample.channels is not None]:
        arrays["channels"] = np.concatenate(channels).astype(np.int32)
    write_arrays(path, arrays, {"names": [sample.name for sample in samples], **vars(samples[0].layout)})

"""The study's own copy of the localizations. Ray Data's workers run this, so it imports no torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from clusternet_ray.graphs import GraphSet, GraphSettings, build_graphs
from clusternet_ray.messages import Progress
from clusternet_ray.readers import Data, ReadOptions, find_inputs, read_source, settle_groups
from clusternet_ray.readers.dataset import Input, doubts_about_groups, input_bytes
from clusternet_ray.samples import History, Layout, Sample, Source
from clusternet_ray.storage import fingerprint, is_whole, read_arrays, read_json, read_notes, write_arrays
from clusternet_ray.study.folder import SHARDS
from clusternet_ray.workers import in_batches

SHARED_BATCHES = 4  # fewer are read here and now, so that a mistake is reported before Ray has started
FOLDER_GROUPS = "Groups are taken from the subfolders; a manifest or --independent changes that"

Spread = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], Iterable[tuple[int, Any]]]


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


def read_data(data: Data, reading: ReadOptions, folder: Path, spread: Spread, progress: Progress) -> Intake:
    """Copy the localizations into the study, and describe each sample."""
    inputs, problems, notes, _ = find_inputs(data, reading)
    sources = [item for item in inputs if isinstance(item, Source)]
    batches = in_batches(inputs, input_bytes)
    jobs = [(batch, reading, folder / SHARDS) for batch in batches]
    shared = sources and len(jobs) >= SHARED_BATCHES
    parts: dict[int, Intake] = {}
    results = spread(store_inputs, jobs) if shared else enumerate(store_inputs(*job) for job in jobs)
    for number, part in results:
        parts[number] = part
        progress.count("Reading files", sum(len(batches[done]) for done in parts), len(inputs))
    intake = Intake(notes=notes, problems=list(dict.fromkeys(problems + doubts_about_groups(inputs, reading))))
    for number in sorted(parts):
        for name, items in vars(parts[number]).items():
            getattr(intake, name).extend(items)
    if not reading.independent and any(source.folder for source in sources):
        intake.notes.insert(0, FOLDER_GROUPS)
    entries = iter(intake.entries)
    for group, count in zip(settle_groups(inputs, intake.counts, reading), intake.counts, strict=True):
        for _ in range(count):
            next(entries).group = group
    return intake

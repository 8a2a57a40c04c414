"""The study's own copy of the localizations, in files called shards. Ray Data's workers run this, so it stays light."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash

from clusternet_ray.cohort import Cohort, Runner
from clusternet_ray.messages import Progress
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import History, Layout, Row, Sample, Source, with_samples
from clusternet_ray.storage import Stored, fingerprint, is_whole, read_stored, write_arrays
from clusternet_ray.workers import in_batches

SHARDS = "localizations"
SHARED_BATCHES = 4  # fewer are read here and now, so that a mistake is reported before Ray has started


def copy_into_study(
    cohort: Cohort, folder: Path, spread: Runner, progress: Progress, deadline: float = math.inf
) -> None:
    """Read the cohort and write its shards. If the deadline passes before the last batch, it stays unread."""
    is_large = cohort.is_on_disk and len(cohort.portions()) >= SHARED_BATCHES
    for _, shards in cohort.map(as_shards, runner=spread if is_large else map, progress=progress, deadline=deadline):
        for name, file in shards.items():
            if not is_whole(folder / SHARDS / name):
                write_arrays(folder / SHARDS / name, *file)


def as_shards(rows: list[Row]) -> dict[str, Stored]:
    """The samples' files by name. Their rows are given what the study needs to know of them."""
    shards = {}
    for members in in_batches(with_samples(rows), lambda member: member[1].points.nbytes):
        for row, sample in members:
            row.measure(sample)
            row.checksum = _checksum(sample)
        outlines = [sample.outline.hex() for _, sample in members if sample.outline]
        shard = f"{fingerprint([(row.name, row.checksum) for row, _ in members] + outlines)}.safetensors"
        for row, _ in members:
            row.shard = shard
        # Samples of different layouts are refused once all have been read.
        if len({row.layout for row, _ in members}) == 1:
            shards[shard] = _packed([sample for _, sample in members])
    return shards


def read_shard(source: Source, options: ReadOptions) -> list[Row]:
    """The samples, marked as having been through the study's reading options. Labels and groups are in its table."""
    arrays, notes = read_stored(source.path) if source.is_file else source.content
    layout = Layout.from_json(notes)
    rows, start = [], 0
    outlines = notes.get("outlines") or [""] * len(notes["names"])
    for name, size, outline in zip(notes["names"], arrays["sizes"].tolist(), outlines, strict=True):
        own = slice(start, start + size)
        sample = Sample(
            name,
            arrays["points"][own],
            unit=layout.unit,
            channels=arrays["channels"][own] if layout.channels else None,
            channel_names=layout.channels,
            history=History(options.steps, size),
            outline=bytes.fromhex(outline) or None,
        )
        rows.append(Row.of(sample, "shard"))
        start += size
    return rows


def _checksum(sample: Sample) -> str:
    checksum = xxhash.xxh3_64(sample.points.astype(np.float64, copy=False).tobytes())
    if sample.channels is not None:
        checksum.update(sample.channels.astype(np.int32).tobytes())
    return checksum.hexdigest()


def _packed(samples: Sequence[Sample]) -> Stored:
    arrays = {
        "points": np.concatenate([sample.points for sample in samples], dtype=np.float64),
        "sizes": np.array([len(sample.points) for sample in samples]),
    }
    channels = [sample.channels for sample in samples if sample.channels is not None]
    if channels:
        arrays["channels"] = np.concatenate(channels).astype(np.int32)
    notes = {"names": [sample.name for sample in samples], **vars(samples[0].layout)}
    if any(sample.outline for sample in samples):
        notes["outlines"] = [(sample.outline or b"").hex() for sample in samples]
    return arrays, notes

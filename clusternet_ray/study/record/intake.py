"""Read the data into a study's folder, on the cluster if there is much of it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from clusternet_ray.batching import in_batches
from clusternet_ray.progress import Progress
from clusternet_ray.readers import (
    Data,
    ReadOptions,
    Source,
    find_inputs,
    settle_groups,
)
from clusternet_ray.readers.inputs import doubts_about_groups, input_bytes
from clusternet_ray.study.record.shards import Intake, store_inputs
from clusternet_ray.study.record.study import SHARDS

SHARED_BATCHES = 4  # fewer are read here and now, so that a mistake is reported before Ray has started
FOLDER_GROUPS = "Groups are taken from the subfolders; a manifest or --independent changes that"

Spread = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], Iterable[tuple[int, Any]]]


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

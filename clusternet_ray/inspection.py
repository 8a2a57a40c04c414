"""`inspect`: what is in the data, and what would stop a sweep."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import Progress, listed
from clusternet_ray.readers import Data, ReadOptions
from clusternet_ray.readers.dataset import Dataset, common_layout, read_mixed
from clusternet_ray.readers.options import ALL_CHANNELS
from clusternet_ray.readers.steps import advice_to_choose
from clusternet_ray.samples import Sample
from clusternet_ray.storage import local_path
from clusternet_ray.training.checks import find_copies, naming_problems, scale_notes, training_problems
from clusternet_ray.training.recipe import automatic_values
from clusternet_ray.training.splits import DEFAULT_FOLDS, number_blocks


def inspect(
    data: Data, *, reading: ReadOptions | None = None, sheet: Path | str | None = None, progress: Progress | None = None
) -> dict[str, Any]:
    """Describe every sample and list every problem, without starting Ray.

    `problems` stop any use of the data, and `training_problems` only a sweep.

    Args:
        sheet: A PNG file to draw some samples of each class into, with the clusters that `quick` would use.
    """
    sheet = None if sheet is None else local_path(sheet, "--sheet")
    dataset = _read(data, reading or ReadOptions(), progress or Progress())
    samples = dataset.samples
    copies = find_copies(samples)
    blocks = number_blocks([sample.group for sample in samples], copies)
    reserved = np.array([sample.reserved for sample in samples], bool)
    if sheet is not None and samples:
        _draw(samples, sheet)
    dataset.notes += scale_notes(samples)
    obstacles = naming_problems(samples) + training_problems(samples, copies, blocks, reserved, DEFAULT_FOLDS)
    return _summarise(dataset) | {"training_problems": dataset.doubts + obstacles}


def _read(data: Data, options: ReadOptions, progress: Progress) -> Dataset:
    """As `read_dataset`, but where no channel is chosen, files are read whole and the need to choose is a note."""
    dataset = read_mixed(data, replace(options, channels=options.channels or ALL_CHANNELS), progress)
    layouts = [sample.layout for sample in dataset.samples]
    if not options.channels:
        holders = defaultdict(list)
        for sample in dataset.samples:
            holders[sample.channel_names].append(sample.name)
        dataset.notes += [f"{listed(names, 3)}: {advice_to_choose(list(c))}" for c, names in holders.items() if c[1:]]
        layouts = [replace(layout, channels=()) for layout in layouts]
    dataset.layout, disagreements = common_layout([sample.name for sample in dataset.samples], layouts)
    dataset.problems += disagreements
    return dataset


def _summarise(dataset: Dataset) -> dict[str, Any]:
    """Counts are of samples."""
    samples = dataset.samples
    return {
        "samples": [_describe(sample, dataset.formats[sample.name]) for sample in samples],
        "localizations": sum(len(sample.points) for sample in samples),
        "formats": _counts(dataset.formats[sample.name] for sample in samples),
        "units": _counts(sample.unit or "none" for sample in samples),
        "dimensions": _counts(f"{sample.layout.dimensions}D" for sample in samples),
        "channels": _counts(name for sample in samples for name in sample.channel_names),
        "classes": _counts(sample.label for sample in samples),
        "groups": _counts(sample.group for sample in samples),
        "groups_per_class": _counts(label for label, group in {(s.label, s.group) for s in samples} if group),
        "unlabelled": sum(sample.label is None for sample in samples),
        "reserved": sum(sample.reserved for sample in samples),
        "simulated": any(sample.simulated for sample in samples),
        "skipped": [{"sample": name, "reason": reason} for name, reason in dataset.skipped],
        "passed_over": [{"file": name, "reason": reason} for name, reason in dataset.passed_over],
        "notes": dataset.notes,
        "problems": dataset.problems,
    }


def _describe(sample: Sample, format: str) -> dict[str, Any]:
    mean = sample.points.mean(axis=0).tolist()
    per_channel = [np.count_nonzero(sample.channels == place) for place in range(len(sample.channel_names))]
    return {
        "sample": sample.name,
        "localizations": len(sample.points),
        "mean": mean[:2],
        "mean_z": mean[2] if len(mean) > 2 else None,
        "extent": np.ptp(sample.points, axis=0).tolist(),
        "unit": sample.unit,
        "dimensions": len(mean),
        "channels": dict(zip(sample.channel_names, map(int, per_channel), strict=True)),
        "format": format,
        "label": sample.label,
        "group": sample.group,
        "reserved": sample.reserved,
    }


def _counts(names: Iterable[str | None]) -> dict[str, int]:
    return dict(sorted(Counter(name for name in names if name is not None).items()))


def _draw(samples: list[Sample], sheet: Path) -> None:
    from clusternet_ray.graphs.clusterings import KMeans  # numba and matplotlib would triple the time of a plain check
    from clusternet_ray.plotting import SOFTWARE, contact_sheet, save_figure

    if sheet.suffix.lower() != ".png":
        raise InputError(f"--sheet {sheet} must end in .png.")
    if sheet.exists() and SOFTWARE.encode() not in sheet.read_bytes():
        raise InputError(f"{sheet} already exists and is not a picture of ours. Choose a new --sheet.")
    k = automatic_values(np.array([len(sample.points) for sample in samples]))["k"]
    save_figure(contact_sheet(samples, KMeans(k), seed=0), sheet, private=True)

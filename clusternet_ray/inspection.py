"""`inspect`: what is in the data, and what would stop a sweep."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.cohort import Cohort, Data
from clusternet_ray.errors import InputError
from clusternet_ray.messages import Progress, listed
from clusternet_ray.readers.channels import advice_to_choose
from clusternet_ray.readers.options import ALL_CHANNELS, ReadOptions
from clusternet_ray.readers.reading import read_field
from clusternet_ray.samples import Row, Sample, with_samples
from clusternet_ray.storage import local_path
from clusternet_ray.training.checks import find_copies, naming_problems, scale_notes, training_problems
from clusternet_ray.training.recipe import automatic_clusters
from clusternet_ray.training.splits import FEWEST_FOLDS, number_blocks

SHOWN_OF_A_CLASS = 4
FIELD_POINTS = 1_000_000  # that are drawn


def inspect(
    data: Data, *, reading: ReadOptions | None = None, sheet: Path | str | None = None, progress: Progress | None = None
) -> dict[str, Any]:
    """Describe every sample and list every problem, without starting Ray.

    `problems` stop any use of the data, and `training_problems` only a sweep.

    Args:
        sheet: A PNG file to draw some samples of each class into, with the clusters that `quick` would use.
            Where fields have outlines, it shows those instead, and the cells go into a second file; see `cells_sheet`.
    """
    sheet = None if sheet is None else local_path(sheet, "--sheet")
    options = reading or ReadOptions()
    # Where no channel is chosen, files are read whole and the need to choose is a note.
    cohort = Cohort.find(
        data, replace(options, channels=options.channels or ALL_CHANNELS), unite=bool(options.channels)
    )
    details = []
    for _, batch in cohort.map(_measure, progress=progress or Progress()):
        details += batch
    rows = cohort.usable
    if not options.channels:
        _set_channels_aside(cohort)
    cohort.settle_layout()
    cohort.notes += scale_notes(rows)
    if sheet is not None:
        _draw(cohort, sheet)

    copies = find_copies(rows)
    blocks = number_blocks(cohort.groups, copies)
    reserved = np.array([row.reserved for row in rows], bool)
    obstacles = naming_problems(rows) + training_problems(rows, copies, blocks, reserved, FEWEST_FOLDS)
    return _summarise(cohort, details) | {"training_problems": cohort.doubts + obstacles}


def _measure(rows: list[Row]) -> list[dict[str, Any]]:
    """What is shown of each sample's localizations."""
    details = []
    for row, sample in with_samples(rows):
        row.measure(sample)
        mean = sample.points.mean(axis=0).tolist()
        channels = {}
        for place, name in enumerate(sample.channel_names):
            channels[name] = int(np.count_nonzero(sample.channels == place))
        details.append(
            {
                "sample": sample.name,
                "localizations": len(sample.points),
                "mean": mean[:2],
                "mean_z": mean[2] if len(mean) > 2 else None,
                "extent": np.ptp(sample.points, axis=0).tolist(),
                "unit": sample.unit,
                "dimensions": len(mean),
                "channels": channels,
            }
        )
    return details


def _set_channels_aside(cohort: Cohort) -> None:
    """Samples may differ in the channels that are yet to be chosen from."""
    holders = defaultdict(list)
    for row in cohort.usable:
        if row.layout.channels:
            holders[row.layout.channels].append(row.name)
            row.layout = replace(row.layout, channels=())
    for channels, names in holders.items():
        if len(channels) > 1:
            cohort.notes.append(f"{listed(names, 3)}: {advice_to_choose(list(channels))}")


def _summarise(cohort: Cohort, details: list[dict[str, Any]]) -> dict[str, Any]:
    """Counts are of samples."""
    rows = cohort.usable
    groups = {(row.label, row.group) for row in rows if row.group}
    return {
        "samples": [
            own
            | {
                "format": row.format,
                "label": row.label,
                "group": row.group,
                "batch": row.batch,
                "reserved": row.reserved,
            }
            for row, own in zip(rows, details, strict=True)
        ],
        "localizations": sum(row.localizations for row in rows),
        "formats": _counts(row.format for row in rows),
        "units": _counts(row.layout.unit or "none" for row in rows),
        "dimensions": _counts(f"{row.layout.dimensions}D" for row in rows),
        "channels": _counts(name for own in details for name in own["channels"]),
        "classes": _counts(row.label for row in rows),
        "groups": _counts(cohort.groups),
        "batches": _counts(row.batch for row in rows),
        "groups_per_class": _counts(label for label, _ in groups),
        "outlined_fields": sum(source.outlines is not None for source in cohort.sources),
        "unlabelled": sum(row.label is None for row in rows),
        "reserved": sum(row.reserved for row in rows),
        "simulated": any(row.simulated for row in rows),
        "skipped": [{"sample": name, "reason": reason} for name, reason in cohort.skipped],
        "passed_over": [{"file": name, "reason": reason} for name, reason in cohort.passed_over],
        "notes": cohort.notes,
        "problems": cohort.problems,
    }


def _counts(names: Iterable[str | None]) -> dict[str, int]:
    return dict(sorted(Counter(name for name in names if name is not None).items()))


def cells_sheet(sheet: Path) -> Path:
    return sheet.with_stem(f"{sheet.stem}_cells")


def _draw(cohort: Cohort, sheet: Path) -> None:
    from clusternet_ray.graphs.clusterings import KMeans  # numba and matplotlib would triple the time of a plain check
    from clusternet_ray.plotting import SHEET_FIELDS, SOFTWARE, contact_sheet, fields_sheet, save_figure

    if sheet.suffix.lower() != ".png":
        raise InputError(f"--sheet {sheet} must end in .png.")
    fields = list(islice(_fields(cohort), SHEET_FIELDS))
    for path in (sheet, cells_sheet(sheet)) if fields else (sheet,):
        if path.exists() and SOFTWARE.encode() not in path.read_bytes():
            raise InputError(f"{path} already exists and was not drawn by clusternet. Choose a new --sheet.")
    if fields:
        save_figure(fields_sheet(fields), sheet, private=True)
    if cohort.usable:
        figure = contact_sheet(
            cohort.load(_some_of_each_class(cohort.usable)), KMeans(automatic_clusters(cohort.localizations)), seed=0
        )
        save_figure(figure, cells_sheet(sheet) if fields else sheet, private=True)


def _some_of_each_class(rows: list[Row]) -> list[int]:
    picked = defaultdict(list)
    for number in np.random.default_rng(0).permutation(len(rows)).tolist():
        picked[rows[number].label].append(number)
    return sorted(number for numbers in picked.values() for number in numbers[:SHOWN_OF_A_CLASS])


def _fields(cohort: Cohort) -> Iterator[tuple[Sample, dict[str, list[np.ndarray]]]]:
    """Each outlined field, and the rings of its outlines by name. Those that were refused come first."""
    refused = {row.source for row in cohort.rows if row.unreadable}
    for _, source in sorted(enumerate(cohort.sources), key=lambda numbered: numbered[0] not in refused):
        if not source.outlines:
            continue
        from clusternet_ray.readers.outlines import Cells  # slow to import

        with suppress(InputError):  # which is among the problems
            cloud = read_field(source, cohort.options)[0]
            rings = Cells.read(source.outlines, cloud.unit, cohort.options).rings()
            some = cloud.points[:: max(1, len(cloud.points) // FIELD_POINTS)]
            yield Sample(source.name, some, unit=cloud.unit), rings

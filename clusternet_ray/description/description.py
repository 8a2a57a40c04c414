"""A cohort's description: every sample measured, the classes compared, and the tables that hold both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from clusternet_ray.cohort import Cohort
from clusternet_ray.description.catalogue import MEASURES, Column
from clusternet_ray.description.differences import Difference, compare_classes
from clusternet_ray.description.findings import Finding, group_findings
from clusternet_ray.description.measures import Measured, measure_sample, spot_radius
from clusternet_ray.description.nanoclusters import Scales, choose_scales
from clusternet_ray.errors import InputError
from clusternet_ray.graphs.neighbourhoods import measured_samples
from clusternet_ray.messages import Progress
from clusternet_ray.samples import Row, Sample, with_samples
from clusternet_ray.stats.profiles import profile_probes
from clusternet_ray.stats.relabelling import Comparison, compare
from clusternet_ray.storage import write_table

BATCH_BYTES = 1_000_000  # measuring takes far longer than reading
PILOT_LOCALIZATIONS, FEWEST_PILOTS = 2_000_000, 6
LEAST_SPOT = 1.5  # localizations; with fewer in the usual spot, the data shows no blinks
NANOCLUSTER_COLUMNS = ("localizations", "radius", "elongation", "hollowness", "depth")


@dataclass(frozen=True, eq=False)
class Description:
    cohort: Cohort
    samples: np.ndarray  # the numbers in the cohort of those that are described, which the other arrays follow
    blocks: np.ndarray
    scales: Scales
    measured: list[Measured]

    @cached_property
    def rows(self) -> list[Row]:
        return [self.cohort.usable[number] for number in self.samples]

    @cached_property
    def classes(self) -> list[str]:
        return sorted({row.label for row in self.rows if row.label is not None})

    @cached_property
    def labels(self) -> np.ndarray:
        """-1 for a sample without one."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([-1 if row.label is None else numbers[row.label] for row in self.rows])

    @cached_property
    def values(self) -> dict[Column, np.ndarray]:
        """The measures that some sample has."""
        values = {column: np.array([own.values[column] for own in self.measured]) for column in self.measured[0].values}
        for name in (name for name in MEASURES if any(name in row.imaging for row in self.rows)):
            values[Column(name)] = np.array([row.imaging.get(name, np.nan) for row in self.rows])
        has_spots, has_blinks = (
            np.mean(values.get(Column(name), np.zeros(1)) >= LEAST_SPOT) >= 0.25
            for name in ("localizations_per_spot", "blinks_per_molecule")
        )
        # Spots only stand in for what the files do not say.
        if not has_spots or has_blinks:
            del values[Column("localizations_per_spot")]
        if not has_spots or Column("precision") in values:
            del values[Column("spot_sharpness")]
        order = list(MEASURES)
        columns = sorted(values, key=lambda column: order.index(column.measure))
        return {column: values[column].astype(float) for column in columns if np.isfinite(values[column]).any()}

    @cached_property
    def comparison(self) -> Comparison:
        """Of the samples that have a label."""
        labelled = np.flatnonzero(self.labels >= 0)
        if len(self.classes) < 2:
            return Comparison([])
        return compare(self.labels[labelled], self.blocks[labelled], [self.rows[row].batch for row in labelled])

    @cached_property
    def differences(self) -> list[Difference]:
        table = np.column_stack(list(self.values.values()))[self.labels >= 0]
        spot = spot_radius(self.scales, self.cohort.layout.unit)
        return compare_classes(table, list(self.values), self.comparison, self.classes, spot)

    @cached_property
    def findings(self) -> list[Finding]:
        return group_findings(self.differences)

    def group_means(self, column: Column, members: np.ndarray) -> np.ndarray:
        """Of those groups that have the measure among the samples of the mask `members`."""
        members = members & np.isfinite(self.values[column])
        blocks = np.unique(self.blocks[members], return_inverse=True)[1]
        return np.bincount(blocks, self.values[column][members]) / np.bincount(blocks)

    def members(self, labels: Sequence[int]) -> np.ndarray:
        """The mask of the samples that these labels of the comparison stand for."""
        return np.isin(self.labels, [own for label in labels for own in self.comparison.families[label]])

    def scale_of(self, difference: Difference) -> float | None:
        """The size of the structures that differ, if the measure has one."""
        column, measure = difference.column, MEASURES[difference.column.measure]
        if column.scale or (measure.unit == "length" and measure.kind != "imaging"):
            return column.scale or difference.means[0]
        source = column._replace(measure=measure.scale_from)
        if source not in self.values:
            return None
        larger = difference.contrast[difference.effect < 0]
        means = self.group_means(source, self.members(larger))
        return float(np.median(means)) if len(means) else None


def pilot_scales(samples: Iterator[Sample], scale: float | None) -> Scales | None:
    """From as many of these as are cheap to hold."""
    pilots, held = [], 0
    for sample in samples:
        pilots.append(sample)
        held += len(sample.points)
        if held > PILOT_LOCALIZATIONS and len(pilots) >= FEWEST_PILOTS:
            break
    return choose_scales(pilots, scale) if pilots else None


def spread_out(count: int) -> list[int]:
    """Up to a few dozen numbers below `count`. Any first few of them come from all over a cohort."""
    return np.random.default_rng(0).permutation(measured_samples(count)).tolist()


def measure_cohort(cohort: Cohort, scales: Scales, samples: int, progress: Progress) -> list[Measured]:
    """One for each of the cohort's usable samples, which number about `samples`."""
    work = partial(_measure_rows, scales, profile_probes(samples) // 2)
    batches = cohort.map(work, progress=progress, stage="Measuring", batch_bytes=BATCH_BYTES)
    return [own for _, measured in batches for own in measured]


def _measure_rows(scales: Scales, probes: int, rows: list[Row]) -> list[Measured]:
    found = []
    for row, sample in with_samples(rows):
        row.measure(sample)
        if sample.layout != scales.layout:  # refused once all have been read
            continue
        try:
            found.append(measure_sample(sample, scales, probes))
        except InputError as error:
            raise InputError(f"{sample.name} {error}") from None
    return found


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.7g}") if value is not None and np.isfinite(value) else None


def write_tables(description: Description, folder: Path) -> None:
    rows, layout = description.rows, description.cohort.layout
    table = np.column_stack(list(description.values.values())).tolist()
    write_table(
        folder / "samples.csv",
        ["sample", "label", "group", "batch", *(column.header for column in description.values)],
        (
            [row.name, row.label, row.group, row.batch, *map(_rounded, own)]
            for row, own in zip(rows, table, strict=True)
        ),
    )
    measures = NANOCLUSTER_COLUMNS[: 2 + layout.dimensions]
    lines = (
        [row.name, row.label, row.group, channel, *map(_rounded, line)]
        for row, measured in zip(rows, description.measured, strict=True)
        for channel, own in zip(layout.channels or [None], measured.nanoclusters, strict=True)
        for line in np.column_stack([own["centre"] / measured.file_scale, *(own[name] for name in measures)]).tolist()
    )
    header = ["sample", "label", "group", "channel", *"xyz"[: layout.dimensions], *measures]
    write_table(folder / "nanoclusters.csv", header, lines)
    write_differences(description, folder / "differences.csv")


def ranked_differences(description: Description) -> list[tuple[Difference, int | None]]:
    """The strongest evidence first, each with the number of its finding. Among equals, findings keep their order."""
    places = {
        id(difference): (number, place > 0)
        for number, finding in enumerate(description.findings, 1)
        for place, difference in enumerate([finding.lead, *finding.others])
    }
    ranked = sorted(
        description.differences, key=lambda own: (own.p_adjusted, places.get(id(own), (0, False))[::-1], -own.strength)
    )
    return [(own, places.get(id(own), (None,))[0]) for own in ranked]


def write_differences(description: Description, path: Path) -> None:
    header = ["measure", "channels", "scale", "classes", "effect", "low", "high", "p_adjusted"]
    header += ["effect_is", "mean", "reference_mean", "finding", "p_unmatched", "matched_in"]
    lines = (
        [
            *(own.column.measure, " / ".join(own.column.channels), _rounded(description.scale_of(own))),
            " vs ".join(own.classes),
            *map(_rounded, (own.effect, own.low, own.high, own.p_adjusted)),
            "relative" if own.is_relative else "absolute",
            *map(_rounded, own.means),
            *(finding, _rounded(own.p_unmatched), " ".join(own.matched_in)),
        ]
        for own, finding in ranked_differences(description)
    )
    write_table(path, header, lines)

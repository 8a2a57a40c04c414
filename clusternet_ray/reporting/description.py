"""`describe`: what differs between the classes, as a page and three tables. The report shows the same findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.cohort import Cohort, Data
from clusternet_ray.description.catalogue import MEASURES, Column
from clusternet_ray.description.description import (
    Description,
    measure_cohort,
    pilot_scales,
    ranked_differences,
    spread_out,
    write_tables,
)
from clusternet_ray.description.figures import finding_figure, overview_figure
from clusternet_ray.description.findings import Finding, amounts, explained_by_imaging, imaging_hints, sentence, subject
from clusternet_ray.description.measures import spot_radius
from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import Progress, counted, listed
from clusternet_ray.plotting import add_footnote
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.reporting.pages import Gallery, render_page
from clusternet_ray.samples import Sample, samples_of
from clusternet_ray.settings import Setting
from clusternet_ray.stats.relabelling import SIGNIFICANCE, groups_needed
from clusternet_ray.storage import claim_folder, local_path, write_bytes
from clusternet_ray.study.verdict import written_p
from clusternet_ray.training.checks import find_copies, naming_problems
from clusternet_ray.training.splits import number_blocks

PAGE = "describe.html"
SHOWN_FINDINGS, SHOWN_IMAGING, SHOWN_CHANNELS, NAMED_MEASURES = 5, 3, 4, 4
SPELT_OUT = 2  # further measures of a finding that get a sentence
SCALE = Setting(1.0, "", 1e-12, 1e12)


@dataclass(frozen=True)
class Described:
    page: Path
    scale: float  # of the nanoclusters, in the samples' unit
    unit: str | None
    statements: list[str]  # what the page opens with
    samples: int


def describe(
    data: Data,
    out: Path | str,
    *,
    scale: float | None = None,
    reading: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Described:
    """Measure every sample and compare the classes, if there are any. Writes a page and three tables into `out`.

    Args:
        scale: The distance within which localizations are linked into nanoclusters, in nm or the data's own unit.
            By default it follows from the data.
    """
    folder, progress = local_path(out, "--out"), progress or Progress()
    if scale is not None:
        SCALE.check("--scale", scale)
    cohort = Cohort.find(data, reading or ReadOptions(), with_imaging=True)
    raise_problems("The data cannot be used", cohort.problems)
    claim_folder(folder, "description")
    description = describe_cohort(cohort, scale, progress)
    write_tables(description, folder)
    gallery = Gallery(folder / "figures")
    found = publish_findings(description, gallery)
    layout, simulated = cohort.layout, any(row.simulated for row in cohort.usable)
    overviews = {}
    for number, channels in enumerate([(name,) for name in layout.channels[:SHOWN_CHANNELS]] or [()], 1):
        if figure := overview_figure(description, channels):
            gallery.add(f"overview-{number:02}.svg", add_footnote(figure, "", simulated))
            overviews[f"overview-{number:02}.svg"] = channels
    page = render_page(
        "describe.html",
        name=Path(data).absolute().name if isinstance(data, str | Path) else folder.absolute().name,
        simulated=simulated,
        what_differs=found,
        description=description,
        layout=layout,
        overviews=overviews,
        measures=_measure_rows(description),
        notes=[*cohort.notes_on_files, *cohort.notes, *(f"Left out: {name} {why}" for name, why in cohort.skipped)],
        images=gallery.images,
    )
    write_bytes(folder / PAGE, page)
    statements = [*found["cautions"], *(own["sentence"] for own in found["findings"]), *found["remarks"]]
    return Described(folder / PAGE, description.scales.nanocluster, layout.unit, statements, len(description.rows))


def describe_cohort(cohort: Cohort, scale: float | None, progress: Progress) -> Description:
    """Of a cohort that is yet to be read."""
    pieces = []  # of each source that has been looked at

    def pilots() -> Iterator[Sample]:
        layout = None
        for place in spread_out(len(cohort.sources)):
            samples = samples_of(cohort.reader(cohort.sources[place], cohort.options))
            pieces.append(len(samples))
            for number in spread_out(len(samples))[: 1 + 32 // len(cohort.sources)] if samples else ():
                layout = layout or samples[number].layout
                if samples[number].layout == layout:
                    yield samples[number]

    scales = pilot_scales(pilots(), scale) if cohort.sources else None
    if scales is None:  # none of those files has a sample, and the others should say why
        cohort.read(progress)
        raise_problems("The data cannot be used", cohort.problems)
        scales = pilot_scales((cohort.samples[n] for n in spread_out(len(cohort.usable)) if cohort.usable), scale)
    if scales is None:
        raise InputError("There are no samples to describe. `clusternet inspect` says why.")
    measured = measure_cohort(cohort, scales, max(1, round(np.mean(pieces) * len(cohort.sources))), progress)
    cohort.settle_layout()
    rows = cohort.usable
    doubts = cohort.doubts if len({row.label for row in rows} - {None}) > 1 else []
    raise_problems("The data cannot be used", list(dict.fromkeys(cohort.problems + doubts + naming_problems(rows))))
    blocks = number_blocks(cohort.groups, find_copies(rows))
    return Description(cohort, np.arange(len(rows)), blocks, scales, measured)


def publish_findings(description: Description, gallery: Gallery) -> dict[str, Any]:
    """Draw the findings' figures, and give what the macros of findings.html need."""
    layout, simulated = description.cohort.layout, any(row.simulated for row in description.rows)
    imaging = [finding for finding in description.findings if finding.is_imaging]
    structure = [finding for finding in description.findings if not finding.is_imaging]
    shown = []
    for number, finding in enumerate(imaging[:SHOWN_IMAGING] + structure[:SHOWN_FINDINGS], 1):
        image = f"finding-{number:02}.svg"
        gallery.add(image, add_footnote(finding_figure(description, finding.lead), "", simulated))
        shown.append({"image": image, "is_curve": bool(finding.lead.column.scale), **_in_words(description, finding)})
    remarks = _remarks(description, bool(imaging), bool(structure))
    if hidden := len(description.findings) - len(shown):
        remarks.append(f"differences.csv lists {counted(hidden, 'further finding')}.")
    length = Column("nanocluster_radius")
    return {
        "cautions": [
            f"Differences in imaging could be behind the findings below. {sentence(own, layout)}"
            for own in imaging_hints(structure[:SHOWN_FINDINGS], description.differences)[:1]
        ],
        "findings": shown,
        "remarks": remarks,
        "scale": amounts([description.scales.nanocluster], length, layout),
        "spot": amounts([spot_radius(description.scales, layout.unit)], length, layout),
        "is_grouped": len(set(description.blocks)) < len(description.rows),
        "is_tested": bool(description.differences),
    }


def _in_words(description: Description, finding: Finding) -> dict[str, Any]:
    lead, layout = finding.lead, description.cohort.layout
    words = sentence(lead, layout)
    if lead.column.measure == "ring_share" and (radius := description.scale_of(lead)):
        words += f" The rings have a radius of about {amounts([radius], Column('ring_radius'), layout)}."
    spelt_out = [own for own in finding.others if MEASURES[own.column.measure].kind != "general"][:SPELT_OUT]
    also = _subjects([own.column for own in finding.others if not any(own is o for o in spelt_out)], description)
    details = [f"Adjusted for all comparisons, {written_p(lead.p_adjusted)}."]
    details += [sentence(own, layout) for own in spelt_out]
    if also:
        details.append(f"It also shows in {also}.")
    if lead.matched_in:
        details.append(f"It remains when the classes are matched in {_imaging_words(lead.matched_in)}.")
    return {"sentence": words, "details": details}


def _subjects(columns: list[Column], description: Description) -> str:
    once = {column[:2]: column for column in reversed(columns)}
    words = [subject(column, description.cohort.layout) for column in dict.fromkeys(once[c[:2]] for c in columns)]
    words = [own.replace("The ", "the ", 1) for own in words]
    if len(words) > NAMED_MEASURES:
        words[NAMED_MEASURES:] = [counted(len(words) - NAMED_MEASURES, "more measure")]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _imaging_words(measures: tuple[str, ...]) -> str:
    return " and ".join(MEASURES[name].title.replace("The ", "the ", 1) for name in measures)


def _remarks(description: Description, has_imaging: bool, has_structure: bool) -> list[str]:
    comparison, classes = description.comparison, description.classes
    is_grouped = any(row.group for row in description.rows)
    units = "groups" if is_grouped else "samples"
    if len(classes) < 2:
        return ["There are no classes to compare. For that, put each class in a subfolder, or label it in a manifest."]
    if comparison.is_confounded:
        return ["Each class has batches of its own, so any difference could come from the batch. None is tested."]
    if comparison.smallest_p > SIGNIFICANCE or not description.differences:
        has_batches = len({row.batch for row in description.rows}) > 1
        needed = groups_needed(len(classes), has_batches or bool(comparison.paired_blocks))
        return [f"There are too few {units} to tell a difference from chance. That takes {needed} in each class."]
    remarks = []
    if has_imaging:
        remarks.append(
            "Staining and acquisition can cause differences in the number, density, precision and blinking of "
            "localizations. So the measures of structure were also compared with the classes matched in these."
        )
    lost = explained_by_imaging(description.differences)
    for pair in list(dict.fromkeys(own.classes for own in lost))[:SHOWN_IMAGING]:
        strongest, *others = (own for own in lost if own.classes == pair)
        words = sentence(strongest, description.cohort.layout).replace("The ", "the ", 1)
        more = f" The same goes for {_subjects([own.column for own in others], description)}." if others else ""
        remarks.append(f"This could be an effect of {_imaging_words(strongest.matched_in)}: {words}{more}")
    if not has_structure and lost:
        remarks.insert(0, "No difference in structure remains once the classes are matched in their imaging.")
    elif not has_structure:
        remarks.append(
            f"No measure of {'structure' if has_imaging else 'these samples'} differs clearly between the classes. "
            f"A difference may still be too small for so many {units}, or spread over several measures."
        )
    if len(comparison.apart) > 1:
        apart = (listed([classes[label] for label in own]) for own in comparison.apart)
        remarks.append(f"We cannot compare {' with '.join(apart)}, since they share no batch.")
    if not is_grouped and not any(row.simulated for row in description.rows):
        remarks.append(
            "No groups were given, so every sample counts as independent. If some share a patient or slide, chance "
            "can pass for a finding: name the groups in a manifest."
        )
    return remarks


def _measure_rows(description: Description) -> list[dict[str, str]]:
    """For the table of all comparisons, or without any, of the samples' medians."""
    layout = description.cohort.layout
    if not description.differences:
        return [
            {"measure": column.title, "values": amounts([np.nanmedian(values)], column, layout)}
            for column, values in description.values.items()
            if not column.scale
        ]
    return [
        {
            "measure": subject(own.column, layout),
            "classes": " against ".join(own.classes),
            "values": amounts(own.means, own.column, layout),
            "p": written_p(own.p_adjusted).removeprefix("p = ").removeprefix("p "),
        }
        for own, _ in ranked_differences(description)
    ]

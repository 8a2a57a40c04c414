"""From the differences to a few findings, each with its sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clusternet_ray.description.catalogue import MEASURES, TOPICS, Column, unit_name
from clusternet_ray.description.differences import REST, Difference, control_rank
from clusternet_ray.messages import in_words
from clusternet_ray.samples import Layout
from clusternet_ray.stats.relabelling import SIGNIFICANCE

ALIKE = 0.6  # measures that correlate this much among the groups of a class say the same thing
LARGE_RATIO = 1.5  # of an imaging measure: matching the classes in it is then an extrapolation


@dataclass(frozen=True)
class Finding:
    lead: Difference  # the one that is put into words
    others: list[Difference]

    @property
    def is_imaging(self) -> bool:
        return _kind(self.lead) == "imaging"


def _kind(difference: Difference) -> str:
    return MEASURES[difference.column.measure].kind


def group_findings(differences: Sequence[Difference]) -> list[Finding]:
    """The significant ones: those of imaging first, and then the strongest."""
    findings: list[Finding] = []
    significant = (own for own in differences if own.is_significant)
    for difference in sorted(significant, key=lambda own: (_kind(own) == "general", -own.strength)):
        likeness = [_likeness(difference, finding) for finding in findings]
        if max(likeness, default=0) >= ALIKE:
            findings[int(np.argmax(likeness))].others.append(difference)
        else:
            findings.append(Finding(difference, []))
    return sorted(map(_against_control, findings), key=lambda finding: not finding.is_imaging)


def _against_control(finding: Finding) -> Finding:
    """Of several classes that differ in the leading measure, readers look for the control first."""
    members = [finding.lead, *finding.others]
    same = (own for own in members if own.column[:2] == finding.lead.column[:2])
    lead = min(same, key=lambda own: control_rank(own.classes[1]))
    return Finding(lead, [own for own in members if own is not lead])


def _likeness(difference: Difference, finding: Finding) -> float:
    lead, column = finding.lead, difference.column
    if finding.is_imaging != (_kind(difference) == "imaging"):
        return 0
    if (column.measure, set(column.channels)) == (lead.column.measure, set(lead.column.channels)):
        return 2  # between other classes, or the other way round
    is_same_topic = any({column.measure, lead.column.measure} <= topic for topic in TOPICS)
    if is_same_topic and set(column.channels) == set(lead.column.channels):
        return 1
    if set(column.channels).isdisjoint(lead.column.channels) and column.channels and column.measure != "channel_share":
        return 0
    correlation = difference.residuals @ lead.residuals
    correlation /= np.linalg.norm(difference.residuals) * np.linalg.norm(lead.residuals) + 1e-300
    if _kind(difference) == "general":  # it would respond to whatever the lead has found
        return ALIKE + abs(correlation)
    return correlation * np.sign(difference.effect * lead.effect) if difference.contrast == lead.contrast else 0


def explained_by_imaging(differences: Sequence[Difference]) -> list[Difference]:
    lost = (own for own in differences if own.p_unmatched <= SIGNIFICANCE and not own.is_significant)
    return sorted(lost, key=lambda own: -own.strength)


def imaging_hints(findings: Sequence[Finding], differences: Sequence[Difference]) -> list[Difference]:
    """Large differences in imaging that are no finding themselves, but may lie behind a finding of structure."""
    matched = {(own.lead.contrast, name) for own in findings for name in own.lead.matched_in}
    hints = (own for own in differences if (own.contrast, own.column.measure) in matched and not own.is_significant)
    large = (own for own in hints if own.is_relative and max(own.means) >= LARGE_RATIO * min(own.means))
    return sorted((own for own in large if own.low * own.high > 0), key=lambda own: -own.strength)


def amounts(values: Sequence[float], column: Column, layout: Layout, joint: str = " against ") -> str:
    """Such as "41 against 33 nm"."""
    unit, largest = MEASURES[column.measure].unit, max(map(abs, values))
    name, factor = unit_name(unit, layout), 1.0
    if unit == "share":
        name, factor = "%", 100
    elif name == "nm" and largest >= 10_000:
        name, factor = "µm", 1e-3
    elif name == "per µm²" and largest < 0.01:
        name, factor = "per mm²", 1e6
    numbers = joint.join(in_words(factor * value * (abs(value) > 1e-6 * largest)) for value in values)
    return f"{numbers} {name}".strip().replace(" %", "%")


def subject(column: Column, layout: Layout) -> str:
    """Such as "The pair correlation of nanoclusters at 270 nm"."""
    at = f" at {amounts([column.scale], Column('nanocluster_radius'), layout)}" if column.scale else ""
    return column.title + at


def sentence(difference: Difference, layout: Layout) -> str:
    column, measure = difference.column, MEASURES[difference.column.measure]
    sign = 1 if difference.effect > 0 else -1
    size, (low, high) = abs(difference.effect), sorted([sign * difference.low, sign * difference.high])
    direction = measure.higher if sign > 0 else measure.lower
    if difference.is_relative and difference.effect >= 1:
        change = f"{in_words(1 + size)} times as {_positive(direction)}"
        interval = f"{in_words(1 + low)} to {in_words(1 + high)} times"
    elif difference.is_relative:
        change, interval = f"{_percent(size)}% {direction}", f"{_percent(low)} to {_percent(high)}%"
    elif measure.unit == "share":
        change, interval = (
            f"{_percent(size)} percentage points {direction}",
            f"{_percent(low)} to {_percent(high)} points",
        )
    else:
        change, interval = (
            f"{amounts([size], column, layout)} {direction}",
            amounts([low, high], column, layout, " to "),
        )
    name, reference = (own if own == REST else repr(own) for own in difference.classes)
    than = "as" if " times as " in change else "than"
    return (
        f"{subject(column, layout)} is {change} in {name} {than} in {reference} "
        f"({amounts(difference.means, column, layout)}; 95% interval {interval})."
    )


def _percent(share: float) -> str:
    return in_words(100 * share)


def _positive(comparative: str) -> str:
    return {"higher": "high", "larger": "large", "longer": "long"}[comparative]

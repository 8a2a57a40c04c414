"""The figures of a description: a measure by class, and typical crops of the classes at one scale."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import stdtrit

from clusternet_ray.description.catalogue import MEASURES, Column, unit_name
from clusternet_ray.description.description import Description
from clusternet_ray.description.differences import Difference
from clusternet_ray.plotting import GREY, INK, add_legend, class_colours, draw_crop, shortened, styled

DOTS_PER_CLASS, MOST_CLASSES = 400, 12
CROP_SCALES, CROP_DOTS = 20, 200  # a crop is at least so many nanocluster scales wide, and holds so many dots
WHOLE_SAMPLE = ("area", "volume", "channel_share", "channel_density", "nanocluster_gradient", "localizations")
UNSEEN = ("photons", "frames", "thickness", "nanocluster_depth")  # a crop from above would not show these


def _sets(description: Description) -> dict[str, np.ndarray]:
    """The mask of each class's samples."""
    if not description.classes:
        return {"all samples": description.labels < 0}
    return {name: description.labels == label for label, name in enumerate(description.classes[:MOST_CLASSES])}


def _axis_title(description: Description, column: Column) -> str:
    unit = MEASURES[column.measure].unit
    name = "%" if unit == "share" else unit_name(unit, description.cohort.layout)
    title = column.title.removeprefix("The ")
    return textwrap.fill(shortened(title[0].upper() + title[1:], 90) + (f" ({name})" if name else ""), 38)


def draw_dots(axes: Axes, description: Description, column: Column) -> None:
    """Samples as small dots, groups as large ones, and the mean of the groups as a bar."""
    sets, random = _sets(description), np.random.default_rng(0)
    factor = 100 if MEASURES[column.measure].unit == "share" else 1
    for place, (members, colour) in enumerate(zip(sets.values(), class_colours(len(sets)), strict=True)):
        values, means = factor * description.values[column][members], factor * description.group_means(column, members)
        dots = random.permutation(values)[:DOTS_PER_CLASS]
        size = 4.5 if len(means) == len(values) < 100 else 2.5
        axes.plot(place + random.uniform(-0.3, 0.3, len(dots)), dots, "o", ms=size, mew=0, color=colour, alpha=0.5)
        if 0 < len(means) < np.isfinite(values).sum():
            large = means[:DOTS_PER_CLASS]
            axes.plot(place + np.linspace(-0.18, 0.18, len(large)), large, "o", ms=7, color=colour, mec="white")
        if len(means):
            axes.hlines(means.mean(), place - 0.36, place + 0.36, color=INK, zorder=3)
    names = [shortened(name, 16) for name in sets]
    is_crowded = len("".join(names)) > 18
    axes.set_xticks(range(len(sets)), names, rotation=30 * is_crowded, ha="right" if is_crowded else "center")
    axes.set(xlim=(-0.6, len(sets) - 0.4), ylabel=_axis_title(description, column))


def draw_curves(axes: Axes, description: Description, column: Column) -> None:
    """Each class's mean over its groups, with a 95% band. A dashed line marks the column's own distance."""
    columns, sets = [own for own in description.values if own[:2] == column[:2]], _sets(description)
    distances, colours = np.array([own.scale for own in columns]), class_colours(len(sets))
    for members, colour in zip(sets.values(), colours, strict=True):
        groups = [description.group_means(own, members) for own in columns]
        middle = np.array([own.mean() if len(own) else np.nan for own in groups])
        reach = np.array(
            [stdtrit(len(g) - 1, 0.975) * g.std(ddof=1) / math.sqrt(len(g)) if len(g) > 1 else 0 for g in groups]
        )
        axes.plot(distances, middle, ".-", color=colour)
        axes.fill_between(distances, middle - reach, middle + reach, color=colour, alpha=0.2, lw=0)
    is_correlation = MEASURES[column.measure].is_relative
    axes.axhline(int(is_correlation), color=GREY, lw=0.8, zorder=0)
    if column.scale:
        axes.axvline(column.scale, color=INK, lw=0.8, ls=(0, (4, 3)))
    unit = unit_name("length", description.cohort.layout)
    axes.set(xscale="log", xlabel=f"Distance ({unit})", ylabel=_axis_title(description, column))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    if is_correlation:
        if axes.get_ylim()[1] > 8:
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom=0)
    add_legend(axes, {shortened(name, 20): colour for name, colour in zip(sets, colours, strict=True)}, fontsize=8)


@styled()
def finding_figure(description: Description, difference: Difference) -> Figure:
    column = difference.column
    with_crops = column.measure not in UNSEEN
    figure = Figure(figsize=(9.4 if with_crops else 4.2, 3.6))
    panels = figure.subplots(1, 3, width_ratios=[1.15, 1, 1]) if with_crops else [figure.add_subplot()]
    (draw_curves if column.scale else draw_dots)(panels[0], description, column)
    if not with_crops:
        return figure
    sides, names = zip(*sorted(zip(difference.contrast, difference.classes, strict=True)), strict=True)
    rows = [_typical(description, column, description.members(own)) for own in sides]
    samples, scale = description.cohort.load(description.samples[rows]), description.scale_of(difference)
    whole = 1.05 * max(np.ptp(sample.points[:, :2], axis=0).max() for sample in samples)
    filled = whole * math.sqrt(CROP_DOTS / max(len(sample.points) for sample in samples))
    side = min(whole, max(CROP_SCALES * description.scales.nanocluster, 6 * (scale or 0), filled))
    side = whole if column.measure in WHOLE_SAMPLE else side
    channel = description.cohort.layout.channels.index(column.channels[0]) if column.channels else 0
    for axes, name, row, sample in zip(panels[1:], names, rows, samples, strict=True):
        centre = (sample.points.min(axis=0) + sample.points.max(axis=0)) / 2
        if side < whole:
            centre = _typical_place(description.measured[row].nanoclusters[channel], column, sample.points, centre)
        draw_crop(axes, sample, centre, side, legend=axes is panels[-1])
        axes.set_title(shortened(name, 30), fontsize=9)
        axes.set_xlabel(shortened(sample.name, 36), fontsize=8)
    return figure


def _typical(description: Description, column: Column, members: np.ndarray) -> int:
    """The sample with the class's median value."""
    rows = np.flatnonzero(members & np.isfinite(description.values[column]))
    return int(rows[description.values[column][rows].argsort()[len(rows) // 2]])


def _typical_place(own: Mapping[str, np.ndarray], column: Column, points: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """The sample's median nanocluster in this measure, or its clearest ring, or else a localization near its middle."""
    if not len(own["centre"]):
        return points[np.linalg.norm(points - middle, axis=1).argmin()]
    if column.measure.startswith("ring_"):
        return own["centre"][np.nan_to_num(own["hollowness"]).argmax()]
    order = own.get(column.measure.removeprefix("nanocluster_"), own["localizations"]).argsort()
    running = own["localizations"][order].cumsum()
    return own["centre"][order[running.searchsorted(running[-1] / 2)]]


@styled()
def overview_figure(description: Description, channels: tuple[str, ...]) -> Figure | None:
    """The commonest measures of one channel."""
    density = "channel_density" if channels else "density"
    dots = [
        Column(name, channels) for name in (density, "clustered_share", "nanocluster_density", "nanocluster_radius")
    ]
    curves = [Column(name, channels) for name in ("pair_correlation", "ripley_h")]
    present = {column[:2] for column in description.values}
    if not present.issuperset(column[:2] for column in curves):
        return None
    figure = Figure(figsize=(9.4, 6))
    above, below = figure.subfigures(2, 1, squeeze=False)[:, 0]
    dots = [column for column in dots if column[:2] in present]
    for axes, column in zip(above.subplots(1, len(dots), squeeze=False)[0], dots, strict=True):
        draw_dots(axes, description, column)
    for axes, column in zip(below.subplots(1, 2), curves, strict=True):
        draw_curves(axes, description, column)
    return figure

"""The maps as still figures, and the samples at the centre and the edge of each class."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from clusternet_ray.maps.features import FeatureSet, Subjects
from clusternet_ray.plotting import (
    GREY,
    INK,
    add_footnote,
    class_colours,
    class_markers,
    draw_sample,
    shortened,
    styled,
)
from clusternet_ray.samples import Sample

VECTOR_DOTS = 6_000  # more would make an SVG file slow to open
LEGEND_ROWS = 22
SHEET_COLUMNS = 4
FAINT = 0.28
MAX_RINGS = 1_000  # more would hide the colours


def map_note(subjects: Subjects, found: FeatureSet) -> str:
    colours = "label" if all(subjects.labels) else "label, or by prediction where there is none"
    note = f"{found.extent}, coloured by {colours}."
    if not found.learned:
        note += " No network is involved."
    if found.clusters is None and subjects.wrong.any():
        marked = "ringed" if has_rings(subjects, found) else "too many to mark"
        note += f" Misclassified samples: {subjects.wrong.sum():,}, {marked}."
    return note


def has_rings(subjects: Subjects, found: FeatureSet) -> bool:
    return found.clusters is None and bool(0 < subjects.wrong.sum() <= MAX_RINGS)


def faint_samples(subjects: Subjects, found: FeatureSet) -> np.ndarray:
    """Those whose place on this map the network may have learned by heart."""
    return subjects.seen & found.learned


@styled()
def map_figure(subjects: Subjects, found: FeatureSet, coordinates: np.ndarray) -> Figure:
    count, dots = len(subjects.classes), len(coordinates)
    colours, markers = class_colours(count), class_markers(count)
    columns = math.ceil((count + 3) / LEGEND_ROWS)
    figure = Figure(figsize=(5.2 + 1.5 * columns, 5))
    axes = figure.add_subplot(title=found.title, xlabel="UMAP 1 (no unit)", ylabel="UMAP 2 (no unit)")
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal", adjustable="datalim")

    classes, faint = subjects.shown_as[found.samples], faint_samples(subjects, found)[found.samples]
    palette, area = to_rgba_array([*colours, GREY]), float(np.clip(12_000 / dots, 1.5, 22))
    many = dots > VECTOR_DOTS
    # In several rounds, so that the last class does not bury the others.
    rounds = np.arange(dots) % 4
    layers, layer_of = np.unique(np.stack([~faint, rounds, classes], axis=1), axis=0, return_inverse=True)
    for layer, (solid, _, number) in enumerate(layers):
        x, y = coordinates[layer_of == layer].T
        axes.scatter(
            x,
            y,
            area,
            palette[[number]],
            marker=markers[number],
            alpha=0.9 if solid else FAINT,
            linewidths=0,
            rasterized=many,
        )

    keys = [
        Line2D([], [], ls="", marker=markers[number], color=colours[number], label=shortened(name, 20))
        for number, name in enumerate(subjects.classes)
    ]
    if faint.any():
        keys.append(Line2D([], [], ls="", marker="o", color=INK, mew=0, label="held out"))
        keys.append(Line2D([], [], ls="", marker="o", color=INK, mew=0, alpha=FAINT, label="trained on"))
    if has_rings(subjects, found):
        x, y = coordinates[subjects.wrong[found.samples]].T
        axes.scatter(x, y, 3.2 * area, "none", edgecolors=INK, linewidths=min(0.7, area / 12), rasterized=many)
        keys.append(Line2D([], [], ls="", marker="o", ms=9, mfc="none", mew=0.7, color=INK, label="misclassified"))
    figure.legend(keys, [str(key.get_label()) for key in keys], loc="outside right center", ncols=columns)
    note = map_note(subjects, found)
    if found.learned:
        note += f" {subjects.provenance}"
    return add_footnote(figure, note, subjects.simulated)


def extremes(ranked: Mapping[str, np.ndarray]) -> list[int]:
    """The samples that `typical_figure` draws."""
    return [int(samples[end]) for samples in ranked.values() for end in (0, -1)]


@styled()
def typical_figure(subjects: Subjects, ranked: Mapping[str, np.ndarray], samples: Mapping[int, Sample]) -> Figure:
    """Each class's most typical sample beside its least typical one."""
    places = extremes(ranked)
    columns, colours = min(SHEET_COLUMNS, len(places)), class_colours(len(subjects.classes))
    rows = math.ceil(len(places) / columns)
    figure = Figure(figsize=(2.45 * columns, 2.6 * rows))
    for panel, place in enumerate(places):
        axes, sample, number = figure.add_subplot(rows, columns, panel + 1), samples[place], subjects.shown_as[place]
        one_colour = np.zeros(len(sample.points), int) if sample.channels is None else None
        draw_sample(axes, sample, one_colour, [colours[number]])
        axes.set_title(
            f"{shortened(subjects.classes[number], 16)}: {'least' if panel % 2 else 'most'} typical\n"
            f"{shortened(sample.name, 24)}\npredicted: {shortened(subjects.predicted[place] or 'nothing', 18)}",
            fontsize=8,
        )
        axes.tick_params(labelsize=7)
    note = "The samples nearest to and furthest from their class's centre in the pooled features."
    return add_footnote(figure, f"{note} {subjects.provenance}", subjects.simulated)

"""Drawing an explanation: its subgraph, and its evidence map."""

import textwrap
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from clusternet_ray.classifier import Classifier
from clusternet_ray.explanations.explanation import Explanation, explained_graph, explained_labels
from clusternet_ray.plotting import (
    GREEN,
    GREY,
    HIGHLIGHT,
    INK,
    SLATE,
    add_legend,
    draw_crop,
    draw_sample,
    shortened,
    styled,
)
from clusternet_ray.samples import Sample

CLOSE_UP_SHARE = 0.4  # a subgraph narrower than this part of the sample gets a second, enlarged panel
PANEL_INCHES = 6.0
EVIDENCE_COLOURS = LinearSegmentedColormap.from_list("evidence", [GREEN, "#C2C2C2", HIGHLIGHT])
CLOSE_UP_LOCALIZATIONS = 250  # that a square of the sample's mean density holds


@styled()
def draw_explanation(
    axes: Axes, classifier: Classifier, sample: Sample, explanation: Explanation, close_up: bool = False
) -> None:
    """The localizations, the cluster graph and the chosen subgraph, with the prediction and fidelity as the title.

    Show `caption(explanation)` with it: that names the network and clustering, and holds the warnings.
    """
    subgraph = explanation.subgraph
    if subgraph is None:
        draw_sample(axes, sample)
        axes.set_title(f"{shortened(sample.name)}\nnot explained")
        return
    graph, labels = explained_graph(classifier, sample), explained_labels(classifier, sample)
    chosen = np.isin(np.arange(graph.sizes[0]), subgraph.nodes)
    shades = np.where(labels < 0, -1, chosen[labels])
    centres = graph.centres[:, :2] + sample.points[:, :2].mean(axis=0)
    inner = sample.points[shades == 1, :2]
    middle = (inner.min(axis=0) + inner.max(axis=0)) / 2
    reach = 0.75 * np.ptp(inner, axis=0).max()
    shown = (abs(sample.points[:, :2] - middle) <= reach).all(axis=1) if close_up else slice(None)
    draw_sample(axes, Sample(sample.name, sample.points[shown], unit=sample.unit), shades[shown], [SLATE, HIGHLIGHT])

    ends = np.stack(graph.edges(), axis=1)
    ends = ends[ends[:, 0] < ends[:, 1]]
    inside = chosen[ends].all(axis=1)
    weight = 1.0 if close_up else min(1.0, max(0.2, 8 / np.sqrt(len(centres))))  # thin lines for crowded graphs
    for edges, colour, width in ((ends[~inside], SLATE, 0.4), (ends[inside], INK, 1.3)):
        axes.add_collection(LineCollection(list(centres[edges]), colors=colour, lw=width * weight), autolim=False)
    for nodes, colour, side in ((~chosen, SLATE, 3.5), (chosen, INK, 6), (chosen, HIGHLIGHT, 4)):
        x, y = centres[nodes].T
        axes.add_artist(Line2D(x, y, ls="", marker="o", ms=side * weight, color=colour, markeredgewidth=0))
    if close_up or not _is_small(sample, explanation):
        halo = [withStroke(linewidth=2, foreground="white")]
        for node in subgraph.nodes:
            axes.annotate(str(node), centres[node], (4, 4), textcoords="offset points", path_effects=halo)
    else:
        reach = max(reach, 0.02 * np.ptp(centres, axis=0).max())
        axes.add_artist(Rectangle(middle - reach, 2 * reach, 2 * reach, fill=False, color=HIGHLIGHT, zorder=3))
    if close_up:
        axes.set_title("The subgraph, enlarged")
        return
    axes.set_title(
        f"{shortened(sample.name)}\n"
        f"predicted: {shortened(str(explanation.predicted), 24)} (p = {explanation.probability:.2f})\n"
        f"Fid+ {subgraph.fidelity_plus:+.2f}, Fid− {subgraph.fidelity_minus:+.2f}\n"
        f"random clusters: {subgraph.random_fidelity_plus:+.2f}, {subgraph.random_fidelity_minus:+.2f}"
    )


def caption(explanation: Explanation) -> list[str]:
    """Sentences that say what the picture explains, and how far to trust it."""
    subgraph, sentences = explanation.subgraph, []
    if subgraph:
        sentences += [
            f"{len(subgraph.nodes)} of {explanation.total_clusters:,} clusters, method: {subgraph.method}. Explains "
            f"network {explanation.network} on the sample's first clustering ({explanation.clustering}).",
            f"That network gives {shortened(str(explanation.predicted))} p = {subgraph.whole:.2f} with all clusters, "
            f"{subgraph.without:.2f} without the subgraph and {subgraph.alone:.2f} with the subgraph alone.",
            f"Random connected subgraphs of this size average Fid+ {subgraph.random_fidelity_plus:+.2f} and "
            f"Fid− {subgraph.random_fidelity_minus:+.2f}. A high Fid+ and a low Fid− are good.",
        ]
    if explanation.note:
        sentences.append(f"Note: {explanation.note}")
    return sentences


@styled()
def explanation_figure(classifier: Classifier, sample: Sample, explanation: Explanation) -> Figure:
    panels = 2 if _is_small(sample, explanation) else 1
    lines = [line for sentence in caption(explanation) for line in textwrap.wrap(sentence, 90 * panels)]
    figure = Figure(figsize=(PANEL_INCHES * panels, PANEL_INCHES + 0.6 + 0.15 * len(lines)))
    for panel in range(panels):
        axes = figure.add_subplot(1, panels, panel + 1)
        draw_explanation(axes, classifier, sample, explanation, close_up=panel > 0)
    if explanation.subgraph:
        colours = {"subgraph": HIGHLIGHT, "other clusters": SLATE, "unclustered": GREY}
        add_legend(figure, colours, loc="outside upper center", ncols=len(colours))
    figure.supxlabel("\n".join(lines), x=0.02, ha="left", fontsize=8)
    return figure


def _is_small(sample: Sample, explanation: Explanation) -> bool:
    if not explanation.clusters:
        return False
    corners = np.array([corner[:2] for cluster in explanation.clusters for corner in (cluster.low, cluster.high)])
    extent = np.ptp(corners * sample.file_scale[:2], axis=0).max()
    return bool(extent < CLOSE_UP_SHARE * np.ptp(sample.points[:, :2], axis=0).max())


def evidence_limit(evidence: np.ndarray) -> float:
    """At which the colours end."""
    return float(np.quantile(np.abs(evidence), 0.99)) or 1.0


def close_up_side(sample: Sample) -> float:
    return _whole_side(sample) * min(1, np.sqrt(CLOSE_UP_LOCALIZATIONS / len(sample.points)))


def _whole_side(sample: Sample) -> float:
    return 1.08 * float(np.ptp(sample.points[:, :2], axis=0).max()) or 1.0


@styled()
def draw_evidence(axes: Axes, sample: Sample, evidence: np.ndarray, limit: float, side: float | None = None) -> None:
    """One class's evidence over the whole sample, or in a square of this side around the strongest."""
    centre = (sample.points.min(axis=0) + sample.points.max(axis=0)) / 2
    if side and side < CLOSE_UP_SHARE * _whole_side(sample):
        centre = sample.points[evidence.argmax()]
    else:
        side = _whole_side(sample)
    order = np.abs(evidence).argsort()  # the strongest are drawn last, and so on top
    colours = EVIDENCE_COLOURS(Normalize(-limit, limit)(evidence[order]))
    draw_crop(axes, replace(sample, points=sample.points[order], channels=None), centre, side, colours)


@styled()
def evidence_figure(sample: Sample, evidence: np.ndarray, explanation: Explanation, inches: float = 5.0) -> Figure:
    """`evidence` is that for the predicted class."""
    side, limit, predicted = close_up_side(sample), evidence_limit(evidence), shortened(str(explanation.predicted), 24)
    sides = [None, side] if side < CLOSE_UP_SHARE * _whole_side(sample) else [None]
    figure = Figure(figsize=(inches * len(sides) + 1, inches + 0.9))
    panels = figure.subplots(1, len(sides), squeeze=False)[0]
    titles = [f"{shortened(sample.name)}\npredicted: {predicted} (p = {explanation.probability:.2f})"]
    for axes, own, title in zip(panels, sides, [*titles, "The strongest evidence, enlarged"], strict=False):
        draw_evidence(axes, sample, evidence, limit, own)
        axes.set_title(title)
    scale = ScalarMappable(Normalize(-limit, limit), EVIDENCE_COLOURS)
    figure.colorbar(scale, ax=panels, shrink=0.6, label=f"Evidence against and for {predicted}")
    if explanation.evidence_drop is not None:
        check = (
            f"Without the tenth of the localizations that speak most for {predicted}, its probability falls by "
            f"{explanation.evidence_drop:.2f}. Without a random tenth it falls by {explanation.random_drop:z.2f}."
        )
        figure.supxlabel(textwrap.fill(check, int(15 * inches * len(sides))), x=0.02, ha="left", fontsize=8)
    return figure

"""Figures of the nested predictions and of the data behind them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from clusternet_ray.plotting.style import AXIS_UNITS, BLUE, GREY, INK, VERMILION, class_colours, shortened, styled
from clusternet_ray.reporting.findings import Findings
from clusternet_ray.stats.scores import METRICS, reliability
from clusternet_ray.study.results.verdict import BASELINES

METRIC_NAMES = {"auroc": "AUROC", "balanced_accuracy": "Balanced accuracy"}
NAMED_CURVES = 8
COUNTED_CLASSES = 16  # beyond this a confusion matrix's cells are too small for numbers
DOTS_PER_CLASS = 300
CHANCE: dict[str, Any] = {"color": "#777777", "lw": 0.8, "ls": (0, (4, 3))}


@styled()
def verdict_figure(findings: Findings) -> Figure:
    summary = findings.summary
    rows = {"Network: the headline": (summary, BLUE)}
    for name, key in (("Network: per group", "per_group"), ("Network: reserved set", "reserved")):
        if "auroc" in (summary[key] or {}):
            rows[name] = summary[key], BLUE
    rows |= {f"Baseline: {BASELINES[key]}": (own, "#777777") for key, own in summary["baselines"].items()}
    figure = Figure(figsize=(9.4, 0.85 + 0.34 * len(rows)))
    chances = (0.5, 1 / len(findings.study.classes))
    for axes, metric, chance in zip(figure.subplots(1, 2, sharey=True), METRICS, chances, strict=True):
        for row, (scores, colour) in enumerate(rows.values()):
            own = scores[metric]
            axes.plot([own["low"], own["high"]], [row, row], color=colour, lw=2, clip_on=False)
            axes.plot(own["value"], row, "o", color=colour, ms=6 if row else 8, clip_on=False)
        axes.axvline(chance, **CHANCE)
        axes.annotate("chance", (chance, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom", fontsize=8)
        lowest = min(chance, *(scores[metric]["low"] for scores, _ in rows.values()))
        axes.set(xlim=(max(lowest - 0.05, 0), 1), xlabel=f"{METRIC_NAMES[metric]}, with 95% interval")
        axes.set_yticks(range(len(rows)), rows)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    return figure


@styled()
def data_figure(findings: Findings) -> Figure:
    """Whether mere size tells the classes apart."""
    study, table = findings.study, findings.study.samples
    figure = Figure(figsize=(9.4, 0.9 + 0.27 * len(study.classes)))
    measures = {
        "Localizations per sample": table.localizations,
        f"Root-mean-square radius ({AXIS_UNITS[study.layout.unit]})": table.radius,
    }
    random = np.random.default_rng(study.seed)
    for axes, (name, values) in zip(figure.subplots(1, 2, sharey=True), measures.items(), strict=True):
        for label, colour in enumerate(class_colours(len(study.classes))):
            own = values[table.labels == label]
            dots = random.permutation(own)[:DOTS_PER_CLASS]
            axes.plot(dots, label + random.uniform(-0.25, 0.25, len(dots)), "o", ms=3, mew=0, color=colour, alpha=0.6)
            axes.vlines(np.median(own), label - 0.38, label + 0.38, color=INK, zorder=3)
        axes.set(xlabel=name, xlim=(0, None), ylim=(len(study.classes) - 0.4, -0.6))
        axes.set_yticks(range(len(study.classes)), [shortened(name, 24) for name in study.classes])
    return figure


@styled()
def roc_figure(findings: Findings) -> Figure:
    """Of many classes, only the worst are named."""
    rows = findings.summary["per_class"]
    figure, axes = _unit_square("False positive rate", "True positive rate")
    known = [label for label, row in enumerate(rows) if row["auroc"] is not None]
    named = sorted(sorted(known, key=lambda label: rows[label]["auroc"])[:NAMED_CURVES])
    colours, lines = dict(zip(named, class_colours(len(named)), strict=True)), []
    for label in known:
        false, true, _ = roc_curve(findings.labels == label, findings.nested.probabilities[:, label])
        if label in named:
            lines += axes.plot(false, true, color=colours[label], lw=1.4, clip_on=False, zorder=3)
        else:
            axes.plot(false, true, color=GREY, lw=0.6)
    names = [f"{shortened(rows[label]['class'], 20)}: {rows[label]['auroc']:.3f}" for label in named]
    title = "AUROC" if named == known else f"AUROC, the {len(named)} lowest"
    axes.legend(lines, names, title=title, loc="lower right", fontsize=8, frameon=True, edgecolor="none")
    return figure


@styled()
def confusion_figure(findings: Findings) -> Figure:
    counts, names = np.array(findings.summary["confusion"]), [shortened(name, 18) for name in findings.study.classes]
    columns = [*names, "(no clusters)"] if counts[:, -1].any() else names
    counts = counts[:, : len(columns)]
    shares = 100 * counts / counts.sum(axis=1, keepdims=True)
    side = max(4.3, 0.24 * len(names))
    figure = Figure(figsize=(side + 0.4, side))
    axes = figure.add_subplot(xlabel="Predicted class", ylabel="True class")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    slanted = max(map(len, columns)) * len(columns) > 36
    axes.set_xticks(range(len(columns)), columns, rotation=45 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(range(len(names)), names)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    for row, column in np.argwhere(counts) if len(names) <= COUNTED_CLASSES else ():
        colour, size = "white" if shares[row, column] > 55 else INK, min(10, 64 / len(names) + 2)
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=size)
    figure.colorbar(image, label="Share of the true class (%)", shrink=0.7, aspect=30)
    return figure


@styled()
def calibration_figure(findings: Findings) -> Figure:
    figure, axes = _unit_square("Probability given to the predicted class", "Share of correct predictions")
    share, confidence, accuracy = reliability(findings.nested.probabilities, findings.labels).T
    axes.scatter(confidence, accuracy, 12 + 500 * share, VERMILION, alpha=0.8, linewidths=0, clip_on=False, zorder=3)
    axes.text(0.04, 0.94, "too modest", color="#777777")
    axes.text(0.96, 0.04, "too confident", color="#777777", ha="right")
    return figure


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.7, 4.3))
    axes = figure.add_subplot(xlabel=across, ylabel=up, xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.plot([0, 1], [0, 1], **CHANCE)
    return figure, axes

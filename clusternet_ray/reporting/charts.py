"""The report's charts of the data, the predictions, the search and the training."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from clusternet_ray.graphs import CLUSTERINGS
from clusternet_ray.plotting import AXIS_UNITS, BLUE, GREY, INK, VERMILION, add_legend, class_colours, shortened, styled
from clusternet_ray.settings import LENGTH, Value, declared, written
from clusternet_ray.stats.scores import METRICS, reliability
from clusternet_ray.study.folder import Trial, varied_settings
from clusternet_ray.study.results import Results
from clusternet_ray.study.summary import BASELINES, Estimates, scored
from clusternet_ray.training.recipe import applicable_settings

METRIC_NAMES = {"auroc": "AUROC", "balanced_accuracy": "Balanced accuracy"}
NAMED_CURVES = 8
COUNTED_CLASSES = 16  # beyond this a confusion matrix's cells are too small for numbers
DOTS_PER_CLASS = 300
CHANCE: dict[str, Any] = {"color": "#777777", "lw": 0.8, "ls": (0, (4, 3))}

LISTED_VALUES = 10  # a setting with more values than this gets a number line
WHISKERED_TRIALS = 40
PANEL_COLUMNS = 4
SCORE = "Validation AUROC"


class Scored(NamedTuple):
    """Predictions with their truth, from a study or from an evaluation."""

    classes: Sequence[str]
    labels: np.ndarray
    probabilities: np.ndarray
    aurocs: Sequence[float | None]  # by class
    confusion: np.ndarray


@styled()
def verdict_figure(results: Results) -> Figure:
    summary = results.summary
    rows: dict[str, tuple[Estimates, str]] = {"Network: the headline": (summary, BLUE)}
    if per_group := summary["per_group"]:
        rows["Network: per group"] = per_group, BLUE
    if reserved := scored(summary["reserved"]):
        rows["Network: reserved set"] = reserved, BLUE
    for name, baseline in summary["baselines"].items():
        rows[f"Baseline: {BASELINES[name]}"] = baseline, "#777777"
    figure = Figure(figsize=(9.4, 0.85 + 0.34 * len(rows)))
    chances = (0.5, 1 / len(results.study.classes))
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
def data_figure(results: Results) -> Figure:
    """Whether mere size tells the classes apart."""
    study = results.study
    figure = Figure(figsize=(9.4, 0.9 + 0.27 * len(study.classes)))
    measures = {
        "Localizations per sample": study.cohort.localizations,
        f"Root-mean-square radius ({AXIS_UNITS[study.layout.unit]})": study.cohort.radius,
    }
    random = np.random.default_rng(study.seed)
    for axes, (name, values) in zip(figure.subplots(1, 2, sharey=True), measures.items(), strict=True):
        for label, colour in enumerate(class_colours(len(study.classes))):
            own = values[study.splits.labels == label]
            dots = random.permutation(own)[:DOTS_PER_CLASS]
            axes.plot(dots, label + random.uniform(-0.25, 0.25, len(dots)), "o", ms=3, mew=0, color=colour, alpha=0.6)
            axes.vlines(np.median(own), label - 0.38, label + 0.38, color=INK, zorder=3)
        axes.set(xlabel=name, xlim=(0, None), ylim=(len(study.classes) - 0.4, -0.6))
        axes.set_yticks(range(len(study.classes)), [shortened(name, 24) for name in study.classes])
    return figure


@styled()
def roc_figure(found: Scored) -> Figure:
    """Of many classes, only the worst are named."""
    figure, axes = _unit_square("False positive rate", "True positive rate")
    aurocs = {label: auroc for label, auroc in enumerate(found.aurocs) if auroc is not None}
    known = list(aurocs)
    named = sorted(sorted(known, key=lambda label: aurocs[label])[:NAMED_CURVES])
    colours, lines = dict(zip(named, class_colours(len(named)), strict=True)), []
    for label in known:
        false, true, _ = roc_curve(found.labels == label, found.probabilities[:, label])
        if label in named:
            lines += axes.plot(false, true, color=colours[label], lw=1.4, clip_on=False, zorder=3)
        else:
            axes.plot(false, true, color=GREY, lw=0.6)
    names = [f"{shortened(found.classes[label], 20)}: {aurocs[label]:.3f}" for label in named]
    title = "AUROC" if named == known else f"AUROC, the {len(named)} lowest"
    axes.legend(lines, names, title=title, loc="lower right", fontsize=8, frameon=True, edgecolor="none")
    return figure


@styled()
def confusion_figure(found: Scored) -> Figure:
    counts, names = found.confusion, [shortened(name, 18) for name in found.classes]
    columns = [*names, "(no answer)"] if counts[:, -1].any() else names
    counts = counts[:, : len(columns)]
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = max(4.3, 0.24 * len(names))
    figure = Figure(figsize=(side + 0.4, side))
    axes = figure.add_subplot(xlabel="Predicted class", ylabel="True class")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    if max(map(len, columns)) * len(columns) > 36:
        axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right")
    else:
        axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(names)), names)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if len(names) <= COUNTED_CLASSES:
        size = min(10, 64 / len(names) + 2)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 55 else INK
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=size)
    figure.colorbar(image, label="Share of the true class (%)", shrink=0.7, aspect=30)
    return figure


@styled()
def calibration_figure(found: Scored) -> Figure:
    figure, axes = _unit_square("Probability given to the predicted class", "Share of correct predictions")
    share, confidence, accuracy = reliability(found.probabilities, found.labels).T
    axes.scatter(confidence, accuracy, 12 + 500 * share, VERMILION, alpha=0.8, linewidths=0, clip_on=False, zorder=3)
    axes.text(0.04, 0.94, "too modest", color="#777777")
    axes.text(0.96, 0.04, "too confident", color="#777777", ha="right")
    return figure


OF_PREDICTIONS = {"roc.svg": roc_figure, "confusion.svg": confusion_figure, "calibration.svg": calibration_figure}


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.7, 4.3))
    axes = figure.add_subplot(xlabel=across, ylabel=up, xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.plot([0, 1], [0, 1], **CHANCE)
    return figure, axes


@styled()
def settings_figure(results: Results) -> Figure | None:
    trials = [trial for trial in results.complete if trial.mean("val", "auroc") is not None]
    names = varied_settings([trial.values for trial in trials])
    if not names:
        return None
    figure, panels = _panels(len(names), PANEL_COLUMNS, (2.4, 2.6))
    for axes, name in zip(panels, names, strict=True):
        own = [trial for trial in trials if name in trial.values]
        places = _place_values(axes, [trial.values[name] for trial in own])
        means = np.array([trial.mean("val", "auroc") for trial in own])
        colours = [VERMILION if trial is results.best else BLUE for trial in own]
        if len(trials) <= WHISKERED_TRIALS:
            folds = [_fold_aurocs(trial) for trial in own]
            axes.vlines(places, list(map(min, folds)), list(map(max, folds)), colours, lw=0.8, alpha=0.5)
        axes.scatter(places, means, 22 if len(trials) <= WHISKERED_TRIALS else 8, colours, linewidths=0, zorder=3)
        if results.best in own:
            best = own.index(results.best)
            axes.plot(places[best], means[best], "D", color=VERMILION, zorder=4)
        axes.set_xlabel(_with_unit(name, own[0], results))
    low, high = panels[0].get_ylim()
    panels[0].set_ylim(top=min(high, 1 + 0.04 * (1 - low)))  # no ticks beyond a perfect score
    figure.supylabel(SCORE, fontsize=9)
    add_legend(figure, {"a trial": BLUE, "the best trial": VERMILION}, "oD", loc="outside upper right", ncols=2)
    return figure


@styled()
def clustering_figure(results: Results, clustering: str) -> Figure | None:
    """The best trial's score for each pair of the clustering's first two varied settings, where they form a grid."""
    trials = [trial for trial in results.complete if trial.values["clustering"] == clustering and _fold_aurocs(trial)]
    varied = varied_settings([trial.values for trial in trials])
    names = [name for name in declared(CLUSTERINGS[clustering]) if name in varied]
    if len(names) < 2:
        return None
    across, up = names[:2]
    scores: dict[tuple[Value, Value], float] = {}
    for trial in trials:
        pair = trial.values[up], trial.values[across]
        scores[pair] = max(trial.mean("val", "auroc") or 0, scores.get(pair, 0))
    rows, columns = (sorted({pair[side] for pair in scores}) for side in (0, 1))
    if max(len(rows), len(columns)) > LISTED_VALUES:
        return None
    grid = np.array([[scores.get((row, column), np.nan) for column in columns] for row in rows])
    figure = Figure(figsize=(max(4, 1.8 + 0.6 * len(columns)), max(2.6, 0.8 + 0.4 * len(rows))))
    axes = figure.add_subplot(xlabel=_with_unit(across, trials[0], results), ylabel=_with_unit(up, trials[0], results))
    lowest = min(0.5, *scores.values())
    image = axes.imshow(grid, "Blues", origin="lower", aspect="auto", vmin=lowest, vmax=1, interpolation="none")
    axes.set_xticks(range(len(columns)), map(written, columns))
    axes.set_yticks(range(len(rows)), map(written, rows))
    for row, column in np.argwhere(np.isfinite(grid)):
        colour = INK if grid[row, column] < lowest + 0.6 * (1 - lowest) else "white"
        axes.text(column, row, f"{grid[row, column]:.2f}", ha="center", va="center", color=colour)
    figure.colorbar(image, label=SCORE)
    return figure


@styled()
def learning_figure(results: Results) -> Figure:
    chosen = list(results.nested.chosen.values())
    figure, panels = _panels(len(chosen), 5, (1.9, 2.3))
    for fold, (axes, trial) in enumerate(zip(panels, chosen, strict=True)):
        epochs, training, validation = trial.outputs(fold)["curve"].T
        for losses, colour, marker in ((training, BLUE, "o"), (validation, VERMILION, "s")):
            axes.plot(epochs, losses, color=colour, lw=1.2, marker=marker, ms=3 if len(epochs) < 20 else 0)
        kept = epochs[validation.argmin() if trial.values["keep"] == "best" else -1]
        axes.axvline(kept, color=INK, lw=0.8, ls=":")
        axes.set(title=f"Fold {fold}, trial {trial.number}", xlabel="Epoch", xlim=(0, None))
        axes.locator_params(axis="x", nbins=4, integer=True)
    panels[0].set_ylim(bottom=0)
    figure.supylabel("Loss (nats)", fontsize=9)
    keys = {"training": BLUE, "validation": VERMILION, "weights kept": INK}
    add_legend(figure, keys, "os|", loc="outside upper right", ncols=3)
    return figure


def _panels(count: int, columns: int, inches: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(inches[0] * columns, 4.5), inches[1] * rows + 0.25))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel().tolist()
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _place_values(axes: Axes, values: Sequence[Value]) -> np.ndarray:
    """Set up the axis. Trials that share a listed value stand side by side."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) > LISTED_VALUES:
        if distinct[0] > 0 and distinct[-1] > 20 * distinct[0]:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        return np.array(values)
    names = [written(value) for value in distinct.tolist()]
    if sum(map(len, names)) > 20:
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right")
    else:
        axes.set_xticks(range(len(names)), names)
    axes.set_xlim(-0.5, len(names) - 0.5)
    spread = places.astype(float)
    for place, count in enumerate(np.bincount(places)):
        spread[places == place] += np.linspace(-0.35, 0.35, count + 2)[1:-1]
    return spread


def _fold_aurocs(trial: Trial) -> list[float]:
    aurocs = [fold["val"]["auroc"] for fold in trial.folds]
    return [auroc for auroc in aurocs if auroc is not None]


def _with_unit(name: str, trial: Trial, results: Results) -> str:
    unit = applicable_settings(trial.values)[name].unit
    if unit == LENGTH:
        unit = AXIS_UNITS[results.study.layout.unit]
    return f"{name} ({unit})" if unit else name

"""Figures of the search and the training. They show validation scores, as only those may guide a choice."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clusternet_ray.plotting.style import AXIS_UNITS, BLUE, INK, VERMILION, add_legend, styled
from clusternet_ray.reporting.findings import Findings
from clusternet_ray.reporting.listings import written
from clusternet_ray.settings import Value
from clusternet_ray.study.record.trial import varied_settings

LISTED_VALUES = 10  # a setting with more values than this gets a number line
WHISKERED_TRIALS = 40
PANEL_COLUMNS = 4
SCORE = "Validation AUROC"


@styled()
def settings_figure(findings: Findings) -> Figure | None:
    trials = [trial for trial in findings.complete if trial.mean("val", "auroc") is not None]
    names = varied_settings([trial.values for trial in trials])
    if not names:
        return None
    figure, panels = _panels(len(names), PANEL_COLUMNS, (2.4, 2.6))
    for axes, name in zip(panels, names, strict=True):
        own = [trial for trial in trials if name in trial.values]
        places = _place_values(axes, [trial.values[name] for trial in own])
        means = np.array([trial.mean("val", "auroc") for trial in own])
        colours = [VERMILION if trial is findings.best else BLUE for trial in own]
        if len(trials) <= WHISKERED_TRIALS:
            folds = [[f["val"]["auroc"] for f in trial.folds if f["val"]["auroc"] is not None] for trial in own]
            axes.vlines(places, list(map(min, folds)), list(map(max, folds)), colours, lw=0.8, alpha=0.5)
        axes.scatter(places, means, 22 if len(trials) <= WHISKERED_TRIALS else 8, colours, linewidths=0, zorder=3)
        if findings.best in own:
            best = own.index(findings.best)
            axes.plot(places[best], means[best], "D", color=VERMILION, zorder=4)
        axes.set_xlabel(_with_unit(name, findings))
    low, high = panels[0].get_ylim()
    panels[0].set_ylim(top=min(high, 1 + 0.04 * (1 - low)))  # no ticks beyond a perfect score
    figure.supylabel(SCORE, fontsize=9)
    add_legend(figure, {"a trial": BLUE, "the best trial": VERMILION}, "oD", loc="outside upper right", ncols=2)
    return figure


@styled()
def dbscan_figure(findings: Findings) -> Figure | None:
    """The best trial's score for each pair of eps and min_points, where they form a grid."""
    scores: dict[tuple[Value, Value], float] = {}
    for trial in findings.complete:
        if "eps" in trial.values and (auroc := trial.mean("val", "auroc")) is not None:
            pair = trial.values["min_points"], trial.values["eps"]
            scores[pair] = max(auroc, scores.get(pair, 0))
    rows, columns = (sorted({pair[side] for pair in scores}) for side in (0, 1))
    if not all(1 < len(values) <= LISTED_VALUES for values in (rows, columns)):
        return None
    grid = np.array([[scores.get((row, column), np.nan) for column in columns] for row in rows])
    figure = Figure(figsize=(max(4, 1.8 + 0.6 * len(columns)), max(2.6, 0.8 + 0.4 * len(rows))))
    axes = figure.add_subplot(xlabel=_with_unit("eps", findings), ylabel="min_points")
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
def learning_figure(findings: Findings) -> Figure:
    chosen = findings.nested.chosen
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
    rows = -(-count // columns)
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
    slanted = sum(map(len, names)) > 20
    axes.set_xticks(range(len(names)), names, rotation=35 * slanted, ha="right" if slanted else "center")
    axes.set_xlim(-0.5, len(names) - 0.5)
    spread = places.astype(float)
    for place, count in enumerate(np.bincount(places)):
        spread[places == place] += np.linspace(-0.35, 0.35, count + 2)[1:-1]
    return spread


def _with_unit(name: str, findings: Findings) -> str:
    units = {"eps": AXIS_UNITS[findings.study.layout.unit], "k": "clusters per sample"}
    return f"{name} ({units[name]})" if name in units else name

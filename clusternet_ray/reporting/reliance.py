"""Which cluster features the folds' networks rely on."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from clusternet_ray.graphs import GraphSet
from clusternet_ray.models import Network
from clusternet_ray.plotting.style import BLUE, INK, SKY, shortened, styled
from clusternet_ray.reporting.findings import Findings
from clusternet_ray.stats.importance import ALL_FEATURES, Importance, permutation_importance
from clusternet_ray.tables import write_table
from clusternet_ray.training.threads import torch_threads

MAX_FOLDS = 10

Reliance = dict[str, dict[int, Importance]]  # by feature, then fold


def measure_reliance(findings: Findings) -> Reliance:
    """Each fold's chosen network on that fold's test samples. A network that learns its own features has none."""
    study, table = findings.study, findings.study.samples
    reliance: Reliance = defaultdict(dict)
    for fold, classifier in enumerate(findings.classifiers[:MAX_FOLDS]):
        if classifier.recipe.architecture.with_points:
            continue
        [network], test = classifier.networks.values(), table.fold(fold).test
        graphs, random = findings.graphs(fold).select(test), np.random.default_rng([study.seed, fold])
        with torch_threads(1):
            found = permutation_importance(partial(_predict, network), graphs, table.labels[test], study.layout, random)
        for name, importance in found.items():
            reliance[name][fold] = importance
    return dict(reliance)


def write_reliance(path: Path, reliance: Reliance) -> None:
    rows = ((name, fold, own.auroc_drop, own.loss_rise) for name in reliance for fold, own in reliance[name].items())
    write_table(path, ["feature", "fold", "auroc_drop", "loss_rise"], rows)


@styled()
def reliance_figure(reliance: Reliance) -> Figure:
    rises = {name: [own.loss_rise for own in folds.values()] for name, folds in reliance.items()}
    drops = {
        name: [own.auroc_drop for own in folds.values() if own.auroc_drop is not None]
        for name, folds in reliance.items()
    }
    names = sorted(reliance.keys() - {ALL_FEATURES}, key=lambda name: (-np.mean(rises[name]), name))
    figure = Figure(figsize=(9.4, 1 + 0.23 * len(names)))
    measures = {"Rise in loss when shuffled (nats)": rises, "Drop in AUROC when shuffled": drops}
    for axes, (measure, values) in zip(figure.subplots(1, 2, sharey=True), measures.items(), strict=True):
        for row, name in enumerate(names):
            if values[name]:
                axes.barh(row, np.mean(values[name]), 0.7, color=SKY)
                axes.plot(values[name], [row] * len(values[name]), "o", ms=3, mew=0, color=BLUE)
        if values[ALL_FEATURES]:  # as a bar it would dwarf the others
            axes.set_title(f"All features shuffled together: {np.mean(values[ALL_FEATURES]):.3f}", fontsize=9)
        axes.axvline(0, color=INK, lw=0.8)
        axes.set_yticks(range(len(names)), [shortened(name) for name in names])
        axes.set(xlabel=measure, ylim=(len(names) - 0.4, -0.6))
        axes.locator_params(axis="x", nbins=5)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    return figure


def _predict(network: Network, graphs: GraphSet) -> np.ndarray:
    return network.probabilities(network.pack(graphs), graphs.graphs_of(np.arange(len(graphs))))

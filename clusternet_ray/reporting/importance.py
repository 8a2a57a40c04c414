"""Permutation importance: what the folds' networks lose when a feature is shuffled among the clusters."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.features import SPACING_NAMES, feature_names
from clusternet_ray.models import Network
from clusternet_ray.plotting import BLUE, INK, SKY, shortened, styled
from clusternet_ray.samples import Layout
from clusternet_ray.stats.scores import score
from clusternet_ray.storage import write_table
from clusternet_ray.study.results import Results
from clusternet_ray.training.fit import torch_threads

ALL_FEATURES = "all of them together"
CLUSTER_BUDGET = 5_000  # clusters put through the network for each feature
MAX_SHUFFLES = 3
FEWEST_PER_CLASS = 4

MAX_FOLDS = 10


@dataclass(frozen=True)
class Importance:
    """Means over the shuffles."""

    auroc_drop: float | None  # None where the samples hold one class
    loss_rise: float


def permutation_importance(
    predict: Callable[[GraphSet], np.ndarray],
    graphs: GraphSet,
    labels: np.ndarray,
    layout: Layout,
    random: np.random.Generator,
) -> dict[str, Importance]:
    """By feature name, from graphs of one view that the model has not seen. Many samples are thinned class by class.

    Args:
        predict: Gives (samples, classes) probabilities.
    """
    kept = _affordable(graphs.sizes, labels, random)
    graphs, labels = graphs.select(kept), labels[kept]
    clusters, width = graphs.features.shape
    if not clusters:
        return {}
    inputs = graphs.features if graphs.spacing is None else np.hstack([graphs.features, graphs.spacing])
    names = [*feature_names(layout), *SPACING_NAMES][: inputs.shape[1]]
    masks = dict(zip(names, np.eye(len(names), dtype=bool), strict=True))
    masks[ALL_FEATURES] = np.ones(len(names), bool)
    # Every feature gets the same shuffles, so that their differences are not the shuffles' luck.
    orders = [random.permutation(clusters) for _ in range(np.clip(CLUSTER_BUDGET // clusters, 1, MAX_SHUFFLES))]

    def shuffled(columns: np.ndarray, order: np.ndarray) -> GraphSet:
        features, spacing = np.hsplit(np.where(columns, inputs[order], inputs), [width])
        return replace(graphs, features=features, spacing=None if graphs.spacing is None else spacing)

    intact, importance = score(predict(graphs), labels), {}
    for name, columns in masks.items():
        scores = [score(predict(shuffled(columns, order)), labels) for order in orders]
        drop = None
        if intact.auroc is not None:
            drop = float(np.mean([intact.auroc - (own.auroc or 0) for own in scores]))
        importance[name] = Importance(drop, float(np.mean([own.loss - intact.loss for own in scores])))
    return importance


def _affordable(sizes: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if sizes.sum() <= CLUSTER_BUDGET:
        return np.arange(len(labels))
    classes = np.unique(labels)
    each = max(FEWEST_PER_CLASS, int(CLUSTER_BUDGET / sizes.mean() / len(classes)))
    return np.concatenate([random.permutation(np.flatnonzero(labels == label))[:each] for label in classes])


Reliance = dict[str, dict[int, Importance]]  # by feature, then fold


def measure_reliance(results: Results) -> Reliance:
    """Each fold's chosen network on that fold's test samples. A network that learns its own features has none."""
    study = results.study
    reliance: Reliance = defaultdict(dict)
    for fold, classifier in enumerate(results.classifiers[:MAX_FOLDS]):
        if classifier.recipe.architecture.with_points:
            continue
        [network], test = classifier.networks.values(), study.splits.fold(fold).test
        graphs, random = results.graphs(fold).select(test), np.random.default_rng([study.seed, fold])
        with torch_threads(1):
            labels = study.splits.labels[test]
            found = permutation_importance(partial(_predict, network), graphs, labels, study.layout, random)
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

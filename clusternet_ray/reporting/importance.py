"""Permutation importance: what the folds' networks lose when a feature is shuffled among clusters or probes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.features import SPACING_NAMES, feature_names
from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.graphs.probes import probe_columns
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

Columns = tuple[list[int], list[int]]  # of the clusters' features, and of the probes'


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
    rings: Rings | None = None,
) -> dict[str, Importance]:
    """By feature name, from graphs of one view that the model has not seen. Many samples are thinned class by class.

    Args:
        predict: Gives (samples, classes) probabilities.
        rings: Those of the graphs' probes, if they have any.
    """
    kept = _affordable(graphs.sizes, labels, random)
    graphs, labels = graphs.select(kept), labels[kept]
    clusters, width = graphs.features.shape
    if not clusters:
        return {}
    inputs = graphs.features if graphs.spacing is None else np.hstack([graphs.features, graphs.spacing])
    names = [*feature_names(layout), *SPACING_NAMES][: inputs.shape[1]]
    shuffles: dict[str, Columns] = {name: ([column], []) for column, name in enumerate(names)}
    if graphs.probes is not None and rings is not None:
        shuffles |= {name: ([], columns) for name, columns in _probe_features(layout, rings).items()}
    shuffles[ALL_FEATURES] = list(range(len(names))), [column for _, own in shuffles.values() for column in own]
    # Every feature gets the same shuffles, so that their differences are not the shuffles' luck.
    probes = np.empty((0, 0)) if graphs.probes is None else graphs.probes
    repeats = np.clip(CLUSTER_BUDGET // clusters, 1, MAX_SHUFFLES)
    orders = [(random.permutation(clusters), random.permutation(len(probes))) for _ in range(repeats)]

    def shuffled(columns: Columns, order: tuple[np.ndarray, np.ndarray]) -> GraphSet:
        features, spacing = np.hsplit(_shuffled_columns(inputs, columns[0], order[0]), [width])
        return replace(
            graphs,
            features=features,
            spacing=None if graphs.spacing is None else spacing,
            probes=None if graphs.probes is None else _shuffled_columns(probes, columns[1], order[1]),
        )

    intact, importance = score(predict(graphs), labels), {}
    for name, columns in shuffles.items():
        scores = [score(predict(shuffled(columns, order)), labels) for order in orders]
        drop = None
        if intact.auroc is not None:
            drop = float(np.mean([intact.auroc - (own.auroc or 0) for own in scores]))
        importance[name] = Importance(drop, float(np.mean([own.loss - intact.loss for own in scores])))
    return importance


def _shuffled_columns(values: np.ndarray, columns: list[int], order: np.ndarray) -> np.ndarray:
    shuffled = values.copy()
    shuffled[:, columns] = values[:, columns][order]
    return shuffled


def _probe_features(layout: Layout, rings: Rings) -> dict[str, list[int]]:
    """Columns that are shuffled together, since each of them alone says much the same as the next."""
    columns, unit = probe_columns(layout), f" {layout.unit}" if layout.unit else ""
    edges = [f"{float(f'{radius:.2g}'):g}" for radius in (0, *rings.radii[1::2])]
    groups = {}
    for band, (inner, outer) in enumerate(pairwise(edges)):
        both_rings = slice(2 * band, 2 * band + 2)
        groups[f"neighbours at {inner} to {outer}{unit}"] = [
            columns[kind][both_rings] for kind in ("counts", "contrast", "kinship")
        ]
        groups[f"directions at {inner} to {outer}{unit}"] = [
            columns[kind][band] for kind in ("lopsidedness", "elevation")
        ]
    groups["distances to a probe's nearest"] = [columns["distances"]]
    if layout.channels:
        groups["a probe's own channel"] = [columns["channel"]]
    return {name: np.concatenate(parts, axis=None).tolist() for name, parts in groups.items()}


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
            probes = classifier.recipe.graphs.probes
            rings = probes.rings if probes else None
            found = permutation_importance(partial(_predict, network), graphs, labels, study.layout, random, rings)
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

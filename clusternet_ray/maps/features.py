"""The samples to be mapped, the paper's four feature sets, and how typical of its class each sample is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.preprocessing import StandardScaler

from clusternet_ray.classifier import Classifier
from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.features import is_magnitude
from clusternet_ray.maps import TITLES
from clusternet_ray.maps.projection import FEWEST_POINTS
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.storage import write_table
from clusternet_ray.training.fit import torch_threads

SEEN_ROLES = ("training", "validation")

MAX_SAMPLES = 50_000

SAMPLE_COLUMNS = ("sample", "group", "label", "predicted", "role")


@dataclass(frozen=True, eq=False)
class Subjects:
    """Lists and arrays have one entry per sample."""

    classifier: Classifier
    network: str
    graphs: GraphSet  # the first view
    names: list[str]
    labels: list[str | None]
    groups: list[str | None]
    roles: list[str]  # for this network: training, validation, test or reserved; empty where that is not known
    probabilities: np.ndarray
    provenance: str  # sentences that say which network this is, what it has seen, and whose the predictions are
    simulated: bool

    @cached_property
    def predicted(self) -> list[str | None]:
        classes = [*self.classifier.classes, None]
        return [classes[number] for number in predicted_classes(self.probabilities)]

    @cached_property
    def classes(self) -> list[str]:
        """The model's, then any other label."""
        return list(dict.fromkeys([*self.classifier.classes, *sorted(set(filter(None, self.labels)))]))

    @cached_property
    def shown_as(self) -> np.ndarray:
        """The place in `classes` of each label, or of the prediction for a sample without one; else -1."""
        places: dict[str | None, int] = {name: place for place, name in enumerate(self.classes)}
        pairs = zip(self.labels, self.predicted, strict=True)
        return np.array([places.get(label or predicted, -1) for label, predicted in pairs])

    @cached_property
    def wrong(self) -> np.ndarray:
        pairs = zip(self.labels, self.predicted, strict=True)
        return np.array([label is not None and label != predicted for label, predicted in pairs])

    @cached_property
    def seen(self) -> np.ndarray:
        return np.isin(self.roles, SEEN_ROLES)

    @cached_property
    def reserved(self) -> np.ndarray:
        return np.isin(self.roles, "reserved")


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Arrays have one row per dot."""

    name: str  # a key of TITLES
    features: np.ndarray
    samples: np.ndarray  # places in `Subjects`
    clusters: np.ndarray | None  # numbers within the sample, as in explanations; None where a dot is a sample
    total: int  # dots before subsampling

    @property
    def title(self) -> str:
        return TITLES[self.name]

    @property
    def learned(self) -> bool:
        return self.name != "handcrafted"

    @property
    def extent(self) -> str:
        """How much of the data the dots are."""
        kind, shown = "samples" if self.clusters is None else "clusters", len(self.samples)
        return f"{shown:,} {kind}" if shown == self.total else f"A random {shown:,} of {self.total:,} {kind}"


@dataclass(frozen=True, eq=False)
class Features:
    sets: list[FeatureSet]  # those with enough dots for a map
    distances: np.ndarray  # (samples,) from the centre of the class, in the pooled features; NaN without clusters


def extract_features(subjects: Subjects, max_clusters: int) -> Features:
    classifier, graphs = subjects.classifier, subjects.graphs
    with torch_threads(1):  # sums then come out the same on any number of cores
        embedded = classifier.embed(graphs, subjects.network)
    by_cluster = {"clusters": embedded["clusters"]}
    if classifier.recipe.architecture.with_points:
        by_cluster["locnet"] = embedded["inputs"]
    by_cluster["handcrafted"] = _evened(graphs.features, is_magnitude(classifier.layout))

    random = np.random.default_rng(classifier.seed)
    filled, owners = np.flatnonzero(graphs.sizes), graphs.owners
    rows = np.sort(random.permutation(len(filled))[:MAX_SAMPLES])
    nodes = np.sort(random.permutation(len(owners))[:max_clusters])
    pooled = _standardised(embedded["graphs"][filled], subjects.reserved[filled])
    sets = [FeatureSet("samples", pooled[rows], filled[rows], None, len(filled))]
    for name, features in by_cluster.items():
        features = _standardised(features, subjects.reserved[owners])[nodes]
        sets.append(FeatureSet(name, features, owners[nodes], nodes - graphs.starts[owners[nodes]], len(owners)))

    distances = np.full(len(graphs), np.nan)
    classes = subjects.shown_as[filled]
    for number in np.unique(classes):
        own = classes == number
        centre = _without_reserved(pooled[own], subjects.reserved[filled[own]]).mean(axis=0)
        distances[filled[own]] = np.linalg.norm(pooled[own] - centre, axis=1)
    return Features([found for found in sets if len(found.samples) >= FEWEST_POINTS], distances)


def by_typicality(subjects: Subjects, features: Features) -> dict[str, np.ndarray]:
    """Each class's samples, from the nearest to its centre to the furthest."""
    order = np.argsort(features.distances, kind="stable")[: np.isfinite(features.distances).sum()]
    ranked = {name: order[subjects.shown_as[order] == number] for number, name in enumerate(subjects.classes)}
    return {name: samples for name, samples in ranked.items() if len(samples)}


def _evened(features: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """Logarithms of the magnitudes, since one nearly flat cluster would otherwise squash all other densities."""
    smallest = np.where(features > 0, features, np.inf).min(axis=0)
    return np.where(magnitudes, np.log(np.maximum(features, np.nan_to_num(smallest, posinf=1))), features)


def _standardised(features: np.ndarray, reserved: np.ndarray) -> np.ndarray:
    return StandardScaler().fit(_without_reserved(features, reserved)).transform(features)


def _without_reserved(features: np.ndarray, reserved: np.ndarray) -> np.ndarray:
    """Unless there is nothing else."""
    return features if reserved.all() else features[~reserved]


def write_map_tables(folder: Path, subjects: Subjects, features: Features, coordinates: Sequence[np.ndarray]) -> None:
    described = list(
        zip(subjects.names, subjects.groups, subjects.labels, subjects.predicted, subjects.roles, strict=True)
    )
    for found, points in zip(features.sets, coordinates, strict=True):
        columns = {} if found.clusters is None else {"cluster": found.clusters}
        columns |= {"umap_1": points[:, 0].astype(float).round(4), "umap_2": points[:, 1].astype(float).round(4)}
        numbers = zip(*(column.tolist() for column in columns.values()), strict=True)
        rows = ((*described[sample], *own) for sample, own in zip(found.samples, numbers, strict=True))
        write_table(folder / f"umap-{found.name}.csv", [*SAMPLE_COLUMNS, *columns], rows)
    ranks = (
        (name, rank, round(features.distances[sample], 4), *described[sample])
        for name, samples in by_typicality(subjects, features).items()
        for rank, sample in enumerate(samples, 1)
    )
    write_table(folder / "typicality.csv", ["class", "rank", "distance", *SAMPLE_COLUMNS], ranks)

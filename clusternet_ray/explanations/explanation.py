"""Explaining one sample: which network and clustering, which clusters, and what the reader must be warned of."""

from dataclasses import dataclass, replace

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Cohort
from clusternet_ray.errors import InputError
from clusternet_ray.explanations.subgraphx import BUDGET, SIZE, Subgraph, check_limits, find_subgraph
from clusternet_ray.graphs import GraphSet, build_graphs, cluster_labels
from clusternet_ray.messages import Progress, suggest
from clusternet_ray.prediction import classify
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Row, Sample, conform
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.training.fit import torch_threads

SLIGHT_FIDELITY = 0.05

PROBES_PER_CLUSTER = 8  # on average


@dataclass(frozen=True)
class Cluster:
    """A chosen cluster, in the file's own coordinates."""

    number: int
    localizations: int
    centre: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]


@dataclass(frozen=True)
class Explanation:
    """`predicted` and `probability` are the whole model's, as in `predict`. `subgraph` is about one of its networks."""

    sample: str
    predicted: str | None = None  # None if the sample could not be classified
    probability: float | None = None
    subgraph: Subgraph | None = None  # None if it could not be explained; the note says why
    clusters: tuple[Cluster, ...] = ()
    total_clusters: int | None = None
    network: str | None = None
    network_predicted: str | None = None
    clustering: str | None = None
    note: str = ""
    picture: str | None = None  # the file's name, where `explain` wrote one
    # `explain` also fills in the evidence map's picture and its check; see `removal_drops`.
    evidence_picture: str | None = None
    evidence_drop: float | None = None
    random_drop: float | None = None
    is_declined: bool = False  # as foreign, so that there is no answer to explain


def check_request(classifier: Classifier, size: int, network: str | None, budget: int) -> None:
    check_limits(size, budget)
    if network is not None and network not in classifier.weights:
        raise InputError(f"--network {network!r} is not in this model. {suggest(network, list(classifier.weights))}")


def explain_sample(
    classifier: Classifier, sample: Sample, *, size: int = SIZE, network: str | None = None, budget: int = BUDGET
) -> Explanation:
    """Find the clusters that matter most for the class that the model predicts. A bad sample gets only a note.

    The model's quality steps apply, unless the sample has been through them.

    Args:
        size: The most clusters to choose.
        network: The one to explain. By default the one that, on this sample, is most like the whole model.
        budget: The search's work, in clusters put through the network.
    """
    check_request(classifier, size, network, budget)
    cohort = Cohort.find(sample, classifier.reading.for_new_data(ReadOptions()))
    cohort.read()
    rows = cohort.rows
    if len(rows) > 1:
        return Explanation(sample.name, note=f"the model cuts it into {len(rows):,} samples; `explain` takes each")
    return explain_row(classifier, rows[0], size, network, budget)


def explain_row(classifier: Classifier, row: Row, size: int, network: str | None, budget: int) -> Explanation:
    """As `explain_sample`, for what reading gave. No step is taken again."""
    sample = row.sample
    if sample is None:
        return Explanation(row.name, note=row.missing)
    [prediction] = classify(classifier, Cohort.find(sample), Progress(quiet=True))
    if prediction.predicted is None:
        return Explanation(sample.name, note=prediction.note, is_declined=prediction.is_declined)
    target = classifier.classes.index(prediction.predicted)
    probability = prediction.probabilities[prediction.predicted]
    graph = explained_graph(classifier, sample)
    if not graph.sizes[0]:
        note = "its first clustering has no cluster, so the prediction rests on the further ones"
        return Explanation(sample.name, prediction.predicted, probability, note=note)

    with torch_threads(1):  # sums then come out the same on any number of cores
        network, own_class = _choose_network(classifier, graph, target, probability, network)
        subgraph = find_subgraph(classifier.networks[network], graph, target, size, budget, classifier.seed)
    explanation = Explanation(
        sample.name,
        prediction.predicted,
        probability,
        subgraph,
        clusters=_in_file_coordinates(classifier, sample, subgraph),
        total_clusters=int(graph.sizes[0]),
        network=network,
        network_predicted=classifier.classes[own_class] if own_class >= 0 else None,
        clustering=_clustering_in_words(classifier),
    )
    notes = [prediction.note, *_warnings(explanation, subgraph)]
    return replace(explanation, note="; ".join(filter(None, notes)))


def explained_graph(classifier: Classifier, sample: Sample) -> GraphSet:
    """The sample's first view: the only clustering that holds all its localizations, or a random part of very many."""
    sample, settings = conform(sample, classifier.layout), replace(classifier.recipe.graphs, views=1)
    if settings.probes:  # with one view's usual probes, chance would decide which clusters have any
        clusters = int(explained_labels(classifier, sample).max()) + 1
        count = max(settings.probes.count, PROBES_PER_CLUSTER * clusters)
        settings = replace(settings, probes=replace(settings.probes, count=count))
    return build_graphs([sample], settings, classifier.seed)


def explained_labels(classifier: Classifier, sample: Sample) -> np.ndarray:
    """Each localization's cluster number in the explanation, or -1."""
    settings = classifier.recipe.graphs
    return cluster_labels(sample, settings.clustering, classifier.seed, settings.most_clustered)


def _choose_network(
    classifier: Classifier, graph: GraphSet, target: int, probability: float, asked_for: str | None
) -> tuple[str, int]:
    """The network, and the class it predicts. The most confident one would flatter the explanation."""
    names = [asked_for] if asked_for else list(classifier.networks)
    packed = classifier.networks[names[0]].pack(graph)
    own = np.concatenate([classifier.networks[name].probabilities(packed, np.array([[0]])) for name in names])
    classes = predicted_classes(own)
    chosen = np.lexsort((abs(own[:, target] - probability), classes != target))[0]
    return names[chosen], int(classes[chosen])


def _clustering_in_words(classifier: Classifier) -> str:
    """Such as "kmeans k=12"."""
    values = classifier.recipe.clustering_values()
    words = [str(values.pop("clustering"))]
    words += [f"{name}={value}" for name, value in values.items()]
    return " ".join(words)


def _in_file_coordinates(classifier: Classifier, sample: Sample, subgraph: Subgraph) -> tuple[Cluster, ...]:
    labels = explained_labels(classifier, sample)
    clusters = []
    for node in subgraph.nodes:
        points = sample.points[labels == node] / sample.file_scale[: sample.layout.dimensions]
        places = (tuple(place.tolist()) for place in (points.mean(axis=0), points.min(axis=0), points.max(axis=0)))
        clusters.append(Cluster(node, len(points), *places))
    return tuple(clusters)


def _warnings(explanation: Explanation, subgraph: Subgraph) -> list[str]:
    warnings = []
    everything = len(subgraph.nodes) == explanation.total_clusters
    if explanation.network_predicted != explanation.predicted:
        warnings.append(
            f"on this clustering {explanation.network} predicts {explanation.network_predicted or 'no class'}, so "
            f"these clusters are its best case for {explanation.predicted} and not the reason for the model's answer"
        )
    if everything:
        warnings.append("the subgraph is the whole graph, so it singles nothing out (lower --size)")
    if subgraph.starved:
        warnings.append("the budget is small for so large a graph, so the choice is partly chance (raise --budget)")
    if subgraph.fidelity_plus < 0:
        warnings.append("removing these clusters raises the probability, so they do not explain it")
    elif subgraph.fidelity_plus < SLIGHT_FIDELITY:
        warnings.append(
            "removing these clusters hardly lowers the probability, so the prediction does not depend on them"
        )
    elif not everything and subgraph.fidelity_plus < subgraph.random_fidelity_plus + SLIGHT_FIDELITY:
        warnings.append("removing as many random clusters lowers the probability about as much")
    return warnings

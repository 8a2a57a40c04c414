"""Evidence maps: how much each localization speaks for each class."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from clusternet_ray.classifier import Classifier
from clusternet_ray.graphs import GraphSet, build_graphs, cluster_labels
from clusternet_ray.graphs.build import standard_order
from clusternet_ray.graphs.clusterings import KMeans
from clusternet_ray.graphs.probes import Probes, probe_views
from clusternet_ray.models.multiscale import PROBE_WEIGHT, MultiscaleNet
from clusternet_ray.prediction import settles_early
from clusternet_ray.samples import Sample, conform
from clusternet_ray.training.fit import torch_threads

MOST_PROBES = 40_000  # beyond this, a localization takes the evidence of the probe nearest to it
SMOOTHING = 32  # probes that are averaged, since one alone is noisy; in a small sample, one in so many
MOST_ROWS, FEWEST_REGIONS = 100_000, 4  # put through a network while leaving clusters out
REMOVED_SHARE = 0.1


def localization_evidence(classifier: Classifier, sample: Sample) -> np.ndarray:
    """(localizations, classes), in log odds: positive speaks for a class, and each row sums to zero.

    A network's probe branch is a mean over probes, so each has a term of its own. For the graph of clusters, a
    cluster's localizations share what is lost without it. The networks of the ensemble are averaged.
    """
    sample, settings = conform(sample, classifier.layout), classifier.recipe.graphs
    with torch_threads(1), torch.no_grad():
        evidence = _of_clusters(classifier, sample)
        if settings.probes:
            evidence = (1 - PROBE_WEIGHT) * evidence + PROBE_WEIGHT * _of_probes(classifier, sample, settings.probes)
    return (evidence - evidence.mean(axis=1, keepdims=True)).astype(np.float32)


def _of_probes(classifier: Classifier, sample: Sample, probes: Probes) -> np.ndarray:
    points, order = standard_order(sample.points, sample.channels)
    channels = np.zeros(len(points), int) if sample.channels is None else sample.channels[order]
    present = np.unique(channels)
    probes = replace(probes, count=min(MOST_PROBES, len(present) * int(np.bincount(channels).max())))
    own_channels = None if sample.channels is None else channels
    [positions], [features] = probe_views(points, own_channels, len(sample.channel_names), probes, 1, classifier.seed)
    terms = [
        (network.probe_terms(torch.from_numpy(features)) / network.temperature).numpy()
        for network in classifier.networks.values()
        if isinstance(network, MultiscaleNet)
    ]
    evidence = np.zeros((len(points), len(classifier.classes)))
    for turn, channel in enumerate(present if terms else ()):  # the probes take the channels in turn
        own = channels == channel
        once = slice(turn, len(present) * np.count_nonzero(own), len(present))
        nearest = range(1, min(SMOOTHING, 1 + len(positions[once]) // SMOOTHING) + 1)
        tree = KDTree(positions[once])
        smoothed = np.mean(terms, axis=0)[once][tree.query(tree.data, k=list(nearest))[1]].mean(axis=1)
        evidence[order[own]] = smoothed[tree.query(points[own])[1]]
    return evidence


def _of_clusters(classifier: Classifier, sample: Sample) -> np.ndarray:
    settings = replace(classifier.recipe.graphs, views=1)
    if settings.probes:  # the graph branch reads none
        settings = replace(settings, probes=replace(settings.probes, count=1))
    graph = build_graphs([sample], settings, classifier.seed)
    evidence = np.zeros((len(sample.points), len(classifier.classes)))
    if not graph.sizes[0]:
        return evidence
    regions = _regions(graph)
    keep = np.arange(-1, regions.max() + 1)[:, None] != regions  # the first keeps all
    variants = graph.subgraphs(0, keep)
    packed = next(iter(classifier.networks.values())).pack(variants)
    logits = np.zeros((len(keep), len(classifier.classes)))
    filled = np.flatnonzero(variants.sizes)
    for network in classifier.networks.values():
        found = [network.branches(batch)[0] for batch in packed.batches(filled)]
        logits[filled] += (torch.cat(found) / network.temperature).numpy() / len(classifier.networks)
    labels = cluster_labels(sample, settings.clustering, classifier.seed, settings.most_clustered)
    members = regions[labels[labels >= 0]]
    shares = np.bincount(members, minlength=len(keep) - 1).clip(min=1) / len(labels)
    evidence[labels >= 0] = ((logits[0] - logits[1:]) / shares[:, None])[members]
    return evidence


def _regions(graph: GraphSet) -> np.ndarray:
    """For each cluster, the part of the graph that it is left out with. In a small graph, each goes alone."""
    rows = graph.sizes[0] if graph.points is None else len(graph.points)
    count = max(FEWEST_REGIONS, MOST_ROWS // rows)
    if count >= graph.sizes[0]:
        return np.arange(graph.sizes[0])
    centres = graph.centres.astype(float)
    return KMeans(count)(centres - centres.mean(axis=0), 0)


def removal_drops(
    classifier: Classifier, sample: Sample, evidence: np.ndarray, target: int, probability: float
) -> tuple[float, float]:
    """How far the probability falls without the tenth of the localizations with most evidence, and a random tenth."""
    order = standard_order(sample.points, sample.channels)[1]
    at_random = np.random.default_rng(classifier.seed).permutation(order)
    by_evidence = at_random[np.argsort(-evidence[at_random, target], kind="stable")]
    thinned = []
    for ranked in (by_evidence, at_random):
        kept = ranked[round(REMOVED_SHARE * len(ranked)) :]
        channels = None if sample.channels is None else sample.channels[kept]
        thinned.append(replace(sample, points=sample.points[kept], channels=channels))
    if settles_early(classifier):  # the probability is then from fewer views than the two below
        probability = classifier.probabilities(classifier.graphs([sample]))[0, target]
    first, second = probability - classifier.probabilities(classifier.graphs(thinned))[:, target]
    return float(first), float(second)

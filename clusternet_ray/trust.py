"""Giving a trained model what it needs on new data: its check for foreign samples, and its calibration for groups."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.familiarity import CLEAN, Familiarity, Features
from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.build import standard_order
from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.graphs.probes import BACKGROUND_SHARE, FEWEST_KEPT, MOST_BLUR, peak_width
from clusternet_ray.graphs.signatures import signature
from clusternet_ray.messages import Progress
from clusternet_ray.samples import Sample
from clusternet_ray.stats.group_calls import GroupCalibration
from clusternet_ray.training.checks import out_of_scale

# The reference is a random part of a large cohort.
MOST_SAMPLES, FEWEST_SAMPLES, MOST_LOCALIZATIONS = 400, 60, 10_000_000
HELD_AT_ONCE = 2_000_000  # localizations


@dataclass(frozen=True)
class TrainingSet:
    """The samples that a model was made from. All arrays have an entry for each."""

    load: Callable[[Sequence[int]], Sequence[Sample]]
    digests: Sequence[str]
    localizations: np.ndarray
    labels: np.ndarray
    blocks: np.ndarray
    rings: Rings
    graphs: GraphSet
    degraded: GraphSet | None
    unseen: Mapping[str, np.ndarray]  # by network, the mask of the samples that it was not trained on
    held_out: np.ndarray  # probabilities from networks that were not trained on them; NaN where there are none


def with_trust(classifier: Classifier, training: TrainingSet, progress: Progress) -> Classifier:
    order = np.random.default_rng(classifier.seed).permutation(len(training.labels))
    for kinds in (training.blocks, training.labels):  # so that groups and classes take turns, however rare
        order = order[_places_among_equals(kinds[order]).argsort(kind="stable")]
    affordable = np.searchsorted(training.localizations[order].cumsum(), MOST_LOCALIZATIONS)
    chosen = np.sort(order[: np.clip(affordable, FEWEST_SAMPLES, MOST_SAMPLES)])
    copies = _signatures(training, chosen, classifier.seed, progress)
    # One file in the wrong unit must not make all others familiar.
    usual = ~np.any([out_of_scale(own) for own in np.exp(copies[CLEAN][:, :2].T)], axis=0)
    chosen, copies = chosen[usual], {copy: own[usual] for copy, own in copies.items()}
    clean, degraded = (
        classifier.outputs(graphs.select(chosen, views=1)).features if graphs else {}
        for graphs in (training.graphs, training.degraded)
    )
    features = {name: Features(clean[name], degraded.get(name), training.unseen[name][chosen]) for name in clean}
    familiarity = Familiarity.learn(training.rings, copies, features, training.labels[chosen], training.blocks[chosen])

    known = np.isfinite(training.held_out).all(axis=1)
    calibration = GroupCalibration.fit(training.held_out[known], training.labels[known], training.blocks[known])
    digests = np.unique(np.array([int(digest, 16) for digest in training.digests], np.uint64))
    counts = training.localizations[~out_of_scale(training.localizations)]
    familiar = {"localizations": [float(counts.min()), float(counts.max())]}
    return replace(classifier, familiar=familiar, familiarity=familiarity, calibration=calibration, digests=digests)


def _places_among_equals(values: np.ndarray) -> np.ndarray:
    order, places = values.argsort(kind="stable"), np.empty(len(values), int)
    places[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return places


def _signatures(training: TrainingSet, chosen: np.ndarray, seed: int, progress: Progress) -> dict[str, np.ndarray]:
    random, found = np.random.default_rng(seed), defaultdict(list)
    for part in np.split(chosen, np.flatnonzero(np.diff(training.localizations[chosen].cumsum() // HELD_AT_ONCE)) + 1):
        for sample in training.load(part.tolist()):
            for copy, own in _copies(sample, training.rings, random):
                found[copy].append(signature(own, training.rings))
            progress.count("Learning which samples are familiar", len(found[CLEAN]), len(chosen))
    return {copy: np.array(rows) for copy, rows in found.items()}


def _copies(sample: Sample, rings: Rings, random: np.random.Generator) -> Iterator[tuple[str, Sample]]:
    """As it is, as worse acquisitions would show it, and as noise of its size."""
    yield CLEAN, sample
    rows = random.permutation(standard_order(sample.points, sample.channels)[1])
    points, spread = sample.points[rows], sample.points.std(axis=0)

    def first(points: np.ndarray, share: float = 1.0) -> Sample:
        count = max(FEWEST_KEPT, round(share * len(points)))
        return replace(
            sample, points=points[:count], channels=None if sample.channels is None else sample.channels[rows[:count]]
        )

    yield "half", first(points, random.uniform(0.35, 0.8))
    yield "quarter", first(points, random.uniform(0.17, 0.35))
    blurred = random.normal(points, random.uniform(0.2, 0.7) * min(peak_width(points, rings), MOST_BLUR * rings.inner))
    background = round(random.uniform(0, BACKGROUND_SHARE) * len(points))
    blurred[:background] = random.uniform(points.min(axis=0), points.max(axis=0), blurred[:background].shape)
    yield "blurred", first(blurred, random.uniform(0.6, 1))
    # Noise can be round whatever the samples' shape.
    spread[:2] = spread[:2] if random.random() < 0.5 else np.sqrt(np.mean(spread[:2] ** 2))
    yield "gaussian", first(random.normal(0, spread, points.shape))
    yield "uniform", first(random.uniform(-np.sqrt(3), np.sqrt(3), points.shape) * spread)

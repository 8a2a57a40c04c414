"""A trial's networks as a classifier, and its score on the reserved set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.prediction.familiarity import familiar_ranges
from clusternet_ray.readers import ReadOptions
from clusternet_ray.stats.intervals import resample
from clusternet_ray.study.record.graph_cache import load_graphs
from clusternet_ray.study.record.study import Study
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.training.recipe import Recipe


def trial_classifier(study: Study, trial: Trial, folds: Sequence[int] | None = None) -> Classifier:
    """All folds by default. The fold numbered `study.folds` is the final fit."""
    table, known = study.samples, ~study.samples.reserved
    names = {fold: "final" if fold == study.folds else f"fold-{fold}" for fold in folds or range(study.folds)}
    measures = {"localizations": table.localizations[known], "radius": table.radius[known]}
    return Classifier(
        Recipe.from_values(trial.values),
        study.layout,
        study.classes,
        study.seed,
        {name: trial.weights(fold) for fold, name in names.items()},
        ReadOptions.from_json(study.reading),
        familiar_ranges(measures),
    )


def score_reserved(study: Study, classifier: Classifier) -> tuple[dict[str, Any], np.ndarray]:
    """The scores, which need two classes among the reserved samples, and those samples' probabilities."""
    table, samples = study.samples, np.flatnonzero(study.samples.reserved)
    probabilities = classifier.probabilities(load_graphs(study, classifier.recipe).select(samples))
    labels = table.labels[samples]
    resampled = resample(probabilities, labels, table.blocks[samples]) if len(set(labels)) > 1 else {}
    scores = {metric: found.estimate(cross_validated=False) for metric, found in resampled.items()}
    return {"samples": len(samples), "classes": len(set(labels)), **scores}, probabilities

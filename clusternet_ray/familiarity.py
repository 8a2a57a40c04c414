"""Recognising samples unlike any that a model was trained on."""

from collections.abc import Mapping, Sequence

import numpy as np

from clusternet_ray.samples import Sample
from clusternet_ray.training.checks import out_of_scale

FAR = 2.0  # a sample this many times beyond the training samples' range is marked


def measure(samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    return {
        "localizations": np.array([len(sample.points) for sample in samples]),
        "radius": np.array([sample.radius for sample in samples]),
    }


def familiar_ranges(measures: Mapping[str, np.ndarray]) -> dict[str, list[float]]:
    """What a model remembers of its training samples. One file in the wrong unit must not make all others familiar."""
    usual = {name: values[~out_of_scale(values)] for name, values in measures.items()}
    return {name: [float(values.min()), float(values.max())] for name, values in usual.items()}


def unfamiliar_notes(ranges: Mapping[str, Sequence[float]], measures: Mapping[str, np.ndarray]) -> list[str]:
    """A note for each sample, empty for a familiar one."""
    reasons: list[list[str]] = [[] for _ in measures["radius"]]
    for name, (low, high) in ranges.items():
        for sample in np.flatnonzero((measures[name] < low / FAR) | (measures[name] > high * FAR)):
            reasons[sample].append(f"{name} {measures[name][sample]:.4g} against {low:.4g} to {high:.4g}")
    warning = "far outside the training data, so not to be trusted: "
    return [warning + "; ".join(own) if own else "" for own in reasons]

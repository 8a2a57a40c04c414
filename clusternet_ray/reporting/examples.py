"""Typical and misclassified samples, each explained by the network that did not train on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.figure import Figure

from clusternet_ray.explanations.explanation import explain_sample
from clusternet_ray.explanations.picture import caption, draw_explanation
from clusternet_ray.explanations.subgraphx import AMPLE_EVALUATIONS
from clusternet_ray.messages import Progress
from clusternet_ray.plotting import add_footnote, styled
from clusternet_ray.reporting.pages import Gallery
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.study.results import Results

# Work is counted in clusters put through a network.
TOTAL_WORK, LEAST_WORK, MOST_WORK = 400_000, 30_000, 200_000
TYPICAL, MISCLASSIFIED = 9, 3
FEWEST = 4


@dataclass(frozen=True)
class Example:
    image: str
    sample: str
    label: str
    predicted: str | None
    trial: int
    caption: list[str]
    note: str

    @property
    def correct(self) -> bool:
        return self.label == self.predicted


def explain_examples(
    results: Results, ranked: Mapping[str, np.ndarray], clusters: float, gallery: Gallery, progress: Progress
) -> list[Example]:
    """As many as the work allows.

    Args:
        ranked: Each class's rows of the nested predictions, the most typical first. Later rows are ignored.
        clusters: How many a sample usually has.
    """
    study, nested = results.study, results.nested
    budget = int(np.clip(AMPLE_EVALUATIONS * clusters, LEAST_WORK, MOST_WORK))
    rows = _choose(results, ranked, max(FEWEST, TOTAL_WORK // budget))
    examples: list[Example] = []
    for row, sample in zip(rows, study.cohort.load(nested.samples[rows]), strict=True):
        fold = nested.folds[row]
        classifier, image = results.classifiers[fold], f"example-{len(examples) + 1:02}.png"
        explanation = explain_sample(classifier, sample, budget=budget)
        with styled():
            figure = Figure(figsize=(3.7, 4.0))
            draw_explanation(figure.add_subplot(), classifier, sample, explanation)
        gallery.add(image, add_footnote(figure, "", study.simulated))
        trial = nested.chosen[fold].number
        examples.append(
            Example(
                image,
                sample.name,
                str(sample.label),
                explanation.predicted,
                trial,
                caption(replace(explanation, note="")),
                explanation.note,
            )
        )
        progress.count("Explaining examples", len(examples), len(rows))
    return examples


def _choose(results: Results, ranked: Mapping[str, np.ndarray], count: int) -> list[int]:
    """Each class's most typical correct prediction, then the most confident mistakes."""
    probabilities = results.nested.probabilities
    predicted = predicted_classes(probabilities)
    correct = predicted == results.labels
    wrong = np.flatnonzero(~correct & (predicted >= 0))
    most_confident_first = wrong[np.argsort(-probabilities[wrong].max(axis=1), kind="stable")]
    mistakes = most_confident_first[: min(MISCLASSIFIED, count // 2)].tolist()
    typical = []
    for rows in ranked.values():
        hits = rows[np.isin(rows, np.flatnonzero(correct))]
        typical += hits[:1].tolist()
    return typical[: min(TYPICAL, count - len(mistakes))] + mistakes

"""Typical and misclassified samples, each explained by the network that did not train on it."""

import io
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from clusternet_ray.explanations.evidence import localization_evidence
from clusternet_ray.explanations.explanation import Explanation, explain_sample
from clusternet_ray.explanations.picture import (
    caption,
    close_up_side,
    draw_evidence,
    draw_explanation,
    evidence_figure,
    evidence_limit,
)
from clusternet_ray.explanations.subgraphx import AMPLE_EVALUATIONS
from clusternet_ray.messages import Progress
from clusternet_ray.plotting import add_footnote, shortened, styled
from clusternet_ray.reporting.pages import Gallery
from clusternet_ray.samples import Sample
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.storage import write_table
from clusternet_ray.study.results import Results

# Work is counted in clusters put through a network.
TOTAL_WORK, LEAST_WORK, MOST_WORK = 400_000, 30_000, 200_000
TYPICAL, MISCLASSIFIED = 9, 3
FEWEST = 4
GALLERY_CLASSES, GALLERY_SAMPLES, MAPPED_CLASSES = 8, 4, 3
MOST_THUMBNAILS, THUMBNAIL_PIXELS = 1000, 96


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


def publish_evidence(results: Results, gallery: Gallery, progress: Progress) -> list[str]:
    """Draw the neighbourhoods that speak most for each class, and give the files of a few whole evidence maps."""
    study, nested = results.study, results.nested
    chosen = {label: rows for label in range(len(study.classes))[:GALLERY_CLASSES] if (rows := _surest(results, label))}
    if not chosen:
        return []
    with styled():
        figure = Figure(figsize=(9.4, 2.55 * len(chosen)))
        grid = figure.add_gridspec(len(chosen), GALLERY_SAMPLES)
    maps, side = list[str](), None
    for line, (label, rows) in enumerate(chosen.items()):
        for place, (row, sample) in enumerate(zip(rows, study.cohort.load(nested.samples[rows]), strict=True)):
            evidence = localization_evidence(results.classifiers[nested.folds[row]], sample)[:, label]
            side = side or close_up_side(sample)
            with styled():
                axes = figure.add_subplot(grid[line, place])
                draw_evidence(axes, sample, evidence, evidence_limit(evidence), side)
                axes.set_title(shortened(sample.name, 30), fontsize=8)
                axes.set_ylabel("" if place else shortened(study.classes[label], 24))
            if not place and len(chosen) <= MAPPED_CLASSES:
                answer = Explanation(sample.name, study.classes[label], nested.probabilities[row, label])
                maps.append(f"evidence-{len(maps) + 1:02}.png")
                gallery.add(maps[-1], add_footnote(evidence_figure(sample, evidence, answer, 3.6), "", study.simulated))
            progress.count("Mapping the evidence", len(figure.axes), sum(map(len, chosen.values())))
    gallery.add("neighbourhoods.png", add_footnote(figure, "", study.simulated))
    return maps


def _surest(results: Results, label: int) -> list[int]:
    """Rows of the nested predictions that are right about this class, each from another group."""
    probabilities = results.nested.probabilities
    right = np.flatnonzero((results.labels == label) & (predicted_classes(probabilities) == label))
    right = right[np.argsort(-probabilities[right, label], kind="stable")]
    first = np.unique(results.study.splits.blocks[results.nested.samples[right]], return_index=True)[1]
    return right[np.sort(first)[:GALLERY_SAMPLES]].tolist()


class Mistake(NamedTuple):
    sample: str
    group: str | None
    label: str | None
    predicted: str | None
    probability: float  # of the predicted class
    thumbnail: str | None  # a data URL


def list_mistakes(results: Results, gallery: Gallery) -> list[Mistake]:
    """Every misclassified sample, the most confident mistake first."""
    cohort, nested = results.study.cohort, results.nested
    predicted, confidence = predicted_classes(nested.probabilities), nested.probabilities.max(axis=1)
    wrong = np.flatnonzero(predicted != results.labels)
    wrong = wrong[np.argsort(-confidence[wrong], kind="stable")]
    thumbnails: dict[str, str] = {}
    for _, in_shard in groupby(sorted(nested.samples[wrong[:MOST_THUMBNAILS]]), lambda n: cohort.usable[n].source):
        thumbnails |= {sample.name: _thumbnail(sample) for sample in cohort.load(in_shard)}
    names, mistakes = [*results.study.classes, None], []
    for row in wrong:
        own = cohort.usable[nested.samples[row]]
        answer = names[predicted[row]], float(confidence[row])
        mistakes.append(Mistake(own.name, own.group, own.label, *answer, thumbnails.get(own.name)))
    write_table(gallery.folder / "misclassified.csv", Mistake._fields[:-1], (own[:-1] for own in mistakes))
    return mistakes


def _thumbnail(sample: Sample) -> str:
    """Matplotlib would take a hundred times as long."""
    plane = sample.points[:, :2]
    pixels = THUMBNAIL_PIXELS if len(plane) > 1000 else THUMBNAIL_PIXELS // 2
    middle, half = (plane.min(axis=0) + plane.max(axis=0)) / 2, 0.53 * np.ptp(plane, axis=0).max() or 1
    x, y = (plane - middle).T
    counts = np.histogram2d(x, y, pixels, [(-half, half)] * 2)[0].T[::-1]
    shades = np.ceil(3 * np.sqrt(counts / np.quantile(counts[counts > 0], 0.95)).clip(max=1))
    file = io.BytesIO()
    Image.fromarray((255 - 85 * shades).astype(np.uint8)).save(file, "png")
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"

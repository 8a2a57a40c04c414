"""Scores of (samples, classes) probabilities. A score that the labels leave undefined is None, never a stand-in."""

from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

SMALLEST_PROBABILITY = 1e-12
CALIBRATION_BINS = 10
Metric = Literal["auroc", "balanced_accuracy"]
METRICS: tuple[Metric, ...] = ("auroc", "balanced_accuracy")


@dataclass(frozen=True)
class Scores:
    auroc: float | None  # the mean over classes, each against the rest
    balanced_accuracy: float | None  # the mean of the recalls
    loss: float
    classified: float  # the share of samples that have clusters, with every class weighted equally
    class_auroc: list[float | None]
    class_recall: list[float | None]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Sample weights that sum to one and give each class present the same total."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def sample_losses(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(labels)), labels].clip(min=SMALLEST_PROBABILITY))


def balanced_loss(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(balanced_weights(labels) @ sample_losses(probabilities, labels))


def predicted_classes(probabilities: np.ndarray) -> np.ndarray:
    """-1 where all classes are equally likely, as for a sample without clusters. That counts as an error."""
    return np.where(np.ptp(probabilities, axis=1) > 0, probabilities.argmax(axis=1), -1)


def confusion_matrix(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Counts by true class (rows) and predicted class; the extra last column holds the unclassified."""
    classes = probabilities.shape[1]
    matrix = np.zeros((classes, classes + 1), np.int64)
    np.add.at(matrix, (labels, predicted_classes(probabilities)), 1)
    return matrix


def midranks(probabilities: np.ndarray) -> np.ndarray:
    """Each sample's rank within each class's column, from one, with ties sharing the mean."""
    ordered = np.sort(probabilities, axis=0)
    columns = zip(ordered.T, probabilities.T, strict=True)
    return np.stack([(s.searchsorted(p) + s.searchsorted(p, "right") + 1) / 2 for s, p in columns], axis=1)


def class_aurocs(ranks: np.ndarray, labels: np.ndarray) -> list[float | None]:
    classes, total = ranks.shape[1], len(labels)
    counts = np.bincount(labels, minlength=classes).tolist()
    sums = np.bincount(labels, ranks[np.arange(total), labels], classes).tolist()
    return [
        (rank_sum - count * (count + 1) / 2) / (count * (total - count)) if 0 < count < total else None
        for count, rank_sum in zip(counts, sums, strict=True)
    ]


def score(probabilities: np.ndarray, labels: np.ndarray) -> Scores:
    matrix = confusion_matrix(probabilities, labels)
    recalls = [float(row[label] / row.sum()) if row.any() else None for label, row in enumerate(matrix)]
    aurocs = class_aurocs(midranks(probabilities), labels)
    auroc = mean_of_known(aurocs)
    accuracy = None if auroc is None else mean_of_known(recalls)
    classified = 1 - float(balanced_weights(labels) @ (predicted_classes(probabilities) < 0))
    return Scores(auroc, accuracy, balanced_loss(probabilities, labels), classified, aurocs, recalls)


def merit(auroc: float | None, loss: float, classified: float = 1.0) -> tuple[float, float]:
    """Higher is better: AUROC first, then the loss, since ties at 1.0 are common.

    Unclassified samples forfeit their share of the AUROC. Otherwise a clustering that finds nothing in one class would
    rank that class perfectly, and win with a model that never predicts it.
    """
    return round((auroc or 0.0) * classified, 9), -loss


def mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def reliability(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Rows of (share of samples, mean confidence, accuracy) by confidence, with every class weighted equally."""
    confidence, weights = probabilities.max(axis=1), balanced_weights(labels)
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    correct = predicted_classes(probabilities) == labels
    share, *sums = (np.bincount(bins, weights * values)[np.unique(bins)] for values in (1, confidence, correct))
    return np.stack([share, sums[0] / share, sums[1] / share], axis=1)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The expected gap between confidence and accuracy."""
    share, confidence, accuracy = reliability(probabilities, labels).T
    return float(share @ np.abs(confidence - accuracy))

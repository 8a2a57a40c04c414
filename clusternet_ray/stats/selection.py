"""Choosing among trials, from validation predictions alone."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from clusternet_ray.stats.scores import balanced_weights, sample_losses

CONFIDENCE = 0.975  # one-sided, that a challenger lowers the validation loss


def merit(auroc: float | None, loss: float, classified: float = 1.0) -> tuple[float, float]:
    """Higher is better: AUROC first, then the loss, since ties at 1.0 are common.

    Unclassified samples forfeit their share of the AUROC. Otherwise a clustering that finds nothing in one class would
    rank that class perfectly, and win with a model that never predicts it.
    """
    return round((auroc or 0.0) * classified, 9), -loss


def clear_winners(
    incumbent: int, probabilities: Mapping[int, np.ndarray], labels: np.ndarray, blocks: np.ndarray
) -> Sequence[int]:
    """The incumbent and the trials whose loss is lower by more than a small validation set's luck.

    Rows with the same number in `blocks` count once: a patient's cells, or a sample that several folds validated on.
    """
    blocks = np.unique(blocks, return_inverse=True)[1]
    count = int(blocks.max()) + 1
    winners = [incumbent]
    if count < 2:
        return winners
    weights, reference = balanced_weights(labels), sample_losses(probabilities[incumbent], labels)
    for trial, rows in probabilities.items():
        gains = weights * (reference - sample_losses(rows, labels))
        without_each = (gains.sum() - np.bincount(blocks, gains)) / (1 - np.bincount(blocks, weights))
        jackknife_error = np.sqrt((count - 1) * without_each.var())
        if gains.sum() > stdtrit(count - 1, CONFIDENCE) * jackknife_error:
            winners.append(trial)
    return winners

"""Which trial the validation sets prefer. Test scores decide nothing."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from clusternet_ray.stats.scores import balanced_weights, sample_losses
from clusternet_ray.study.folder import Study, Trial

CONFIDENCE = 0.975  # one-sided, that a challenger lowers the validation loss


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


def preferred_trial(study: Study, complete: Sequence[Trial], fold: int | None = None) -> Trial:
    """The choice of one fold's validation set, or of all folds' together. Ties go to the earlier trial."""
    folds = slice(0, study.all_folds) if fold is None else slice(fold, fold + 1)
    numbers = range(study.all_folds)[folds]
    incumbent = study.search.incumbent
    if incumbent and any(trial.number == incumbent for trial in complete):
        samples = np.concatenate([study.splits.fold(number).validation for number in numbers])
        probabilities = {
            trial.number: np.concatenate([trial.outputs(number)["validation"] for number in numbers])
            for trial in complete
        }
        labels, blocks = study.splits.labels[samples], study.splits.blocks[samples]
        winners = clear_winners(incumbent, probabilities, labels, blocks)
        complete = [trial for trial in complete if trial.number in winners]
    return max(complete, key=lambda trial: trial.merit(folds))

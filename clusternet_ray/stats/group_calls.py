"""From the probabilities of a patient's cells to those of the patient."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from clusternet_ray.stats.scores import balanced_weights, log_softmax

FEWEST_UNITS = 4  # held-out groups of one class each; fewer tell nothing of the next one
SUREST = 1e-3  # a sample's probability counts as no smaller, so that one cell cannot outvote all others
SHARED_WITHOUT_GROUPS = 0.5  # of the variance, taken to be the patient's where the training data cannot tell


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    logarithms = np.log(probabilities.clip(min=SUREST))
    return logarithms - logarithms.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class GroupCalibration:
    """A sample's log odds are its class's, plus noise that its group shares, plus noise of its own.

    More cells average out only the last, so fifty cells of one patient are not fifty independent votes.
    """

    gap: float  # between the log odds of the true class and of another
    shared: float  # variances
    own: float
    groups: int  # that these rest on
    usual_size: float  # of those groups; 0 if the samples had none

    @classmethod
    def fit(cls, probabilities: np.ndarray, labels: np.ndarray, blocks: np.ndarray) -> Self:
        """To held-out predictions."""
        odds, classes = _log_odds(probabilities), probabilities.shape[1]
        _, first, units = np.unique([blocks, labels], axis=1, return_index=True, return_inverse=True)
        sizes = np.bincount(units)
        means = np.stack([np.bincount(units, column) / sizes for column in odds.T], axis=1)
        directions = np.eye(classes)[labels[first]] - 1 / classes
        gaps = (means * directions).sum(axis=1) / (1 - 1 / classes)
        weights = balanced_weights(labels[first])
        gap = weights @ gaps
        of_means = (
            weights
            @ ((means - gap * directions) ** 2).sum(axis=1)
            / (classes - 1)
            * len(sizes)
            / max(len(sizes) - 1, 1)
        )
        # A gap that few groups suggest may be luck.
        gap = max(0.0, gap - np.sqrt(weights**2 @ (gaps - gap) ** 2))
        gap *= len(sizes) >= FEWEST_UNITS
        if 2 * len(sizes) > len(labels):
            shared, own, usual = SHARED_WITHOUT_GROUPS * of_means, (1 - SHARED_WITHOUT_GROUPS) * of_means, 0.0
        else:
            own = ((odds - means[units]) ** 2).sum() / (len(labels) - len(sizes)) / (classes - 1)
            shared, usual = max(of_means - own * np.mean(1 / sizes), of_means / 4), float(np.median(sizes))
        return cls(float(gap), float(shared), float(own), len(np.unique(blocks)), usual)

    def probabilities(self, of_samples: np.ndarray, frequencies: np.ndarray | None = None) -> np.ndarray:
        """Of one group. Its samples' probabilities take all classes to be equally common."""
        variance = self.shared + self.own / len(of_samples) + 1e-9
        found = np.exp(log_softmax(self.gap * _log_odds(of_samples).mean(axis=0, keepdims=True) / variance))[0]
        found = found if frequencies is None else with_frequencies(found, frequencies)
        # The next patient can be of a kind that none of those before was, and no surer answer has been checked.
        unseen = 1 / (self.groups + 2)
        return (1 - unseen) * found + unseen / len(found)


def with_frequencies(probabilities: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Bayes's rule, for probabilities that took all classes to be equally common."""
    weighted = probabilities * frequencies
    return weighted / weighted.sum(axis=-1, keepdims=True)

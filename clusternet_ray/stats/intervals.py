"""95% intervals that resample whole blocks: groups where there are groups, otherwise samples."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

from clusternet_ray.stats.scores import METRICS, predicted_classes

MAX_REPLICATES = 200  # more blocks than this are left out in random bundles

# A fold's test samples are the other folds' training samples, so chance patterns count twice. Resampling fixed
# predictions cannot see that; with no class effect, the true variance is up to twice the resampled one.
CROSS_VALIDATION_VARIANCE = 2.0


class Estimate(TypedDict):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Resampled:
    """A score, and the same with each block left out in turn."""

    value: float
    replicates: np.ndarray
    chance: float
    class_blocks: np.ndarray  # blocks that hold each class
    blocks: int
    mixed: float  # the share of blocks that hold several classes

    def estimate(self, cross_validated: bool = True) -> Estimate:
        """Wilson's interval at the jackknife's variance, which stays inside [0, 1] and leans away from the ends."""
        value = self.value
        quantile, variance = self._spread(self.replicates, cross_validated)
        pull = quantile**2 * variance / max(value * (1 - value), 1e-12)
        middle = (value + pull / 2) / (1 + pull)
        half = np.sqrt(quantile**2 * variance + pull**2 / 4) / (1 + pull)
        # A perfect score has no variance. Yet n blocks can have missed a kind of block that the model fails on.
        effective = min(self.blocks, len(self.class_blocks) ** 2 / np.sum(1 / self.class_blocks))
        missed = 1 - 0.025 ** (1 / effective)
        # A patient of one class can be wholly wrong; in a block of several classes, failing means chance.
        worst = self.chance * self.mixed
        best = worst + 1 - self.mixed
        low = min(middle - half, value + missed * (worst - value), value)
        high = max(middle + half, value + missed * (best - value), value)
        return {"value": value, "low": float(max(low, 0)), "high": float(min(high, 1))}

    def minus(self, other: "Resampled") -> Estimate:
        """The paired difference of two cross-validated scores of the same samples."""
        quantile, variance = self._spread(self.replicates - other.replicates, cross_validated=True)
        value, half = self.value - other.value, quantile * np.sqrt(variance)
        return {"value": value, "low": float(max(value - half, -1)), "high": float(min(value + half, 1))}

    def _spread(self, replicates: np.ndarray, cross_validated: bool) -> tuple[float, float]:
        """Student's quantile, with the degrees of freedom of a Welch test between the classes, and the variance."""
        counts = self.class_blocks.clip(min=2)
        freedom = min(np.sum(1 / counts) ** 2 / np.sum(1 / (counts**2 * (counts - 1))), max(len(replicates) - 1, 1))
        # One block of a class says nothing about that class's spread, and 0.25 is the most that a score can have.
        variance = (len(replicates) - 1) * replicates.var() if self.class_blocks.min() > 1 else 0.25
        return float(stdtrit(freedom, 0.975)), variance * (CROSS_VALIDATION_VARIANCE if cross_validated else 1)


def resample(probabilities: np.ndarray, labels: np.ndarray, blocks: np.ndarray) -> dict[str, Resampled]:
    """Jackknife both scores over the classes that are present, of which there must be two."""
    present = np.unique(labels)
    blocks = np.unique(blocks, return_inverse=True)[1]
    count = int(blocks.max()) + 1
    bundles = (np.random.default_rng(0).permutation(count) % MAX_REPLICATES)[blocks]
    kept = np.arange(-1, bundles.max() + 1)[:, None] != bundles  # (1 + replicates, samples); the first keeps all
    correct = predicted_classes(probabilities) == labels
    aurocs, recalls = [], []
    for label in present:
        own = labels == label
        order = np.flatnonzero(~own)[probabilities[~own, label].argsort()]
        others = np.pad(kept[:, order].cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
        rivals, scores = probabilities[order, label], probabilities[own, label]
        beaten = (others[:, rivals.searchsorted(scores)] + others[:, rivals.searchsorted(scores, "right")]) / 2
        members = kept[:, own].sum(axis=1)
        aurocs.append(_share((beaten * kept[:, own]).sum(axis=1), members * others[:, -1]))
        recalls.append(_share(kept[:, own & correct].sum(axis=1), members))
    holds = np.array([np.bincount(blocks[labels == label], minlength=count) > 0 for label in present])
    class_blocks, mixed = holds.sum(axis=1), float(np.mean(holds.sum(axis=0) > 1))
    means = np.mean([aurocs, recalls], axis=1)
    return {
        metric: Resampled(float(values[0]), values[1:], chance, class_blocks, count, mixed)
        for metric, values, chance in zip(METRICS, means, (0.5, 1 / probabilities.shape[1]), strict=True)
    }


def _share(hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """A replicate that lost the whole class keeps the full sample's value."""
    return np.divide(hits, totals, out=np.full(len(hits), hits[0] / totals[0]), where=totals > 0)

"""Which of the searched settings mattered: each one's effect on the score, with the others allowed for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from clusternet_ray.settings import Values

ALPHA = 0.05  # for all settings and all pairs of their values together
MOST_LEVELS = 6  # a number with more values is cut into bands
TRIALS_PER_BAND, MOST_BANDS = 8, 4


@dataclass(frozen=True)
class SettingEffect:
    name: str
    best: str  # a value, or a band of values
    worst: str
    gain: float  # of the best over the worst
    is_clear: bool  # the gain is more than the folds' and the trials' scatter can explain


def setting_effects(names: Sequence[str], configurations: Sequence[Values], scores: np.ndarray) -> list[SettingEffect]:
    """The clear ones first, then by size. `scores` are (trials, folds), and each setting must have several values."""
    effects = []
    for name in names:
        rows = [row for row, values in enumerate(configurations) if name in values]
        shared = [other for other in names if all(other in configurations[row] for row in rows)]
        levels = {other: _levels([configurations[row][other] for row in rows]) for other in shared}
        effects.append(_effect(name, levels, scores[rows], ALPHA / len(names)))
    return sorted(effects, key=lambda effect: (effect.is_clear, effect.gain), reverse=True)


def _levels(values: Sequence[Any]) -> list[str]:
    def text(value: Any) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    distinct = sorted(set(values))
    is_drawn = len(distinct) > MOST_LEVELS or (len(distinct) == len(values) > 3 and isinstance(distinct[0], float))
    if isinstance(distinct[0], str) or not is_drawn:
        return [text(value) if len(set(map(text, distinct))) == len(distinct) else str(value) for value in values]
    bands = np.array_split(np.arange(len(distinct)), min(max(len(values) // TRIALS_PER_BAND, 2), MOST_BANDS))
    names = {distinct[n]: f"{text(distinct[band[0]])} to {text(distinct[band[-1]])}" for band in bands for n in band}
    return [names[value] for value in values]


def _indicators(levels: list[str]) -> np.ndarray:
    return (np.array(levels)[:, None] == np.unique(levels)).astype(float)


def _effect(name: str, levels: dict[str, list[str]], scores: np.ndarray, alpha: float) -> SettingEffect:
    """From a model in which the settings' effects add up, fitted to each fold."""
    own, labels = _indicators(levels[name]), np.unique(levels[name])
    design = np.hstack([own, *(_indicators(found)[:, 1:] for other, found in levels.items() if other != name)])
    rank = np.linalg.matrix_rank(design)
    is_separable = rank == design.shape[1]  # else too few trials tell it from the other settings
    solver = np.linalg.pinv(design if is_separable else own)
    means = (solver @ scores)[: len(labels)]
    best, worst = means.mean(axis=1).argmax(), means.mean(axis=1).argmin()
    gains, folds = means[best] - means[worst], scores.shape[1]
    is_clear = False
    if is_separable and folds > 1:
        # What the model misses repeats in every fold, so the folds' scatter alone would overstate the evidence.
        misses = scores.mean(axis=1) - design @ solver @ scores.mean(axis=1)
        of_trials = misses @ misses / max(len(scores) - rank, 1) * np.square(solver[best] - solver[worst]).sum()
        error = math.sqrt(max(gains.var(ddof=1) / folds, of_trials, 1e-12))
        is_clear = gains.mean() > stdtrit(folds - 1, 1 - alpha / max(2 * math.comb(len(labels), 2), 2)) * error
    return SettingEffect(name, str(labels[best]), str(labels[worst]), float(gains.mean()), bool(is_clear))

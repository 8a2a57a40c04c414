"""Which trial the validation sets prefer. Test scores decide nothing."""

from collections.abc import Sequence

import numpy as np

from clusternet_ray.stats.selection import clear_winners
from clusternet_ray.study.record.study import Study
from clusternet_ray.study.record.trial import Trial


def preferred_trial(study: Study, complete: Sequence[Trial], fold: int | None = None) -> Trial:
    """The choice of one fold's validation set, or of all folds' together. Ties go to the earlier trial."""
    folds = slice(0, study.folds) if fold is None else slice(fold, fold + 1)
    numbers = range(study.folds)[folds]
    if any(trial.number == study.search.incumbent for trial in complete) and study.search.incumbent:
        samples = np.concatenate([study.samples.fold(number).validation for number in numbers])
        probabilities = {t.number: np.concatenate([t.outputs(n)["validation"] for n in numbers]) for t in complete}
        labels, blocks = study.samples.labels[samples], study.samples.blocks[samples]
        winners = clear_winners(study.search.incumbent, probabilities, labels, blocks)
        complete = [trial for trial in complete if trial.number in winners]
    return max(complete, key=lambda trial: trial.merit(folds))

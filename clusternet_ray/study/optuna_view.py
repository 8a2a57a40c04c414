"""`optuna_study`: a study's trials as an `optuna.Study`, for Optuna's plots and dashboard."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from clusternet_ray.study.folder import Study, Trial, varied_settings

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
LOG_SPAN = 10  # positive values that span this factor are shown on a logarithmic axis


def optuna_study(study: Path | str, storage: str | None = None) -> optuna.Study:
    """The trials that have ended, with their mean validation AUROC as the value and each fold's as a step.

    The settings that vary are the parameters. The user attribute `trial` holds the number that the study gave a trial.
    It is a copy, so changing it changes nothing in the study.

    Args:
        storage: A database URL for Optuna's dashboard, like "sqlite:///optuna.db". An earlier copy in it is replaced.
    """
    record = Study.open(study)
    trials = [trial for trial in record.trials() if trial.state in STATES]
    distributions = {
        name: _distribution([trial.values[name] for trial in trials if name in trial.values])
        for name in varied_settings([trial.values for trial in trials])
    }
    name = f"{record.name} ({record.id[:8]})"
    if storage and name in optuna.get_all_study_names(storage):
        optuna.delete_study(study_name=name, storage=storage)
    copy = optuna.create_study(storage=storage, study_name=name, direction="maximize")
    copy.set_user_attr("value", "mean validation AUROC")
    copy.set_user_attr("simulated", record.simulated)
    copy.add_trials([_frozen(trial, distributions) for trial in trials])
    return copy


def _distribution(values: Sequence[Any]) -> BaseDistribution:
    """From the values that were tried, since a study's trials can come from several spaces."""
    if isinstance(values[0], str | bool):
        return CategoricalDistribution(sorted(set(values)))
    low, high = min(values), max(values)
    kind = IntDistribution if all(isinstance(value, int) for value in values) else FloatDistribution
    return kind(low, high, log=low > 0 and high >= LOG_SPAN * low)


def _frozen(trial: Trial, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    own = {name: distribution for name, distribution in distributions.items() if name in trial.values}
    value = trial.mean_scores()["val_auroc"]
    has_no_score = trial.state == "complete" and value is None
    aurocs = {fold["fold"]: fold["val"]["auroc"] for fold in trial.folds}
    frozen = optuna.trial.create_trial(
        state=TrialState.FAIL if has_no_score else STATES[trial.state],
        value=value,
        params={name: trial.values[name] for name in own},
        distributions=own,
        intermediate_values={fold: auroc for fold, auroc in aurocs.items() if auroc is not None},
        user_attrs={"trial": trial.number, "settings": trial.values, "error": trial.error},
    )
    frozen.datetime_complete = datetime.fromtimestamp(trial.ended)
    frozen.datetime_start = frozen.datetime_complete - timedelta(seconds=sum(fold["seconds"] for fold in trial.folds))
    return frozen

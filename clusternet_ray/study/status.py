"""`trials`: how far a study is, read from its folder, also while a sweep runs."""

import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from clusternet_ray.messages import time_left
from clusternet_ray.study.choice import preferred_trial
from clusternet_ray.study.folder import State, Study, is_running, varied_settings
from clusternet_ray.study.summary import MeanScores


class LeaderboardRow(MeanScores):
    trial: int
    state: State
    folds: int  # that are fitted
    settings: str
    error: str


@dataclass(frozen=True)
class Status:
    running: bool
    folds_done: int  # in the latest sweep
    folds_total: int
    time_left: timedelta | None
    simulated: bool
    best_trial: int | None
    leaderboard: list[LeaderboardRow]  # the complete trials first, the best by validation leading


def trials(study: Path | str) -> Status:
    """The progress and the leaderboard of a study."""
    record = Study.open(study)
    found, search, done = record.trials(), record.search, 0
    for trial in found:
        if trial.state == "unfinished":
            trial.collect(record.all_folds)
            done += len(trial.folds)
        elif trial.ended >= search.started:
            done += record.all_folds
    done, running = min(done, search.folds_to_fit), is_running(record.folder)
    varied = varied_settings([trial.values for trial in found]) or ["model", "clustering"]
    ranked = sorted(found, key=lambda trial: (trial.state == "complete", trial.merit()), reverse=True)
    leaderboard: list[LeaderboardRow] = [
        {
            "trial": trial.number,
            "state": trial.state,
            "folds": len(trial.folds),
            "settings": trial.describe(varied),
            "error": trial.error,
            **trial.mean_scores(),
        }
        for trial in ranked
    ]
    complete = [trial for trial in found if trial.state == "complete"]
    best = preferred_trial(record, complete).number if complete else None
    left = time_left(time.time() - search.started, done, search.folds_to_fit - done) if running else None
    return Status(running, done, search.folds_to_fit, left, record.simulated, best, leaderboard)

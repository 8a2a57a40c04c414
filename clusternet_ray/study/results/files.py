"""The files that a sweep leaves for its user: summary.json, trials.csv and predictions.csv."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.storage import write_arrays, write_json
from clusternet_ray.study.record.study import RESERVED_OUTPUTS, SUMMARY, Study
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.study.results.choice import preferred_trial
from clusternet_ray.study.results.ensemble import score_reserved, trial_classifier
from clusternet_ray.study.results.headline import nested, statistics
from clusternet_ray.tables import write_table


def write_results(study: Study, finished: bool) -> dict[str, Any] | None:
    """The summary, or None while no trial is complete. An unfinished search leaves the reserved set alone."""
    trials = study.trials()
    _write_trials(study, trials)
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return None
    table, found, best = study.samples, nested(study, complete), preferred_trial(study, complete)
    measured = statistics(study, found)  # the slow part comes first, so an interruption leaves no files that disagree
    reserved = None
    if finished and table.reserved.any():
        reserved, probabilities = score_reserved(study, trial_classifier(study, best))
        samples = np.flatnonzero(table.reserved)
        _write_predictions(study, study.folder / "reserved.csv", samples, ["reserved"] * len(samples), probabilities)
        write_arrays(study.folder / RESERVED_OUTPUTS, {"probabilities": probabilities})
        study.reserved_scored_for = sorted({*study.reserved_scored_for, best.number})
        study.save()
    states = Counter(trial.state for trial in trials)
    summary = {
        "headline": "nested, adaptive search" if study.search.adaptive and len(trials) > 1 else "nested",
        **measured,
        "reserved": reserved,
        "reserved_scored_for": study.reserved_scored_for,
        "trials": {state: states[state] for state in ("complete", "failed", "pruned")},
        "finished": finished,
        "best_trial": best.number,
        "best_trial_scores": best.mean_scores(),
        "fold_trials": [trial.number for trial in found.chosen],
        "samples": len(found.samples),
        "groups": len({table.groups[sample] for sample in found.samples} - {None}),
        "ungrouped": sum(table.groups[sample] is None for sample in found.samples),
        "classes": study.classes,
        "simulated": study.simulated,
        "notes": study.notes,
    }
    _write_predictions(study, study.folder / "predictions.csv", found.samples, found.folds, found.probabilities)
    write_json(study.folder / SUMMARY, summary)
    return summary


def _write_trials(study: Study, trials: Sequence[Trial]) -> None:
    settings = list(dict.fromkeys(name for trial in trials for name in trial.values))
    rows: list[dict[str, object]] = [
        {
            "trial": trial.number,
            "state": trial.state,
            **trial.mean_scores(),
            **{name: trial.values.get(name) for name in settings},
            "folds": len(trial.folds),
            "without_clusters": sum(fold["without_clusters"] for fold in trial.folds),
            "seconds": round(sum(fold["seconds"] for fold in trial.folds), 2),
            "error": trial.error,
        }
        for trial in trials
    ]
    if rows:
        write_table(study.folder / "trials.csv", list(rows[0]), (list(row.values()) for row in rows))


def _write_predictions(
    study: Study, path: Path, samples: np.ndarray, folds: Sequence[object] | np.ndarray, probabilities: np.ndarray
) -> None:
    table, names = study.samples, [*study.classes, None]
    header = ["sample", "group", "fold", "label", "predicted", *(f"p_{name}" for name in study.classes)]
    columns = zip(samples, folds, predicted_classes(probabilities), probabilities.tolist(), strict=True)
    rows = ([table.names[s], table.groups[s], f, names[table.labels[s]], names[p], *row] for s, f, p, row in columns)
    write_table(path, header, rows)

"""Tune's and Optuna's own tools show a sweep."""

import optuna
import pytest
from optuna.visualization.matplotlib import plot_slice
from processes import rows
from ray.tune import ExperimentAnalysis

import clusternet_ray as cn
from clusternet_ray.study.folder import Study


def test_tune_has_each_trials_settings_and_each_folds_scores(grid):
    [sweep] = (grid[1] / "tune").iterdir()
    analysis = ExperimentAnalysis(str(sweep))
    found = {
        (job.config["k"], row.fold): row.val_auroc
        for job in analysis.trials
        for row in analysis.trial_dataframes[job.trial_id].itertuples()
    }
    trials = Study.open(grid[1]).trials()
    assert found == pytest.approx({(t.values["k"], f["fold"]): f["val"]["auroc"] for t in trials for f in t.folds})
    assert not [path for path in sweep.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x80")]


def test_a_grid_opens_as_an_optuna_study_in_memory_and_in_a_database(grid, tmp_path):
    storage = f"sqlite:///{tmp_path / 'optuna.db'}"
    for _ in range(2):
        cn.optuna_study(grid[1], storage)
    expected = [({"k": int(row["k"])}, float(row["val_auroc"])) for row in rows(grid[1] / "trials.csv")]
    for study in cn.optuna_study(grid[1]), optuna.load_study(study_name=None, storage=storage):
        assert [(trial.params, trial.value) for trial in study.trials] == expected
        assert [len(trial.intermediate_values) for trial in study.trials] == [3] * 3
    assert optuna.importance.get_param_importances(study) == {"k": 1}
    assert plot_slice(study).get_xlabel() == "k"

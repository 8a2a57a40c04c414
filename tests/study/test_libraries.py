"""Tune's and Optuna's own tools show a sweep, and Tune's loop neither loses nor strands a job."""

import shutil
from dataclasses import replace

import optuna
import pytest
from optuna.visualization.matplotlib import plot_slice
from processes import assert_as_undisturbed, rows, wait_for
from ray.tune import ExperimentAnalysis

import clusternet_ray as cn
from clusternet_ray.study.compute.cluster import Cluster
from clusternet_ray.study.compute.schedule import Schedule
from clusternet_ray.study.compute.tuning import Dispatcher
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


def test_a_job_that_no_node_can_hold_any_longer_is_sent_anew(grid, tmp_path, monkeypatch):
    study = shutil.copytree(grid[1], tmp_path / "study")
    (study / "trials" / "2" / "fold-1.safetensors").unlink()
    allocation, dispatch, sent = Cluster.allocation, Dispatcher._dispatch, []
    monkeypatch.setattr(Cluster, "allocation", lambda self: replace(allocation(self), cpus=1 if sent else 64))
    monkeypatch.setattr(Dispatcher, "_dispatch", lambda *own: (config := dispatch(*own)) and (sent.append(1) or config))
    cn.sweep(grid[0][1], study, grid[0][3], resources=cn.Resources(cpus=1))
    assert len(sent) == 2
    assert_as_undisturbed(study, grid[1])


def test_folds_are_saved_while_the_driver_is_busy(grid, tmp_path, monkeypatch):
    study = shutil.copytree(grid[1], tmp_path / "study")
    lost = study / "trials" / "2" / "fold-1.safetensors"
    lost.unlink()

    def busy_until_interrupted(*_):
        wait_for(lost.exists, "the fold to be saved")
        raise KeyboardInterrupt

    monkeypatch.setattr(Schedule, "announce", busy_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        cn.sweep(grid[0][1], study, grid[0][3], resources=cn.Resources(cpus=1))

"""The runs while a sweep goes on, driven with the trials of a finished study."""

import math
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from processes import run_states, wait_for

import clusternet_ray as cn
from clusternet_ray.study.folder import Study, exclusively
from clusternet_ray.study.results import read_summary
from clusternet_ray.study.tracking import runs as runs_module
from clusternet_ray.study.tracking.runs import Runs, Tracker
from clusternet_ray.study.tracking.stores import Store

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "study"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(runs_module, "GATHER_SECONDS", 0.01)
    monkeypatch.setattr(runs_module, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(runs_module, "STOP_SECONDS", 120)
    return Store.of(Study.open(shutil.copytree(STORED, tmp_path / "study")))


@pytest.fixture
def store(stored):
    """Without runs."""
    with closing(sqlite3.connect(stored.folder / "mlflow.db")) as database, database:
        for table in ("metrics", "latest_metrics", "params", "tags", "runs"):
            database.execute(f"DELETE FROM {table}")
    return stored


def tracker_of(store):
    return Tracker(store, ["model"], cn.Progress(quiet=True))


def partly(trial, *folds):
    return replace(trial, state="unfinished", ended=0.0, folds=[trial.folds[fold] for fold in folds])


def found(store, condition):
    client, experiment = store.connect()
    return client.search_runs([experiment], condition)


def states(store):
    return run_states(store.folder / "mlflow.db")


def points(store, name):
    """The metric's steps and values, once it is sure that no run has two points at one step of any metric."""
    with closing(sqlite3.connect(store.folder / "mlflow.db")) as database:
        assert not database.execute(
            "SELECT key FROM metrics GROUP BY run_uuid, key, step HAVING count() > 1"
        ).fetchall()
        return database.execute("SELECT step, value FROM metrics WHERE key = ? ORDER BY step", [name]).fetchall()


def test_a_run_appears_at_the_start_and_grows_fold_by_fold(store):
    trial, tracker = store.study.trials()[0], tracker_of(store)
    trial.folds[1]["val"]["auroc"] = 0.75  # the stored fold validates on one class
    tracker.submit(partly(trial))
    [run] = wait_for(lambda: found(store, "params.k = '6'"))
    assert (run.info.status, run.data.tags["state"], run.data.metrics) == ("RUNNING", "running", {})

    tracker.submit(partly(trial, 1))
    [run] = wait_for(lambda: found(store, "tags.folds LIKE '1 of %'"))
    assert run.data.metrics["per_fold/val_auroc_1"] == 0.75
    assert run.data.metrics["fold_curve/val_loss_1"] == trial.outputs(1)["curve"][-1, 2]
    assert not {"val_auroc", "test_auroc", "curve/val_loss", "per_fold/test_auroc_0"} & run.data.metrics.keys()

    tracker.submit(trial)
    assert tracker.close(60)
    mean = trial.mean("val", "auroc")
    assert (states(store), points(store, "val_auroc")) == ([(1, "FINISHED")], [(0, mean)])
    so_far = points(store, "so_far/val_auroc")
    assert (so_far[0], so_far[-1]) == ((1, 0.75), (len(trial.folds), mean))


@pytest.mark.parametrize("stop", [Tracker.abandon, lambda tracker: tracker.close(60)], ids=["Ctrl-C", "time is up"])
def test_a_stopped_sweep_leaves_nothing_running_and_the_next_continues_the_run(store, stop):
    trial, tracker = store.study.trials()[0], tracker_of(store)
    tracker.submit(partly(trial, 0))
    wait_for(lambda: states(store))
    stop(tracker)
    [run] = found(store, "")
    assert (run.info.status, run.data.tags["state"], "val_auroc" in run.data.metrics) == ("KILLED", "unfinished", False)

    tracker = tracker_of(store)
    tracker.submit(partly(trial, 0))
    wait_for(lambda: states(store) == [(1, "RUNNING")])
    tracker.submit(trial)
    assert tracker.close(60)
    assert (states(store), len(points(store, "per_fold/test_auroc_0"))) == ([(1, "FINISHED")], 1)


@pytest.mark.parametrize(
    "command", [lambda store: Runs(store).refill(), lambda store: tracker_of(store).close(60)], ids=["ui", "sweep"]
)
def test_the_next_command_ends_the_runs_of_a_killed_sweep(store, command):
    first, second = store.study.trials()
    partly(second).save()
    second.fold_path(1).unlink()
    with exclusively(store.folder):
        for trial in (first, second):
            Runs(store).log(partly(trial), live=True)
        Runs(store).refill()
        assert states(store) == [(1, "RUNNING"), (2, "RUNNING")]
    (store.folder / "summary.json").unlink()
    command(store)
    assert states(store) == [(1, "FINISHED"), (2, "KILLED")]
    assert [len(points(store, name)) for name in ("val_auroc", "per_fold/test_auroc_0")] == [1, 2]


def test_answers_that_are_lost_cause_no_second_run_or_point(store, monkeypatch):
    from mlflow import MlflowClient

    def lose_first_answer(name):
        real = getattr(MlflowClient, name)

        def call(*args, **options):
            monkeypatch.setattr(MlflowClient, name, real)
            real(*args, **options)
            raise ConnectionError(name)

        monkeypatch.setattr(MlflowClient, name, call)

    for name in ("create_run", "log_batch", "set_terminated"):
        lose_first_answer(name)
    tracker = tracker_of(store)
    tracker.submit(store.study.trials()[0])
    assert tracker.close(120)
    assert (tracker.error, states(store), len(points(store, "val_auroc"))) == ("set_terminated", [(1, "FINISHED")], 1)


def test_only_the_newest_waiting_update_of_a_trial_is_sent(store, monkeypatch):
    from filelock import FileLock

    sent, trial, tracker = [], store.study.trials()[0], tracker_of(store)
    monkeypatch.setattr(Runs, "log", lambda _, trial, *__: sent.append(trial))
    with FileLock(store.folder / ".mlflow.lock"):  # keeps the tracker from connecting
        for update in (partly(trial), partly(trial, 0), trial):
            tracker.submit(update)
    assert tracker.close(60)
    assert sent == [trial]


def test_a_trial_that_lost_a_fold_loses_its_means_until_it_is_complete_again(stored):
    trial, runs = stored.study.trials()[0], Runs(stored)
    runs.log(partly(trial, 0), live=True)
    assert math.isnan(found(stored, "tags.trial = '1'")[0].data.metrics["val_auroc"])
    Runs(stored).log(trial)
    assert found(stored, "tags.trial = '1'")[0].data.metrics["val_auroc"] == trial.mean("val", "auroc")


def test_a_released_study_gets_its_own_run_and_the_mark_follows_the_best_trial(stored):
    for _ in range(2):
        Runs(stored).refill()
    summary = read_summary(stored.study)
    [whole], [best] = found(stored, "tags.study != ''"), found(stored, "tags.best = 'true'")
    metrics = whole.data.metrics
    assert [metrics[f"headline_auroc{end}"] for end in ("", "_low", "_high")] == [
        summary["auroc"][key] for key in ("value", "low", "high")
    ]
    assert metrics["headline_balanced_accuracy"] == summary["balanced_accuracy"]["value"]
    assert metrics["baseline/count_auroc"] == summary["baselines"]["count"]["auroc"]["value"]
    assert (whole.info.status, whole.data.tags["verdict"]) == ("FINISHED", "different")
    assert not metrics.keys() & best.data.metrics.keys() and "trial" not in whole.data.tags
    assert best.info.run_name.startswith(f"★ best trial {summary['best_trial']}:")

    Runs(stored).describe(summary, {"report.html": b"a page"})
    assert "Open the report" in found(stored, "tags.study != ''")[0].data.tags["mlflow.note.content"]
    other = 3 - summary["best_trial"]
    Runs(stored).describe(summary | {"best_trial": other, "auroc": summary["auroc"] | {"value": 0.25}})
    [whole], [best] = found(stored, "tags.study != ''"), found(stored, "tags.best = 'true'")
    assert (best.data.tags["trial"], whole.data.metrics["headline_auroc"]) == (str(other), 0.25)
    assert [run.info.run_id for run in found(stored, "") if "best" in run.info.run_name] == [best.info.run_id]
    assert "Open the report" not in whole.data.tags["mlflow.note.content"]
    assert len(points(stored, "headline_balanced_accuracy")) == 1


def test_an_error_that_names_a_sample_reaches_mlflow_without_the_name(store):
    name = store.study.cohort.names[3]
    Runs(store).log(replace(store.study.trials()[0], state="failed", folds=[], error=f"{name}: too few points"))
    assert found(store, "")[0].data.tags["error"] == "(a sample): too few points"
    assert name.encode() not in (store.folder / "mlflow.db").read_bytes()

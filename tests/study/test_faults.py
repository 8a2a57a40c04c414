"""Faults on real processes. After each, the study must end up as an undisturbed one."""

import os
import resource
import shutil
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest
from processes import CLUSTERNET, PATIENCE, Background, assert_as_undisturbed, fold_files, rows, run, wait_for

import clusternet_ray as cn
from clusternet_ray.classifier import Classifier
from clusternet_ray.errors import InputError
from clusternet_ray.study.status import trials

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


def interrupt(sweep, number, patient=True):
    sweep.family()
    if number == signal.SIGINT:  # a terminal sends it to the whole group
        os.killpg(sweep.process.pid, number)
    else:
        sweep.process.send_signal(number)
    assert sweep.finish() != 0
    for agent in () if patient else sweep.titled("Agent"):  # after SIGKILL, Ray's two take a minute
        with suppress(psutil.NoSuchProcess):
            agent.kill()
    wait_for(lambda: not sweep.family(), "its processes to end")
    assert "Traceback" not in sweep.log.read_text()


def test_the_driver_is_stopped_while_preparing_and_while_training(grid, tmp_path):
    study, saved = tmp_path / "study", {}
    command = [*CLUSTERNET, *grid[0], "--out", study]
    for number in SIGNALS:
        with Background(command, tmp_path / "log") as sweep:
            sweep.until(lambda: sweep.titled("ray::_StatsActor"))
            interrupt(sweep, number, patient=number != signal.SIGKILL)
    for number in SIGNALS:
        with Background([*command, "--cpus", 1], tmp_path / "log") as sweep:
            sweep.until(lambda: len(fold_files(study)) > len(saved))  # noqa: B023
            interrupt(sweep, number)
        assert saved.items() <= fold_files(study).items()
        saved = fold_files(study)
    run(*grid[0], "--out", study)
    assert_as_undisturbed(study, grid[1], saved)


@pytest.mark.parametrize("number", SIGNALS)
def test_an_export_is_stopped_between_its_files(grid, tmp_path, number):
    stop_after_weights = (
        "import os, pathlib, clusternet_ray.cli as cli; move = pathlib.Path.replace\n"
        f"stop = lambda: os.kill(os.getpid(), {int(number)})\n"
        "pathlib.Path.replace = lambda a, b: stop() if b.name == 'model.json' else move(a, b)\n"
        "cli.main()"
    )
    words = ["export", grid[1], "--out", tmp_path / "model"]
    with Background([sys.executable, "-c", stop_after_weights, *words], tmp_path / "log") as export:
        assert export.finish() != 0
    with pytest.raises(InputError):
        Classifier.load(tmp_path / "model")
    run(*words)
    assert list(Classifier.load(tmp_path / "model").weights) == ["fold-0", "fold-1", "fold-2"]


def test_a_worker_is_killed_while_others_watch_the_study(grid, tmp_path):
    study = tmp_path / "study"
    with Background([*CLUSTERNET, *grid[0], "--out", study, "--cpus", 1], tmp_path / "log") as sweep:
        worker = wait_for(lambda: sweep.titled("ray::Worker"))[0]
        sweep.until(lambda: fold_files(study))
        worker.suspend()
        saved, status = fold_files(study), trials(study)
        assert (status.running, status.folds_total) == (True, 9)
        assert len(saved) <= status.folds_done <= len(fold_files(study))  # a fold may still be on its way to the driver
        assert "already running" in run(*grid[0], "--out", study, code=2)
        worker.kill()
        assert sweep.finish() == 0, sweep.log.read_text()
    assert_as_undisturbed(study, grid[1], saved)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux")
def test_memory_runs_out_and_then_the_disk(grid, tmp_path):
    study = tmp_path / "study"
    command = [*CLUSTERNET, *grid[0], "--out", study, "--cpus", 1]
    greedy = tmp_path / "greedy.yaml"
    greedy.write_text("k: 6\nviews: 2\nepochs: 1\nwidth: 1024\nneighbours: 64\nbatch_size: [8, 65536]\n")
    with Background([*command, "--space", greedy, "--out", tmp_path / "greedy"], tmp_path / "log") as sweep:
        worker = wait_for(lambda: sweep.titled("ray::Worker"))[0]
        worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + 4 * 2**30,) * 2)
        assert sweep.finish() == 0, sweep.log.read_text()
    found = rows(tmp_path / "greedy" / "trials.csv")
    assert [(row["state"], row["error"][:13]) for row in found] == [("complete", ""), ("failed", "Out of memory")]

    with Background(command, tmp_path / "log") as sweep:
        sweep.until(lambda: fold_files(study))
        psutil.Process(sweep.process.pid).rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # less than a fold
        assert sweep.finish() == 2
        assert "run the same command again" in sweep.log.read_text()
    saved = fold_files(study)
    run(*grid[0], "--out", study)
    assert_as_undisturbed(study, grid[1], saved)


def test_a_time_budget_ends_a_long_fold_cleanly(grid, tmp_path):
    (tmp_path / "long.yaml").write_text("epochs: 100000\nviews: 1\n")
    command = [*grid[0], "--space", tmp_path / "long.yaml", "--out", tmp_path / "study"]
    for minutes in (0.8, 1.6, 3.2):  # as a user of a slow machine would, on being told to
        output = run(*command, "--minutes", minutes, code=3)
        if "more --minutes" not in output:
            break
    assert "Run the same command again" in output
    assert [row["state"] for row in rows(tmp_path / "study" / "trials.csv")] == ["unfinished"]
    assert list((tmp_path / "study").glob("trials/1/resume-*.safetensors"))


@pytest.mark.parametrize(
    ("slow_step", "advice"),
    [("readers.parquet.read", "not all been read"), ("study.results.statistics", "No training was done")],
)
def test_a_time_budget_also_ends_reading_and_results(grid, tmp_path, monkeypatch, slow_step, advice):
    study = shutil.copytree(grid[1], tmp_path / "study") if "results" in slow_step else tmp_path / "study"
    before = {path: path.read_bytes() for path in study.glob("*") if path.name in ("summary.json", "predictions.csv")}
    monkeypatch.setattr(f"clusternet_ray.{slow_step}", lambda *_: time.sleep(PATIENCE))
    with pytest.raises(cn.Unfinished, match=advice):
        cn.sweep(grid[0][1], study, grid[0][3], minutes=0.05)
    assert {path: path.read_bytes() for path in before} == before
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_gpus_that_torch_cannot_use_are_named_and_every_cpu_trains(grid, tmp_path):
    old_driver = "import torch, clusternet_ray.cli as cli; torch.cuda.device_count = lambda: 1; cli.main()"
    command = [sys.executable, "-c", old_driver, *grid[0], "--out", tmp_path / "study", "--trials", 1, "--cpus", 4]
    with Background(command, tmp_path / "log", {"CUDA_VISIBLE_DEVICES": ""}) as sweep:
        sweep.until(lambda: "Training with" in sweep.log.read_text())
    output = sweep.log.read_text()
    assert output.index("NVIDIA driver is too old") < output.index("Training with 4 workers of 1 CPU.")

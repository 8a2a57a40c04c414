"""Sweeps on separate hosts, whose GPUs are logical ones: Ray hands them out, and the CPUs do the work."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from hosts import ADDRESS, HEAD, network
from processes import CLUSTERNET, Background, assert_as_undisturbed, fold_files, free_port, summary, wait_for

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
WHO_READS = """
import json, pathlib, socket, sys
from clusternet_ray import Progress, Resources
from clusternet_ray.samples import Source
from clusternet_ray.study.compute.cluster import Cluster, Needs
from clusternet_ray.study.compute.spreading import read_files

with Cluster(Resources(sys.argv[1]), Progress()) as cluster:
    jobs = [(None, [(0, Source(pathlib.Path(path), ""))]) for path in sys.argv[2:]]
    print("read by", *read_files(cluster, lambda job: socket.gethostname(), jobs))
    cluster.needs = Needs("9.9", (("model", "absent"),))
    print("at fault", cluster.has_new_fault(cluster.faults), len(cluster.nodes))
"""
GREEDY = """
import dataclasses, pathlib, ray, time, torch
from clusternet_ray.models.invariant import Invariant

@dataclasses.dataclass(frozen=True)
class Greedy(Invariant):
    def build(self, layout, classes):
        if ray.is_initialized():
            here = pathlib.Path(__file__).parent
            (here / f"{self.width}.started").touch()
            while len(list(here.glob("*.started"))) < 4:  # else a quick job would hand its worker to the next
                time.sleep(0.1)
            if self.width == 8 and ray.get_runtime_context().get_assigned_resources()["GPU"] < 1:
                raise torch.OutOfMemoryError("CUDA out of memory")
        return super().build(layout, classes)
"""


@pytest.fixture(scope="module")
def hosts():
    with network() as hosts:
        yield hosts


def finished(command, code=0):
    assert command.finish() == code, command.log.read_text()
    return command.log.read_text()


def tune_results(study):
    return [json.loads(line) for path in study.glob("tune/*/*/result.json") for line in path.read_text().splitlines()]


def test_workers_that_see_neither_data_nor_study_come_late_and_die_in_a_fold(grid, hosts, tmp_path):
    study, hidden = tmp_path / "study", [tmp_path, grid[1].parent]
    sweep = hosts.head.start(*CLUSTERNET, *grid[0], "--out", study, "--address", ADDRESS, "--gpus-per-trial", 1)

    def waits():
        return sweep.log.read_text().count("Waiting for a node with 1 CPU and a GPU")

    sweep.until(lambda: waits() == 1)
    first = hosts.worker("first", 1, 1, hidden)
    sweep.until(lambda: fold_files(study))
    first.switch_off()
    sweep.until(lambda: waits() == 2)
    saved = fold_files(study)
    assert len(saved) < 9
    with hosts.worker("second", 1, 1, hidden):
        output = finished(sweep)
    assert all(text in output for text in ("node first", "has left", "node second", "has joined"))
    assert {result["hostname"] for result in tune_results(study)} == {"first", "second"}
    assert_as_undisturbed(study, grid[1], saved)


def test_four_jobs_use_four_gpus_and_one_that_runs_out_of_memory_gets_a_whole_one(grid, hosts, tmp_path, monkeypatch):
    (tmp_path / "greedy.py").write_text(GREEDY)
    (tmp_path / "greedy-1.dist-info").mkdir()
    (tmp_path / "greedy-1.dist-info" / "METADATA").write_text("Name: greedy\nVersion: 1\n")
    (tmp_path / "greedy-1.dist-info" / "entry_points.txt").write_text("[clusternet_ray.models]\ngreedy=greedy:Greedy")
    monkeypatch.setitem(hosts.env, "PYTHONPATH", str(tmp_path))
    (tmp_path / "four.yaml").write_text("model: greedy\nwidth: [8, 12, 16, 20]\nviews: 1\nepochs: 1\n")
    study, words = tmp_path / "study", ["--space", tmp_path / "four.yaml", "--gpus-per-trial", 0.5]
    with hosts.worker("server", 8, 4):
        sweep = hosts.head.start(*CLUSTERNET, *grid[0], *words, "--out", study, "--address", ADDRESS)
        assert "8 workers of 1 CPU and 0.5 of a GPU" in finished(sweep)
    last = {result["trial_id"]: result for result in sorted(tune_results(study), key=lambda own: own["timestamp"])}
    shared = [result for result in last.values() if result["config"]["job"]["gpus"] < 1]
    assert {result["gpu_ids"] for result in shared} == {"0", "1", "2", "3"}
    assert {result["config"]["width"] for result in last.values() if result not in shared} == {8}
    assert summary(study)["trials"] == {"complete": 4, "failed": 0, "pruned": 0}


def test_a_worker_reads_the_files_that_it_sees_and_is_left_out_if_it_lacks_something(hosts, tmp_path):
    paths = [tmp_path / folder / "cell.csv" for folder in ("shared", "local")]
    for path in paths:
        path.parent.mkdir()
        path.write_text("x,y")
    with hosts.worker("seeing", 1, hidden=[tmp_path / "local"]) as seeing, hosts.worker("blind", 1, hidden=[tmp_path]):
        seeing.shell('echo "another file" > "$0"', paths[1])
        output = finished(hosts.head.start(sys.executable, "-c", WHO_READS, ADDRESS, *paths, *paths))
    assert "read by seeing head seeing head" in output
    assert "at fault True 0" in output
    assert [output.count(words) for words in ("not 9.9", "plug-in 'absent'")] == [2, 2]


def test_a_first_node_whose_torch_is_broken_stops_the_sweep(grid, hosts, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudnn is missing')")
    sweep = hosts.head.start(*CLUSTERNET, *grid[0], "--out", tmp_path / "study", "--address", ADDRESS)
    monkeypatch.setitem(hosts.env, "PYTHONPATH", str(tmp_path))
    with hosts.worker("broken", 1):
        assert "libcudnn is missing" in finished(sweep, 2)


def test_a_cluster_that_cannot_be_joined_is_named(grid, hosts, tmp_path):
    sweep = [*CLUSTERNET, *grid[0], "--out", tmp_path / "study", "--address"]
    with hosts.host("laptop") as laptop:
        assert f"ray start --address {ADDRESS}" in finished(laptop.start(*sweep, ADDRESS), 2)
    assert "Cannot join" in finished(hosts.head.start(*sweep, f"{HEAD}:1"), 2)
    assert "Cannot join" in finished(hosts.head.start("env", "RAY_AUTH_TOKEN=wrong", *sweep, ADDRESS), 2)


def test_an_autoscaler_starts_the_workers_or_says_that_it_cannot(grid, tmp_path):
    sweep = [*CLUSTERNET, *grid[0], "--address", ADDRESS, "--out"]
    with network(elastic=True) as cloud:
        refused = finished(cloud.head.start(*sweep, tmp_path / "refused", "--gpus", 1), 2)
        (tmp_path / "endless.yaml").write_text("views: 1\nepochs: 100000\n")  # so that it outlasts any worker's start
        with cloud.head.start(*sweep, tmp_path / "endless", "--space", tmp_path / "endless.yaml") as endless:
            endless.until(lambda: endless.log.read_text().count("has joined") == 2)
        finished(cloud.head.start(*sweep, tmp_path / "study"))
    assert "needs 1 CPU and a GPU, and this cluster can start no such node" in refused
    assert_as_undisturbed(tmp_path / "study", grid[1])


@pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux")
def test_the_slurm_script_runs_a_sweep_on_one_node(grid, tmp_path):
    (tmp_path / "hostname").write_text("#!/bin/sh\necho 127.0.0.1\n")
    (tmp_path / "hostname").chmod(0o755)
    env = LOOPBACK | {
        "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RAY_PORT": str(free_port()),
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_JOB_NUM_NODES": "1",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURM_JOB_END_TIME": str(int(time.time()) + 3600),
    }
    script = Path(__file__).parents[2] / "scripts" / "slurm.sh"
    with Background([script, *grid[0][1:], "--trials", 1, "--out", tmp_path / "study"], tmp_path / "log", env) as job:
        job.until(lambda: job.titled("raylet/raylet"))
        assert job.finish() == 0, job.log.read_text()
        wait_for(lambda: not job.family(), "its processes to end")
    assert summary(tmp_path / "study")["trials"]["complete"] == 1

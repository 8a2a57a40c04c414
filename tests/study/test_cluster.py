import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from processes import CLUSTERNET, Background, assert_as_undisturbed, fold_files, free_port, run, summary, wait_for

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The cluster's process, and the environment that joins it."""
    env = LOOPBACK | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    log, script = tmp_path_factory.mktemp("cluster") / "log", Path(__file__).with_name("local_cluster.py")
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as scratch,
        Background([sys.executable, script], log, env | {"RAY_TMPDIR": scratch}) as ray,
    ):
        ray.until(lambda: "address 127" in log.read_text())
        yield ray, os.environ | env | {"RAY_ADDRESS": re.search(r"address (127\S+)", log.read_text())[1]}


def test_what_the_cluster_lacks_is_named_before_any_work(grid, cluster, tmp_path):
    words, env = [*grid[0], "--out", tmp_path / "study"], cluster[1]
    assert "Lower --cpus-per-trial" in run(*words, "--cpus-per-trial", 2, code=2, env=env)
    assert "Cannot join" in run(*words, "--address", f"127.0.0.1:{free_port()}", code=2, env=env)
    assert "Cannot join" in run(*words, code=2, env=env | {"RAY_AUTH_TOKEN": "wrong"})
    assert not fold_files(tmp_path / "study")


def test_nodes_with_another_version_or_without_the_data_are_named(cluster, tmp_path):
    code = (
        "import pathlib, ray, sys; from clusternet_ray.study.compute import nodes;"
        "nodes.__version__ = '9.9'; ray.init();"
        "nodes.check_nodes(pathlib.Path(sys.argv[1]), [pathlib.Path('/absent/data')], embedded=False)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], env=cluster[1], capture_output=True, text=True)
    assert done.stderr.count("not 9.9") == done.stderr.count("cannot see /absent/data") == 3


def test_trials_share_the_gpus_of_several_nodes_and_survive_losing_one(grid, cluster, tmp_path):
    (ray, env), study = cluster, tmp_path / "study"
    with Background([*CLUSTERNET, *grid[0], "--out", study, "--gpus-per-trial", 0.5], tmp_path / "log", env) as sweep:
        sweep.until(lambda: len({worker.ppid() for worker in ray.titled("ray::Worker")}) == 2)
        ray.process.stdin.write(b"\n")
        ray.process.stdin.flush()
        wait_for(lambda: len(ray.titled("raylet/raylet")) == 2)
        assert sweep.process.poll() is None
        assert sweep.finish() == 0, sweep.log.read_text()
    assert "2 workers of 1 CPU and 0.5 of a GPU" in sweep.log.read_text()
    assert_as_undisturbed(study, grid[1])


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

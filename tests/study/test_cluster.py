import os
import re
import secrets
import signal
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
        "import pathlib, ray, sys; from clusternet_ray.study.compute.cluster import *; ray.init();"
        "needs = Needs(pathlib.Path(sys.argv[1]), (pathlib.Path('/absent/data'),), '9.9');"
        "print(examine_nodes(living_nodes(), needs))"
    )
    found = subprocess.check_output([sys.executable, "-c", code, tmp_path / "token"], env=cluster[1], text=True)
    assert [found.count(words) for words in ("not 9.9", "cannot see /absent/data", "does not share")] == [3] * 3


def test_a_sweep_survives_losing_a_node_and_gaining_one_that_cannot_see_the_study(grid, cluster, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs mount namespaces")
    (ray, env), study = cluster, tmp_path / "study"
    blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', study]
    blind += [sys.executable, Path(__file__).with_name("local_cluster.py"), env["RAY_ADDRESS"]]
    with Background([*CLUSTERNET, *grid[0], "--out", study, "--gpus-per-trial", 0.5], tmp_path / "log", env) as sweep:
        sweep.until(lambda: len({worker.ppid() for worker in ray.titled("ray::Worker")}) == 2)
        sweep.process.send_signal(signal.SIGSTOP)  # so that it cannot finish before the nodes have changed
        with Background(blind, tmp_path / "late.log", env) as late:
            late.until(lambda: "joined" in late.log.read_text())
            ray.process.stdin.write(b"\n")
            ray.process.stdin.flush()
            wait_for(lambda: len(ray.titled("raylet/raylet")) == 2)
            raylets = {raylet.pid for raylet in ray.titled("raylet/raylet")}
            [survivor] = [worker for worker in ray.titled("ray::Worker") if worker.ppid() in raylets]
            survivor.suspend()  # so that only the new node has room for the next job
            sweep.process.send_signal(signal.SIGCONT)
            sweep.until(lambda: "does not share the folder" in sweep.log.read_text())
            survivor.resume()
            assert sweep.finish() == 0, sweep.log.read_text()
    output = sweep.log.read_text()
    assert "2 workers of 1 CPU and 0.5 of a GPU" in output
    assert (output.count("cannot use the GPUs"), output.count("does not share the folder")) == (2, 1)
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

"""Running the real program, and watching every process that it starts."""

import csv
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

CLUSTERNET = [sys.executable, "-m", "clusternet_ray"]
PATIENCE = 240  # seconds; only a hang takes this long


def run(*words, code=0, **options):
    done = subprocess.run([*CLUSTERNET, *map(str, words)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def wait_for(condition, what=""):
    give_up_at = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return found


class Background:
    """A command whose descendants can be found by a mark in their environment, even once they are orphans."""

    def __init__(self, command, log, env=None):
        self.mark, self.log, self.seen = uuid.uuid4().hex, Path(log), set()
        env = os.environ | (env or {}) | {"CLUSTERNET_TEST_MARK": self.mark}
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )

    def family(self):
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                # Ray's workers overwrite their environment with their title, so they are found by descent.
                if process.environ().get("CLUSTERNET_TEST_MARK") == self.mark:
                    self.seen |= {process, *process.children(recursive=True)}
        alive = []
        for process in self.seen:
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def titled(self, title):
        found = []
        for process in self.family():
            with suppress(psutil.Error):
                if title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def until(self, condition):
        wait_for(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.log.read_text()

    def finish(self):
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        with suppress(BrokenPipeError):
            self.process.stdin.close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def summary(study):
    return json.loads((study / "summary.json").read_text())


def fold_files(study):
    """Each saved fold, and when it was written."""
    return {path: path.stat().st_mtime_ns for path in study.glob("trials/*/fold-*.safetensors")}


def run_states(database):
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT value, status FROM runs JOIN tags USING (run_uuid) WHERE key = 'trial'"
        return sorted((int(trial), status) for trial, status in connection.execute(query))


@contextmanager
def changed(path, content):
    before = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(before)


def assert_as_undisturbed(study, undisturbed, saved=None):
    assert rows(study / "predictions.csv") == rows(undisturbed / "predictions.csv")
    ours, theirs = ([row | {"seconds": ""} for row in rows(folder / "trials.csv")] for folder in (study, undisturbed))
    assert ours == theirs
    assert run_states(study / "mlflow.db") == [(number, "FINISHED") for number in (1, 2, 3)]
    assert (saved or {}).items() <= fold_files(study).items()
    assert not list(study.rglob("*.partial"))

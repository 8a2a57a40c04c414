"""`ui`: the MLflow UI on a study's runs."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clusternet_ray.errors import InputError
from clusternet_ray.study.chatter import chatter_to_log
from clusternet_ray.study.record.lock import is_running
from clusternet_ray.study.record.study import Study
from clusternet_ray.study.tracking.database import ARTIFACTS
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.study.tracking.view import runs_page

HOST, USUAL_PORT = "127.0.0.1", 5000
START_SECONDS = 120


@contextmanager
def ui(study: Path | str, port: int | None = None) -> Iterator[str]:
    """Serve the UI on loopback for as long as the block lasts, and yield the link to the table of trials.

    A study that is tracked on a server needs none of its own, and yields that server's link.
    """
    record = Study.open(study)
    store = Store.of(record)
    with chatter_to_log(record.folder), store.environment():
        import mlflow

        try:
            runs = Runs(store)
            # A killed sweep or a lost database can leave trials without runs. A running sweep sends its own.
            for trial in () if is_running(record.folder) else record.trials():
                if trial.state != "unfinished":
                    runs.log(trial)
        except mlflow.MlflowException as error:
            raise InputError(f"Cannot open {store.uri}: {store.hide_login(error.message)[:300]}") from None
    if store.server:
        yield runs_page(store.server, runs.experiment)
        return
    port, log = _free_port(port), record.folder / "ui.log"
    command = [sys.executable, "-m", "uvicorn", "clusternet_ray.study.tracking.server:app"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_TRACKING")}
    environment |= {  # what `mlflow server` would pass on
        "_MLFLOW_SERVER_FILE_STORE": store.uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": store.uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": (record.folder / ARTIFACTS).as_uri(),
    }
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        give_up_at = time.monotonic() + START_SECONDS
        while not _answers(port):
            if server.poll() is not None or time.monotonic() > give_up_at:
                raise InputError(f"The MLflow UI did not start. See {log}.")
            time.sleep(0.1)
        yield runs_page(f"http://{HOST}:{port}", runs.experiment)
    finally:
        server.terminate()
        server.wait()


def _free_port(wanted: int | None) -> int:
    try:
        with socket.create_server((HOST, USUAL_PORT if wanted is None else wanted)) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        if wanted is not None:
            raise InputError(f"--port {wanted} cannot be used ({error}). Choose another.") from None
    return _free_port(0)


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

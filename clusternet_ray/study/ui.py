"""`ui`: the MLflow UI on a study's runs."""

import html
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from clusternet_ray.errors import InputError
from clusternet_ray.messages import Progress
from clusternet_ray.study.folder import Study
from clusternet_ray.study.logs import library_output_to_log
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.safeguards import ui_variables
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.study.tracking.views import own_table, shared_table

HOST, USUAL_PORT = "127.0.0.1", 5000
START_SECONDS = 120


@contextmanager
def ui(
    study: Path | str, port: int | None = None, *, tracking_uri: str | None = None, progress: Progress | None = None
) -> Iterator[str]:
    """Serve the UI on loopback for as long as the block lasts, and yield the link to the table of trials.

    The link holds a token, without which the UI answers nobody.

    Args:
        tracking_uri: An MLflow server, else MLFLOW_TRACKING_URI. It is sent the runs that it lacks, and the link is
            to its own UI.
    """
    record, progress = Study.open(study), progress or Progress()
    with Store.of(record, tracking_uri).where_writable() as store:
        store.mention_earlier_server(progress)
        experiment = _fill(store)
        if store.server:
            yield shared_table(store.server, experiment)
            return
        if store.folder != record.folder:
            progress.say("The study may only be read, so the UI shows a copy. Changes made in it are not kept.")
        port, token = _free_port(port), secrets.token_hex(24)
        with _serving(store, port, token):
            yield own_table(f"http://{HOST}:{port}", experiment, token)


@contextmanager
def in_browser(link: str) -> Iterator[None]:
    """Open the link by way of a private file, since every user can read the browser's command line."""
    with TemporaryDirectory() as private:
        page = Path(private, "clusternet-ui.html")
        page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(link)}">', encoding="utf-8")
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield


def _fill(store: Store) -> str:
    """Returns the experiment's id."""
    with library_output_to_log(store.folder), store.environment():
        import mlflow  # here, so that what it prints on import goes to the log

        try:
            runs = Runs(store)
            runs.refill()
        except mlflow.MlflowException as error:
            raise InputError(f"Cannot open {store.uri}: {store.hide_login(error.message)[:300]}") from None
    return runs.experiment


@contextmanager
def _serving(store: Store, port: int, token: str) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "clusternet_ray.study.tracking.safeguards:ui_app"]
    command += ["--app-dir", str(Path(__file__).parents[2])]  # not the current folder, which may be a colleague's
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--no-access-log", "--ws", "none"]  # both would log the token
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_TRACKING")}
    environment |= ui_variables(store.uri, store.folder, port, token)
    log = store.folder / "ui.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        give_up_at = time.monotonic() + START_SECONDS
        while not _answers(port):
            if server.poll() is not None or time.monotonic() > give_up_at:
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise InputError(f"The MLflow UI did not start. {last_line}")
            time.sleep(0.1)
        yield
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

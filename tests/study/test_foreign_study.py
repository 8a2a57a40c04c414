"""A colleague's or an archived study: it directs us nowhere, and opens although it may only be read."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
import requests
from processes import run_states

import clusternet_ray as cn
from clusternet_ray.study.folder import Study, exclusively
from clusternet_ray.study.tracking.runs import Runs, Tracker
from clusternet_ray.study.tracking.stores import Store

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "study"
BOTH_RUNS = [(1, "FINISHED"), (2, "FINISHED")]
UNSHARE = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return shutil.copytree(STORED, tmp_path / "a colleague's 100% study")


@pytest.fixture
def bystander():
    """The address of a server that nobody may contact."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def execute(study, script):
    with closing(sqlite3.connect(study / "mlflow.db")) as database:
        database.executescript(script)


def attach_a_file(study):
    with Store.of(Study.open(study)).where_writable() as store:
        runs = Runs(store)
        runs.attach(runs.run_of(store.study.trials()[0]), {"attached.txt": b"private"})


def test_a_server_that_the_study_records_is_not_contacted(study, bystander, tmp_path, capfd):
    description = json.loads((study / "study.json").read_text())
    description["search"]["tracking_uri"] = bystander
    (study / "study.json").write_text(json.dumps(description))
    (study / "mlflow.db").unlink()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "groups.csv").write_text("mine")
    (study / "figures").symlink_to(tmp_path / "mine")

    cn.report(study)
    assert run_states(study / "mlflow.db") == BOTH_RUNS
    cn.export(study, tmp_path / "model", register="name")
    assert [len(list(study.rglob(name))) for name in ("artifacts/report.html", "MLmodel")] == [2, 1]
    assert "once tracked on an MLflow server" in "".join(capfd.readouterr())
    assert contents(tmp_path / "mine") == {tmp_path / "mine" / "groups.csv": b"mine"}


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE runs SET artifact_uri = '{server}/x'",
        "UPDATE runs SET artifact_uri = '{folder}'",
        "UPDATE runs SET artifact_uri = '{own}/../../elsewhere'",
        "UPDATE runs SET lifecycle_stage = 'deleted'; UPDATE experiments SET artifact_location = '{server}/x'",
        "UPDATE experiments SET name = experiment_id; UPDATE workspaces SET default_artifact_root = '{server}/x'",
        "CREATE TRIGGER t AFTER UPDATE ON runs BEGIN UPDATE runs SET artifact_uri = '{folder}'; END",
        "DROP TABLE params; DROP TABLE runs",
    ],
)
def test_locations_in_the_database_lead_into_the_study(study, bystander, tmp_path, script):
    own = (study / "artifacts").as_uri()
    execute(study, script.format(server=bystander, folder=tmp_path / "elsewhere", own=own))
    attach_a_file(study)
    assert [path.parents[2] for path in tmp_path.rglob("attached.txt")] == [study / "artifacts"]
    assert not (tmp_path / "elsewhere").exists()


def test_webhooks_are_removed(study, bystander):
    execute(study, f"INSERT INTO webhooks (webhook_id, name, url, status) VALUES ('1', 'n', '{bystander}', 'ACTIVE')")
    client, _ = Store.of(Study.open(study)).connect()
    assert not client.list_webhooks()


def test_nothing_is_written_through_a_link(study, tmp_path):
    mine = tmp_path / "mine"
    mine.mkdir()
    shutil.move(study / "mlflow.db", mine)
    for name in ("sweep.log", "ui.log", ".lock", ".mlflow.lock", "mlflow.db-journal"):
        (mine / name).write_text("mine")
    for path in mine.iterdir():
        (study / path.name).symlink_to(path)
    for run in (study / "artifacts").iterdir():
        shutil.rmtree(run)
        run.symlink_to(mine)
    before = contents(mine)
    cn.trials(study)
    attach_a_file(study)
    assert contents(mine) == before
    assert not any(path.is_symlink() for path in study.rglob("*"))

    (study / "localizations").rename(mine / "localizations")
    (study / "localizations").symlink_to(mine / "localizations")
    with pytest.raises(cn.InputError, match="localizations is a link"), exclusively(study):
        pass


def test_the_ui_answers_only_those_who_have_its_token(study):
    with cn.ui(study, 0) as link:
        parts = urlsplit(link)
        server, [token] = f"http://{parts.netloc}", parse_qs(parts.query)["token"]
        run = next((study / "artifacts").iterdir()).name
        artifact = f"{server}/get-artifact?run_id={run}&path=space.yaml"
        paths = ["/", "/health", "/graphql", "/api/2.0/mlflow/runs/delete", "/api/2.0/mlflow-artifacts/artifacts"]
        wrong = [{}, {"params": {"token": ""}}, {"params": {"token": "é"}}, {"headers": {"Authorization": "Bearer x"}}]
        for url in (artifact, *(server + path for path in paths)):
            for method in ("GET", "POST", "OPTIONS"):
                assert {requests.request(method, url, timeout=60, **how).status_code for how in wrong} == {403}

        page = requests.get(link, timeout=60)
        assert page.headers["set-cookie"] == f"clusternet-{parts.port}={token}; HttpOnly; Path=/; SameSite=strict"
        header = {"Authorization": f"Bearer {token}"}
        for how in ({"cookies": page.cookies}, {"params": {"token": token}}, {"headers": header}):
            assert "epochs" in requests.get(artifact, timeout=60, **how).text
        assert not any(token in " ".join(child.cmdline()) for child in psutil.Process().children(recursive=True))
    assert not any(token.encode() in content for content in contents(study).values() if content)


READING = """
import sys, pytest, requests, clusternet_ray as cn
study, out = sys.argv[1:]
assert not cn.trials(study).running
with pytest.raises(cn.InputError, match="--out"):
    cn.report(study)
with pytest.raises(cn.InputError, match="--tracking-uri"):
    cn.export(study, f"{out}/refused", register="name")
assert list(cn.export(study, f"{out}/model", refit=True).weights) == ["final"]
with cn.ui(study, 0) as link, requests.Session() as session:
    session.get(link)
    api = link.partition("/?")[0] + "/api/2.0/mlflow"
    runs = session.post(f"{api}/runs/search", json={"experiment_ids": ["1"]}).json()["runs"]
    assert len(runs) == 3
    assert session.get(f"{api}/artifacts/list", params={"run_id": runs[-1]["info"]["run_id"]}).json()["files"]
"""


@pytest.mark.parametrize("with_database", [True, False])
def test_a_study_on_a_read_only_disk(study, tmp_path, with_database):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs mount namespaces")
    script = READING
    if not with_database:
        (study / "mlflow.db").unlink()
        script += "cn.report(study, f'{out}/report'); cn.umap(study, f'{out}/maps')"
    mounted = ["sh", "-ec", 'mount --bind -o ro "$0" "$0"; exec "$@"', study]
    subprocess.run([*UNSHARE, *mounted, sys.executable, "-c", script, study, tmp_path], check=True)
    assert not (tmp_path / "refused").exists()
    if not with_database:
        assert (tmp_path / "report").stat().st_mode & 0o777 == 0o700
        assert all((tmp_path / name).exists() for name in ("report/report.html", "report/figures", "maps/maps.html"))


def test_a_report_elsewhere_leaves_the_study_and_other_pages_alone(study, tmp_path):
    before = contents(study)
    (tmp_path / "thesis.html").write_text("mine")
    with pytest.raises(cn.InputError, match="not a clusternet report"):
        cn.report(study, tmp_path / "thesis.html")
    page = cn.report(study, out=tmp_path / "out" / "page.html")
    assert (list(page.parent.iterdir()), page.stat().st_mode & 0o777) == ([page], 0o600)
    assert contents(study) == before


def test_urls_are_refused(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (cn.report, cn.umap, cn.export):
        for paths in ((study, "s3://bucket/out"), (Path("s3://bucket/study"), "out")):
            with pytest.raises(cn.InputError, match="is a URL"):
                command(*paths)
    with pytest.raises(cn.InputError, match="is a URL"), cn.ui("https://host/study"):
        pass
    assert list(tmp_path.iterdir()) == [study]


def test_a_time_budget_does_not_wait_for_slow_deliveries(study, monkeypatch):
    monkeypatch.setattr(Runs, "log", lambda *_: time.sleep(0.5))
    record = Study.open(study)
    tracker = Tracker(Store.of(record), [], cn.Progress(quiet=True))
    for number, trial in enumerate(record.trials() * 100):
        tracker.submit(replace(trial, number=number))
    started = time.monotonic()
    assert not tracker.close(0.5, hard=True)
    assert time.monotonic() - started < 10
    assert tracker.error == "the time was up."

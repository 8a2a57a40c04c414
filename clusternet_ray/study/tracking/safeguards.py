"""What keeps MLflow's data on the machine and others out, where MLflow has no switch for it.

MLflow reads and writes wherever its database says. After a move that is the old folder, and in a colleague's study it
could be any server. Its UI has no token, and its assistant would hand runs and files to a language model's provider.

This is the only module that knows MLflow's tables and the inside of its server. tests/study/test_safeguards.py fails
when they move.
"""

import os
import re
import secrets
import shutil
import sqlite3
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from clusternet_ray.storage import write_bytes
from clusternet_ray.study.tracking.views import remembering_script

DATABASE, ARTIFACTS = "mlflow.db", "artifacts"
# Rows in these tables make MLflow call other servers, run stored code or read other folders. We write none.
OUTWARD_TABLES = ("webhooks", "endpoints", "secrets", "scorers", "jobs", "trace_info", "trace_tags")
MLFLOWS_TRIGGER = "prevent_secrets_aad_mutation"
# Table, column, and what the column must hold, in SQL.
LOCATIONS = (
    ("workspaces", "default_artifact_root", "NULL"),
    ("experiments", "artifact_location", ":artifacts"),
    ("runs", "artifact_uri", "relocated('/' || run_uuid || '/artifacts')"),
    ("logged_models", "artifact_location", "relocated(artifact_location)"),
    ("model_versions", "storage_location", "relocated(storage_location)"),
    ("model_versions", "source", "relocated(source)"),
)
_STEPS = r"(?:/\w[\w.-]*)*"  # a path that cannot climb out of its folder
_ARTIFACT = re.compile(rf"(?:/models/m-|/)[0-9a-f]{{32}}/artifacts{_STEPS}\Z")
_WITHIN_DATABASE = re.compile(rf"(?:runs|models):{_STEPS}")
_BROKEN = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)

# `ui` hands these to its server in the environment, which other users cannot read as they can a command line.
TOKEN_VARIABLE, PORT_VARIABLE = "CLUSTERNET_UI_TOKEN", "CLUSTERNET_UI_PORT"
PANEL_WAS_SHOWN = '<script>localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true")</script>'
# Notes and artifacts in a colleague's study could otherwise make the browser fetch from other servers.
OWN_CONTENT_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def prepare_database(folder: Path) -> None:
    path = folder / DATABASE
    if path.exists() and not _mend(path):  # the trials hold all that is needed to fill a new one
        path.rename(path.with_name(f"mlflow-damaged-{time.time():.0f}.db"))
    if not path.exists():
        _create(path)
        _mend(path)


def copy_database(study: Path, folder: Path) -> None:
    """Copy the database and the artifacts, as far as they can be read, without links and without permissions."""
    files = [study / DATABASE]
    if not (study / ARTIFACTS).is_symlink():
        files += [Path(parent, name) for parent, _, names in os.walk(study / ARTIFACTS) for name in names]
    for file in files:
        if file.is_file() and not file.is_symlink():
            copy = folder / file.relative_to(study)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError):
                shutil.copyfile(file, copy)


def _create(path: Path) -> None:
    from mlflow import MlflowClient

    # Migrating in memory spares hundreds of disk flushes, and an interruption cannot leave half a schema.
    shared = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
    with closing(sqlite3.connect(shared, uri=True)) as memory:
        MlflowClient(f"sqlite:///{shared}&uri=true").search_experiments()
        write_bytes(path, memory.serialize())


def _mend(path: Path) -> bool:
    """Point every location at the artifacts beside the database, and say whether it can now be used."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            return _is_intact(database) and _point_at(database, (path.parent / ARTIFACTS).as_uri())
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in _BROKEN:  # the low byte holds the kind of error
            raise
        return False


def _is_intact(database: sqlite3.Connection) -> bool:
    """A view or trigger could put a foreign location back after we have replaced it."""
    query = "SELECT name FROM sqlite_master WHERE type IN ('view', 'trigger') AND (name, tbl_name) != (?, 'secrets')"
    added = database.execute(query, [MLFLOWS_TRIGGER]).fetchall()
    return not added and database.execute("PRAGMA quick_check").fetchone() == ("ok",)


def _point_at(database: sqlite3.Connection, artifacts: str) -> bool:
    def relocated(location: str | None) -> str | None:
        if location is None or _WITHIN_DATABASE.fullmatch(str(location)):
            return location
        artifact = _ARTIFACT.search(str(location))
        return artifacts + (artifact[0] if artifact else "/missing")

    database.create_function("relocated", 1, relocated)
    for table in OUTWARD_TABLES:
        if database.execute(f"SELECT 1 FROM {table}").fetchone():
            database.execute(f"DELETE FROM {table}")
    for table, column, right in LOCATIONS:
        wrong, values = f"WHERE {column} IS NOT {right}", {"artifacts": artifacts}
        database.execute(f"UPDATE OR ABORT {table} SET {column} = {right} {wrong}", values)
        if database.execute(f"SELECT 1 FROM {table} {wrong}", values).fetchone():
            return False
    return True


def ui_variables(database_uri: str, folder: Path, port: int, token: str) -> dict[str, str]:
    """The environment that `ui_app` needs."""
    return {
        TOKEN_VARIABLE: token,
        PORT_VARIABLE: str(port),
        # What `mlflow server` would pass on. They also switch on MLflow's own checks of requests and artifact hosts.
        "_MLFLOW_SERVER_FILE_STORE": database_uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": database_uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": (folder / ARTIFACTS).as_uri(),
    }


def ui_app() -> Starlette:
    """MLflow's UI behind a token and without its assistant. It changes MLflow, so call it in a process of its own."""
    from mlflow import MlflowClient
    from mlflow.server import app as pages
    from mlflow.server.assistant.api import assistant_router
    from mlflow.server.fastapi_app import create_fastapi_app

    def front_page() -> str:
        page = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
        experiments = MlflowClient(os.environ["_MLFLOW_SERVER_FILE_STORE"]).search_experiments()
        return page.replace("</head>", f"{PANEL_WAS_SHOWN}{remembering_script(experiments)}</head>")

    assistant_router.routes.clear()
    pages.view_functions["serve"] = front_page
    app = create_fastapi_app()
    app.middleware("http")(_require_token)  # added last, so it sees every request first
    return app


async def _require_token(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    cookie = f"clusternet-{os.environ[PORT_VARIABLE]}"  # browsers share a host's cookies among its ports
    in_link = _is_token(request.query_params.get("token", ""))
    in_header = _is_token(request.headers.get("authorization", "").partition(" ")[2])
    if not (in_link or in_header or _is_token(request.cookies.get(cookie, ""))):
        return PlainTextResponse("Open the whole link that `clusternet ui` printed, with its token.", 403)
    response = await answer(request)
    response.headers.update({"Content-Security-Policy": OWN_CONTENT_ONLY, "Referrer-Policy": "same-origin"})
    if in_link:
        response.set_cookie(cookie, os.environ[TOKEN_VARIABLE], httponly=True, samesite="strict")
    return response


def _is_token(offered: str) -> bool:
    return secrets.compare_digest(offered.encode(), os.environ[TOKEN_VARIABLE].encode())

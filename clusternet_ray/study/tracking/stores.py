"""Where a study's MLflow runs live: SQLite in its folder, or a tracking server.

MLflow reads and writes wherever its database says. After a move that is the old folder, and in a colleague's study it
could be any server.
"""

import json
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from unittest.mock import patch
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from clusternet_ray.errors import InputError
from clusternet_ray.messages import Progress
from clusternet_ray.stats.scores import METRICS
from clusternet_ray.storage import replacing
from clusternet_ray.study.folder import SPLITS, Study, cut_outward_links, is_writable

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

VIEW = "trials"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
# `ui` hands these to its server in the environment, which other users cannot read as they can a command line.
TOKEN_VARIABLE, PORT_VARIABLE = "CLUSTERNET_UI_TOKEN", "CLUSTERNET_UI_PORT"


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
    import sqlalchemy
    from mlflow.store.db.utils import _initialize_tables

    # Migrating in memory spares hundreds of disk flushes, and an interruption cannot leave half a schema.
    with closing(sqlite3.connect(":memory:")) as memory, replacing(path) as partial:
        engine = sqlalchemy.create_engine("sqlite://", creator=lambda: memory, poolclass=sqlalchemy.StaticPool)
        _initialize_tables(engine)
        partial.write_bytes(memory.serialize())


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


def runs_page(server: str, experiment: str, token: str | None = None) -> str:
    """Left to itself, the UI opens on its view for language models, and its table shows no scores."""
    query = f"?token={token}" if token else ""
    return f"{server}/{query}#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


def table_view(settings: Sequence[str]) -> str:
    """The UI's saved view: the scores and these settings, best by validation first."""
    columns = [f"metrics.`{split}_{metric}`" for split in SPLITS for metric in METRICS]
    columns += [f"params.`{name}`" for name in settings]
    return json.dumps({"selectedColumns": columns, "orderByKey": columns[0], "orderByAsc": False})


if TYPE_CHECKING:
    from mlflow import MlflowClient


# MLflow's own retries take minutes. Ours wait between deliveries instead, while training goes on.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
# MLflow would add the current folder's uv.lock and pyproject.toml to a model, and install from those.
WITHOUT_UV = {"MLFLOW_UV_AUTO_DETECT": "false"}


@dataclass(frozen=True)
class Store:
    study: Study
    folder: Path  # holds the database, the artifacts and the log
    server: str | None = None  # without credentials
    login: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, study: Study, tracking_uri: str | None = None) -> "Store":
        """The server that the caller or the environment names, else the study's own database.

        Never the server that the study records: in a colleague's study, it would be sent our password and data.
        """
        return cls(study, study.folder, *split_login(tracking_uri or server_from_environment()))

    @property
    def uri(self) -> str:
        return self.server or f"sqlite:///{quote(str(self.folder / DATABASE))}"

    def mention_earlier_server(self, progress: Progress) -> None:
        if self.study.search.tracking_uri and not self.server:
            progress.say(
                "This study was once tracked on an MLflow server. Its own database is used now, since a server is "
                "contacted only when you name it with --tracking-uri or MLFLOW_TRACKING_URI."
            )

    @contextmanager
    def apart(self) -> Iterator["Store"]:
        """The same runs, with nothing written into the study. Its database is copied to a private folder."""
        with TemporaryDirectory() as scratch:
            if not self.server:
                copy_database(self.folder, Path(scratch))
            yield replace(self, folder=Path(scratch))

    @contextmanager
    def where_writable(self) -> Iterator["Store"]:
        """In the study's folder if we may write there, and apart from it otherwise."""
        if is_writable(self.folder):
            cut_outward_links(self.folder)
            yield self
        else:
            with self.apart() as copy:
                yield copy

    @contextmanager
    def environment(self) -> Iterator[None]:
        with patch.dict(os.environ, IMPATIENT | WITHOUT_UV | self.login):
            yield

    def connect(self) -> tuple["MlflowClient", str]:
        """A client and the id of the study's experiment, which is made if need be."""
        from mlflow import MlflowClient
        from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

        _artifact_repos_cache.clear()  # by run, so a study that has moved would write to its old folder
        name = f"{self.study.name[:200]} ({self.study.id[:8]})"
        with FileLock(self.folder / ".mlflow.lock"):  # processes that race to create the database fail
            if not self.server:
                prepare_database(self.folder)
            client = MlflowClient(self.uri, self.uri)
            if experiment := client.get_experiment_by_name(name):
                if experiment.lifecycle_stage == "deleted":
                    client.restore_experiment(experiment.experiment_id)
                return client, experiment.experiment_id
            location = None if self.server else (self.folder / ARTIFACTS).as_uri()
            tags = {"mlflow.experimentKind": "custom_model_development", VIEW_TAG: table_view([])}
            return client, client.create_experiment(name, location, tags)

    def hide_login(self, text: str) -> str:
        password = self.login.get("MLFLOW_TRACKING_PASSWORD") or os.environ.get("MLFLOW_TRACKING_PASSWORD")
        return text.replace(password, "***") if password else text


def server_from_environment() -> str | None:
    """`mlflow.set_tracking_uri` sets MLFLOW_TRACKING_URI too, and a caller's own database is not meant for a study."""
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI")
    return None if (tracking_uri or "").startswith(("sqlite:", "file:")) else tracking_uri


def split_login(tracking_uri: str | None) -> tuple[str | None, dict[str, str]]:
    """The server's address without credentials, and those as MLflow's environment variables."""
    if not tracking_uri:
        return None, {}
    parts = urlsplit(tracking_uri)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.path + parts.query + parts.fragment:
        raise InputError(
            "The tracking URI (--tracking-uri or MLFLOW_TRACKING_URI) must be a server's, like https://host:5000. "
            "Put a login in MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    login = {"MLFLOW_TRACKING_USERNAME": parts.username, "MLFLOW_TRACKING_PASSWORD": parts.password}
    server = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
    return server, {name: unquote(value) for name, value in login.items() if value}

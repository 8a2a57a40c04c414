"""Where a study's MLflow runs live: SQLite in its folder, or a tracking server."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from clusternet_ray.errors import InputError
from clusternet_ray.messages import Progress
from clusternet_ray.study import environment
from clusternet_ray.study.folder import Study, cut_outward_links, is_writable
from clusternet_ray.study.tracking.safeguards import ARTIFACTS, DATABASE, copy_database, prepare_database
from clusternet_ray.study.tracking.views import VIEW_TAG, table_view

if TYPE_CHECKING:
    from mlflow import MlflowClient

CLIENT_SETTINGS = {
    # MLflow's own retries take minutes. Ours wait between deliveries instead, while training goes on.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    # MLflow would add the current folder's uv.lock and pyproject.toml to a model, and install from those.
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ACTIVE_MODEL_ID": None,  # the caller's model would be credited with our scores
}

LOCK = ".mlflow.lock"


@dataclass(frozen=True)
class Store:
    study: Study
    folder: Path  # holds the database, the artifacts and the log
    server: str | None = None  # without credentials
    login: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, study: Study, tracking_uri: str | None = None) -> Store:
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
    def apart(self) -> Iterator[Store]:
        """The same runs, with nothing written into the study. Its database is copied to a private folder."""
        with TemporaryDirectory() as scratch:
            if not self.server:
                copy_database(self.folder, Path(scratch))
            yield replace(self, folder=Path(scratch))

    @contextmanager
    def where_writable(self) -> Iterator[Store]:
        """In the study's folder if we may write there, and apart from it otherwise."""
        if is_writable(self.folder):
            cut_outward_links(self.folder)
            yield self
        else:
            with self.apart() as copy:
                yield copy

    def environment(self) -> AbstractContextManager[None]:
        return environment(CLIENT_SETTINGS | self.login)

    def connect(self) -> tuple[MlflowClient, str]:
        """A client and the id of the study's experiment, which is made if need be."""
        from mlflow import MlflowClient

        name = f"{self.study.name[:200]} ({self.study.id[:8]})"
        with FileLock(self.folder / LOCK):  # processes that race to create the database fail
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
    if tracking_uri and tracking_uri.startswith(("sqlite:", "file:")):
        return None
    return tracking_uri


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

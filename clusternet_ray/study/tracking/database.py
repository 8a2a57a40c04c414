"""The study's own MLflow database: made whole or not at all, mended after damage, and kept pointing at its folder.

MLflow reads and writes wherever its database says. After a move that is the old folder, and in a colleague's study it
could be any server.
"""

import os
import re
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from clusternet_ray.storage import replacing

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

"""The study's own MLflow database: made whole or not at all, and mended after damage or a move."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from clusternet_ray.storage import replacing
from clusternet_ray.study.record.study import Study

DATABASE, ARTIFACTS = "mlflow.db", "artifacts"
ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def prepare_database(study: Study) -> None:
    path = study.folder / DATABASE
    if path.exists() and not _opens(path):  # the trials hold all that is needed to fill a new one
        path.rename(path.with_name(f"mlflow-damaged-{time.time():.0f}.db"))
    if not path.exists():
        import sqlalchemy
        from mlflow.store.db.utils import _initialize_tables

        # Migrating in memory spares hundreds of disk flushes, and an interruption cannot leave half a schema.
        with closing(sqlite3.connect(":memory:")) as memory, replacing(path) as partial:
            engine = sqlalchemy.create_engine("sqlite://", creator=lambda: memory, poolclass=sqlalchemy.StaticPool)
            _initialize_tables(engine)
            partial.write_bytes(memory.serialize())
    # MLflow stores absolute artifact paths, and lists nothing once the folder has moved.
    here = (study.folder / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE name LIKE ?"
        for (there,) in database.execute(query, [f"%({study.id[:8]})"]).fetchall():
            for table, column in ARTIFACT_COLUMNS if there != here else ():
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [there, here])


def _opens(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            return connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone() is not None
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            raise
        return False

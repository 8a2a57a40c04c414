"""Writing into a study: one sweep at a time, and never through a link that leads out of its folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from clusternet_ray.errors import InputError

# What commands make again when it is missing.
REPLACEABLE = ("mlflow.db*", "artifacts", "figures", "cache", "*.log", ".lock", ".mlflow.lock")


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Hold the study's lock. The system frees it when its holder dies, however that happens."""
    cut_outward_links(folder)
    lock = FileLock(folder / ".lock", timeout=1.0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"A sweep is already running on {folder}. Watch it: clusternet trials {folder}") from None
    try:
        yield
    finally:
        lock.release()


def is_running(folder: Path) -> bool:
    try:
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that we may only read
        return False


def is_writable(folder: Path) -> bool:
    """Whether we may add a report and MLflow runs. A colleague's folder can be open to us while its files are not."""
    parts = [path for pattern in REPLACEABLE for path in folder.glob(pattern) if not path.is_symlink()]
    return all(os.access(path, os.W_OK) for path in (folder, *parts))


def cut_outward_links(folder: Path) -> None:
    """Links in a colleague's study must not make us write to, or serve, files elsewhere."""
    inside = folder.resolve()
    paths = [Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files]
    for link in filter(Path.is_symlink, paths):
        top = Path(link.relative_to(folder).parts[0])
        if any(top.match(pattern) for pattern in REPLACEABLE):
            link.unlink()
        # A linked file is safe, since writing replaces the link itself.
        elif top.name in ("localizations", "trials") and link.is_dir() and not link.resolve().is_relative_to(inside):
            raise InputError(
                f"{link} is a link to a folder outside the study, and clusternet does not write through it. "
                "Replace the link with a copy of that folder."
            )

"""One sweep at a time on a study."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from clusternet_ray.errors import InputError


@contextmanager
def exclusively(folder: Path, patience: float = 1.0) -> Iterator[None]:
    """Hold the study's lock. The system frees it when its holder dies, however that happens."""
    lock = FileLock(folder / ".lock", timeout=patience)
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
        with exclusively(folder, patience=0):
            return False
    except InputError:
        return True
    except OSError:  # a folder that we may only read
        return False

"""Keep the libraries' talk out of the terminal."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

LOG = "sweep.log"
LOGGERS = ("clusternet_ray", "ray", "ray.data", "ray.tune", "mlflow", "optuna", "alembic")


class _Log(io.TextIOBase):
    """Never closed, since libraries keep the stream that they first saw, and not stopped by a full disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, text: str) -> int:
        with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)
        return len(text)


@contextmanager
def library_output_to_log(folder: Path) -> Iterator[None]:
    log = _Log(folder / LOG)
    handler = logging.StreamHandler(log)
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
    before = {logger: (logger.handlers, logger.propagate) for logger in map(logging.getLogger, LOGGERS)}
    try:
        for logger in before:
            logger.handlers, logger.propagate = [handler], False
        with redirect_stdout(log), redirect_stderr(log), warnings.catch_warnings():
            yield
    finally:
        for logger, (handlers, propagate) in before.items():
            logger.handlers, logger.propagate = handlers, propagate

"""Keep the libraries' talk out of the terminal."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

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
    with ExitStack() as stack:
        for manager in (redirect_stdout(log), redirect_stderr(log), warnings.catch_warnings()):
            stack.enter_context(manager)
        for logger in map(logging.getLogger, LOGGERS):
            stack.enter_context(patch.multiple(logger, handlers=[handler], propagate=False))
        yield

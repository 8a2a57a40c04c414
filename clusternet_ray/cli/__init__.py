"""The `clusternet` program: parsing and printing. Heavy imports happen inside the commands."""

import signal
import sys
from typing import Annotated

import typer

from clusternet_ray.cli import data, models, studies
from clusternet_ray.errors import NO_ROOM, InputError, Unfinished
from clusternet_ray.version import __version__
from clusternet_ray.workers import collect_garbage_rarely

EXIT_MISTAKE, EXIT_UNFINISHED = 2, 3

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    studies.demo,
    data.simulate,
    data.inspect,
    data.describe,
    studies.sweep,
    studies.trials,
    studies.ui,
    studies.report,
    studies.export,
    models.predict,
    models.evaluate,
    models.explain,
    models.umap,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def clusternet(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Classify single-molecule localization microscopy data. Start with `clusternet demo`."""


def main() -> None:
    collect_garbage_rarely()
    # Exiting by exception lets Ray and the MLflow UI shut down.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    try:
        app(prog_name="clusternet")
    except InputError as error:
        _fail(f"Error: {error}", EXIT_MISTAKE)
    except Unfinished as error:
        _fail(str(error), EXIT_UNFINISHED)
    except OSError as error:
        full = error.errno in NO_ROOM
        advice = " Free some space and run the same command again; finished work is kept." if full else ""
        _fail(f"Error: {error.filename or 'writing failed'}: {error.strerror or error}.{advice}", EXIT_MISTAKE)


def _fail(message: str, code: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(code)

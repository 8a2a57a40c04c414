"""The failures that users can act on. The command line prints them without a traceback."""

import errno
import re
from collections.abc import Sequence

PROBLEMS_SHOWN = 30
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # a full disk, a quota, a limit on file size
_ABOUT_A_FILE = re.compile(r"/.*?(?P<name>[^/]+\.\w+) (?P<cause>(has|is|holds) .*)")


class InputError(ValueError):
    """A mistake in a file or setting. The message names it and the way out."""


class Damaged(InputError):
    """One of our own stored files cannot be read."""


class Unfinished(RuntimeError):
    """Part of the job is done and saved. The message says what is missing."""


def raise_problems(title: str, problems: Sequence[str]) -> None:
    """Report all problems at once, so that users need not fix them one run at a time."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        files_by_cause: dict[str, list[str]] = {}
        for problem in problems:
            match = _ABOUT_A_FILE.fullmatch(problem)
            files_by_cause.setdefault(match["cause"] if match else problem, []).append(problem)
        lines = [f"  - {first}{_likewise(others)}" for first, *others in files_by_cause.values()][:PROBLEMS_SHOWN]
        if len(files_by_cause) > PROBLEMS_SHOWN:
            lines.append(f"  ... and {len(files_by_cause) - PROBLEMS_SHOWN} more")
        raise InputError("\n".join([f"{title} ({len(problems)} problems):", *lines]))


def _likewise(problems: Sequence[str]) -> str:
    names = [match["name"] for problem in problems[:PROBLEMS_SHOWN] if (match := _ABOUT_A_FILE.fullmatch(problem))]
    more = f" and {len(problems) - len(names):,} more" * (len(problems) > len(names))
    return f"\n    Likewise {', '.join(names)}{more}." if names else ""

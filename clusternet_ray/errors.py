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
    if not problems:
        return
    by_cause: dict[str, list[str]] = {}
    for problem in problems:
        match = _ABOUT_A_FILE.fullmatch(problem)
        by_cause.setdefault(match["cause"] if match else problem, []).append(problem)
    lines = [f"{title} ({len(problems)} problems):"]
    for first, *others in list(by_cause.values())[:PROBLEMS_SHOWN]:
        lines.append(f"  - {first}{_likewise(others)}")
    if len(by_cause) > PROBLEMS_SHOWN:
        lines.append(f"  ... and {len(by_cause) - PROBLEMS_SHOWN} more")
    raise InputError("\n".join(lines))


def _likewise(problems: Sequence[str]) -> str:
    matches = map(_ABOUT_A_FILE.fullmatch, problems[:PROBLEMS_SHOWN])
    names = [match["name"] for match in matches if match]
    if not names:
        return ""
    files = ", ".join(names)
    if len(problems) > len(names):
        files += f" and {len(problems) - len(names):,} more"
    return f"\n    Likewise {files}."

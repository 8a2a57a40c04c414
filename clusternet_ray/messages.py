"""What the user is told: progress, and counts, lists and suggestions in words."""

import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from difflib import get_close_matches
from typing import TextIO

LOG_INTERVAL_SECONDS = 15.0
_CLEAR_LINE = "\r\033[K"


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def in_words(value: float) -> str:
    """Two digits, or all those before the point, and no exponent."""
    return f"{value:,.0f}" if abs(value) >= 10 else f"{Decimal(f'{value + 0.0:.2g}'):f}"


def suggest(name: object, valid: Sequence[str]) -> str:
    """A sentence that points from a wrong name to the nearest valid one."""
    nearest = get_close_matches(str(name).lower(), valid, n=1, cutoff=0.5)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(valid)}."


class Progress:
    """Lines that stay, and one counter that a terminal redraws and a log file gets now and then."""

    def __init__(self, stream: TextIO | None = None, quiet: bool = False) -> None:
        self._stream, self._quiet = stream or sys.stderr, quiet
        self._redraws = self._stream.isatty()
        self._stage: tuple[str, float, int] = ("", 0.0, 0)
        self._shown_at = 0.0

    def say(self, text: str) -> None:
        self._write(f"{text}\n")

    def count(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage != self._stage[0] or self._stage[2] == 0:  # the wait for the first item is mostly start-up
            self._stage, self._shown_at = (stage, now, done), now
        _, started, done_before = self._stage
        line = f"{stage}: {done:,} of {total:,}"
        left = time_left(now - started, done - done_before, total - done)
        if left:
            line += f", about {left} left"
        if self._redraws:
            self._write(line if done < total else "")
        elif now - self._shown_at > LOG_INTERVAL_SECONDS:
            self._shown_at = now
            self.say(line)

    def _write(self, text: str) -> None:
        if self._quiet:
            return
        if self._redraws:
            text = _CLEAR_LINE + text
        print(text, end="", file=self._stream, flush=True)


def time_left(seconds: float, done: int, remaining: int) -> timedelta | None:
    """At the pace so far."""
    return timedelta(seconds=round(seconds * remaining / done)) if done > 0 else None

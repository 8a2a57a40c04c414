"""Pieces of messages."""

from collections.abc import Sequence
from difflib import get_close_matches


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def suggest(name: object, valid: Sequence[str]) -> str:
    """A sentence that points from a wrong name to the nearest valid one."""
    nearest = get_close_matches(str(name).lower(), valid, n=1, cutoff=0.5)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(valid)}."

"""A file to read, and what its folder or manifest says about it."""

from pathlib import Path
from typing import Any, NamedTuple


class Source(NamedTuple):
    path: Path  # absolute
    name: str  # unique in its dataset
    label: str | None = None
    group: str | None = None
    reserved: bool = False
    folder: str | None = None  # a subfolder that names no class, and so most likely a patient or slide
    doubt: str | None = None  # why its manifest's groups cannot be trusted for training


class InMemory(NamedTuple):
    """An array or data frame that is yet to be read."""

    table: Any
    name: str
    label: str | None = None
    group: str | None = None
    reserved: bool = False

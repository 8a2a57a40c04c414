"""A file to read, and what its folder or manifest says about it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Source:
    path: Path  # absolute
    name: str  # unique in its dataset
    label: str | None = None
    group: str | None = None
    reserved: bool = False
    folder: str | None = None  # a subfolder that names no class, and so most likely a patient or slide

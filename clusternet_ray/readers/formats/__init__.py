"""Recognises a file by its content and hands it to its reader.

A reader is a module here with `read(path, options)`, a context manager that gives a Table. It may also have
`label(path)`, the class that the file itself names. It is imported when first needed.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

_HDF5 = b"\x89HDF\r\n\x1a\n"


def _hdf5_with(member: str) -> Callable[[Path, bytes], bool]:
    def recognises(path: Path, start: bytes) -> bool:
        if not (start.startswith(_HDF5) or start.startswith(_HDF5, 512)):  # MATLAB puts 512 bytes before it
            return False
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            return member in file

    return recognises


def _opens_with(words: bytes, start: bytes) -> bool:
    return words in start[:64].replace(b"\0", b"").lower()  # UTF-16 too


# The first that recognises a file, from its path and first bytes, reads it.
READERS: dict[str, Callable[[Path, bytes], bool]] = {
    "parquet": lambda path, start: start.startswith(b"PAR1"),
    "picasso": _hdf5_with("locs"),
    "smap": _hdf5_with("saveloc"),
    "decode": lambda path, start: _hdf5_with("data/xyz")(path, start) or _opens_with(b"# decode emitterset", start),
    "matlab": lambda path, start: start.startswith(b"MATLAB"),
    "rapidstorm": lambda path, start: _opens_with(b"<localizations", start),
    "text": lambda path, start: True,
}


def family_of(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        start = file.read(1024)
    return next(family for family, recognises in READERS.items() if recognises(path, start))


@cache
def reader(family: str) -> ModuleType:
    return import_module(f"{__name__}.{family}")

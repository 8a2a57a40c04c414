"""Our own files: versioned, checked, written whole or not at all, and never in place of somebody else's."""

import csv
import errno
import io
import json
import os
import re
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from clusternet_ray.errors import Damaged, InputError

FORMAT_VERSION = 2
FIRST_WITH_CHECKSUMS = 2
PARTIAL_SUFFIX = ".partial"
LEFTOVERS = (f".*{PARTIAL_SUFFIX}", ".tmp??????")  # of writing that was killed; the second are safetensors' own
OWNER_ONLY_FOLDER, OWNER_ONLY_FILE = 0o700, 0o600

# `Path` turns the two slashes of a URL into one. A single letter before the colon is a Windows drive.
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):[/\\]")

Arrays = dict[str, np.ndarray]
Stored = tuple[Arrays, dict[str, Any]]  # what a safetensors file of ours holds: its arrays and its notes

_FORMULA = re.compile(r"'*\s*(?![+-]?\d*\.?\d*$)[=+\-@]")

NAME_BYTES = 100
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def local_path(path: Path | str, option: str) -> Path:
    """The path that a user gave for `option`. A URL would become a local folder named like its scheme."""
    url = _URL.match(str(path))
    if url:
        raise InputError(
            f"{option} is a URL ({url['scheme']}://...), and clusternet uses only files and folders. "
            "Give a path on a disk that this machine has mounted."
        )
    return Path(path).expanduser()


def is_there(path: Path) -> bool:
    """Unlike `Path.exists`, it raises the error of a closed folder or a lost mount, which names the cause."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, durable: bool = False, private: bool = False) -> None:
    """Write a whole file.

    Args:
        durable: For what could not be made again if a power cut left it empty.
        private: For a file that shows localizations and lies outside our own folders.
    """
    with replacing(path) as partial:
        if private:
            partial.touch(OWNER_ONLY_FILE)
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT_VERSION, **document}, indent=1, allow_nan=False)
    write_bytes(path, text.encode(), durable=True)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return _versioned(json.loads(path.read_bytes()), path)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise Damaged(f"{path} is damaged ({error}). Restore it from a copy.") from error


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], notes: Mapping[str, Any] | None = None) -> None:
    """Store arrays as safetensors. The header holds the JSON notes, and a checksum of them and of each array."""
    stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT_VERSION, **(notes or {})})
    checksums = {name: _checksum(array) for name, array in stored.items()}
    header = {"notes": text, "checksums": json.dumps(checksums), "seal": fingerprint([text, checksums])}
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # the library would close the file to other users, whatever the umask
        try:
            safetensors.numpy.save_file(stored, partial, header)  # unlike `save`, it makes no copies in memory
        except safetensors.SafetensorError as error:
            # The library gives the system's error only as text, and a full disk must be known by its number.
            number = int(found[1]) if (found := re.search(r"os error (\d+)", str(error))) else errno.EIO
            raise OSError(number, os.strerror(number), str(path)) from error
        with suppress(PermissionError):  # a disk without permissions
            partial.chmod(mode)


def read_stored(path: Path, prefix: str = "") -> Stored:
    """The arrays whose names start with `prefix`, without it, and the notes.

    Both come from one opening of the file, so they belong together even if it is replaced meanwhile.
    """
    with _opened(path) as (file, notes, checksums):
        names = [name for name in file.offset_keys() if name.startswith(prefix)]
        return {name.removeprefix(prefix): _checked(file, name, checksums, path) for name in names}, notes


def read_arrays(path: Path, prefix: str = "") -> Arrays:
    return read_stored(path, prefix)[0]


def read_notes(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, notes, _):
        return notes


def with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def is_whole(path: Path) -> bool:
    """Whether a safetensors file exists and still holds what was written."""
    try:
        status = path.stat()
        _verify(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except (Damaged, FileNotFoundError):
        return False
    return True


def claim_folder(folder: Path, kind: str, private: bool = True) -> None:
    """Make `folder` ours to write a `kind` into, unless it holds anything that we did not put there.

    Only a new claim closes the folder to other users, so one that its owner has since shared stays shared.
    """
    marker = folder / f".clusternet-{kind}"
    if marker.exists():
        return
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and was not made as a clusternet {kind} folder. Choose a new --out.")
    folder.mkdir(parents=True, exist_ok=True)
    if private:
        with suppress(PermissionError):  # somebody else's folder, or a disk without permissions
            folder.chmod(OWNER_ONLY_FOLDER)
    marker.touch()


def fingerprint(value: Any) -> str:
    """A short, stable name for any JSON value."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


@lru_cache(maxsize=4096)
def _verify(path: Path, state: tuple[int, ...]) -> None:
    """Once for each state of the file, since a sweep asks about the same large cache for every trial."""
    with _opened(path) as (file, _, checksums):
        for name in checksums or ():
            _checked(file, name, checksums, path)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any], dict[str, str] | None]]:
    """The file, its notes, and its arrays' checksums if its format has them."""
    try:
        with safetensors.safe_open(path, "np", backend="pread") as file:
            header = file.metadata() or {}
            notes, checksums = json.loads(header["notes"]), None
            if "seal" in header or notes["format"] == FIRST_WITH_CHECKSUMS:
                checksums = json.loads(header["checksums"])
                if header["seal"] != fingerprint([header["notes"], checksums]) or set(checksums) != set(file.keys()):
                    raise Damaged(f"{path} is damaged: its header has changed since it was written.")
            yield file, _versioned(notes, path), checksums
    except (safetensors.SafetensorError, FileNotFoundError, KeyError, json.JSONDecodeError) as error:
        raise Damaged(f"{path} is missing or damaged ({error}).") from error


def _checked(file: Any, name: str, checksums: Mapping[str, str] | None, path: Path) -> np.ndarray:
    array = file.get_tensor(name)
    if checksums is not None and _checksum(array) != checksums[name]:
        raise Damaged(f"{path} is damaged: its numbers have changed since it was written.")
    return array


def _checksum(array: np.ndarray) -> str:
    digest = xxhash.xxh3_64(f"{array.dtype} {array.shape}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _versioned(document: Any, path: Path) -> dict[str, Any]:
    version = document.pop("format", None) if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by clusternet.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this clusternet reads up to {FORMAT_VERSION}. "
            "Upgrade to a newer release, from where you got this one."
        )
    return document


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """None is an empty cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
    text = buffer.getvalue()
    # Excel takes UTF-8 for a local code page unless it starts with a byte-order mark.
    return text if text.isascii() else f"\N{ZERO WIDTH NO-BREAK SPACE}{text}"


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_bytes(path, table_text(header, rows).encode(errors="backslashreplace"))


def inert(cell: object) -> object:
    """Spreadsheets run text that starts like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def safe_file_name(name: str, taken: set[str]) -> str:
    """A readable file name without suffix that is harmless on any system and not yet in `taken`, which it joins."""
    letters = (c if unicodedata.category(c)[0] in "LMN" or c in "+-." else "_" for c in name)
    stem = unicodedata.normalize("NFC", "".join(letters)).encode()[:NAME_BYTES].decode(errors="ignore")
    stem = stem.lstrip("+-.").rstrip(".") or "_"
    stem = f"_{stem}" if _WINDOWS_DEVICES.match(stem) else stem
    unique, number = stem, 1
    while unique.casefold() in taken:  # most laptops' file systems ignore case
        number += 1
        unique = f"{stem}~{number}"
    taken.add(unique.casefold())
    return unique

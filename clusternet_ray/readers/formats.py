"""Recognises a file by its content and hands it to its reader: one of ours, or a plug-in's."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from clusternet_ray.errors import InputError
from clusternet_ray.plugins import Registry
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table

START_BYTES = 1024
_HDF5 = b"\x89HDF\r\n\x1a\n"
_PACKED_TABLE = re.compile(r"(?<=.)\.[a-z]\w{1,6}\.(gz|bz2|xz|zip)$", re.IGNORECASE)
PROSE_NAME = re.compile(r"(readme|licen[cs]e|notes?)([-_ .].*)?|.*[-_](protocol|metadata)\.txt", re.IGNORECASE)
_STREAMS = re.compile(rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ")
_BY_NAME = {
    re.compile(pattern, re.IGNORECASE): reason
    for pattern, reason in {
        r"(\.|~\$).*|thumbs\.db|.*\.lnk": "is a hidden or system file",
        r".*(~|\.bak)": "is a backup, by its name",
        r".*\.(ya?ml|json|xml|toml|ini|cfg|log|roi)": "is a side file, by its extension",
        r".*\.(geojson|locb|nimb?|desc)|.*_seg\.npy|.*_cp_outlines\.txt": "is a side file, by its extension",
        r".*\.(md|rst|html?|pdf|docx?|pptx?|rtf|py|ipynb|m|r|sh|ijm)": "is a document or script, by its extension",
        r".*\.(png|jpe?g|gif|bmp|svg|tiff?|raw|nd2|czi|avi|mp4)": "is an image or movie, by its extension",
    }.items()
}


@dataclass(frozen=True)
class Reader:
    """A file format. docs/plugins.md has an example."""

    recognises: Callable[[Path, bytes], bool]  # from a file's path and its first START_BYTES
    read: Callable[[Path, ReadOptions], AbstractContextManager[Table]]
    label: Callable[[Path], str | None] = lambda path: None  # the class that the file itself names


def _is_hdf5(start: bytes) -> bool:
    return start.startswith(_HDF5) or start.startswith(_HDF5, 512)  # MATLAB puts 512 bytes before it


def _is_zip(path: Path, start: bytes) -> bool:
    """But no workbook, which is a zip archive too."""
    if not start.startswith(b"PK") or start[2:4] not in (b"\x03\x04", b"\x05\x06"):
        return False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return not any(name in ("mimetype", "content.xml") or name.startswith("xl/") for name in archive.namelist())
    return path.suffix.lower() not in (".xlsx", ".xlsm", ".ods")


def _is_hdf5_with(member: str, path: Path, start: bytes) -> bool:
    if not _is_hdf5(start):
        return False
    import h5py  # slow to import

    with h5py.File(path, "r", locking=False) as file:
        return member in file


def _opens_with(words: bytes, start: bytes) -> bool:
    return words in start[:64].replace(b"\0", b"").lower()  # UTF-16 too


def _lazy(module: str, function: str) -> Callable[..., Any]:
    """Polars, h5py, SciPy and Arrow each take a tenth of a second to import, and a dataset needs only one."""
    imported = cache(lambda: import_module(f"clusternet_ray.readers.{module}"))
    return lambda *arguments: getattr(imported(), function)(*arguments)


# In the order in which they are tried. Plug-ins come between the two groups.
_SPECIFIC = {
    "parquet": Reader(lambda _, start: start.startswith(b"PAR1"), _lazy("parquet", "read"), _lazy("parquet", "label")),
    "picasso": Reader(
        lambda path, start: start.startswith(_HDF5) and _is_hdf5_with("locs", path, start),
        _lazy("hdf5", "read_picasso"),
    ),
    "smap": Reader(lambda path, start: _is_hdf5_with("saveloc", path, start), _lazy("hdf5", "read_smap")),
    "decode": Reader(lambda path, start: _is_hdf5_with("data/xyz", path, start), _lazy("hdf5", "read_decode")),
    "decode_csv": Reader(lambda _, start: _opens_with(b"# decode emitterset", start), _lazy("text", "read_decode")),
    "rapidstorm": Reader(lambda _, start: _opens_with(b"<localizations", start), _lazy("text", "read_rapidstorm")),
}
_GENERAL = {
    "smlm": Reader(
        lambda path, start: _is_zip(path, start) and _lazy("archives", "is_smlm")(path), _lazy("archives", "read_smlm")
    ),
    "archive": Reader(
        lambda path, start: _is_zip(path, start) or bool(_STREAMS.match(start)), _lazy("archives", "read")
    ),
    "numpy": Reader(lambda _, start: start.startswith(b"\x93NUMPY"), _lazy("arrays", "read_npy")),
    "hdf5": Reader(lambda _, start: _is_hdf5(start) and not start.startswith(b"MATLAB"), _lazy("hdf5", "read")),
    "matlab": Reader(lambda _, start: start.startswith(b"MATLAB"), _lazy("matlab", "read"), _lazy("matlab", "label")),
    "text": Reader(lambda _, start: True, _lazy("text", "read")),
}
READERS: Registry[Reader] = Registry("reader", _SPECIFIC | _GENERAL, Reader)


def stem_of(path: Path) -> str:
    """A file's name without its extension, of which a compressed table has two."""
    return _PACKED_TABLE.sub("", path.name) if _PACKED_TABLE.search(path.name) else path.stem


def format_of(path: Path) -> str:
    """The name in READERS of the first that recognises the file."""
    start = _start_of(path)
    return _own_format(_SPECIFIC, path, start) or _plugin_format(path, start) or _own_format(_GENERAL, path, start)


def reason_by_name(path: Path) -> str | None:
    reason = next((reason for pattern, reason in _BY_NAME.items() if pattern.fullmatch(path.name)), None)
    if reason and reason.endswith("by its extension") and _is_for_plugin(path):
        return None
    return reason


def _is_for_plugin(path: Path) -> bool:
    """Whether a plug-in reads this file, whatever its extension suggests."""
    return bool(READERS.plugins) and path.is_file() and bool(_plugin_format(path, _start_of(path)))


@contextmanager
def open_table(path: Path, options: ReadOptions) -> Iterator[Table]:
    name = format_of(path)
    try:
        with READERS[name].read(path, options) as table:
            yield table
    except Exception as error:
        if name in READERS.built_in or isinstance(error, InputError | MemoryError):
            raise
        raise _plugin_failure(name, error) from error


def _start_of(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(START_BYTES)


def _own_format(readers: dict[str, Reader], path: Path, start: bytes) -> str:
    return next((name for name, reader in readers.items() if reader.recognises(path, start)), "")


def _plugin_format(path: Path, start: bytes) -> str:
    for name in READERS.plugins:
        try:
            reader = READERS[name]
        except InputError as error:
            raise InputError(f"cannot be read. {error}") from error
        try:
            if reader.recognises(path, start):
                return name
        except Exception as error:
            raise _plugin_failure(name, error) from error
    return ""


def _plugin_failure(name: str, error: Exception) -> InputError:
    return InputError(f"makes the reader plug-in {name!r} fail ({error!r}). Check the file, or tell its author.")

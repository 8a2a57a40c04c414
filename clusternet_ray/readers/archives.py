"""Compressed tables, which are unpacked into a private folder, and ShareLoc's .smlm, which is a zip archive."""

import bz2
import gzip
import json
import lzma
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed
from clusternet_ray.readers.columns import Dialect, parse_header, parse_unit
from clusternet_ray.readers.formats import PROSE_NAME, format_of, open_table, reason_by_name
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Categories, Columns, Table, array_loader, check_size

MAX_UNPACKED_BYTES = 30_000_000_000
MAX_COMPRESSION = 100  # tables of measurements shrink about tenfold
SMALL_BYTES = 50_000_000
MAX_MEMBERS = 10_000
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_BLOCK_BYTES = 1 << 22
_MANIFEST = "manifest.json"


def unpacking_limit(path: Path) -> int:
    return min(MAX_UNPACKED_BYTES, max(SMALL_BYTES, MAX_COMPRESSION * path.stat().st_size))


def _too_large(path: Path) -> InputError:
    return InputError(
        f"unpacks to more than {unpacking_limit(path) / 1e6:,.0f} MB, which is the limit for an archive of its size. "
        "If you trust it, unpack it yourself."
    )


@contextmanager
def open_zip(path: Path) -> Iterator[tuple[zipfile.ZipFile, list[zipfile.ZipInfo]]]:
    """The archive and its files. `zipfile` gives no more of a file than the size that is checked here."""
    with zipfile.ZipFile(path) as archive:
        files = [
            member
            for member in archive.infolist()
            if not member.is_dir()
            and not any(part.startswith(("._", "__MACOSX")) for part in member.filename.split("/"))
        ]
        if sum(member.file_size for member in files) > unpacking_limit(path):
            raise _too_large(path)
        if any(member.flag_bits & 1 for member in files):
            raise InputError("is protected by a password. Unpack it first.")
        yield archive, files


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with TemporaryDirectory(prefix="clusternet-") as scratch:
        with path.open("rb") as file:
            opener = _OPENERS.get(file.read(2))
        unpacked = _unpack_stream(path, opener, Path(scratch)) if opener else _unpack_zip(path, Path(scratch))
        if format_of(unpacked) in ("archive", "smlm"):
            raise InputError("holds another archive. Unpack it first.")
        with open_table(unpacked, options) as table:
            yield table


def _unpack_stream(path: Path, opener: Any, folder: Path) -> Path:
    unpacked, limit = folder / (path.stem or "table"), unpacking_limit(path)
    with opener(path) as packed, unpacked.open("wb") as file:
        while block := packed.read(_BLOCK_BYTES):
            if file.tell() + len(block) > limit:
                raise _too_large(path)
            file.write(block)
    side_file = path.with_name(unpacked.name).with_suffix(".yaml")  # Picasso's
    if side_file.is_file() and side_file.name != unpacked.name:
        shutil.copyfile(side_file, folder / side_file.name)
    return unpacked


def _unpack_zip(path: Path, folder: Path) -> Path:
    with open_zip(path) as (archive, files):
        names = [PurePosixPath(member.filename.replace("\\", "/")).name for member in files]
        if names and all(name.lower().endswith(".roi") for name in names):
            raise InputError("holds ImageJ outlines, not localizations. Give the field's localizations as DATA.")
        tables = [name for name in names if not reason_by_name(Path(name))]
        tables = [name for name in tables if not PROSE_NAME.fullmatch(name)] or tables
        if len(tables) > 1 and path.suffix.lower() == ".npz":
            raise InputError("holds several NumPy arrays. Save the localizations as one array, or as a CSV table.")
        if len(tables) != 1 or len(files) > MAX_MEMBERS:
            found = f"the files {listed(tables, 3)}" if tables else "no table of localizations"
            raise InputError(f"is an archive that holds {found}. Unpack it, and give its folder as DATA.")
        for member, name in zip(files, names, strict=True):
            if name == tables[0] or name == f"{Path(tables[0]).stem}.yaml":
                with archive.open(member) as packed, (folder / name).open("wb") as file:
                    shutil.copyfileobj(packed, file, _BLOCK_BYTES)
    return folder / tables[0]


def is_smlm(path: Path) -> bool:
    """One whose tables are text is read like any other archive."""
    with open_zip(path) as (archive, files):
        if _MANIFEST not in (member.filename for member in files):
            return False
        return b'"binary"' in archive.read(_MANIFEST)


@contextmanager
def read_smlm(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Each of its tables is a channel or a tile, of packed rows whose columns the manifest lists."""
    with open_zip(path) as (archive, _):
        try:
            manifest = json.loads(archive.read(_MANIFEST))
            entries = [entry for entry in manifest["files"] if entry["type"] == "table"]
            tables = [_smlm_columns(archive, entry, manifest["formats"][entry["format"]]) for entry in entries]
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise InputError(f"has a damaged {_MANIFEST} ({error!r}). Export it again from ShareLoc.") from error
    if not tables:
        raise InputError("holds only images. Give a .smlm file that has a table of localizations.")
    sizes = [len(next(iter(table.values()), ())) for table in tables]
    check_size(sum(sizes))
    headers = [header for header in tables[0] if all(header in table for table in tables)]
    load_stored = array_loader(lambda header: np.concatenate([table[header] for table in tables]))
    channels = [str(entry.get("channel", "")) for entry in entries]
    by_table = len(set(channels)) > 1
    if by_table:
        headers = [header for header in headers if parse_header(header)[0] != "channel"] + ["channel"]

    def load(numbers: Sequence[str], names: Sequence[str]) -> Columns:
        as_numbers, as_names = load_stored(numbers, [name for name in names if not by_table or name != "channel"])
        if by_table:
            as_names["channel"] = Categories.of(channels, np.repeat(np.arange(len(sizes)), sizes))
        return as_numbers, as_names

    yield Table("ShareLoc", tuple(headers), load, Dialect("ShareLoc", unit="nm"))


def _smlm_columns(archive: zipfile.ZipFile, entry: Mapping[str, Any], form: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if form["mode"] != "binary":
        raise InputError("mixes binary tables with text. Unpack it, and give the text files as DATA.")
    headers = [str(header) for header in form["headers"]]
    kinds = [np.dtype(str(kind)).newbyteorder("<") for kind in form["dtype"]]
    counts = [int(np.prod(np.array(shape, dtype=int))) for shape in form["shape"]]
    fields = list(zip(headers, kinds, counts, strict=True))
    row_bytes, rows = sum(kind.itemsize * count for _, kind, count in fields), int(entry["rows"])
    name = str(entry["name"]).removeprefix("./")
    if any(kind.kind not in "iuf" or count < 1 for _, kind, count in fields) or not fields:
        raise InputError(f"has a {_MANIFEST} with columns that are not numbers. Export it again from ShareLoc.")
    if archive.getinfo(name).file_size != rows * row_bytes:
        raise InputError(f"has a table {name[:60]!r} of another size than its {_MANIFEST} says. Export it again.")
    check_size(rows)
    table = np.frombuffer(archive.read(name), [(header, kind, (count,)) for header, kind, count in fields])
    units, offsets = dict(zip(headers, form.get("units") or (), strict=False)), entry.get("offset") or {}
    columns = {}
    for header, _, count in fields:
        unit = str(units.get(header, ""))
        if header.lower() in ("x", "y", "z") and unit not in ("", "1") and not parse_unit(unit):
            raise InputError(f"has {header} in {unit[:20]!r}, which is no unit that clusternet knows. Export it in nm.")
        if count == 1:
            values, offset = table[header][:, 0], float(offsets.get(header, 0))
            with_unit = f"{header} [{unit}]" if parse_unit(unit) and not parse_header(header)[1] else header
            columns[with_unit] = values.astype(np.float64) + offset if offset else values
    return columns

"""Parquet tables, with the metadata that locpix and `write_samples` write."""

import ast
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import dialect_of, parse_unit
from clusternet_ray.readers.frames import arrow_columns
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Categories, Columns, Table, category_name, check_size
from clusternet_ray.samples import History


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with _opened(path) as file:
        footer = file.metadata
        check_size(footer.num_rows)
        metadata = footer.metadata or {}
        headers = tuple(".".join(parts) for parts in file.column_paths)
        dialect = dialect_of(headers)
        if b"unit" in metadata:
            dialect = replace(dialect, unit=parse_unit(metadata[b"unit"].decode()))

        written = json.loads(metadata.get(b"clusternet", b"{}"))
        channel_names = tuple(written.get("channel_names", ()))
        cut_from = tuple(written.get("cut_from") or ()) or None

        def load(numbers: Sequence[str], names: Sequence[str]) -> Columns:
            wanted = sorted({headers.index(header) for header in (*numbers, *names)})
            content = file.read_all(wanted, use_threads=False)
            as_numbers, as_names = arrow_columns(content, numbers, names)
            if channel_names and "channel" in names:
                as_names["channel"] = _as_declared(content["channel"], channel_names)
            return as_numbers, as_names

        history = None
        if written:
            history = History(
                written["options"], written["localizations"], cut_from, imaging=written.get("imaging", {})
            )
        yield Table(
            dialect.name or ("locpix parquet" if b"gt_label_map" in metadata else "parquet"),
            headers,
            load,
            dialect,
            channel_labels=_channel_labels(metadata.get(b"channel_label", b"None")),
            simulated=metadata.get(b"simulated", b"").lower() == b"true",
            history=history,
            channel_names=channel_names,
            outline=bytes.fromhex(written.get("outline", "")) or None,
            file_scale=tuple(written.get("file_scale", (1.0, 1.0, 1.0))),
        )


def _as_declared(column: pa.ChunkedArray, names: tuple[str, ...]) -> Categories:
    import pyarrow.compute as pc  # slow to import

    codes = pc.index_in(column, pa.array(names, column.type))
    if codes.null_count:
        raise InputError("has channels that its metadata does not list. Write it again with write_samples.")
    return Categories(list(names), arrow_columns(pa.table({"codes": codes}), ["codes"], [])[0]["codes"])


def label(path: Path) -> str | None:
    with _opened(path) as file:
        metadata = file.metadata.metadata or {}
    stated = metadata.get(b"gt_label", b"").decode().strip()
    names = _label_names(metadata.get(b"gt_label_map", b"null"))
    if stated in ("", "None", "null"):
        return None
    return names.get(stated) or names.get(category_name(stated)) or stated


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetReader]:
    # ParquetFile's set-up takes longer than reading a small file does.
    with pa.OSFile(os.fsencode(path)) as stream:
        file = pq.ParquetReader()
        file.open(stream, pre_buffer=False)  # which would hand every read to another thread
        yield file


@lru_cache(maxsize=64)
def _label_names(text: bytes) -> Mapping[str, str]:
    try:
        return {number: str(name) for number, name in dict(json.loads(text) or {}).items()}
    except (ValueError, TypeError) as error:
        raise InputError("has a gt_label_map that is not a JSON object. Give its label in a manifest.") from error


@lru_cache(maxsize=64)
def _channel_labels(text: bytes) -> Mapping[str, str]:
    """The names that tell channels apart: locpix calls every unused one 'unk'."""
    try:
        literal = ast.literal_eval(text.decode())
    except ValueError, SyntaxError:
        return {}
    if isinstance(literal, list):
        literal = dict(enumerate(literal))
    if not isinstance(literal, dict):
        return {}
    labels = {category_name(number): category_name(name) for number, name in literal.items()}
    uses = Counter(labels.values())
    return {number: name for number, name in labels.items() if name and uses[name] == 1}

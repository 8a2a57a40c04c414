"""Manifests: tables that list files with their label, group and split."""

import csv
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from clusternet_ray.errors import InputError
from clusternet_ray.phrases import listed
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.sources.grouping import GROUP_UNITS, grouping_doubt, spellings_of
from clusternet_ray.readers.sources.source import Source
from clusternet_ray.readers.tables.delimited import Header, Text, open_text, split_cells
from clusternet_ray.readers.tables.selection import has_coordinates
from clusternet_ray.readers.tables.vocabulary import column_named
from clusternet_ray.storage import local_path
from clusternet_ray.tables import inert

_COLUMNS = {
    "file": ("file", "files", "filename", "filepath", "path"),
    "label": ("label", "labels", "class"),
    "group": spellings_of(GROUP_UNITS),
    "split": ("split", "splits"),
    "as_written": ("as_written",),  # JSON from `write_samples`, for what the other cells cannot hold exactly
}
_NOT_RESERVED = ("", "train", "training", "val", "validation", "cv")


def manifest_header(text: Text) -> Header | None:
    """None for any other table, such as localizations that name their file in a column."""
    if text.first_numbers() is not None:
        return None
    header = text.find_header(lambda names: "file" in _places(names))
    return header if header and header.separator != " " and not has_coordinates(header.names, ReadOptions()) else None


def read_manifest(path: Path) -> tuple[list[Source], list[str]]:
    """The listed files, still without names, and the problems."""
    with open_text(path, sample_bytes=path.stat().st_size) as text:  # the only accent can be in the last row
        header = manifest_header(text)
        if header is None:
            found = listed(text.likely_header().names)
            raise InputError(f"has no column 'file'. Its columns are {found}. Name them 'file' and 'label'.")
        rows = list(_rows(text, header))

    places, locator = _places(header.names), _Locator(path.parent)
    doubt = grouping_doubt(header.names, [cells for _, cells in rows], places)
    sources, problems, lines = [], [], dict[Path, int]()
    for line, cells in rows:
        row = {column: _as_typed(cells[place]) if place < len(cells) else "" for column, place in places.items()}
        file, split = locator.find(row["file"]), row.get("split", "").casefold()
        if any(cells[len(header.names) :]):
            problem = f"has more values than there are columns. Put quotes around names with {header.separator!r}."
        elif not row["file"]:
            problem = "names no file. Fill it in, or remove the row."
        elif file is None and (refusal := _refusal_of_url(row["file"])):
            problem = refusal
        elif file is None:
            problem = f"lists {row['file']!r}, which is not a file. Paths are relative to {path.parent}."
        elif file in lines:
            problem = f"lists {row['file']!r} again, after line {lines[file]}. Remove one of the two."
        elif split not in ("reserved", *_NOT_RESERVED):
            problem = f"has the split {row['split']!r}. Write 'reserved' for the final test set, or leave it empty."
        else:
            lines[file] = line
            exact = json.loads(row.get("as_written") or "{}")
            label, group = row.get("label") or exact.get("label"), row.get("group") or exact.get("group")
            own_doubt = doubt or (exact.get("doubt") if group == exact.get("doubted_group") else None)
            sources.append(Source(file, exact.get("name", ""), label, group, split == "reserved", doubt=own_doubt))
            continue
        problems.append(f"{path}, line {line}, {problem}")

    if not rows:
        problems.append(f"{path} lists no files. Add a row for each.")
    if "as_written" in places:  # nobody typed it, so it has no slips
        return sources, problems

    # These would divide a patient, so they also stay with the samples that `read_dataset` hands on.
    slips: dict[str | None, str] = {}
    ungrouped = [lines[source.path] for source in sources if source.group is None]
    if 0 < len(ungrouped) < len(sources):
        more = f" and {len(ungrouped) - 1:,} more" if len(ungrouped) > 1 else ""
        slips[None] = f"{path} gives no group on line {ungrouped[0]}{more}. Give every file a group, or none."
        problems.append(slips[None])
    for column in ("label", "group"):
        for spellings in _look_alikes([getattr(source, column) for source in sources], column == "group"):
            problems.append(
                f"{path} has the {column}s {listed(spellings)}, which look like one name. "
                "Spell them alike, or give them distinct names."
            )
            if column == "group":
                slips |= dict.fromkeys(spellings[1:], problems[-1])
    return [source._replace(doubt=source.doubt or slips.get(source.group)) for source in sources], problems


def _refusal_of_url(written: str) -> str | None:
    try:
        local_path(written, "has a file that")
    except InputError as error:
        return str(error)
    return None


def _places(names: tuple[str, ...]) -> dict[str, int]:
    found = {
        column: next(filter(None, (column_named(spelling, names) for spelling in spellings)), None)
        for column, spellings in _COLUMNS.items()
    }
    return {column: names.index(name) for column, name in found.items() if name}


def _rows(text: Text, header: Header) -> Iterator[tuple[int, Sequence[str]]]:
    lines = chain(text.head[header.first_row :], text.rest)
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    for row in rows:
        cells = tuple(cell.strip() for cell in row)
        if len(cells) == 1 < len(header.names):  # saved as one quoted field
            cells = split_cells(cells[0], header.separator)
        is_comment = cells and cells[0].startswith("# ") and not any(cells[1:])
        if any(cells) and not is_comment and cells != header.names:
            yield header.first_row + rows.line_num, cells


def _as_typed(cell: str) -> str:
    """Without the apostrophe that keeps our own tables' text from running as a formula."""
    return unicodedata.normalize("NFC", cell[1:] if cell[1:] and inert(cell[1:]) == cell else cell)


def _look_alikes(names: Sequence[str | None], pads_numbers: bool) -> list[list[str]]:
    """Names that differ only in case, spacing, accents or, if `pads_numbers`, the zeros in P01."""
    spellings = defaultdict(list)
    for name in filter(None, dict.fromkeys(names)):
        bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).casefold().rstrip(".")
        spellings[" ".join((re.sub(r"(?<=[^\d.])0+(?=\d)", "", bare) if pads_numbers else bare).split())].append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


class _Locator:
    """Finds a path as Windows and macOS would: with either slash, in any letter case."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._entries = cache(_entries_by_folded_name)

    def find(self, written: str) -> Path | None:
        path = Path(os.path.normpath(self._folder / written.replace("\\", "/")))
        if path.is_file():
            return path
        found = Path(path.anchor)
        for part in path.parts[1:]:
            matches = [part] if (found / part).exists() else self._entries(found).get(_folded(part), [])
            if len(matches) != 1:
                return None
            found /= matches[0]
        return found if found.is_file() else None


def _entries_by_folded_name(folder: Path) -> dict[str, list[str]]:
    entries = defaultdict(list)
    for entry in folder.iterdir() if folder.is_dir() else ():
        entries[_folded(entry.name)].append(entry.name)
    return entries


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()

"""Manifests: tables that list files with their label, group, batch, split, outlines and channel."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed
from clusternet_ray.readers.columns import column_named, has_coordinates
from clusternet_ray.readers.groups import GROUP_UNITS, grouping_doubt, spellings_of
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.text import (
    Header,
    Text,
    open_text,
    parse_rows,
    split_cells,
    strictly_quoted,
    without_trailing_blanks,
)
from clusternet_ray.samples import Source, look_alikes
from clusternet_ray.storage import inert, local_path

_COLUMNS = {
    "file": ("file", "files", "filename", "filepath", "path"),
    "label": ("label", "labels", "class"),
    "group": spellings_of(GROUP_UNITS),
    "batch": (*spellings_of(("batch",)), "batches", "day", "date", "imagingday", "imagingdate", "acquisitiondate"),
    "split": ("split", "splits"),
    "outlines": ("outlines", "outline"),
    "sample": ("sample", "sampleid", "samplename"),
    "channel": ("channel", "colour", "color"),
    "as_written": ("as_written",),  # JSON from `write_samples`, for what the other cells cannot hold exactly
}
_OF_A_SAMPLE = {
    "label": "label",
    "group": "group",
    "batch": "batch",
    "outlines": "file of outlines",
}
_TIME_OF_DAY = re.compile(r"(?<=\d)[ T]\d\d?:\d\d.*")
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
    doubt = doubt or _colour_doubt(header.names, [cells for _, cells in rows], places)
    sources, problems, lines = [], [], dict[Path, int]()
    for line, cells in rows:
        row = {column: _as_typed(cells[place]) if place < len(cells) else "" for column, place in places.items()}
        file, split = locator.find(row["file"]), row.get("split", "").casefold()
        outlines = locator.find(row["outlines"]) if row.get("outlines") else None
        if any(cells[len(header.names) :]):
            problem = f"has more values than there are columns. Put quotes around names with {header.separator!r}."
        elif not row["file"]:
            problem = "names no file. Fill it in, or remove the row."
        elif file is None:
            problem = _not_found(row["file"], path.parent)
        elif row.get("outlines") and outlines is None:
            problem = _not_found(row["outlines"], path.parent)
        elif "sample" in row and not (row["sample"] and row["channel"]):
            problem = "lacks its sample or its channel. With both columns, each row needs both."
        elif file in lines:
            problem = f"lists {row['file']!r} again, after line {lines[file]}. Remove one of the two."
        elif split not in ("reserved", *_NOT_RESERVED):
            problem = f"has the split {row['split']!r}. Write 'reserved' for the final test set, or leave it empty."
        else:
            lines[file] = line
            exact = json.loads(row.get("as_written") or "{}")
            label, group = row.get("label") or exact.get("label"), row.get("group") or exact.get("group")
            own_doubt = doubt or (exact.get("doubt") if group == exact.get("doubted_group") else None)
            batch = exact.get("batch") or _TIME_OF_DAY.sub("", row.get("batch", "")) or None
            name = exact.get("name", "")
            source = Source(file, name, label, group, split == "reserved", doubt=own_doubt, batch=batch)
            colours = ((row["channel"], file),) if "sample" in row else ()
            sources.append(source._replace(colours=colours, stem=row.get("sample"), outlines=outlines))
            continue
        problems.append(f"{path}, line {line}, {problem}")

    if not rows:
        problems.append(f"{path} lists no files. Add a row for each.")
    if "as_written" in places:  # nobody typed it, so it has no slips
        return sources, problems

    if "sample" in places:
        sources, conflicts = _joined(sources, lines)
        problems += [f"{path}{conflict}" for conflict in conflicts]

    # These would divide a patient, so they also stay with the samples that `read_dataset` hands on.
    slips: dict[str | None, str] = {}
    ungrouped = [lines[source.path] for source in sources if source.group is None]
    if 0 < len(ungrouped) < len(sources):
        more = f" and {len(ungrouped) - 1:,} more" if len(ungrouped) > 1 else ""
        slips[None] = f"{path} gives no group on line {ungrouped[0]}{more}. Give every file a group, or none."
        problems.append(slips[None])
    for column, plural in (("label", "labels"), ("group", "groups"), ("batch", "batches")):
        for spellings in look_alikes([getattr(source, column) for source in sources], column != "label"):
            problems.append(
                f"{path} has the {plural} {listed(spellings)}, which look like one name. "
                "Spell them alike, or give them distinct names."
            )
            if column == "group":
                slips |= dict.fromkeys(spellings[1:], problems[-1])
    return [source._replace(doubt=source.doubt or slips.get(source.group)) for source in sources], problems


def _colour_doubt(names: tuple[str, ...], rows: Sequence[Sequence[str]], places: dict[str, int]) -> str | None:
    """For a column of channels without one of samples, where the files' names differ only by their channel."""
    column = column_named("channel", names)
    if not column or places.keys() & {"sample", "group"}:
        return None
    place, file = names.index(column), places["file"]
    filled = [row for row in rows if len(row) > max(place, file) and row[place]]
    if len({row[file].casefold().replace(row[place].casefold(), "") for row in filled}) == len(filled):
        return None
    return (
        f"The manifest has a column {column!r}, and its files seem to be the colours of cells. Add a column 'sample' "
        "that names each file's cell, or pass --independent if they really are separate samples."
    )


def _joined(files: Sequence[Source], lines: dict[Path, int]) -> tuple[list[Source], list[str]]:
    """One source for each sample, and the problems as what follows the manifest's name."""
    samples: dict[str | None, Source] = {}
    problems = [
        f" has the {plural} {listed(spellings)}, which look like one name. Spell them alike, or give distinct names."
        for plural, names in (
            ("samples", [own.stem for own in files]),
            ("channels", [own.colours[0][0] for own in files]),
        )
        for spellings in look_alikes(names, pads_numbers=False)
    ]
    for file in files:
        first = samples.setdefault(file.stem, file)
        if first is file:
            continue
        [(channel, _)] = file.colours
        start = f", line {lines[file.path]}, gives the sample {file.stem!r}"
        # What one of a sample's rows says is enough, so the others may be left empty.
        given = {name: {getattr(first, name), getattr(file, name)} - {None} for name in _OF_A_SAMPLE}
        differing = [_OF_A_SAMPLE[name] for name, values in given.items() if len(values) > 1]
        if channel in dict(first.colours):
            problems.append(f"{start} a second file for the channel {channel!r}. Give each sample a name of its own.")
        elif differing:
            problems.append(f"{start} another {differing[0]} than line {lines[first.path]}. Make the two agree.")
        else:
            agreed = {name: values.pop() for name, values in given.items() if values}
            samples[file.stem] = first._replace(
                colours=first.colours + file.colours, reserved=first.reserved or file.reserved, **agreed
            )
    return list(samples.values()), problems


def _not_found(written: str, folder: Path) -> str:
    try:
        local_path(written, "has a file that")
    except InputError as error:
        return str(error)
    return f"lists {written!r}, which is not a file. Paths are relative to {folder}."


def _places(names: tuple[str, ...]) -> dict[str, int]:
    places = {}
    for column, spellings in _COLUMNS.items():
        for spelling in spellings:
            name = column_named(spelling, names)
            if name:
                places[column] = names.index(name)
                break
    if not places.keys() >= {"sample", "channel"}:  # alone, either could mean something else
        places = {column: place for column, place in places.items() if column not in ("sample", "channel")}
    return places


def _rows(text: Text, header: Header) -> Iterator[tuple[int, Sequence[str]]]:
    """Each row that is filled in, with the number of its last line."""
    content = "".join(text.head[header.first_row :]) + text.rest.read()
    lines, separator = content.split("\n"), header.separator
    width = 2 * len(header.names)  # with room for surplus values, which are reported
    lines_read = 0
    for row in parse_rows(strictly_quoted(content, separator), separator, width).iter_rows():
        first_line = lines[lines_read]
        lines_read += 1 + "".join(row).count("\n")
        cells = without_trailing_blanks(tuple(map(str.strip, row)))
        if len(cells) == len(split_cells(first_line, separator)) == 1 < len(header.names):  # saved as one quoted field
            cells = without_trailing_blanks(split_cells(cells[0], separator))
        is_comment = len(cells) == 1 and cells[0].startswith("# ")
        if cells and not is_comment and cells != without_trailing_blanks(header.names):
            yield header.first_row + lines_read, cells


def _as_typed(cell: str) -> str:
    """Without the apostrophe that keeps our own tables' text from running as a formula."""
    if inert(cell[1:]) == cell:
        cell = cell[1:]
    return unicodedata.normalize("NFC", cell)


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

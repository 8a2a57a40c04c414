"""Tables as text or spreadsheets: ThunderSTORM, ONI, Elyra, N-STORM, rapidSTORM, DECODE and anyone's x and y.

We find the separator and the header in the first lines. Polars parses the rows below it, in blocks, so that memory
holds only the columns in use.
"""

import io
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO
from xml.etree import ElementTree

import numpy as np
import polars as pl
from bs4 import UnicodeDammit

from clusternet_ray.errors import InputError
from clusternet_ray.messages import counted
from clusternet_ray.readers.columns import RAPIDSTORM, dialect_of, has_coordinates, parse_unit
from clusternet_ray.readers.foreign import foreign_format
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Categories, Columns, Table, check_size, decode_table
from clusternet_ray.readers.workbook import first_table

SEPARATORS = ("\t", ";", ",", "|", " ")
NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?")

_NUMBERS = re.compile(r'[-+.\s"]*\d[-+.\deE]*[\s,;|"]+[-+.]*\d[-+.\deE\s,;|"]*')
_EMPTY_OR_COMMENT = re.compile(r'[\s,;|"\x1a]*$|\s*#+(\s|$)')  # "#3" and "#N/A" are values
_HEAD_CHARACTERS = 1 << 15
_TITLE_LINES = 100
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BLOCK_CHARACTERS = 1 << 23
_ROWS_SAMPLED = 200
_TAIL_CHARACTERS = 2000
_FOOTER_LINES = 30
_PADDING = ' \t\xa0"'
_SPREADSHEET_ERRORS = ("#n/a", "#num!", "#div/0!", "#value!")
_MISSING = ["", "-", "na", "n/a", "null", "none", "-1.#ind", "1.#qnan", "-nan(ind)", *_SPREADSHEET_ERRORS]
_SUMMARY_ROW = re.compile(r'\n[ \t,;"]*(grand total|total|sum|mean|average|median)\b.*', re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of empty and binary files, which we report


class Header(NamedTuple):
    names: tuple[str, ...]
    separator: str
    first_row: int  # index of the line on which the rows start


@dataclass(frozen=True)
class Text:
    head: list[str]  # the first lines
    rest: TextIO
    size: int  # roughly, in characters
    notes: list[str] = field(default_factory=list)  # loading adds to them

    def rewind(self) -> None:
        """Let `rest` start after `head` again."""
        self.rest.seek(0)
        _head(self.rest)

    def find_header(self, is_header: Callable[[tuple[str, ...]], bool]) -> Header | None:
        """Of the accepted lines, the one that best fits the row below it: a title can hold the right words too."""

        def is_accepted(header: Header) -> bool:
            try:
                return is_header(header.names)
            except InputError:  # split at its spaces, "X Position" beside "X Width" has two columns X
                return True

        accepted = [self._with_units(header) for header in self._candidates() if is_accepted(header)]
        return max(accepted, key=self._fit, default=None)

    def likely_header(self) -> Header:
        """For a table without a recognised header. Columns without names go by their numbers."""
        candidates = list(self._candidates())
        if candidates:
            return max(candidates, key=self._fit)
        place = self.first_numbers()
        if place is None:
            raise InputError("is empty. Export it again, or remove it.")
        separator = _separators_in(self.head[place])[0]
        width = len(split_cells(self.head[place], separator))
        return Header(tuple(str(column + 1) for column in range(width)), separator, place)

    def first_numbers(self) -> int | None:
        """The first line from which the rows hold only numbers. One alone could be a date in the title."""
        for place, line in enumerate(self.head[:_TITLE_LINES]):
            if _NUMBERS.fullmatch(line) and _NUMBERS.fullmatch(next(filter(is_row, self.head[place + 1 :]), line)):
                return place
        return None

    def _candidates(self) -> Iterator[Header]:
        for place, line in enumerate(self.head[:_TITLE_LINES][: self.first_numbers()]):
            for separator in _separators_in(line):
                names = split_cells(line.lstrip("#% ") if separator == " " else line, separator)
                if not any(names):
                    continue
                yield Header(names, separator, place + 1)
                if not any(names[1:]) and separator in names[0]:  # saved as one quoted field
                    for other in SEPARATORS:
                        yield Header(split_cells(names[0], separator), other, place + 1)

    def _fit(self, header: Header) -> tuple[bool, bool, bool, int]:
        below = split_cells(next(filter(is_row, self.head[header.first_row :]), ""), header.separator)
        names = without_trailing_blanks(header.names)
        same_width = len(without_trailing_blanks(below)) <= len(names) <= len(below)
        has_numbers_below = any(map(NUMBER.fullmatch, below))
        return same_width and len(names) > 1, has_numbers_below, header.separator != " ", len(names)

    def _with_units(self, header: Header) -> Header:
        """Join a row of units to the names above it."""
        below = split_cells("".join(self.head[header.first_row :][:1]), header.separator)
        units = [cell.strip("[]() ") for cell in below]
        if len(units) != len(header.names) or not any(map(parse_unit, units)) or any(map(NUMBER.fullmatch, units)):
            return header
        names = tuple(f"{name} [{unit}]" if unit else name for name, unit in zip(header.names, units, strict=True))
        return Header(names, header.separator, header.first_row + 1)


@contextmanager
def open_text(path: Path, sample_bytes: int = _HEAD_CHARACTERS) -> Iterator[Text]:
    """The encoding is told from the first `sample_bytes`."""
    with path.open("rb") as file:
        start = file.read(sample_bytes) + file.readline(_HEAD_CHARACTERS)
    if start.startswith(_WORKBOOKS):
        content, notes = first_table(path)
        sheet = io.StringIO(content)
        yield Text(_head(sheet), sheet, len(content), list(notes))
        return
    if len(start) % 2:  # a line of UTF-16 ends one byte later
        start += b"\0"
    encoding = UnicodeDammit(start, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    with path.open(encoding=encoding, errors="replace") as stream:
        head = _head(stream)
        if re.search("[\0-\x08]|\n\x1a\n", "".join(head[:2])):  # the second is in HDF5 and PNG
            unknown = "is not in a format that clusternet reads. Export it as a UTF-8 CSV table with x and y."
            raise InputError(foreign_format(path, start) or unknown)
        yield Text(head, stream, path.stat().st_size // (2 if "utf-16" in encoding else 1))


def _head(stream: TextIO) -> list[str]:
    text = stream.read(_HEAD_CHARACTERS) + stream.readline(_HEAD_CHARACTERS)
    return io.StringIO(text.removeprefix("\ufeff")).readlines()


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with open_text(path) as text:
        if re.match(r'\s*(\[\s*)?\{\s*"', "".join(text.head[:3])) and text.first_numbers() is None:
            raise InputError("is JSON. Export the localizations as a CSV table, or from Imspector as .npy.")
        yield text_table(text, _header_of_coordinates(text, options))


@contextmanager
def read_decode(path: Path, options: ReadOptions) -> Iterator[Table]:
    """DECODE gives its unit and pixel as JSON in the third line."""
    with open_text(path) as text:
        try:
            meta = dict(json.loads(text.head[2].lstrip("# ")))
        except (IndexError, ValueError, TypeError) as error:
            raise InputError("has a damaged DECODE header, so its unit is lost. Export it again.") from error
        table = text_table(text, _header_of_coordinates(text, options))
        yield replace(decode_table(table.headers, table.load, meta), hash_rows=table.hash_rows)


@contextmanager
def read_rapidstorm(path: Path, options: ReadOptions) -> Iterator[Table]:
    """One line of XML declares the columns and their units."""
    with open_text(path) as text:
        line = next(line for line in text.head if line.strip())
        try:
            declaration = ElementTree.fromstring(line[line.index("<") :])
        except ElementTree.ParseError as error:
            raise InputError(f"has a damaged rapidSTORM header ({error}). Export it again.") from error
        if declaration.find("localizations") is not None:
            raise InputError("holds rapidSTORM tracks. Save the localizations themselves instead.")
        names = tuple(map(_rapidstorm_header, declaration.findall("field")))
        table = text_table(text, Header(names, " ", text.head.index(line) + 1))
        yield replace(table, format=RAPIDSTORM.name, dialect=RAPIDSTORM)


def _rapidstorm_header(column: ElementTree.Element) -> str:
    """Identifiers end in a row and column of a matrix, of which only positions and widths use one."""
    name = column.get("identifier", "")
    is_per_axis = name.startswith(("Position", "PSFWidth"))
    name = re.sub(r"(-\d)-0", r"\1", name) if is_per_axis else name.removesuffix("-0-0")
    return f"{name} [{column.get('unit', '')}]"


def _header_of_coordinates(text: Text, options: ReadOptions) -> Header:
    return text.find_header(lambda names: has_coordinates(names, options)) or text.likely_header()


def text_table(text: Text, header: Header) -> Table:
    dialect = dialect_of(header.names)
    load, hash_rows = partial(_load, text, header), partial(_hash_rows, text, header)
    return Table(dialect.name or "table", header.names, load, dialect, notes=text.notes, hash_rows=hash_rows)


def _separators_in(line: str) -> list[str]:
    return [separator for separator in SEPARATORS if separator in line.strip()] or [","]


def split_cells(line: str, separator: str) -> tuple[str, ...]:
    """One line that may be a title, a header or a row."""
    if separator == " ":
        return tuple(cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [\[(][^\s\])]*[\])])?', line))
    if '"' not in line:
        return tuple(map(str.strip, line.split(separator)))
    return tuple(_unquoted(cell).strip() for cell in _typed_cell(separator).finditer(line.rstrip("\n")))


def without_trailing_blanks(cells: tuple[str, ...]) -> tuple[str, ...]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def is_row(line: str) -> bool:
    return not _EMPTY_OR_COMMENT.match(line)


def parse_rows(rows: str, separator: str, width: int, places: Sequence[int] | None = None) -> pl.DataFrame:
    """Cells as text, in columns named by their place. Short rows are filled up, and long ones are cut."""
    # A header of our own also keeps polars from taking the first bytes for those of a compressed file.
    header = separator.join(map(str, range(width)))
    return pl.read_csv(
        f"{header}\n{rows}".encode(),
        separator=separator,
        columns=places,
        infer_schema=False,
        empty_string_is_null=False,
        truncate_ragged_lines=True,
    )


def strictly_quoted(rows: str, separator: str) -> str:
    """Polars refuses quotes as people type them: with spaces around them, or alone, as in 5" wafer."""
    if '"' not in rows:
        return rows
    return _typed_cell(separator).sub(lambda cell: '"' + _unquoted(cell).replace('"', '""') + '"', rows)


@cache
def _typed_cell(separator: str) -> re.Pattern[str]:
    return re.compile(rf'(?<![^{separator}\n]) *(?:"(?P<quoted>(?:[^"]|"")*+)")?(?P<bare>[^{separator}\n]*)')


def _unquoted(cell: re.Match[str]) -> str:
    return (cell["quoted"] or "").replace('""', '"') + cell["bare"]


def _first_lines(text: Text, header: Header) -> list[str]:
    start = "".join(text.head[header.first_row :]).partition("\0")[0]
    return list(islice(filter(is_row, start.split("\n")), _ROWS_SAMPLED))


def _width(header: Header, lines: Sequence[str]) -> int:
    first = split_cells(lines[0], header.separator) if lines else ()
    return max(len(first), len(without_trailing_blanks(header.names)))


def _hash_rows(text: Text, header: Header, names: Sequence[str]) -> np.ndarray:
    width = _width(header, _first_lines(text, header))
    places = [place for place, name in enumerate(header.names[:width]) if name in names]
    hashes = []
    for block in _blocks(text, header, width):
        cells = parse_rows(block, header.separator, width, places)
        hashes.append(cells.select(pl.all().str.strip_chars(_PADDING)).hash_rows())
    return pl.concat(hashes).to_numpy()


def _load(text: Text, header: Header, numbers: Sequence[str], names: Sequence[str]) -> Columns:
    lines = _first_lines(text, header)
    if lines:
        # Refuse at once what is clearly too long. Early rows have the shortest ids and frame numbers.
        check_size(int(0.8 * text.size * len(lines) / sum(len(line) + 1 for line in lines)))
    first_rows = [split_cells(line, header.separator) for line in lines]
    width = _width(header, lines)
    if first_rows and any(first_rows[0][len(header.names) :]):
        raise _ragged(lines[0], len(first_rows[0]), len(header.names))
    places = {name: header.names.index(name) for name in (*numbers, *names)}
    decimal = _decimal_mark(first_rows, [places[name] for name in numbers], header.separator)

    pieces_of_numbers: dict[str, list[pl.Series]] = {name: [] for name in numbers}
    pieces_of_names: dict[str, list[pl.Series]] = {name: [] for name in names}
    rows = 0
    for block in _blocks(text, header, width):
        cells = parse_rows(block, header.separator, width, sorted(places.values()))
        for name, pieces in pieces_of_numbers.items():
            pieces.append(_numbers(cells[str(places[name])].alias(name), decimal))
        for name, pieces in pieces_of_names.items():
            pieces.append(cells[str(places[name])])
        rows += len(cells)
        check_size(rows)
    as_numbers = {name: pl.concat(pieces_of_numbers.pop(name)).to_numpy() for name in list(pieces_of_numbers)}
    as_names = {name: _categories(pl.concat(pieces)) for name, pieces in pieces_of_names.items()}
    return as_numbers, as_names


def _blocks(text: Text, header: Header, width: int) -> Iterator[str]:
    """The table's rows, each with `width` cells."""
    text.rewind()
    block = "".join(text.head[header.first_row :])
    first = next(iter(_first_lines(text, header)), "")
    while True:
        following = text.rest.read(_BLOCK_CHARACTERS) + text.rest.readline(_BLOCK_CHARACTERS)
        if len(following) < min(_HEAD_CHARACTERS, _BLOCK_CHARACTERS):  # so that the last block has all of a footer
            block, following = block + following, ""
        block, nul, after = block.partition("\0")  # Elyra ends its table with one NUL, then describes the image
        if after.startswith("\0") or (nul and block[-1:] not in ("", "\n")):
            raise InputError("has zero bytes in its table, so it was not written or copied whole. Copy it again.")
        if not following:
            block = _without_footer(block, first, header.separator, text.notes)
        summary = _SUMMARY_ROW.search(f"\n{block}"[-_TAIL_CHARACTERS:])
        if summary:
            raise InputError(f"ends with a row of summary figures, {summary[0].strip()[:40]!r}. Remove that row.")
        if header.separator == " " and any(gap in f"\n{block}" for gap in ("  ", "\t", "\n ", " \n")):
            block = "\n".join(" ".join(line.split()) for line in block.split("\n"))
        yield _regular_rows(block, header.separator, width)
        if nul or not following:
            return
        block = following


def _without_footer(block: str, first_row: str, separator: str, notes: list[str]) -> str:
    """Notes below a table start with words. A row that was cut short or mistyped is none, and is reported later."""
    model = split_cells(first_row, separator)
    numeric = [place for place, cell in enumerate(model) if NUMBER.fullmatch(cell)]
    tail = block.rsplit("\n", _FOOTER_LINES + 1)[-_FOOTER_LINES - 1 :]
    lines = [(place, split_cells(line, separator)) for place, line in enumerate(tail) if is_row(line)]

    def is_whole_row(cells: tuple[str, ...]) -> bool:
        numbers = sum(bool(NUMBER.fullmatch(cells[place])) for place in numeric if place < len(cells))
        return len(cells) >= len(model) and numbers >= max(2, len(numeric) / 2)

    rows = [number for number, (_, cells) in enumerate(lines) if is_whole_row(cells)]
    footer = lines[rows[-1] + 1 :] if rows else []
    if not footer or len(numeric) < 2:
        return block
    place, cells = footer[0]
    if len(footer) == 1 and len(cells) == len(model) and any(map(NUMBER.fullmatch, cells)):  # a mistyped last row
        return block
    word = next(filter(None, cells), "")
    is_value = NUMBER.fullmatch(word) or word.lower() in (*_MISSING, "nan", "inf", "-inf")
    labels = [model[0], *(own[0] for _, own in lines[: len(lines) - len(footer)])]  # where the first column is text
    if is_value or not re.search(r"[^\W\d_]{2}|^[-=*_]{3}", word) or any(own.startswith(word) for own in labels):
        return block
    note = f"left out {counted(len(footer), 'line')} of notes below the table, from {tail[place].strip()[:40]!r} on"
    notes += [note] * (note not in notes)
    return block.removesuffix("\n".join(tail[place:]))


def _regular_rows(block: str, separator: str, width: int) -> str:
    """Without empty rows and comments. Polars would silently fill up a row that was cut short, so we count cells."""
    if not block.endswith("\n"):
        block += "\n"
    other_bytes = bytes(range(256)).translate(None, f'{separator}\n"#'.encode())
    skeleton = block.encode().translate(None, other_bytes).decode()
    if not skeleton.replace(separator * (width - 1) + "\n", ""):
        return block

    def mended(match: re.Match[str]) -> str:
        line = match["line"]
        if not is_row(line):
            return ""
        if line.count('"') % 2 and (line.startswith('"') or f'{separator}"' in line):
            raise InputError(f"has a quote that is not closed in its row: {line[:80]!r}. Close or remove it.")
        found = len(_typed_cell(separator).findall(line))
        if found == width:
            return "\n" + strictly_quoted(line, separator)
        if line.startswith("#"):
            return ""
        raise _ragged(line, found, width)

    cell = rf'(?:"[^"\n]*+"|[^"{separator}\n]*+)'
    regular_row = rf'(?![ \t,;|"]*+[#\n])(?:{cell}[{separator}]){{{width - 1}}}{cell}\n'
    return re.sub(rf"\n(?!{regular_row})(?P<line>.*)", mended, "\n" + block.replace("\n\n", "\n")).removeprefix("\n")


def _ragged(line: str, found: int, expected: int) -> InputError:
    advice = (
        "If its numbers have decimal commas, save it with semicolons or tabs between the columns."
        if found > expected
        else "If the file was cut short, copy it again; otherwise complete or remove that row."
    )
    return InputError(f"has a row with {found} values under {expected} columns: {line.strip()[:80]!r}. {advice}")


def _decimal_mark(rows: Sequence[tuple[str, ...]], places: Sequence[int], separator: str) -> str:
    """'.' or ','. A value like 1,234 could be either, so the other values decide."""
    in_use = [row[place] for row in rows for place in places if place < len(row)]
    doubtful = None
    for cell in (*in_use, *(cell for row in rows for cell in row)):
        mark = max(".,", key=cell.rfind)
        if NUMBER.fullmatch(cell) and cell.count(mark) == 1:
            if not _COULD_BE_THOUSANDS.fullmatch(cell):
                return mark
            doubtful = doubtful or (cell, mark)
    usual = "," if separator == ";" else "."
    if doubtful and doubtful[1] != usual:
        raise InputError(
            f"has numbers like {doubtful[0]!r}, where {doubtful[1]!r} could mark decimals or thousands. "
            "Save it with commas between the columns, decimal points and no thousands separators."
        )
    return usual


def _numbers(cells: pl.Series, decimal: str) -> pl.Series:
    if decimal == ".":
        values = cells.cast(pl.Float64, strict=False)
        if values.has_nulls():
            values = cells.str.strip_chars(_PADDING).cast(pl.Float64, strict=False)
        if not values.has_nulls():
            return values
    cells = cells.str.strip_chars(_PADDING)
    thousands = rf"[{',' if decimal == '.' else '.'}'’\s]"
    grouped = cells.str.contains(rf"^[-+−]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{decimal}]\d*)?$")
    plain = cells.str.replace_all(thousands, "").zip_with(grouped, cells).str.replace_many([decimal, "−"], [".", "-"])
    values = plain.cast(pl.Float64, strict=False)
    wrong = cells.filter(values.is_null() & ~cells.str.to_lowercase().is_in(_MISSING))
    if len(wrong) and wrong[0].strip('\ufeff"') == cells.name:
        raise InputError("has its header twice, as when an export is appended to another. Keep one export per file.")
    if len(wrong):
        raise InputError(
            f"has {wrong[0][:40]!r} in column {cells.name!r}, which is not a number like 1234{decimal}5. "
            "Correct or remove that row."
        )
    return values


def _categories(cells: pl.Series) -> Categories:
    distinct = cells.unique()
    codes = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return Categories.of([name.strip(_PADDING) for name in distinct], codes)

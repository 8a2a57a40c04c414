"""Finds the table in a text file or spreadsheet, however it was saved: its separator, header and first row."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from charset_normalizer import from_bytes

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import parse_unit
from clusternet_ray.readers.workbook import first_table

SEPARATORS = ("\t", ";", ",", "|", " ")
NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?")

_NUMBERS = re.compile(r'[-+.\s"]*\d[-+.\deE]*[\s,;|"]+[-+.]*\d[-+.\deE\s,;|"]*')
_EMPTY_OR_COMMENT = re.compile(r'[\s,;|"\x1a]*$|\s*#+(\s|$)')  # "#3" and "#N/A" are values
_HEAD_CHARACTERS = 1 << 15
_TITLE_LINES = 100
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # those that Excel and microscope software write
_UNKNOWN_FORMAT = "is not in a format that clusternet reads. Export it as a UTF-8 CSV table with x and y."


class Header(NamedTuple):
    names: tuple[str, ...]
    separator: str
    first_row: int  # index of the line on which the rows start


@dataclass(frozen=True)
class Text:
    head: list[str]  # the first lines
    rest: TextIO
    size: int  # roughly, in characters
    notes: tuple[str, ...] = ()

    def rewind(self) -> None:
        """Let `rest` start after `head` again."""
        self.rest.seek(0)
        _head(self.rest)

    def find_header(self, is_header: Callable[[tuple[str, ...]], bool]) -> Header | None:
        """Of the accepted lines, the one that best fits the row below it: a title can hold the right words too."""
        accepted = [self._with_units(header) for header in self._candidates() if is_header(header.names)]
        return max(accepted, key=self._fit, default=None)

    def likely_header(self) -> Header:
        """For a table without a recognised header. Columns without names go by their numbers."""
        if candidates := list(self._candidates()):
            return max(candidates, key=self._fit)
        place = self.first_numbers()
        if place is None:
            raise InputError("is empty. Export it again, or remove it.")
        separator = next((separator for separator in SEPARATORS if separator in self.head[place].strip()), ",")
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
            for separator in [separator for separator in SEPARATORS if separator in line.strip()] or [","]:
                names = split_cells(line.lstrip("#% ") if separator == " " else line, separator)
                if any(names):
                    yield Header(names, separator, place + 1)
                if any(names) and not any(names[1:]) and separator in names[0]:  # saved as one quoted field
                    yield from (Header(split_cells(names[0], separator), other, place + 1) for other in SEPARATORS)

    def _fit(self, header: Header) -> tuple[bool, bool, bool, int]:
        below = split_cells(next(filter(is_row, self.head[header.first_row :]), ""), header.separator)
        names = without_trailing_blanks(header.names)
        same_width = len(without_trailing_blanks(below)) <= len(names) <= len(below)
        return same_width and len(names) > 1, any(map(NUMBER.fullmatch, below)), header.separator != " ", len(names)

    def _with_units(self, header: Header) -> Header:
        """Join a row of units to the names above it."""
        below = split_cells("".join(self.head[header.first_row :][:1]), header.separator)
        units = [cell.strip("[]() ") for cell in below]
        if len(units) != len(header.names) or not any(map(parse_unit, units)) or any(map(NUMBER.fullmatch, units)):
            return header
        names = tuple(f"{name} [{unit}]" if unit else name for name, unit in zip(header.names, units, strict=True))
        return Header(names, header.separator, header.first_row + 1)


def split_cells(line: str, separator: str) -> tuple[str, ...]:
    if separator == " ":
        return tuple(cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [\[(][^\s\])]*[\])])?', line))
    return tuple(cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))


def without_trailing_blanks(cells: tuple[str, ...]) -> tuple[str, ...]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def is_row(line: str) -> bool:
    return not _EMPTY_OR_COMMENT.match(line)


@contextmanager
def open_text(path: Path, sample_bytes: int = _HEAD_CHARACTERS) -> Iterator[Text]:
    """The encoding is told from the first `sample_bytes`."""
    with path.open("rb") as file:
        start = file.read(sample_bytes) + file.readline(_HEAD_CHARACTERS)
    if start.startswith(_WORKBOOKS):
        content, notes = first_table(path)
        sheet = io.StringIO(content)
        yield Text(_head(sheet), sheet, len(content), notes)
        return
    start += b"\0" * (len(start) % 2)  # a line of UTF-16 ends one byte later
    fitting = from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not fitting:
        raise InputError(_UNKNOWN_FORMAT)
    # Not best(), which judges text as prose and takes the UTF-8 of "µm" or "ΔF508" for cp1252.
    encoding = min((match.encoding for match in fitting), key=_ENCODINGS.index)
    with path.open(encoding=encoding, errors="replace") as stream:
        head = _head(stream)
        if re.search("[\0-\x08]|\n\x1a\n", "".join(head[:2])):  # the second is in HDF5 and PNG
            raise InputError(_UNKNOWN_FORMAT)
        yield Text(head, stream, path.stat().st_size // (2 if encoding == "utf_16" else 1))


def _head(stream: TextIO) -> list[str]:
    text = stream.read(_HEAD_CHARACTERS) + stream.readline(_HEAD_CHARACTERS)
    return io.StringIO(text.removeprefix("\ufeff")).readlines()

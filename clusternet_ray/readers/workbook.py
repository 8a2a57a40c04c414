"""A workbook's first table as text.

The parser fills the whole rectangle between a sheet's outermost cells, and aborts the process if that does not fit in
memory. So the rectangle is measured first.
"""

import re
import zipfile
from pathlib import Path
from typing import IO, NamedTuple
from xml.etree import ElementTree

import fastexcel
import polars as pl

from clusternet_ray.errors import InputError

MAX_CELLS = 30_000_000
MAX_EMPTY_CELLS = 3_000_000  # beyond as many as are filled
MAX_UNPACKED_BYTES = 1_500_000_000
MAX_COMPRESSION = 50  # tables of measurements shrink about tenfold
_SMALL_BYTES = 30_000_000
_XLS_BYTES_PER_CELL = 6  # at least
_BLOCK_BYTES = 1 << 23
_FILLED_CELL = re.compile(rb"""[<:]c\s(?:[^<>]*?\s)?r=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]*(?<!/)>(?!</)""")
_AS_CSV = "Save the table alone as CSV."


class _Extent(NamedTuple):
    rows: int
    columns: int
    filled: int


def first_table(path: Path) -> tuple[str, tuple[str, ...]]:
    """The cells with tabs between them, and notes."""
    content = path.read_bytes()
    is_archive = content.startswith(b"PK")
    if is_archive:
        _check_archive(path)
    workbook = fastexcel.read_excel(content)
    for name in workbook.sheet_names:
        cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if not is_archive:  # an .xls sheet is too small to exhaust the memory, and so is measured once parsed
            _check(_Extent(cells.total_height, cells.width, len(content) // _XLS_BYTES_PER_CELL))
        sheet = pl.DataFrame(cells)
        if min(sheet.shape) > 1:
            break
    text = sheet.write_csv(include_header=False, separator="\t") if sheet.width else ""
    notes = (f"read only the sheet {name!r}",) if len(workbook.sheet_names) > 1 else ()
    return text, notes


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, MAX_COMPRESSION * path.stat().st_size)):
            raise InputError(f"unpacks to {unpacked / 1e6:,.0f} MB, which is too much for a workbook. {_AS_CSV}")
        if "xl/workbook.bin" in archive.namelist():
            raise InputError("is a binary workbook (.xlsb). Save it as .xlsx or CSV.")
        for member in archive.infolist():
            with archive.open(member) as stream:
                if member.filename == "content.xml":
                    _check(_ods_extent(stream))
                elif member.filename.lower().endswith(".xml"):
                    _check(_xlsx_extent(stream))


def _check(extent: _Extent) -> None:
    cells = extent.rows * extent.columns
    size = f"{extent.rows:,} rows and {extent.columns:,} columns"
    if cells > 2 * extent.filled + MAX_EMPTY_CELLS:
        raise InputError(
            f"has a sheet of {size} that is mostly empty. Delete the stray cells outside its table, "
            "which Ctrl+End finds, or copy the table into a new workbook."
        )
    if cells > MAX_CELLS:
        raise InputError(f"has a sheet of {size}, which is too much for a workbook. {_AS_CSV}")


def _xlsx_extent(stream: IO[bytes]) -> _Extent:
    rows, letters, filled = 0, set[bytes](), 0
    block = b""
    while more := stream.read(_BLOCK_BYTES):
        block = block[-200:] + more  # the overlap holds a cell that the last block cut in two
        cells = _FILLED_CELL.findall(block)
        if cells:
            letters.update(column for column, _ in cells)
            rows = max(rows, *map(int, {row for _, row in cells}))
            filled += len(cells)
    return _Extent(rows, max(map(_column_number, letters), default=0), filled)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _ods_extent(stream: IO[bytes]) -> _Extent:
    """Of the sheets laid over each other. A row or cell can stand for any number of equal ones."""
    table = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
    row = rows = columns = filled = 0
    for _, element in ElementTree.iterparse(stream):
        if element.tag == f"{table}table":
            row = 0
        elif element.tag == f"{table}table-row":
            row += int(element.get(f"{table}number-rows-repeated", 1))
            column = 0
            for cell in element:
                column += int(cell.get(f"{table}number-columns-repeated", 1))
                if len(cell) or any(name.endswith("value-type") for name in cell.attrib):
                    rows, columns, filled = max(rows, row), max(columns, column), filled + 1
            element.clear()
    return _Extent(rows, columns, filled)

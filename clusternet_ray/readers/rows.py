"""Parses the rows below a header in blocks, so that memory holds only the columns in use."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from clusternet_ray.errors import InputError
from clusternet_ray.readers.delimited import NUMBER, Header, Text, is_row, split_cells, without_trailing_blanks
from clusternet_ray.readers.frames import arrow_columns
from clusternet_ray.readers.table import Columns, Loader, check_size

_BLOCK_CHARACTERS = 1 << 23
_MISSING = [
    "",
    "-",
    "na",
    "n/a",
    "null",
    "none",
    "#n/a",
    "#num!",
    "#div/0!",
    "#value!",
    "-1.#ind",
    "1.#qnan",
    "-nan(ind)",
]
_ROWS_SAMPLED = 200
_TAIL_CHARACTERS = 2000
_SUMMARY_ROW = re.compile(r'\n[ \t,;"]*(grand total|total|sum|mean|average|median)\b.*', re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


def row_loader(text: Text, header: Header) -> Loader:
    return partial(_load, text, header)


def row_hasher(text: Text, header: Header) -> Callable[[Sequence[str]], np.ndarray]:
    return partial(_hash_rows, text, header)


def _first_lines(text: Text, header: Header) -> list[str]:
    start = "".join(text.head[header.first_row :]).partition("\0")[0]
    return list(islice(filter(is_row, start.split("\n")), _ROWS_SAMPLED))


def _width(header: Header, lines: Sequence[str]) -> int:
    first = split_cells(lines[0], header.separator) if lines else ()
    return max(len(first), len(without_trailing_blanks(header.names)))


def _hash_rows(text: Text, header: Header, names: Sequence[str]) -> np.ndarray:
    width = _width(header, _first_lines(text, header))
    places = {str(place): place for place, name in enumerate(header.names[:width]) if name in names}
    hashes = [_cells(block, header.separator, width, places).hash_rows() for block in _blocks(text, header)]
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

    frames, rows = [], 0
    for block in _blocks(text, header):
        cells = _cells(block, header.separator, width, places)
        columns = [_numbers(cells[name], decimal).alias(f"number {name}") for name in numbers]
        frames.append(pl.DataFrame(columns + [cells[name].alias(f"name {name}") for name in names]))
        rows += len(cells)
        check_size(rows)
    whole = pl.concat(frames, rechunk=False)
    del frames
    as_numbers = {name: whole.drop_in_place(f"number {name}").to_numpy() for name in numbers}
    as_names = pa.table({name: whole[f"name {name}"].to_arrow() for name in names})
    return as_numbers, arrow_columns(as_names, (), names)[1]


def _blocks(text: Text, header: Header) -> Iterator[str]:
    text.rewind()
    block = "".join(text.head[header.first_row :])
    while True:
        block, nul, after = block.partition("\0")  # Elyra ends its table with one NUL, then describes the image
        if after.startswith("\0") or (nul and block[-1:] not in ("", "\n")):
            raise InputError("has zero bytes in its table, so it was not written or copied whole. Copy it again.")
        if summary := _SUMMARY_ROW.search(f"\n{block}"[-_TAIL_CHARACTERS:]):
            raise InputError(f"ends with a row of summary figures, {summary[0].strip()[:40]!r}. Remove that row.")
        if header.separator == " " and any(gap in f"\n{block}" for gap in ("  ", "\t", "\n ", " \n")):
            block = "\n".join(" ".join(line.split()) for line in block.split("\n"))
        yield block
        if nul or not (block := text.rest.read(_BLOCK_CHARACTERS) + text.rest.readline(_BLOCK_CHARACTERS)):
            return


def _cells(block: str, separator: str, width: int, places: dict[str, int]) -> pl.DataFrame:
    """The wanted columns as text, without empty rows and comments."""
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not is_row(row.text) or row.text.startswith("#"):
            return "skip"
        ragged.append(_ragged(row.text, row.actual_columns, width))
        return "error"

    if "#" in block or '"' in block:
        lines = list(filter(is_row, block.split("\n")))
        for line in lines:
            if line.count('"') % 2 and (line.startswith('"') or f'{separator}"' in line):  # would swallow later rows
                raise InputError(f"has a quote that is not closed in its row: {line[:80]!r}. Close or remove it.")
        block = "\n".join(lines)
    wanted = [str(place) for place in places.values()]
    content = f"{block}\n".encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=[str(place) for place in range(width)], use_threads=False, block_size=len(content) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=on_ragged),
            pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
        )
    except pa.ArrowInvalid:
        if ragged:
            raise ragged[0] from None
        raise
    cells = pl.DataFrame(table.rename_columns(list(places)))
    return pl.DataFrame([column.str.strip_chars(' \t\xa0"') for column in cells])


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
    values = cells.cast(pl.Float64, strict=False)
    if decimal == "." and not values.has_nulls():
        return values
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

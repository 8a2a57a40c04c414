"""Files in a data folder that are no samples. Any other is tried, so that an unreadable sample is reported."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.formats import family_of
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.tables.selection import has_coordinates, select
from clusternet_ray.readers.tables.vocabulary import columns_for, dialect_of

if TYPE_CHECKING:
    from clusternet_ray.readers.tables.delimited import Header, Text

_BY_NAME = {
    re.compile(pattern, re.IGNORECASE): reason
    for pattern, reason in {
        r"(\.|~\$).*|thumbs\.db|.*\.lnk": "is a hidden or system file",
        r".*(~|\.bak)": "is a backup, by its name",
        r".*\.(ya?ml|json|xml|toml|ini|cfg|log|roi)": "is a side file, by its extension",
        r".*\.(md|rst|html?|pdf|docx?|pptx?|rtf|py|ipynb|m|r|sh|ijm)": "is a document or script, by its extension",
        r".*\.(png|jpe?g|gif|bmp|svg|tiff?|raw|nd2|czi|avi|mp4)": "is an image or movie, by its extension",
    }.items()
}
# Samples have such names too, so these only call for a look at the content.
_PROSE_NAME = re.compile(r"(readme|licen[cs]e|notes?)([-_ .].*)?|.*[-_]protocol\.txt", re.IGNORECASE)
_DRIFT_NAME = re.compile(r"drift", re.IGNORECASE)
_DRIFT_COLUMN = re.compile(r".*(drift|shift).*|\W*d[xy]\b.*", re.IGNORECASE)
_DRIFT_COLUMNS = 4  # frame, x, y and z
_LONGEST_DRIFT_STEP = 0.35  # of the whole path's extent; successive localizations jump across the sample
_NO_TABLE = "holds no table of localizations"


def reason_by_name(name: str) -> str | None:
    return next((reason for pattern, reason in _BY_NAME.items() if pattern.fullmatch(name)), None)


def reason_by_content(path: Path, options: ReadOptions) -> str | None:
    """Why a file that is named like a README or a drift table is one indeed."""
    is_prose, is_drift = _PROSE_NAME.fullmatch(path.name), _DRIFT_NAME.search(path.name)
    if not (is_prose or is_drift):
        return None
    from clusternet_ray.readers.tables.delimited import open_text  # slow to import

    try:
        if family_of(path) != "text":
            return None
        with open_text(path) as text:
            header = text.find_header(lambda names: has_coordinates(names, options))
            if is_prose:
                return None if _ends_as_table(text, header) else _NO_TABLE
            return "is a table of drift" if _is_drift_table(text, header, options) else None
    except InputError:  # empty, or not text
        return _NO_TABLE if is_prose else None
    except Exception:  # reading the file will report it
        return None


def _ends_as_table(text: "Text", header: "Header | None") -> bool:
    """A README can quote a few rows of a table, but goes on in words."""
    from clusternet_ray.readers.tables.delimited import NUMBER, is_row, split_cells

    if header is None and text.first_numbers() is None:
        return False
    header = header or text.likely_header()
    rows = [split_cells(line, header.separator) for line in filter(is_row, text.head[header.first_row :])]
    numeric = sum(sum(bool(NUMBER.fullmatch(cell)) for cell in row) >= 2 for row in rows)
    return numeric > 0.8 * len(rows) and (numeric > header.first_row - 1)


def _is_drift_table(text: "Text", header: "Header | None", options: ReadOptions) -> bool:
    """One row per frame, with nothing but a shift that changes gradually or passes through zero."""
    from clusternet_ray.readers.tables.rows import row_loader

    is_known = header is not None
    header = header or text.likely_header()
    names, dialect = header.names, dialect_of(header.names)
    if not has_coordinates(names, options):
        is_unnamed = all(map(str.isdecimal, names)) and len(names) <= _DRIFT_COLUMNS
        return is_unnamed or any(map(_DRIFT_COLUMN.fullmatch, names)) or text.first_numbers() is None
    axes = select(names, dialect, ReadOptions(x=options.x, y=options.y)).axes
    frame = columns_for("frame", names, dialect)
    if len(names) > _DRIFT_COLUMNS or (is_known and len(names) > len(axes) + len(frame)):
        return False
    numbers, _ = row_loader(text, header)([*axes[:2], *frame], [])
    path = np.column_stack([numbers[axis] for axis in axes[:2]])
    if len(path) < 2 or (frame and not (np.diff(numbers[frame[0]]) > 0).all()):
        return False
    is_gradual = np.hypot(*np.diff(path, axis=0).T).max() <= _LONGEST_DRIFT_STEP * np.hypot(*np.ptp(path, axis=0))
    passes_zero = ((path.min(axis=0) <= 0) & (path.max(axis=0) >= 0)).all()
    return bool(is_gradual or (frame and passes_zero))

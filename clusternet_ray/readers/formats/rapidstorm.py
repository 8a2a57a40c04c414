"""rapidSTORM: one line of XML that declares the columns and their units, then rows of numbers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import Dialect
from clusternet_ray.readers.delimited import Header, open_text
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.rows import row_hasher, row_loader
from clusternet_ray.readers.table import Table

_DIALECT = Dialect(
    "rapidSTORM",
    spellings={
        "x": "position0",
        "y": "position1",
        "z": "position2",
        "channel": "fluorophore",
        "precision": "position0uncertainty+position1uncertainty",
        "precision_z": "position2uncertainty",
    },
)


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with open_text(path) as text:
        line = next(line for line in text.head if line.strip())
        try:
            declaration = ElementTree.fromstring(line[line.index("<") :])
        except ElementTree.ParseError as error:
            raise InputError(f"has a damaged rapidSTORM header ({error}). Export it again.") from error
        if declaration.find("localizations") is not None:
            raise InputError("holds rapidSTORM tracks. Save the localizations themselves instead.")
        headers = tuple(
            f"{_name(field.get('identifier', ''))} [{field.get('unit', '')}]" for field in declaration.findall("field")
        )
        header = Header(headers, " ", text.head.index(line) + 1)
        yield Table(_DIALECT.name, headers, row_loader(text, header), _DIALECT, hash_rows=row_hasher(text, header))


def _name(identifier: str) -> str:
    """Identifiers end in a row and column of a matrix, of which only positions and widths use one."""
    if identifier.startswith(("Position", "PSFWidth")):
        return re.sub(r"(-\d)-0", r"\1", identifier)
    return identifier.removesuffix("-0-0")

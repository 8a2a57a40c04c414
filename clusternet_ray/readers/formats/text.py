"""Tables as text or spreadsheets: ThunderSTORM, Abbelight, ONI, Elyra, N-STORM, Vutara and anyone's x and y."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clusternet_ray.readers.columns import dialect_of, has_coordinates
from clusternet_ray.readers.delimited import Text, open_text
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.rows import row_hasher, row_loader
from clusternet_ray.readers.table import Table


@contextmanager
def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with open_text(path) as text:
        yield text_table(text, options)


def text_table(text: Text, options: ReadOptions) -> Table:
    header = text.find_header(lambda names: has_coordinates(names, options)) or text.likely_header()
    dialect = dialect_of(header.names)
    load, hash_rows = row_loader(text, header), row_hasher(text, header)
    return Table(dialect.name or "table", header.names, load, dialect, notes=text.notes, hash_rows=hash_rows)

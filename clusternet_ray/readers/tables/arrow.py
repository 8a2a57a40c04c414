"""Arrow columns as NumPy arrays. Arrow's own `to_numpy` imports pandas, which would slow every start."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from clusternet_ray.errors import InputError
from clusternet_ray.readers.tables.table import Categories, Columns


def arrow_columns(table: pa.Table, numbers: Sequence[str], names: Sequence[str]) -> Columns:
    return (
        {header: _numbers(header, _whole(table[header])) for header in numbers},
        {header: _categories(header, _whole(table[header])) for header in names},
    )


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _is_numeric(array: pa.Array) -> bool:
    return pa.types.is_floating(array.type) or pa.types.is_integer(array.type)


def _numbers(header: str, array: pa.Array) -> np.ndarray:
    if not _is_numeric(array):
        try:
            array = array.cast(pa.float64())
        except pa.ArrowException as error:
            raise InputError(f"has values in column {header!r} that are not numbers ({error}).") from error
    if not array.null_count:
        return np.from_dlpack(array) if len(array) else np.empty(0)
    values = np.full(len(array), np.nan)
    values[np.from_dlpack(array.is_valid().cast(pa.uint8())).view(bool)] = _numbers(header, array.drop_null())
    return values


def _categories(header: str, array: pa.Array) -> Categories:
    if _is_numeric(array) and not array.null_count:
        return Categories.of_array(_numbers(header, array))
    encoded = array.cast(pa.large_string()).dictionary_encode(null_encoding="encode")
    return Categories.of(encoded.dictionary.to_pylist(), _numbers(header, encoded.indices).astype(np.intp))

"""Arrow tables, data frames, arrays and Samples as tables, so that they pass through the same steps as files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import AXES, Dialect, dialect_of
from clusternet_ray.readers.table import Categories, Columns, Table
from clusternet_ray.samples import Sample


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


def sample_table(sample: Sample) -> Table:
    columns = dict(zip(AXES, sample.points.T, strict=False))
    if sample.channels is not None and sample.channel_names:
        columns["channel"] = np.asarray(sample.channels)

    def load(numbers: Sequence[str], names: Sequence[str]) -> Columns:
        categories = {
            header: Categories(list(sample.channel_names), columns[header])
            if header == "channel"
            else Categories.of_array(columns[header])
            for header in names
        }
        return {header: columns[header] for header in numbers}, categories

    return Table(
        "in memory",
        tuple(columns),
        load,
        Dialect("", unit=sample.unit, z_unit=sample.unit),
        simulated=sample.simulated,
        history=sample.history,
        channel_names=sample.channel_names,
        file_scale=sample.file_scale,
        outline=sample.outline,
    )


def as_table(data: Any) -> Table:
    try:
        if hasattr(data, "__arrow_c_stream__") or isinstance(data, dict):
            frame = pa.table(data)
            headers = tuple(frame.column_names)
            return Table("data frame", headers, lambda *wanted: arrow_columns(frame, *wanted), dialect_of(headers))
        if isinstance(data, np.ndarray) and data.dtype.names:
            return Table.from_arrays("array", {name: data[name] for name in data.dtype.names})
        points = np.asarray(data, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"is neither an array of numbers nor a data frame ({error}).") from error
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise InputError(f"has the shape {points.shape}. Give one row per localization, with x, y and perhaps z.")
    return Table.from_arrays("array", dict(zip(AXES, points.T, strict=False)))

"""How a sample was imaged, as far as its file says: precision, photons, frames and blinks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import columns_for, is_variance, parse_header
from clusternet_ray.readers.table import Columns, Table

IMAGING = ("precision", "photons", "frame")
FEWEST_FRAMES = 20  # in a shorter movie, all frames are close in time


def imaging_headers(table: Table, quantities: Sequence[str]) -> dict[str, str]:
    """The quantity of each header that the table has."""
    headers: dict[str, str] = {}
    for quantity in quantities:
        with suppress(InputError):
            headers |= dict.fromkeys(columns_for(quantity, table.headers, table.dialect)[:1], quantity)
    return headers


def load_with_optional(table: Table, numbers: list[str], names: list[str], optional: Collection[str]) -> Columns:
    """In one pass if possible. An optional column that cannot be read is left out."""
    wanted = list(dict.fromkeys([*numbers, *optional]))
    if wanted != numbers:
        with suppress(InputError, ValueError):
            return table.load(wanted, names)
    as_numbers, as_names = table.load(numbers, names)
    for header in wanted[len(numbers) :]:
        with suppress(InputError, ValueError):
            values = table.load([header], [])[0][header]
            as_numbers |= {header: values} if len(values) == len(as_numbers[numbers[0]]) else {}
    return as_numbers, as_names


def imaging_columns(
    numbers: Mapping[str, np.ndarray], headers: Mapping[str, str], length_factor: Callable[[str], float]
) -> dict[str, np.ndarray]:
    """By quantity and row. Nothing depends on these columns, so one that makes no sense is left out."""
    found = {}
    for header, quantity in headers.items():
        with suppress(KeyError, InputError, ValueError):
            values = numbers[header].astype(np.float64)
            if quantity == "precision":
                is_squared = is_variance(parse_header(header)[0])
                values = (np.sqrt(np.abs(values)) if is_squared else values) * length_factor(header)
            found[quantity] = values
    return found


def summarise_imaging(points: np.ndarray, columns: Mapping[str, np.ndarray], unit: str | None) -> dict[str, float]:
    found = {}
    for name, values in columns.items():
        known = np.isfinite(values)
        if known.any() and name != "frame":
            found[name] = float(np.median(values[known]))
        elif known.any():
            found["frames"] = float(np.ptp(values[known]) + 1)
            if unit == "nm" and found["frames"] > FEWEST_FRAMES:
                from clusternet_ray.readers.blinks import blinks_per_molecule  # SciPy and numba are slow to import

                found["blinks_per_molecule"] = blinks_per_molecule(points[known, :2], values[known])
    return found

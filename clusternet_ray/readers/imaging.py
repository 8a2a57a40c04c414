"""How a sample was imaged, as far as its file says: precision, photons, frames and blinks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import columns_for, is_variance, parse_header
from clusternet_ray.readers.table import Columns, Table

IMAGING = ("precision", "photons", "frame")
BLINK_RADIUS_NM, BLINK_PROBES = 50.0, 500
SOON = 0.05  # the share of all localizations that count as close in time to one of them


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
            if unit == "nm" and found["frames"] > 1 / SOON:
                found["blinks_per_molecule"] = blinks_per_molecule(points[known, :2], values[known])
    return found


def blinks_per_molecule(points: np.ndarray, frames: np.ndarray) -> float:
    """For a typical localization, how many its molecule gave at about that time, itself included.

    Other molecules nearby are as likely to be seen at any other time, so their share is subtracted.
    """
    from scipy.spatial import KDTree  # slow to import

    order = np.lexsort((*points.T, frames))
    points, times = points[order], frames[order].searchsorted(frames[order]) / len(order)
    probes = np.unique(np.linspace(0, len(points) - 1, BLINK_PROBES).astype(int))
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    near = KDTree(points[probes]).sparse_distance_matrix(tree, BLINK_RADIUS_NM, output_type="ndarray")
    soon = np.abs(times[probes[near["i"]]] - times[near["j"]]) <= SOON / 2
    chance = np.mean(
        times.searchsorted(times[probes] + SOON / 2, "right") - times.searchsorted(times[probes] - SOON / 2)
    )
    return max(1.0, float(soon.sum() - (~soon).sum() * chance / max(len(times) - chance, 1)) / len(probes))

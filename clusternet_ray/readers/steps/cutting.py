"""Cuts one file's localizations into samples: by a column's values, into tiles, or both."""

from collections.abc import Iterator

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.steps.cloud import Cloud

MAX_SAMPLES_PER_FILE = 100_000

Piece = tuple[str, np.ndarray | slice]  # what to add to the file's name, and the rows


def cut(cloud: Cloud, tile: float | None) -> list[Piece]:
    pieces: list[Piece] = [("", slice(None))]
    if cloud.parts:
        _check_count(len(cloud.parts.names), "Give --split-by a column that numbers the cells or picks.")
        pieces = [(f"#{cloud.parts.names[code]}", rows) for code, rows in _rows_by(cloud.parts.codes)]
    if not tile or not len(cloud.points):
        return pieces
    advice = f"--tile {tile:g} is in {cloud.unit or 'the unit of the file'}; give a larger one."
    tiles: list[Piece] = []
    for suffix, part in pieces:
        rows = np.arange(len(cloud.points))[part] if isinstance(part, slice) else part
        lateral = cloud.points[part, :2]
        # Counting from the data's own corner keeps a file whole that already is one tile.
        column, row = np.floor((lateral - lateral.min(axis=0)) / tile).T
        height = row.max() + 1
        keys = column * height + row
        _check_count(len(tiles) + len(np.unique(keys)), advice)
        tiles += [(f"{suffix}#x{key // height:.0f}y{key % height:.0f}", rows[inside]) for key, inside in _rows_by(keys)]
    return tiles


def _rows_by(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def _check_count(samples: int, advice: str) -> None:
    if samples > MAX_SAMPLES_PER_FILE:
        raise InputError(
            f"would give {samples:,} samples, and the limit is {MAX_SAMPLES_PER_FILE:,} per file. {advice}"
        )

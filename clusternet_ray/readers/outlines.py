"""Cutting a field of view into cells along their outlines, and checking that the two belong together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely

from clusternet_ray.errors import InputError
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.outline_files import Outline, read_outlines
from clusternet_ray.readers.table import describe_failure

NUDGE = 1e-7  # of a pixel. A localization on the border of two cells then lies in exactly one
PILOT_POINTS, GRID_SIDE = 4000, 64
MOST_OUTSIDE = 0.6  # of the outlines' area, beyond the localizations
MOST_BEYOND_IMAGE = 0.4  # of the localizations, beyond a label image
CORNER = 1 / 8  # of the field's width and height
CLEAR_CONTRAST = 2.0  # of the density within the outlines to that around them
OTHER_SCALES = [factor for factor in np.geomspace(0.05, 20, 101) if not 0.85 < factor < 1.18]


@dataclass(frozen=True)
class Cells:
    """A field's outlines, in nm."""

    outlines: list[Outline]
    pixel: float  # nm
    image_size: tuple[int, int] | None
    notes: tuple[str, ...]

    @classmethod
    def read(cls, path: Path, unit: str | None, options: ReadOptions) -> Self:
        """Raises InputError with a sentence whose subject is the field."""
        pixel = options.outline_pixel_size
        if pixel is None:
            raise InputError("has outlines, which need --outline-pixel-size.")
        if unit != "nm":
            raise InputError("has outlines, and so must be known in nm. Give --unit, and --pixel-size for pixels.")
        try:
            found = read_outlines(path)
        except Exception as error:
            raise InputError(f"cannot be cut into cells, since {describe_failure(path, error)}") from error
        outlines = [Outline(name, shapely.transform(area, lambda xy: xy * pixel)) for name, area in found.outlines]
        return cls(outlines, pixel, found.image_size, tuple(f"{path.name} {note}" for note in found.notes))

    def members(self, points: np.ndarray) -> list[np.ndarray]:
        """The rows within each outline. Where outlines overlap, a row is in each of them."""
        order = np.argsort(points[:, 0])
        x, y = (points[order, :2] + NUDGE * self.pixel).T
        found = []
        for _, area in self.outlines:
            if area.is_empty:
                found.append(order[:0])
                continue
            left, top, right, bottom = area.bounds
            first, last = x.searchsorted([left, right])
            near = first + np.flatnonzero((y[first:last] >= top) & (y[first:last] <= bottom))
            found.append(np.sort(order[near[shapely.contains_xy(area, x[near], y[near])]]))
        return found

    def rings(self) -> dict[str, list[np.ndarray]]:
        """The lines to draw for each outline."""
        return {
            name: [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(area))]
            for name, area in self.outlines
            if not area.is_empty
        }

    def misfit(self, points: np.ndarray, members: list[np.ndarray]) -> str | None:
        """Why the outlines plainly do not belong to these localizations."""
        counts = [len(rows) for (_, area), rows in zip(self.outlines, members, strict=True) if not area.is_empty]
        if not counts or not len(points):
            return None
        pilot = points[:: max(1, len(points) // PILOT_POINTS), :2]
        low, high = np.quantile(pilot, [0.001, 0.999], axis=0)
        union = shapely.union_all([area for _, area in self.outlines])
        if 2 * counts.count(0) > len(counts):
            return f"{counts.count(0):,} of {len(counts):,} hold no localization"
        if union.difference(shapely.box(*low, *high)).area > MOST_OUTSIDE * union.area:
            return "they lie mostly outside it"
        if self.image_size:
            if np.mean((pilot > np.multiply(self.image_size, self.pixel)).any(axis=1)) > MOST_BEYOND_IMAGE:
                return "their image covers only a part of it"
        elif len(counts) > 1 and (np.array(union.bounds[2:]) < CORNER * high).all():
            return "they all lie in one corner of it"
        return _fits_better_elsewhere(union, pilot, low, high)


def _fits_better_elsewhere(union: shapely.Geometry, pilot: np.ndarray, low: np.ndarray, high: np.ndarray) -> str | None:
    """Cells are where the localizations are. These outlines are not, and would be if they were moved."""
    steps = (np.arange(GRID_SIDE) + 0.5) / GRID_SIDE
    grid = low + (high - low) * np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    shapely.prepare(union)

    def fit(moved: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        """The contrast, and how much the outlines tell about where a localization lies, in nats."""
        share, area = (np.clip(shapely.contains_xy(union, moved(own)).mean(), 1e-3, 1 - 1e-3) for own in (pilot, grid))
        gain = share * np.log(share / area) + (1 - share) * np.log((1 - share) / (1 - area))
        return share * (1 - area) / (area * (1 - share)), gain * (share > area)

    contrast, gain = fit(np.asarray)
    if contrast >= CLEAR_CONTRAST:
        return None
    # One outline can be scaled onto any bright cell, but several fit by chance only a little.
    scaled = [partial(np.multiply, factor) for factor in OTHER_SCALES]
    mirrored: list[Any] = [
        np.fliplr,
        *(lambda xy, axis=axis: np.where(axis, low + high - xy, xy) for axis in np.eye(2)),
    ]
    for how, moves in (("at another scale", scaled), ("in a mirror image", mirrored)):
        if max(fit(moved)[1] for moved in moves) > 3 * gain + 0.25:
            return f"they would hold the localizations far better {how}"
    return None

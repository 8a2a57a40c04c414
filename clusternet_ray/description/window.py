"""The region that a sample fills, and the pair correlation and Ripley's functions corrected for its edge."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import fft, ndimage

from clusternet_ray.graphs.neighbourhoods import Rings

MOST_CELLS = {2: 128, 3: 28}  # along each axis
BALL, LARGEST_BALL = 0.2, 0.8  # of the sample's extent: the radius of the smallest bay or hole that is left out
FILLED = 0.3  # of the bounding box; the distance to a localization within which so much lies is the gap
BALL_GAPS = 12.0
BEYOND_GAPS = 7.0  # times the root of the gap, which gave random patches the area of their field
LEAST_OVERLAP = 0.25  # of a window with itself at a distance; beyond that, too few pairs fit in to correct for


def ball_volume(radius: np.ndarray | float, dimensions: int) -> np.ndarray:
    return np.asarray(radius) ** dimensions * (math.pi if dimensions == 2 else 4 / 3 * math.pi)


@dataclass(frozen=True)
class Window:
    inside: np.ndarray  # a grid
    cell: np.ndarray  # its spacing along each axis

    @classmethod
    def around(cls, points: np.ndarray) -> Self | None:
        """What a ball that rolls around the localizations cannot reach. None if they lie on one line or plane."""
        dimensions, low = points.shape[1], points.min(axis=0)
        extent = points.max(axis=0) - low
        if not extent.all():
            return None
        cells = int(np.clip(1.5 * len(points) ** (1 / dimensions), 8, MOST_CELLS[dimensions]))
        empty = _empty_cells(points, low, extent, cells)
        # Where localizations lie in a few patches, the gaps between them are no bays. And the sample then reaches a
        # gap or two beyond its outermost patches, much as Ripley and Rasson found for a convex hull.
        gap = float(np.quantile(ndimage.distance_transform_edt(empty), FILLED)) / cells
        ball = float(np.clip(BALL_GAPS * gap, BALL, LARGEST_BALL))
        cells = max(8, round(cells * (1 + 2 * BALL) / (1 + 2 * ball)))  # for the same work
        radius, beyond = ball * cells, max(0, BEYOND_GAPS * gap**1.5 * cells - 0.5)
        margin = math.ceil(radius) + 1
        empty = np.pad(_empty_cells(points, low, extent, cells), margin, constant_values=True)
        inside = ndimage.distance_transform_edt(ndimage.distance_transform_edt(empty) <= radius) > radius - beyond
        return cls(inside[ndimage.find_objects(inside.astype(np.int8))[0]], extent / cells)

    @classmethod
    def within(cls, outline: bytes, points: np.ndarray) -> Self | None:
        """A cell's outline, over the depth of its localizations. None if they have since been moved out of it."""
        import shapely  # slow to import

        area, cells = shapely.from_wkb(outline), MOST_CELLS[points.shape[1]]
        low, high = np.reshape(area.bounds, (2, 2))
        cell, depth = (high - low) / cells, np.ptp(points[:, 2:], axis=0)
        x, y = (low + cell * (np.arange(cells)[:, None] + 0.5)).T
        inside = shapely.contains_xy(area, x[:, None], y)
        some = points[:: max(1, len(points) // 200), :2]
        if shapely.intersects_xy(area, some).mean() < 0.9 or not inside.any() or not depth.all():
            return None
        cell *= math.sqrt(area.area / (inside.sum() * cell.prod()))  # so that its size is the outline's own
        if len(depth):
            inside = inside[:, :, None].repeat(cells, axis=2)
        return cls(inside, np.append(cell, depth / cells))

    @property
    def size(self) -> float:
        """Its area, or in 3D its volume."""
        return float(self.inside.sum() * self.cell.prod())

    @cached_property
    def _overlaps(self) -> np.ndarray:
        """The share of the window that it has in common with a shifted copy of itself. No shift is in the middle."""
        shape = 2 * np.array(self.inside.shape)
        spectrum = fft.rfftn(self.inside.astype(np.float32), shape)
        return fft.fftshift(fft.irfftn(np.abs(spectrum) ** 2, shape)) / self.inside.sum()

    def _shares(self, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ohser and Stoyan's edge correction, and the overlap that it rests on."""
        dimensions = self.inside.ndim
        edges = np.append(0, radii) ** dimensions
        middles = ((edges[:-1] + edges[1:]) / 2) ** (1 / dimensions)
        shifts = middles[:, None, None] * _directions(dimensions) / self.cell + self.inside.shape
        kept = ndimage.map_coordinates(self._overlaps, shifts.T, order=1).mean(axis=0)
        return np.diff(ball_volume(radii, dimensions), prepend=0) * kept / self.size, kept

    def ring_shares(self, rings: Rings) -> np.ndarray:
        """The chance that a random position in the window lies in each ring around another. NaN if it is too wide."""
        shares, kept = self._shares(rings.radii)
        return np.where(kept >= LEAST_OVERLAP, shares, np.nan)

    def share_within(self, radius: float) -> float:
        """The chance that two random positions in the window are no further apart."""
        return float(self._shares(radius * np.arange(1, 9) / 8)[0].sum())


def _empty_cells(points: np.ndarray, low: np.ndarray, extent: np.ndarray, cells: int) -> np.ndarray:
    empty = np.ones([cells] * points.shape[1], bool)
    empty[tuple(((points - low) / extent * cells).astype(int).clip(max=cells - 1).T)] = False
    return empty


@cache
def _directions(dimensions: int, count: int = 64) -> np.ndarray:
    """Evenly spread over half of the circle or sphere, since the overlap is the same in opposite directions."""
    steps = (np.arange(count) + 0.5) / count
    if dimensions == 2:
        return np.column_stack([np.cos(math.pi * steps), np.sin(math.pi * steps)])
    angles, across = np.arange(count) * math.pi * (3 - math.sqrt(5)), np.sqrt(1 - steps**2)
    return np.column_stack([across * np.cos(angles), across * np.sin(angles), steps])


def ripley_k(correlation: np.ndarray, rings: Rings, dimensions: int) -> np.ndarray:
    """At the rings' outer radii, from the pair correlation in each ring."""
    return np.cumsum(correlation * np.diff(ball_volume(rings.radii, dimensions), prepend=0))


def ripley_h(correlation: np.ndarray, rings: Rings, dimensions: int) -> np.ndarray:
    return (ripley_k(correlation, rings, dimensions) / ball_volume(1, dimensions)) ** (1 / dimensions) - rings.radii

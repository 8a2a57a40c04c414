"""Cell outlines as Fiji, Cellpose, napari and QuPath save them. All become polygons in the pixels of their image.

A pixel's upper left corner has whole coordinates, as in ImageJ and QuPath.
"""

import json
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import shapely
import tifffile
from PIL import Image
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi
from scipy import ndimage
from scipy.interpolate import BPoly
from shapely.geometry import shape

from clusternet_ray.errors import InputError
from clusternet_ray.readers.archives import open_zip
from clusternet_ray.readers.text import open_text, text_table

MAX_OUTLINES = 100_000
MAX_PIXELS = 80_000_000
MAX_CHANGES = 2_000_000  # from one label to the next along the rows of an image
MOST_RUNS = 30  # separate stretches of one label in a row, on average
MOST_BORDER = 0.75  # of an image's border that a label may take; more is a background
MOST_WINDING = 30  # the length of an outline that crosses itself, over that of its bounding box
LEAST_FLAT = 0.7  # the share of a label image's labelled pixels that equal their right neighbour
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CIRCLE = np.column_stack([f(np.linspace(0, math.tau, 256, endpoint=False)) for f in (np.cos, np.sin)])
_NOTHING = shapely.Polygon()


class Outline(NamedTuple):
    name: str
    area: shapely.Geometry  # empty for a line or a point


class Outlines(NamedTuple):
    outlines: list[Outline]
    image_size: tuple[int, int] | None = None  # the width and height of a label image
    notes: tuple[str, ...] = ()


def read_outlines(path: Path) -> Outlines:
    """Raises InputError with a sentence that lacks its subject. Names are made unique."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"Iout"):
        found = Outlines([_from_roi(path.read_bytes(), path.stem)])
    elif start.startswith(b"PK"):
        found = Outlines(_from_roi_set(path))
    elif start.startswith((b"\x89PNG", *_TIFF)):
        found = _from_labels(_label_image(path))
    elif start.startswith(b"\x93NUMPY"):
        raise InputError("is a NumPy file. Cellpose's can run code when it is opened, so save the masks as PNG.")
    elif start.translate(None, b"\0\xef\xbb\xbf\xff\xfe").lstrip().startswith((b"{", b"[")):
        found = _from_geojson(json.loads(path.read_bytes()))
    else:
        found = Outlines(_from_napari(path))
    if not 0 < len(found.outlines) <= MAX_OUTLINES:
        raise InputError(f"holds {len(found.outlines):,} outlines. It must hold between 1 and {MAX_OUTLINES:,}.")
    named: dict[str, shapely.Geometry] = {}
    for number, (name, area) in enumerate(found.outlines, 1):
        name = " ".join(name.split())[:100] or str(number)
        while name in named:
            name = f"{name}-{number}"
        named[name] = area
    return found._replace(outlines=[Outline(*pair) for pair in named.items()])


def is_label_image(path: Path) -> bool:
    """As against a movie, a rendering or a preview that lies beside a field."""
    try:
        _check_labels(_label_image(path))
    except Exception:
        return False
    return True


def _enclosed(geometry: shapely.Geometry) -> shapely.Geometry:
    """Without its lines and points. A hand-drawn outline often crosses itself."""
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise InputError("has an outline whose coordinates are not numbers. Save it again.")
    if not geometry.is_valid and geometry.length > MOST_WINDING * geometry.envelope.length:
        raise InputError("has an outline that crosses itself again and again. Draw it anew.")
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry, method="structure")))
    polygons = [part for part in parts if part.area > 0]
    return shapely.force_2d(shapely.union_all(polygons)) if polygons else _NOTHING


def _polygon(corners: np.ndarray) -> shapely.Geometry:
    if not np.isfinite(corners).all():
        raise InputError("has an outline whose coordinates are not numbers. Save it again.")
    return _enclosed(shapely.Polygon(corners)) if len(np.unique(corners, axis=0)) >= 3 else _NOTHING


def _from_roi_set(path: Path) -> list[Outline]:
    with open_zip(path) as (archive, files):
        members = [member for member in files if member.filename.lower().endswith(".roi")]
        if not 0 < len(members) <= MAX_OUTLINES:
            raise InputError(f"is an archive of {len(members):,} ImageJ outlines. Save it again from the ROI Manager.")
        return [_from_roi(archive.read(member), PurePosixPath(member.filename).stem) for member in members]


def _from_roi(content: bytes, file_name: str) -> Outline:
    roi = ImagejRoi.frombytes(content)
    name = roi.name or file_name
    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        return Outline(name, _NOTHING)
    if roi.multi_coordinates is not None:  # a ring inside another is a hole
        return Outline(name, _enclosed(reduce(shapely.symmetric_difference, map(_polygon, _rings(roi)), _NOTHING)))
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        box = (roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top)
        corner, size = np.reshape((roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else box, (2, 2))
        if roi.roitype == ROI_TYPE.OVAL:
            return Outline(name, _polygon(corner + size / 2 * (1 + _CIRCLE)))
        radius = min(roi.rounded_rect_arc_size, 0.999 * size.min()) / 2
        rectangle = _polygon(corner + size * np.array([[0, 0], [1, 0], [1, 1], [0, 1]]))
        return Outline(name, rectangle.buffer(-radius).buffer(radius) if radius > 0 else rectangle)
    if roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        if roi.integer_coordinates is None or len(roi.integer_coordinates) != roi.n_coordinates:
            raise InputError("has an outline that is cut short. Save it again.")
        return Outline(name, _polygon(np.asarray(roi.coordinates(), dtype=float)))
    return Outline(name, _NOTHING)


def _rings(roi: ImagejRoi) -> Iterator[np.ndarray]:
    """A composite outline is a path of Java's: each segment's kind, and then its points. Curves are followed too."""
    path, place = np.asarray(roi.multi_coordinates, dtype=float), 0
    ring: list[np.ndarray] = []
    while place < len(path):
        kind = path[place]
        if kind not in range(5) or (kind and not ring):
            raise InputError("has a damaged composite outline. Save it again.")
        count = (1, 1, 2, 3, 0)[int(kind)]  # move, line, quadratic curve, cubic curve, close
        points = path[place + 1 : place + 1 + 2 * count].reshape(count, 2)
        place += 1 + 2 * count
        if kind == 0 and ring:
            yield np.array(ring)
            ring = []
        if count > 1:
            points = BPoly(np.array([ring[-1], *points])[:, None], [0, 1])(np.linspace(0, 1, 17)[1:])
        ring += list(points)
    if ring:
        yield np.array(ring)


def _label_image(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF
    if is_tiff:
        with tifffile.TiffFile(path) as tiff:
            series = tiff.series[0]
            _check_shape((len(tiff.series), *series.shape))
            if series.keyframe.compression != tifffile.COMPRESSION.LZW:  # which only Pillow unpacks
                return series.asarray().squeeze()
    with Image.open(path) as image:
        _check_shape(image.size)
        pixels = np.asarray(image)
    is_grey = pixels.ndim == 3 and (pixels.shape[2] == 2 or (pixels[..., :3] == pixels[..., :1]).all())
    if pixels.ndim == 3 and not is_grey:
        raise InputError("is a colour picture, not a label image. Save the masks, in which each cell has one number.")
    return pixels[..., 0] if is_grey else pixels


def _check_shape(shape: Sequence[int]) -> None:
    if sum(side > 1 for side in shape) != 2:
        raise InputError("is a stack or a colour picture. Save the masks as one plane, with one number for each cell.")
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(f"has more than {MAX_PIXELS:,} pixels. Draw the outlines on a coarser image.")


def _check_labels(labels: np.ndarray) -> None:
    labelled = labels[:, :-1] != 0
    is_flat = (labels[:, :-1] == labels[:, 1:])[labelled].sum() >= LEAST_FLAT * labelled.sum()
    if not is_flat or labels.min() < 0 or (labels.dtype.kind == "f" and (labels != np.round(labels)).any()):
        raise InputError("is no label image, in which the background is 0 and all pixels of a cell have one number.")
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    values, counts = np.unique(border, return_counts=True)
    if values[counts.argmax()] and counts.max() > MOST_BORDER * len(border):
        raise InputError(f"has the background {values[counts.argmax()]:g}. Save the mask with a background of 0.")
    if not labels.any():
        raise InputError("is a label image without any cell. Leave that field out.")


def _from_labels(labels: np.ndarray) -> Outlines:
    _check_labels(labels)
    notes: tuple[str, ...] = ()
    if labels[labels != 0].min() == labels.max() and ndimage.label(labels, np.ones((3, 3)))[1] > 1:
        labels = ndimage.label(labels, np.ones((3, 3)))[0]
        notes = ("has a mask of a single value, so each of its separate patches is taken for a cell",)
    # Each run of equal pixels along a row is a rectangle.
    padded = np.pad(labels, ((0, 0), (1, 1)))
    rows, columns = np.nonzero(padded[:, 1:] != padded[:, :-1])
    if len(rows) > MAX_CHANGES:
        raise InputError("has too many small patches for a label image. Save the masks of the cells.")
    values = padded[rows, columns + 1]
    starts = np.flatnonzero(values)
    starts = starts[np.argsort(values[starts], kind="stable")]
    numbers, firsts = np.unique(values[starts], return_index=True)
    if len(numbers) > MAX_OUTLINES:
        raise InputError(f"has more than {MAX_OUTLINES:,} labels. Save the masks of the cells.")
    if any(len(own) > MOST_RUNS * len(np.unique(own)) for own in np.split(rows[starts], firsts[1:])):
        raise InputError("has a label that is scattered or full of holes. Fill the holes, and number each cell apart.")
    runs = shapely.box(columns[starts], rows[starts], columns[starts + 1], rows[starts] + 1)
    areas = (shapely.union_all(own).simplify(0) for own in np.split(runs, firsts[1:]))
    outlines = [Outline(str(int(number)), area) for number, area in zip(numbers, areas, strict=True)]
    return Outlines(outlines, (labels.shape[1], labels.shape[0]), notes)


def _from_geojson(document: Any) -> Outlines:
    """QuPath saves the cells that it has detected together with the region in which it looked for them."""
    try:
        features = document if isinstance(document, list) else document.get("features", [document])
        if len(features) == 1 and features[0].get("type") == "GeometryCollection":
            features = features[0]["geometries"]
        found = [(feature.get("properties") or {}, feature.get("geometry", feature)) for feature in features]
        kinds = ([pair for pair in found if pair[0].get("objectType") == kind] for kind in ("cell", "detection"))
        cells = next(filter(None, kinds), found)
        outlines = [
            Outline(str(properties.get("name") or ""), _enclosed(shape(geometry)) if geometry else _NOTHING)
            for properties, geometry in cells
        ]
    except (AttributeError, KeyError, TypeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"is not GeoJSON ({error}). In QuPath, use File, Export objects as GeoJSON.") from error
    others = len(found) - len(cells)
    return Outlines(
        outlines, None, (f"has detected cells, so its {others:,} other objects are left out",) * (others > 0)
    )


def is_napari_header(names: Sequence[str]) -> bool:
    return {"shape-type", "vertex-index"} <= {name.casefold() for name in names}


def _from_napari(path: Path) -> list[Outline]:
    """A row for each corner. The last two axes are y and x, and whole coordinates are the middle of a pixel."""
    with open_text(path) as text:
        header = text.find_header(is_napari_header)
        names = {name.casefold(): name for name in header.names} if header else {}
        axes = [names[folded] for folded in sorted(names) if folded.startswith("axis-")][:-3:-1]
        if not header or len(axes) < 2 or "index" not in names:
            raise InputError(
                "holds no outlines that clusternet reads. It reads ImageJ's .roi and RoiSet.zip, label images as TIFF "
                "or PNG, napari's shapes as CSV, and GeoJSON."
            )
        numbers, words = text_table(text, header).load(
            [names["index"], names["vertex-index"], *axes], [names["shape-type"]]
        )
    shapes, kinds = numbers[names["index"]], words[names["shape-type"]]
    corners = np.column_stack([numbers[axis] for axis in axes]) + 0.5
    if not np.isfinite(shapes).all():
        raise InputError("has a row without the number of its shape. Save it again from napari.")
    order = np.lexsort((numbers[names["vertex-index"]], shapes))
    outlines = []
    for rows in np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1) if len(order) else ():
        kind, own = kinds.names[kinds.codes[rows[0]]].casefold(), corners[rows]
        if kind not in ("polygon", "rectangle", "ellipse", "line", "path"):
            raise InputError(f"has the unknown shape-type {kind[:30]!r}. Save it again from napari.")
        if kind in ("ellipse", "rectangle") and len(own) != 4:
            raise InputError(
                f"has {len(own)} corners for a shape of the type {kind}, not 4. Save it again from napari."
            )
        if kind == "ellipse":  # given by the corners of its box
            own = own.mean(axis=0) + _CIRCLE @ np.array([own[1] - own[0], own[3] - own[0]]) / 2
        outlines.append(Outline(f"{shapes[rows[0]]:.0f}", _NOTHING if kind in ("line", "path") else _polygon(own)))
    return outlines

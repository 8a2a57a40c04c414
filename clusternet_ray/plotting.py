"""The look that all figures share, drawing localizations, and saving figures so that they repeat exactly."""

import io
import itertools
import logging
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import Clustering, cluster_labels
from clusternet_ray.graphs.build import AMPLE_POINTS
from clusternet_ray.samples import Sample
from clusternet_ray.storage import write_bytes

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
INK, GREY = "#222222", "#BBBBBB"
HIGHLIGHT, SLATE = "#8E24AA", "#607D8B"  # of no class, for explanations that stand beside the maps
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK, "#C9BC1F")  # Okabe and Ito's, with a darker yellow
CHANNEL_COLOURS = ("#C2188B", "#1B9E3E", "#3949AB", "#9E9E9E", "#E6A000", "#00ACC1")  # unlike the classes' first ones
MARKERS = "os^Dv<>PX*h"
FONT = "DejaVu Sans"  # comes with matplotlib

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.use": True,
    "font.family": FONT,
    "font.size": 9,
    "image.cmap": "cividis",
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.hashsalt": "clusternet",  # the same figure gives the same file
    "text.parse_math": False,  # so a logarithmic axis needs `set_major_formatter("{x:g}")`
}


AXIS_UNITS = {"nm": "nm", "px": "camera pixels", None: "file's unit"}

SOFTWARE = "clusternet-ray"  # marks a picture as ours to replace
METADATA: dict[str, dict[str, str | None]] = {"png": {"Software": SOFTWARE}, "svg": {"Date": None}}

CHARACTERS_PER_INCH, LINE_INCHES = 17, 0.135

MAX_DOTS = 20_000  # more localizations than this are drawn as an image
MAX_CROP_DOTS = 60_000
IMAGE_PIXELS = 400
SHEET_CLASSES = SHEET_FIELDS = 12
NAMED_OUTLINES = 60  # in one field; more names would hide it


@contextmanager
def styled() -> Iterator[None]:
    """Our style in place of the user's own matplotlib settings. Also a decorator: `@styled()`."""
    with matplotlib.style.context(["default", STYLE]):
        yield


def class_colours(count: int) -> list[str]:
    """Colour-blind safe colours. Beyond eight they differ by lightness, so add `class_markers` or direct labels."""
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return [to_hex(colour) for colour in mpl.colormaps["viridis"](np.linspace(0, 0.95, count))]


def class_markers(count: int) -> list[str]:
    return list(itertools.islice(itertools.cycle(MARKERS), count))


def add_legend(
    owner: Axes | Figure, colours: Mapping[str, str], markers: Sequence[str] | None = None, **options: Any
) -> Legend:
    """A legend of names and their colours. Matplotlib's automatic one hides names that start with an underscore."""
    shapes = markers or "o" * len(colours)
    handles = [Line2D([], [], ls="", marker=m, color=c) for c, m in zip(colours.values(), shapes, strict=True)]
    return owner.legend(handles, list(colours), **options)


def shortened(name: str, length: int = 40) -> str:
    """One line of at most `length` characters. Both ends stay, since file names often differ only at the end."""
    name = " ".join(name.split())
    return name if len(name) <= length else f"{name[: length // 2]}…{name[len(name) - (length - 1) // 2 :]}"


def figure_bytes(figure: Figure, format: str = "png") -> bytes:
    """The figure as a PNG, SVG or PDF file, with its text in whichever installed fonts have the characters."""
    buffer = io.BytesIO()
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # no font has it, and it is drawn as a box
        logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
        for text in figure.findobj(Text):
            if not text.get_text().isascii():
                # Bytes of a file name that are no valid text would stop the font renderer.
                text.set_text(text.get_text().encode(errors="backslashreplace").decode())
                text.set_fontfamily(list(dict.fromkeys([FONT, *map(_family_with, text.get_text())])))
        figure.savefig(buffer, format=format, metadata=METADATA.get(format))
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path, private: bool = False) -> None:
    """Write the figure atomically, in the format of the path's suffix."""
    write_bytes(path, figure_bytes(figure, path.suffix[1:]), private=private)


@cache
def _family_with(character: str) -> str:
    if not character.isprintable():
        return FONT
    for font in _installed_fonts():
        with suppress(OSError, RuntimeError):  # removed since matplotlib listed it
            if font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
    return FONT


@cache
def _installed_fonts() -> list[font_manager.FontEntry]:
    """Our font first, then other sans-serif ones."""
    manager = font_manager.fontManager
    # Matplotlib lists the fonts once, and would miss one that the user installs on seeing boxes.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            manager.addfont(path)
    fonts = [font for font in manager.ttflist if font.style == "normal" and font.weight == 400]
    readable = [font for font in fonts if "LastResort" not in font.name.replace(" ", "")]  # it has only boxes
    return sorted(readable, key=lambda font: (font.name != FONT, "Sans" not in font.name, font.name))


@styled()
def add_footnote(figure: Figure, text: str, simulated: bool) -> Figure:
    width, height = figure.get_size_inches()
    if simulated:
        text = f"Simulated data. {text}"
    lines = textwrap.wrap(text, int(width * CHARACTERS_PER_INCH))
    if lines:
        room = LINE_INCHES * len(lines) + 0.08
        figure.set_size_inches(width, height + room)
        figure.set_layout_engine("constrained", rect=(0, room / (height + room), 1, height / (height + room)))
        figure.text(0.05 / width, 0.04 / height, "\n".join(lines), fontsize=7.5, color="#555555", va="bottom")
    return figure


@styled()
def draw_sample(
    axes: Axes, sample: Sample, cluster_labels: np.ndarray | None = None, colours: Sequence[str] | None = None
) -> None:
    """Draw the localizations from above, coloured by cluster if labels are given, and else by channel.

    Args:
        cluster_labels: Each localization's cluster. Those with -1 are grey.
        colours: Repeated over the clusters.
    """
    if cluster_labels is not None:
        colours = colours or PALETTE[:6]
        shades = np.where(cluster_labels < 0, len(colours), cluster_labels % len(colours))
    elif sample.channels is not None:
        colours, shades = class_colours(len(sample.channel_names)), sample.channels
        add_legend(axes, dict(zip(sample.channel_names, colours, strict=True)), loc="upper right", frameon=True)
    else:
        colours, shades = [INK], np.zeros(len(sample.points), int)
    palette, plane = to_rgba_array([*colours, GREY]), sample.points[:, :2]
    if len(plane) > MAX_DOTS:
        _draw_image(axes, plane, palette, shades)
    else:
        width = axes.bbox.width / axes.figure.dpi
        area = np.clip(250 * width**2 / max(len(plane), 1), 0.6, 2.5 * width)
        axes.scatter(plane[:, 0], plane[:, 1], s=area, c=palette[shades], linewidths=0, alpha=0.8, rasterized=True)
    unit = AXIS_UNITS[sample.unit]
    axes.set_xlabel(f"x ({unit}), seen along z" if sample.layout.dimensions == 3 else f"x ({unit})")
    axes.set_ylabel(f"y ({unit})")
    axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=4)


@styled()
def draw_crop(
    axes: Axes, sample: Sample, centre: np.ndarray, side: float, colours: np.ndarray | None = None, legend: bool = False
) -> None:
    """A square of the sample from above, with a scale bar in place of axes. `colours` has one for each localization."""
    inside = np.flatnonzero((np.abs(sample.points[:, :2] - centre[:2]) <= side / 2).all(axis=1))
    inside = np.sort(np.random.default_rng(0).permutation(inside)[:MAX_CROP_DOTS])
    palette = list(itertools.islice(itertools.cycle(CHANNEL_COLOURS), len(sample.channel_names))) or [INK]
    if colours is None:
        colours = to_rgba_array(palette)[
            np.zeros(len(sample.points), int) if sample.channels is None else sample.channels
        ]
    area = np.clip(600 * (axes.bbox.width / axes.figure.dpi) ** 2 / max(len(inside), 1), 0.3, 3)
    x, y = (sample.points[inside, :2] - centre[:2]).T
    axes.scatter(x, y, s=area, c=colours[inside], linewidths=0, rasterized=True)
    axes.set(xlim=(-side / 2, side / 2), ylim=(-side / 2, side / 2), aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=GREY)
    decade = 10.0 ** np.floor(np.log10(side / 4))
    length = decade * max(step for step in (1, 2, 5) if step * decade <= side / 4)
    words = (
        f"{length / 1000:g} µm" if sample.unit == "nm" and length >= 1000 else f"{length:g} {sample.unit or 'units'}"
    )
    bar = AnchoredSizeBar(axes.transData, length, words, "lower left", 0.2, 0.2, size_vertical=side / 90, color=INK)
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)
    if legend and sample.channel_names:
        names = {shortened(name, 14): colour for name, colour in zip(sample.channel_names, palette, strict=True)}
        add_legend(axes, names, loc="upper right", frameon=True, fontsize=7, handletextpad=0)


def _draw_image(axes: Axes, plane: np.ndarray, palette: np.ndarray, shades: np.ndarray) -> None:
    """Each pixel has its localizations' mean colour, and is the more opaque the more of them it holds."""
    low = np.array([axis.min() for axis in plane.T])
    pixel = max(np.ptp(axis) for axis in plane.T) / IMAGE_PIXELS or 1.0
    column, row = ((plane - low) / pixel).astype(int).T
    height, width = row.max() + 1, column.max() + 1
    places = row * width + column
    counts = np.bincount(places, minlength=height * width)
    colour = [np.bincount(places, palette[shades, part], height * width) / counts.clip(min=1) for part in range(3)]
    opacity = np.sqrt(counts / np.quantile(counts[counts > 0], 0.95))
    image = np.stack([*colour, opacity], axis=1).clip(0, 1).reshape(height, width, 4)
    extent = (low[0], low[0] + width * pixel, low[1], low[1] + height * pixel)
    axes.imshow(image, origin="lower", extent=extent)
    axes.use_sticky_edges = False
    axes.autoscale()


@styled()
def contact_sheet(samples: Sequence[Sample], clustering: Clustering, seed: int, per_class: int = 4) -> Figure:
    """A row of randomly picked samples for each class, coloured by cluster. Unclustered localizations are grey."""
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.label].append(sample)
    if not by_class:
        raise InputError("There are no samples to draw.")
    labels = sorted(by_class, key=lambda label: (label is None, label))[:SHEET_CLASSES]
    columns = min(per_class, max(len(by_class[label]) for label in labels))
    figure = Figure(figsize=(max(2.8 * columns, 4), 2.9 * len(labels)))
    if len(by_class) > len(labels):
        figure.suptitle(f"The first {len(labels)} of {len(by_class)} classes")
    random = np.random.default_rng(seed)
    for row, label in enumerate(labels):
        for column, pick in enumerate(sorted(random.permutation(len(by_class[label]))[:columns])):
            axes, sample = figure.add_subplot(len(labels), columns, row * columns + column + 1), by_class[label][pick]
            try:
                clusters = cluster_labels(sample, clustering, seed, AMPLE_POINTS)
                found = f"{clusters.max() + 1:,} clusters"
            except InputError:
                clusters, found = None, "clustering failed"
            draw_sample(axes, sample, clusters)
            name = "no label" if label is None else shortened(label, 16)
            axes.set_title(f"{shortened(sample.name, 30)}\n{name}, {found}", fontsize=8)
    return figure


@styled()
def fields_sheet(fields: Sequence[tuple[Sample, Mapping[str, Sequence[np.ndarray]]]]) -> Figure:
    """Fields of view with the rings of their outlines. y runs downwards, as in the programs that drew them."""
    columns = min(3, len(fields))
    rows = math.ceil(len(fields) / columns)
    figure = Figure(figsize=(4.4 * columns, 4.4 * rows), layout="constrained")
    for place, (field, outlines) in enumerate(fields):
        axes, plane = figure.add_subplot(rows, columns, place + 1), field.points[:, :2] / 1000
        counts, x, y = np.histogram2d(plane[:, 0], plane[:, 1], bins=int(np.clip(math.sqrt(len(plane)), 60, 300)))
        shades = np.log1p(counts.T)
        brightest = np.quantile(shades[shades > 0], 0.99)
        axes.imshow(shades, cmap="Greys", vmin=0, vmax=brightest, extent=(x[0], x[-1], y[-1], y[0]))
        for name, rings in outlines.items():
            for ring in rings:
                axes.plot(*ring.T / 1000, color=VERMILION, linewidth=1)
            if len(outlines) <= NAMED_OUTLINES:
                middle = rings[0].mean(axis=0) / 1000
                axes.text(middle[0], middle[1], shortened(name, 12), color=BLUE, ha="center", fontsize=8)
        axes.autoscale()
        axes.set(title=shortened(field.name, 40), xlabel="x (µm)", ylabel="y (µm)")
    return figure

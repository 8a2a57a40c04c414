"""The look that all figures share."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
INK, GREY = "#222222", "#BBBBBB"
HIGHLIGHT, SLATE = "#8E24AA", "#607D8B"  # of no class, for explanations that stand beside the maps
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK, "#C9BC1F")  # Okabe and Ito's, with a darker yellow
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

"""Figures as files that repeat exactly and show any script."""

import io
import logging
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from clusternet_ray.plotting.style import FONT, styled
from clusternet_ray.storage import write_bytes

SOFTWARE = "clusternet-ray"  # marks a picture as ours to replace
METADATA: dict[str, dict[str, str | None]] = {"png": {"Software": SOFTWARE}, "svg": {"Date": None}}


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
    for font in _installed_fonts() if character.isprintable() else ():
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

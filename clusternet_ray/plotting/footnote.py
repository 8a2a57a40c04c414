"""Small print that stays with a figure wherever it is pasted."""

import textwrap

from matplotlib.figure import Figure

from clusternet_ray.plotting.style import styled

CHARACTERS_PER_INCH, LINE_INCHES = 17, 0.135


@styled()
def add_footnote(figure: Figure, text: str, simulated: bool) -> Figure:
    width, height = figure.get_size_inches()
    lines = textwrap.wrap("Simulated data. " * simulated + text, int(width * CHARACTERS_PER_INCH))
    if lines:
        room = LINE_INCHES * len(lines) + 0.08
        figure.set_size_inches(width, height + room)
        figure.set_layout_engine("constrained", rect=(0, room / (height + room), 1, height / (height + room)))
        figure.text(0.05 / width, 0.04 / height, "\n".join(lines), fontsize=7.5, color="#555555", va="bottom")
    return figure

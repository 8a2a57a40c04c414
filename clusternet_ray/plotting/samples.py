"""Drawing localizations."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import Clustering, cluster_labels
from clusternet_ray.plotting.style import AXIS_UNITS, GREY, INK, PALETTE, add_legend, class_colours, shortened, styled
from clusternet_ray.samples import Sample

MAX_DOTS = 20_000  # more localizations than this are drawn as an image
IMAGE_PIXELS = 400
SHEET_CLASSES = 12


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
    axes.set_xlabel(f"x ({unit})" + ", seen along z" * (sample.layout.dimensions == 3))
    axes.set_ylabel(f"y ({unit})")
    axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=4)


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
                clusters = cluster_labels(sample, clustering, seed)
                found = f"{clusters.max() + 1:,} clusters"
            except InputError:
                clusters, found = None, "clustering failed"
            draw_sample(axes, sample, clusters)
            name = "no label" if label is None else shortened(label, 16)
            axes.set_title(f"{shortened(sample.name, 30)}\n{name}, {found}", fontsize=8)
    return figure

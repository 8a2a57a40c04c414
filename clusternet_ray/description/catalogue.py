"""The measures that `describe` takes: their names, units and words."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from clusternet_ray.samples import Layout

# "imaging" can differ through staining or acquisition alone. A "general" measure responds to any kind of clustering, so
# it makes a finding of its own only where no "specific" one says more.
Kind = Literal["imaging", "specific", "general"]
Unit = Literal["", "share", "length", "density", "size"]


@dataclass(frozen=True)
class Measure:
    title: str  # begins a sentence
    kind: Kind
    unit: Unit = ""
    higher: str = "higher"
    lower: str = "lower"
    is_relative: bool = True  # differences are ratios, unless a group has none of it
    follows_blinks: bool = False  # so directly that no adjustment can free it of them
    least: float = 0.0  # a relative difference below this can be a side effect of how it is measured
    scale_from: str = ""  # the measure that says how large the structures are


def _length(title: str, kind: Kind, higher: str = "larger", lower: str = "smaller", **more: Any) -> Measure:
    return Measure(title, kind, "length", higher, lower, **more)


def _share(title: str, scale_from: str = "") -> Measure:
    return Measure(title, "specific", "share", is_relative=False, scale_from=scale_from)


# {} stands for a channel.
MEASURES = {
    "localizations": Measure("The number of localizations", "imaging"),
    "density": Measure("The density of localizations", "imaging", "density"),
    "localizations_per_spot": Measure("The number of localizations per spot", "imaging", least=0.15),
    "spot_sharpness": Measure("The sharpness of spots", "imaging", least=0.12),
    "blinks_per_molecule": Measure("The number of blinks per molecule", "imaging"),
    "precision": _length("The localization uncertainty", "imaging"),
    "photons": Measure("The number of photons per localization", "imaging"),
    "frames": Measure("The number of frames", "imaging"),
    "area": Measure("The samples' area", "specific", "size", "larger", "smaller", least=0.15),
    "volume": Measure("The samples' volume", "specific", "size", "larger", "smaller", least=0.15),
    "thickness": _length("The samples' spread in z", "specific"),
    "channel_share": _share("The share of {} among all localizations"),
    "channel_density": Measure("The density of {} localizations", "general", "density"),
    "unclustered_density": Measure(
        "The density of localizations outside nanoclusters", "general", "density", follows_blinks=True
    ),
    "clustered_share": _share("The share of {} localizations in nanoclusters"),
    "nanocluster_density": Measure("The density of {} nanoclusters", "specific", "density"),
    "nanocluster_radius": _length("The radius of {} nanoclusters", "specific"),
    "nanocluster_depth": _length("The depth of {} nanoclusters", "specific"),
    "nanocluster_localizations": Measure(
        "The number of localizations per {} nanocluster", "specific", follows_blinks=True
    ),
    "nanocluster_elongation": Measure("The elongation of {} nanoclusters", "specific", scale_from="nanocluster_radius"),
    "nanocluster_hollowness": Measure(
        "The hollowness of {} nanoclusters", "specific", is_relative=False, scale_from="nanocluster_radius"
    ),
    "ring_share": _share("The share of {} nanoclusters that are rings", "ring_radius"),
    "ring_radius": _length("The radius of {} rings", "general"),
    "nanocluster_distance": _length(
        "The distance between neighbouring {} nanoclusters", "general", "longer", "shorter"
    ),
    "nanocluster_gradient": Measure(
        "The tendency of large {} nanoclusters to lie outside", "specific", is_relative=False
    ),
    "neighbour_distance": _length(
        "The distance between neighbouring {} localizations", "general", "longer", "shorter", follows_blinks=True
    ),
    "overlap": _share("The share of {} localizations that lie close to {}"),
    "cross_distance": _length(
        "The distance from {} localizations to the nearest of {}", "general", "longer", "shorter"
    ),
    "nanocluster_offset": _length(
        "The distance from {} nanoclusters to the nearest of {}", "specific", "longer", "shorter"
    ),
    # Curves, with a value for each ring.
    "pair_correlation": Measure("The pair correlation of {} localizations", "general"),
    "ripley_h": _length("Ripley's H of {} localizations", "general", "higher", "lower", is_relative=False),
    "unclustered_correlation": Measure("The pair correlation of {} localizations outside nanoclusters", "specific"),
    "nanocluster_correlation": Measure("The pair correlation of {} nanoclusters", "specific"),
    "cross_correlation": Measure("The cross-correlation of {} and {}", "specific"),
}

UNTESTED = ("ring_radius",)  # most samples have too few rings for it
# Measures that tell one story, if they differ together in the same channels.
TOPICS = (
    {"clustered_share", "nanocluster_density"},
    {"nanocluster_elongation", "nanocluster_hollowness", "ring_share"},
    {"overlap", "cross_correlation", "nanocluster_offset"},
    {"localizations", "density"},
)


class Column(NamedTuple):
    """One number for each sample."""

    measure: str
    channels: tuple[str, ...] = ()
    scale: float | None = None  # for a curve, the distance

    @property
    def header(self) -> str:
        scale = [] if self.scale is None else [f"{self.scale:g}"]
        return "_".join([self.measure, *self.channels, *scale])

    @property
    def title(self) -> str:
        template = MEASURES[self.measure].title
        names = (f"channel {name}" if name.isdecimal() else repr(name) for name in self.channels)
        return template.format(*names) if self.channels else template.replace("{} ", "")


def per_density(layout: Layout) -> float:
    """The area or volume that densities are counted in, in the data's unit."""
    return 1000.0**layout.dimensions if layout.unit == "nm" else 1.0


def unit_name(unit: Unit, layout: Layout) -> str:
    length, power = layout.unit or "units", "²" if layout.dimensions == 2 else "³"
    size = ("µm" if length == "nm" else length.removesuffix("s")) + power
    return {"length": length, "size": size, "density": f"per {size}"}.get(unit, "")

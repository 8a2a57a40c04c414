"""Cells of blinking molecules, whose two classes differ in one respect at 10 to 300 nm."""

from dataclasses import astuple, dataclass, replace
from typing import Literal, Self

import numpy as np

from clusternet_ray.simulate.drawing import in_cell, in_disc, on_circle

NanoscaleDifference = Literal[
    "size", "share", "pairs", "rings", "stretch", "cluster-pairs", "rare-rings", "offset", "density"
]

USUAL_LOCALIZATIONS, USUAL_RADIUS_NM = 8000, 3000.0  # a cell with more is larger, and no denser
MOLECULES_PER_CLUSTER = 25
CLUSTER_SIZE_SPREAD = 0.15  # within a cell; this and the spreads below are of logarithms
CELL_SIZE_SPREAD = 0.1

# At the full effect.
WIDER, MORE_CLUSTERED, DENSER, STRETCH = 1.25, 1.25, 2.0, 1.8
PAIRED_SHARE, PAIR_NM = 0.5, 35.0
CLUSTER_PAIR_NM, CLUSTER_PAIR_SPREAD_NM = 300.0, 60.0
RARE_SHARE, RARE_RADIUS_NM = 0.1, 110.0
OFFSET_NM = 50.0


@dataclass(frozen=True)
class Traits:
    """What varies between patients, and between a patient's cells, whatever their class."""

    density: float = 1.0
    blinks: float = 4.0  # localizations per molecule
    precision_nm: float = 11.0
    cluster_sigma_nm: float = 35.0
    clustered_share: float = 0.5

    def varied(self, rng: np.random.Generator, spreads: "Traits") -> Self:
        return type(self)(*(np.array(astuple(self)) * rng.lognormal(0, astuple(spreads))))


BETWEEN_PATIENTS = Traits(0.2, 0.15, 0.075, 0.075, 0.075)
BETWEEN_CELLS = Traits(0.15, 0.05, 0.05, 0.05, 0.05)


def nanoscale_cell(
    rng: np.random.Generator, patient: Traits, localizations: int, difference: str, effect: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """A cell's localizations in nm, and for "offset" their channels. `effect` is 0 for a negative patient."""

    def strength(name: str) -> float:
        return effect if name == difference else 0.0

    traits = patient.varied(rng, BETWEEN_CELLS)
    traits = replace(
        traits,
        density=traits.density * DENSER ** strength("density"),
        cluster_sigma_nm=traits.cluster_sigma_nm * WIDER ** strength("size"),
        clustered_share=min(traits.clustered_share * MORE_CLUSTERED ** strength("share"), 1),
    )
    area = localizations / USUAL_LOCALIZATIONS * rng.lognormal(0, CELL_SIZE_SPREAD) ** 2
    molecules = USUAL_LOCALIZATIONS / Traits.blinks * traits.density * area
    clusters = max(1, round(molecules * traits.clustered_share / MOLECULES_PER_CLUSTER))
    singles = round(molecules * (1 - traits.clustered_share))
    sites = in_cell(rng, in_disc(rng, clusters + singles), USUAL_RADIUS_NM * np.sqrt(area))
    centres = _paired(rng, sites[:clusters], strength("cluster-pairs"), CLUSTER_PAIR_NM, CLUSTER_PAIR_SPREAD_NM)
    free = _paired(rng, sites[clusters:], PAIRED_SHARE * strength("pairs"), PAIR_NM, 0)

    cluster = np.repeat(np.arange(clusters), rng.poisson(MOLECULES_PER_CLUSTER, clusters))
    offsets = rng.normal(size=(len(cluster), 2))
    around = on_circle(rng, len(cluster))
    is_ring = (rng.random(clusters) < strength("rings"))[cluster]
    offsets[is_ring] = np.sqrt(2) * around[is_ring]  # of the same radius of gyration
    offsets = _stretched(offsets, on_circle(rng, clusters)[cluster], STRETCH ** strength("stretch"))
    offsets *= traits.cluster_sigma_nm * rng.lognormal(0, CLUSTER_SIZE_SPREAD, (clusters, 1))[cluster]
    is_rare = (rng.random(clusters) < RARE_SHARE * strength("rare-rings"))[cluster]
    offsets[is_rare] = RARE_RADIUS_NM * around[is_rare]
    channels = rng.integers(2, size=len(cluster) + singles)
    offsets += OFFSET_NM * strength("offset") * on_circle(rng, clusters)[cluster] * channels[: len(cluster), None]

    exact = np.concatenate([centres[cluster] + offsets, free])
    blinks = rng.geometric(1 / max(traits.blinks, 1), len(exact))
    molecule = rng.permutation(np.repeat(np.arange(len(exact)), blinks))
    return rng.normal(exact[molecule], traits.precision_nm), channels[molecule] if difference == "offset" else None


def _paired(rng: np.random.Generator, sites: np.ndarray, share: float, distance: float, spread: float) -> np.ndarray:
    """The sites, with this share of them moved into pairs."""
    pairs = int(share * len(sites) / 2)
    partners = sites[:pairs] + on_circle(rng, pairs) * rng.normal(distance, spread, (pairs, 1))
    return np.concatenate([sites[:pairs], partners, sites[2 * pairs :]])


def _stretched(offsets: np.ndarray, axes: np.ndarray, ratio: float) -> np.ndarray:
    """Longer along the unit vectors `axes` than across them, with the same radius of gyration."""
    along = (offsets * axes).sum(axis=1, keepdims=True) * axes
    return (offsets + (ratio - 1) * along) * np.sqrt(2 / (ratio**2 + 1))

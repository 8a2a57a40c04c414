"""Small structures: DNA origami in the seven shapes of the Digits and Letters set, and blobs with a planted motif."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np

from clusternet_ray.samples import Sample
from clusternet_ray.simulate.drawing import apart_in_disc, in_disc, rotated, seeded_generator

FIELD_NM = 50_000.0
PICK_RADIUS_NM = 65.0
FRAMES_PER_BLINK = 2.0
BACKGROUND_SHARE = 0.015
STRAY_SITE_CHANCE = 0.25
FOLDED_CHANCE = 0.1

BLOBS = 12
RADIUS_NM = 1000.0
SPREAD_NM = 12.0
SQUARE_NM = 70.0 * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


@dataclass(frozen=True)
class Design:
    """A shape and how it is imaged. The real shapes come from different experiments, so their imaging differs too."""

    rows: str  # top to bottom, with # for a docking site
    pitch_nm: float
    localizations: int
    precision_nm: float
    missing_share: float

    @cached_property
    def sites(self) -> np.ndarray:
        row, column = np.nonzero(np.array([list(row) for row in self.rows.split()]) == "#")
        sites = self.pitch_nm * np.column_stack([column, -row])
        return sites - sites.mean(0)


DESIGNS = {
    "one": Design("..# .## #.# ..# ..# ..# ..#", 9.0, 160, 3.0, 0.1),
    "two": Design(".##. #..# ...# ..#. .#.. #... ####", 8.0, 170, 3.0, 0.1),
    "three": Design("###. ...# ...# ###. ...# ...# ###.", 8.0, 1640, 3.0, 0.05),
    "T": Design("### .#. .#.", 20.0, 365, 6.5, 0.08),
    "O": Design(".##. #..# #..# .##.", 17.0, 255, 7.5, 0.12),
    "L": Design("#. #. ##", 40.0, 280, 8.5, 0.05),
    "grid": Design("### ### ### ###", 20.0, 380, 1.8, 0.08),
}


def simulate_origami(samples: int, seed: int = 0) -> Iterator[Sample]:
    """Yield `samples` origami, the seven shapes in turn, with counts, sizes and flaws like those of real ones."""
    rng = seeded_generator(samples, seed)
    return (
        Sample(f"origami_{index:06d}", _image(rng, DESIGNS[label]), label, unit="nm", simulated=True)
        for index, label in zip(range(samples), cycle(DESIGNS))
    )


def _image(rng: np.random.Generator, design: Design) -> np.ndarray:
    sites = _docking_sites(rng, design)
    blinks = round(design.localizations * rng.lognormal(0, 0.14) / FRAMES_PER_BLINK)
    site_of_blink = np.repeat(np.arange(len(sites)), rng.multinomial(blinks, rng.dirichlet(np.full(len(sites), 4.0))))
    exact = sites[np.repeat(site_of_blink, rng.geometric(1 / FRAMES_PER_BLINK, blinks))]
    # Precision varies between images, and within one with the photons caught in each frame.
    precision = design.precision_nm * rng.lognormal(0, 0.14) * rng.lognormal(0, 0.3, (len(exact), 1))
    background = PICK_RADIUS_NM * in_disc(rng, rng.poisson(rng.exponential(BACKGROUND_SHARE) * len(exact)))
    points = np.concatenate([rng.normal(exact, precision), background])
    return rotated(rng, points[rng.permutation(len(points))]) + rng.uniform(0, FIELD_NM, 2)


def _docking_sites(rng: np.random.Generator, design: Design) -> np.ndarray:
    """The design as it really assembled: incomplete, bent, at times folded or with a stray strand nearby."""
    present = max(3, rng.binomial(len(design.sites), 1 - design.missing_share))
    sites = design.sites[rng.permutation(len(design.sites))[:present]]
    sites = rng.normal(sites, 0.12 * design.pitch_nm) * rng.lognormal(0, 0.05, 2)
    if rng.random() < FOLDED_CHANCE:
        sites = rotated(rng, sites) * [rng.uniform(0.3, 0.8), 1]
    if rng.random() < STRAY_SITE_CHANCE:
        sites = np.concatenate([sites, 0.8 * PICK_RADIUS_NM * in_disc(rng, 1)])
    return sites


def simulate_motif(samples: int, seed: int = 0) -> Iterator[tuple[Sample, np.ndarray]]:
    """Yield samples of twelve well separated blobs, each with the centres of its motif's blobs.

    In every other sample, labelled "motif", four neighbouring blobs are drawn together into a small square. The rest
    are labelled "none" and have no centres. Single blobs are alike throughout.
    """
    rng = seeded_generator(samples, seed)
    return (_sample(rng, f"blobs_{index:06d}", planted=index % 2 == 1) for index in range(samples))


def _sample(rng: np.random.Generator, name: str, planted: bool) -> tuple[Sample, np.ndarray]:
    centres = RADIUS_NM * apart_in_disc(rng, BLOBS)
    motif = np.empty((0, 2))
    if planted:
        anchor = rng.choice(centres)
        motif = anchor + rotated(rng, SQUARE_NM)
        centres[np.linalg.norm(centres - anchor, axis=1).argsort()[: len(motif)]] = motif
    blob_of_point = rng.permutation(np.repeat(np.arange(BLOBS), rng.integers(25, 50, BLOBS)))
    spreads = SPREAD_NM * rng.lognormal(0, 0.1, (BLOBS, 1))
    points = rng.normal(centres[blob_of_point], spreads[blob_of_point])
    return Sample(name, points, "motif" if planted else "none", unit="nm", simulated=True), motif

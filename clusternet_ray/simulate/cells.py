"""Cells of nanoclusters from several patients, whose two classes differ in one chosen respect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import suggest
from clusternet_ray.samples import Sample
from clusternet_ray.simulate.drawing import apart_in_disc, in_cell, in_disc, require_whole, rotated, seeded_generator
from clusternet_ray.simulate.nanoscale import (
    BETWEEN_PATIENTS,
    USUAL_LOCALIZATIONS,
    NanoscaleDifference,
    Traits,
    nanoscale_cell,
)

Difference = Literal["arrangement", "depth", "overlap", NanoscaleDifference]

DEFAULT_PATIENTS = 20
DEFAULT_LOCALIZATIONS, FEWEST_LOCALIZATIONS = 2000, 100
BACKGROUND_SHARE = 0.01
CHANNELS = ("green", "red")


@dataclass(frozen=True)
class Patient:
    name: str
    positive: bool
    radius_nm: float
    nanoclusters: float
    spread_nm: float
    localizations: float
    trait: float  # what tells the classes apart: near -effect for negative patients and +effect for positive ones


def simulate_cells(
    samples: int,
    seed: int = 0,
    effect: float = 1.0,
    patients: int | Sequence[int] | None = None,
    positives: int | None = None,
    localizations: int | None = None,
    difference: Difference = "arrangement",
) -> Iterator[Sample]:
    """Yield `samples` cells labelled "negative" or "positive", with their patient as the group.

    Args:
        effect: From 0, where the label has no bearing on a cell, to 1.
        patients: How many share the cells evenly, or each one's number of cells. By default 20, or one per cell.
        positives: How many patients, picked at random, are positive. By default half.
        localizations: The typical number in a cell. By default 2,000, or 8,000 for a nanoscale difference.
        difference: With "arrangement", large nanoclusters are surrounded by small ones in positive cells and
            surround them in negative ones; the nanoclusters and their sites are alike. With "depth", cells are 3D and
            positive ones are stretched in z. With "overlap", two channels share nanoclusters in positive cells and
            keep to their own in negative ones. The others are at the nanoscale, and docs/benchmarks.md lists them.
    """
    rng = seeded_generator(samples, seed)
    cells = _cells_per_patient(samples, min(samples, DEFAULT_PATIENTS) if patients is None else patients)
    positives = len(cells) // 2 if positives is None else positives
    require_whole("positives", positives, 0, len(cells))
    is_nanoscale = difference in get_args(NanoscaleDifference)
    if localizations is None:
        localizations = USUAL_LOCALIZATIONS if is_nanoscale else DEFAULT_LOCALIZATIONS
    require_whole("localizations", localizations, FEWEST_LOCALIZATIONS)
    if not (0 <= effect <= 1 if isinstance(effect, Real) else False):
        raise InputError(f"effect must be from 0 to 1, not {effect!r}.")
    if difference not in get_args(Difference):
        raise InputError(f"There is no difference {difference!r}. {suggest(difference, get_args(Difference))}")
    is_positive = rng.permutation(len(cells)) < positives
    if is_nanoscale:
        return _nanoscale_cells(rng, cells, is_positive, localizations, difference, effect)
    cohort = [
        _patient(rng, f"patient_{index:02d}", positive, effect, localizations)
        for index, positive in enumerate(is_positive)
    ]
    return (
        _cell(rng, f"{patient.name}_cell_{index:04d}", patient, difference)
        for patient, count in zip(cohort, cells, strict=True)
        for index in range(count)
    )


def _nanoscale_cells(
    rng: np.random.Generator,
    cells: Sequence[int],
    is_positive: np.ndarray,
    localizations: int,
    difference: str,
    effect: float,
) -> Iterator[Sample]:
    for number, (count, positive) in enumerate(zip(cells, is_positive, strict=True)):
        patient, traits = f"patient_{number:02d}", Traits().varied(rng, BETWEEN_PATIENTS)
        for index in range(count):
            points, channels = nanoscale_cell(rng, traits, localizations, difference, effect if positive else 0.0)
            yield _sample(f"{patient}_cell_{index:04d}", patient, positive, points, channels)


def _sample(name: str, patient: str, positive: bool, points: np.ndarray, channels: np.ndarray | None) -> Sample:
    label, names = "positive" if positive else "negative", () if channels is None else CHANNELS
    return Sample(name, points, label, patient, unit="nm", channels=channels, channel_names=names, simulated=True)


def _cells_per_patient(samples: int, patients: int | Sequence[int]) -> list[int]:
    if not isinstance(patients, Sequence | np.ndarray):
        require_whole("patients", patients, 1, samples)
        return [len(range(first, samples, patients)) for first in range(patients)]
    for count in patients:
        require_whole("Each patient's number of cells", count, 1)
    if sum(patients) != samples:
        raise InputError(f"The patients have {sum(patients)} cells in all, but samples is {samples}. Make them equal.")
    return list(patients)


def _patient(rng: np.random.Generator, name: str, positive: bool, effect: float, localizations: int) -> Patient:
    return Patient(
        name,
        positive,
        radius_nm=3000 * rng.lognormal(0, 0.12),
        nanoclusters=rng.uniform(27, 38),
        spread_nm=45 * rng.lognormal(0, 0.15),
        localizations=localizations * rng.lognormal(0, 0.15),
        trait=rng.normal(effect if positive else -effect, 0.15),
    )


def _cell(rng: np.random.Generator, name: str, patient: Patient, difference: Difference) -> Sample:
    # No draw depends on the trait, so a seed gives the same nanoclusters whatever the label and the effect.
    count = round(patient.nanoclusters + rng.uniform(-2, 2))
    total = round(patient.localizations * rng.lognormal(0, 0.1))
    sizes = np.sort(rng.lognormal(0, 0.5, count))
    members = rng.multinomial(round(total * (1 - BACKGROUND_SHARE)), sizes / sizes.sum())
    offsets = np.concatenate(
        [_nanocluster(rng, n, patient.spread_nm * size**0.3) for n, size in zip(members, sizes, strict=True)]
    )
    sites = _from_small_to_large(rng, apart_in_disc(rng, count), patient.trait if difference == "arrangement" else 0)

    # A background localization counts as a site of its own, so that depth and channel need no special case.
    background = total - int(members.sum())
    sites = in_cell(rng, np.concatenate([sites, in_disc(rng, background)]), patient.radius_nm)
    site_of_point = np.repeat(np.arange(len(sites)), np.append(members, np.ones(background, int)))
    points = sites[site_of_point] + np.pad(offsets, ((0, background), (0, 0)))

    channels = None
    if difference == "depth":
        z = rng.normal(rng.normal(0, 120, len(sites))[site_of_point], 60)
        points = np.column_stack([points, z * np.exp(0.5 * patient.trait)])
    elif difference == "overlap":
        purity = np.clip(0.5 - 0.4 * patient.trait, 0, 1)
        red_share = 0.5 + purity * rng.choice([-0.5, 0.5], len(sites))
        channels = (rng.random(total) < red_share[site_of_point]).astype(np.int64)
    order = rng.permutation(total)
    return _sample(name, patient.name, patient.positive, points[order], None if channels is None else channels[order])


def _nanocluster(rng: np.random.Generator, members: int, spread_nm: float) -> np.ndarray:
    return rotated(rng, rng.normal(0, spread_nm * rng.lognormal(0, 0.2, 2), (members, 2)))


def _from_small_to_large(rng: np.random.Generator, sites: np.ndarray, trait: float) -> np.ndarray:
    """Order the sites by the size of nanocluster they get: inwards for a positive trait, outwards for a negative one.

    Both classes keep like beside like, which hides most of the difference from the features of k-means clusters that
    span several nanoclusters. With more clusters than nanoclusters, only a graph can see it.
    """
    outwardness = (sites**2).sum(1)
    return sites[np.argsort(rng.normal(-trait * outwardness, 0.25))]

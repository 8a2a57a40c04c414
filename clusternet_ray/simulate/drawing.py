"""The random draws that the simulations share."""

from numbers import Integral

import numpy as np

from clusternet_ray.errors import InputError


def seeded_generator(samples: int, seed: int) -> np.random.Generator:
    """The source of randomness for one simulation, once the arguments that all of them take are checked."""
    require_whole("samples", samples, 1)
    require_whole("seed", seed, 0)
    return np.random.default_rng(seed)


def require_whole(name: str, value: int, least: int, most: float = np.inf) -> None:
    if not (least <= value <= most if isinstance(value, Integral) else False):
        bounds = f"of {least} or more" if most == np.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


def rotated(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """`points` turned about the origin by a random angle, never mirrored."""
    angle = rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle), np.sin(angle)
    return points @ np.array([[cos, sin], [-sin, cos]])


def on_circle(rng: np.random.Generator, count: int) -> np.ndarray:
    """Unit vectors in random directions."""
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def in_disc(rng: np.random.Generator, count: int) -> np.ndarray:
    """Points spread uniformly over the unit disc."""
    return on_circle(rng, count) * np.sqrt(rng.random((count, 1)))


def apart_in_disc(rng: np.random.Generator, count: int) -> np.ndarray:
    """Irregular but well separated points in the unit disc: each is the candidate furthest from those before it."""
    candidates = in_disc(rng, 5 * count)
    as_complex = candidates @ np.array([1, 1j])
    gaps = np.full(len(candidates), np.inf)
    chosen = []
    for _ in range(count):
        chosen.append(gaps.argmax())
        gaps = np.minimum(gaps, np.abs(as_complex - as_complex[chosen[-1]]))
    return candidates[chosen]


def in_cell(rng: np.random.Generator, in_unit_disc: np.ndarray, radius_nm: float) -> np.ndarray:
    """Map the unit disc onto a cell with a random, gently lobed outline."""
    angles = np.arctan2(in_unit_disc[:, 1:], in_unit_disc[:, :1])
    lobes = np.arange(2, 5)
    waves = rng.uniform(0, 0.3 / lobes) * np.cos(lobes * angles + rng.uniform(0, 2 * np.pi, len(lobes)))
    return in_unit_disc * radius_nm * rng.lognormal(0, 0.08) * (1 + waves.sum(1, keepdims=True))

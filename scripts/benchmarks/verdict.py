"""How often the test raises a false alarm, and how often it finds a real difference, beside two textbook tests.

    python scripts/benchmarks verdict [--cohorts 400] [--workers 2] [--seed 0]

Measuring cells is the slow part, so each kind of patient is simulated once, as a pool that cohorts are drawn from.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from accuracy import NANOSCALE
from scipy.special import stdtr

from clusternet_ray.graphs.neighbourhoods import automatic_rings
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells
from clusternet_ray.simulate.nanoscale import BETWEEN_PATIENTS, USUAL_LOCALIZATIONS, Traits, nanoscale_cell
from clusternet_ray.stats.permutation import permutation_test
from clusternet_ray.stats.profiles import NANOCLUSTER_SETTINGS, measure_profiles, whole_profiles
from clusternet_ray.stats.relabelling import SIGNIFICANCE, Comparison, compare, p_values

POOL, CELLS, MOST_CELLS, DAYS = 80, 5, 31, 8
BETWEEN_DAYS, BETWEEN_COVERSLIPS = Traits(0.3, 0.3, 0.2, 0.15, 0.15), Traits(0.1, 0.08, 0.04, 0.04, 0.04)
# What the report says that ten patients a class would find 8 times in 10: 2.0 standard deviations in width.
DETECTABLE = 0.7


@dataclass(frozen=True)
class Case:
    name: str
    design: str  # see `draw_cohort`
    patients: tuple[int, int]  # negative and positive
    difference: str = "size"
    effect: float = 0.0


NULL = [
    Case("5 against 5", "even", (5, 5)),
    Case("5 against 5, one cell each", "single", (5, 5)),
    Case("5 against 18, 1 to 31 cells", "uneven", (18, 5)),
    Case("The same, the five with 1 to 3 cells", "lopsided", (18, 5)),
    Case("8 patients with both classes", "paired", (8, 8)),
    Case("The same, with 1 cell against 5", "lopsided pairs", (8, 8)),
    Case("Three unbalanced days", "days", (9, 9)),
    Case("The same, the days not given", "hidden days", (9, 9)),
]
EFFECTS = [
    Case(f"{difference}, {count} a class", "even", (count, count), difference, 1.0)
    for difference in (*NANOSCALE, "density", "arrangement")
    for count in (5, 10)
] + [
    Case("size, 8 patients with both classes", "paired", (8, 8), effect=1.0),
    Case("size as stated to be detectable, 10 a class", "even", (10, 10), effect=DETECTABLE),
]


def pool_of(case: Case) -> tuple[str, str, float]:
    kind = {"single": "even", "lopsided": "uneven", "lopsided pairs": "paired", "hidden days": "days"}.get(
        case.design, case.design
    )
    return kind, case.difference, case.effect


def simulate_pool(kind: str, difference: str, effect: float, seed: int) -> list[list[list[Sample]]]:
    """The cells by patient, for each class, or for each day."""
    random = np.random.default_rng(seed)

    def cells(traits: Traits, count: int, strength: float = 0.0) -> list[Sample]:
        clouds = (nanoscale_cell(random, traits, USUAL_LOCALIZATIONS, difference, strength) for _ in range(count))
        return [Sample("cell", points) for points, _ in clouds]

    def patients(count: int, around: Traits) -> list[Traits]:
        return [around.varied(random, BETWEEN_PATIENTS) for _ in range(count)]

    if kind == "uneven":
        return [[cells(traits, MOST_CELLS) for traits in patients(POOL // 2, Traits())]]
    if kind == "days":
        days = [Traits().varied(random, BETWEEN_DAYS) for _ in range(DAYS)]
        return [[cells(traits, CELLS) for traits in patients(POOL // DAYS, day)] for day in days]
    if kind == "paired":
        both = patients(POOL // 2, Traits())
        return [[cells(own.varied(random, BETWEEN_COVERSLIPS), CELLS, side) for own in both] for side in (0, effect)]
    samples = list(simulate_cells(2 * POOL * CELLS, seed, effect, 2 * POOL, difference=difference))
    by_patient = [samples[first : first + CELLS] for first in range(0, len(samples), CELLS)]
    return [[own for own in by_patient if own[0].label == label] for label in ("negative", "positive")]


def draw_cohort(case: Case, pool: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, Comparison]:
    """The cells' numbers, and their design. `pool` is (classes or days, patients, cells)."""
    labels, days = np.repeat([0, 1], case.patients), None
    patients = np.arange(len(labels))
    if pool_of(case)[0] == "paired":
        patients %= case.patients[0]
        swapped = random.integers(2, size=len(labels))[patients] * (not case.effect)  # or the pool's luck would recur
        chosen = pool[labels ^ swapped, random.permutation(pool.shape[1])[patients]]
    elif case.design.endswith("days"):
        days = np.repeat([0, 1, 2, 0, 1, 2], [5, 3, 1, 1, 3, 5])
        of_days = [random.permutation(own) for own in random.permutation(pool)]
        chosen = np.array([of_days[day][np.sum(days[:place] == day)] for place, day in enumerate(days)])
    elif case.effect:
        chosen = np.concatenate([random.permutation(own)[:n] for own, n in zip(pool, case.patients, strict=True)])
    else:
        chosen = random.permutation(np.concatenate(pool))[: len(labels)]
    counts = np.full(len(labels), 1 if case.design == "single" else CELLS)
    if case.design in ("uneven", "lopsided"):
        counts = random.permutation([1, MOST_CELLS, *random.geometric(1 / 7, len(labels) - 2).clip(max=MOST_CELLS)])
    if case.design == "lopsided":
        counts[labels == 1] = random.integers(1, 4, case.patients[1])
    if case.design == "lopsided pairs":
        counts[labels == 1] = 1
    cells = np.concatenate([random.permutation(own)[:count] for own, count in zip(chosen, counts, strict=True)])
    batches = [f"day {day}" for day in days.repeat(counts)] if case.design == "days" else None
    return cells, compare(labels.repeat(counts), patients.repeat(counts), batches)


def t_squared(values: np.ndarray, comparison: Comparison, relabellings: np.ndarray) -> np.ndarray:
    """Of each measure's mean by patient, for each relabelling, with pairs and days allowed for."""
    means, labels = comparison.centred(comparison.means(values)), comparison.centred(relabellings.T.astype(float))
    squared = (labels.T @ means) ** 2 / np.outer((labels**2).sum(axis=0), (means**2).sum(axis=0) + 1e-12)
    return (comparison.freedom - 1) * squared / (1 - squared)


def run_pool(key: tuple[str, str, float], seed: int, cohorts: int) -> dict[Case, np.ndarray]:
    """By case: how often our test, the pair correlation's, and a t test at each DBSCAN setting were significant."""
    nested = simulate_pool(*key, seed)
    samples = [cell for side in nested for patient in side for cell in patient]
    pool = np.arange(len(samples)).reshape(len(nested), len(nested[0]), -1)
    parts = measure_profiles(samples, automatic_rings(samples), 4096)
    profiles = whole_profiles(parts)
    radii = parts["nanocluster_tails"].reshape(len(samples), len(NANOCLUSTER_SETTINGS), -1)[:, :, 1]  # the mean
    random, found = np.random.default_rng(seed), {}
    for case in (case for case in NULL + EFFECTS if pool_of(case) == key):
        rows = []
        for number in range(cohorts):
            cells, comparison = draw_cohort(case, pool, random)
            curves = t_squared(parts["pair_correlation"][cells], comparison, comparison.relabellings(number)[:1000])
            sizes = t_squared(radii[cells], comparison, comparison.labels[None])[0]
            ours = permutation_test(profiles[cells], parts["shapes"][cells], comparison, 2, number)["p"]
            rows.append([ours, p_values(curves.sum(axis=1))[0], *2 * stdtr(comparison.freedom - 1, -np.sqrt(sizes))])
        found[case] = np.mean(np.array(rows) <= SIGNIFICANCE, axis=0)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in {"--cohorts": 400, "--workers": 2, "--seed": 0}.items():
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    keys = list(dict.fromkeys(map(pool_of, NULL + EFFECTS)))
    seeds = 100 * options.seed + np.arange(len(keys))
    print("Share of simulated cohorts with p ≤ 0.05 | ours | pair correlation | cluster size at each DBSCAN setting")
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as workers:
        for found in workers.map(partial(run_pool, cohorts=options.cohorts), keys, seeds.tolist()):
            for case, rates in found.items():
                print(f"{case.name:48}", *(f"{rate:6.1%}" for rate in rates), flush=True)


if __name__ == "__main__":
    main()

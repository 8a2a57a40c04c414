"""Does the first finding of `describe` name a planted difference, and does it stay silent where there is none?

    python scripts/benchmarks findings [--cohorts 50] [--workers 2] [--only size none]

Each cohort has twelve simulated patients a class, with five cells each, drawn from a pool of forty a class.
"""

import argparse
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from clusternet_ray.cohort import Cohort
from clusternet_ray.description.catalogue import MEASURES
from clusternet_ray.description.description import Description
from clusternet_ray.messages import Progress
from clusternet_ray.reporting.description import describe_cohort
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells
from clusternet_ray.simulate.nanoscale import BETWEEN_PATIENTS, USUAL_LOCALIZATIONS, Traits, nanoscale_cell

POOL, PATIENTS, CELLS = 40, 12, 5
SCALE_FACTOR = 1.5  # by which a finding's scale may miss the planted one
# The measures that name each difference, its scale in nm, and its size in the first of those measures, if it has one.
PLANTED = {
    "size": (["nanocluster_radius"], 62, 0.25),
    "share": (["clustered_share", "nanocluster_density"], None, 0.125),
    "pairs": (["unclustered_correlation"], 35, None),
    "rings": (["nanocluster_hollowness", "ring_share"], 50, None),
    "stretch": (["nanocluster_elongation"], 50, 0.8),
    "cluster-pairs": (["nanocluster_correlation"], 300, None),
    "rare-rings": (["ring_share"], 110, None),
    "offset": (["nanocluster_offset"], 50, None),
    "density": (["density", "localizations"], None, 1.0),
    "arrangement": (["nanocluster_gradient"], None, None),
    "blinking": (["localizations_per_spot", "density", "localizations"], None, None),
    "blinking and size": (["localizations_per_spot", "density", "localizations"], None, None),
    "none": ([], None, None),
}


def simulate_pool(name: str, seed: int) -> list[Sample]:
    if not name.startswith("blinking"):
        difference, effect = ("size", 0) if name == "none" else (name, 1)
        return list(simulate_cells(2 * POOL * CELLS, seed, effect, 2 * POOL, difference=difference))
    random, samples = np.random.default_rng(seed), []
    for patient in range(2 * POOL):
        label, traits = [("negative", Traits()), ("positive", Traits(blinks=7))][patient % 2]
        traits, wider = traits.varied(random, BETWEEN_PATIENTS), patient % 2 * name.endswith("size")
        for cell in range(CELLS):
            points, _ = nanoscale_cell(random, traits, USUAL_LOCALIZATIONS, "size", wider)
            samples.append(Sample(f"{patient}_{cell}", points, label, str(patient), unit="nm", simulated=True))
    return samples


def drawn_from(pool: Description, random: np.random.Generator, relabel: bool) -> Description:
    patients = [random.permutation(np.unique(pool.blocks[pool.labels == label]))[:PATIENTS] for label in (0, 1)]
    rows = np.flatnonzero(np.isin(pool.blocks, patients))
    cohort = replace(pool, samples=rows, blocks=pool.blocks[rows], measured=[pool.measured[row] for row in rows])
    if relabel:  # or the pool's own luck would recur in every cohort
        vars(cohort)["labels"] = np.isin(cohort.blocks, random.permutation(np.ravel(patients))[:PATIENTS]).astype(int)
    return cohort


def judge(name: str, pool: Description, cohorts: int) -> str:
    measures, scale, size = PLANTED[name]
    random, counts = np.random.default_rng(0), Counter[str]()
    firsts, later = Counter[str](), Counter[str]()
    cohorts *= 1 if measures else 8
    for _ in range(cohorts):
        cohort = drawn_from(pool, random, relabel=not measures)
        leads = [finding.lead for finding in cohort.findings]
        counts["any finding"] += bool(leads)
        counts["any of structure"] += any(MEASURES[lead.column.measure].kind != "imaging" for lead in leads)
        for lead in leads[1:]:
            later[lead.column.measure] += 1
        firsts[leads[0].column.measure if leads else "nothing"] += 1
        if not (leads and leads[0].column.measure in measures):
            continue
        first, found = leads[0], cohort.scale_of(leads[0])
        counts["first names it"] += not scale or bool(found and scale / SCALE_FACTOR <= found <= scale * SCALE_FACTOR)
        of_pool = [pool.group_means(first.column, pool.labels == label) for label in (1, 0)]
        means = [np.log(own).mean() if first.is_relative else own.mean() for own in of_pool]
        truth = np.expm1(means[0] - means[1]) if first.is_relative else means[0] - means[1]
        counts["covers the pool's"] += first.low <= truth <= first.high
        if size:
            [own] = [own for own in cohort.differences if own.column.measure == measures[0]]
            counts["covers the planted"] += own.low <= size <= own.high
    shares = ", ".join(f"{what} {count / cohorts:.0%}" for what, count in counts.items())
    named = f"First: {dict(firsts.most_common(3))}. Later: {dict(later.most_common(3))}"
    return f"{name} ({cohorts} simulated cohorts): {shares}. {named}"


def run(name: str, cohorts: int, seed: int) -> str:
    samples = simulate_pool(name, 100 * seed + list(PLANTED).index(name))
    return judge(name, describe_cohort(Cohort.find(samples), None, Progress(quiet=True)), cohorts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in {"--cohorts": 50, "--workers": 2, "--seed": 0}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--only", nargs="+", choices=PLANTED, default=list(PLANTED))
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as workers:
        for line in workers.map(partial(run, cohorts=options.cohorts, seed=options.seed), options.only):
            print(line, flush=True)

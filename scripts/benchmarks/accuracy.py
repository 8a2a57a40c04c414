"""Scores of the shipped recipes and the textbook statistics, and of `quick` with one ingredient changed at a time.

    python scripts/benchmarks accuracy DATA... [--recipes quick textbook] [--seeds 3] [--device cuda] [--workers 2]

DATA is a folder or manifest, which is cross-validated with all its channels. Or it is a difference of `simulate cells`,
`none` for no difference, or `nanoscale` for eight of them: the five networks of a study on 20 patients then predict
40 new ones. The score is the AUROC for two classes, and else the balanced accuracy.

A recipe is one of the names below, or settings that replace those of `quick`, such as "k=auto*2 degraded=0".
"""

import argparse
import itertools
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from validation import Validated, cross_validate, make_folds, space_points

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Cohort, read_dataset
from clusternet_ray.errors import raise_problems
from clusternet_ray.graphs.neighbourhoods import automatic_rings
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells
from clusternet_ray.stats.baselines import logistic_probabilities
from clusternet_ray.stats.profiles import measure_profiles, profile_probes
from clusternet_ray.stats.scores import score

NANOSCALE = ("size", "share", "pairs", "rings", "stretch", "cluster-pairs", "rare-rings", "offset")
RECIPES = {
    "quick": "",
    "textbook": "",
    "invariant": "model=invariant",
    "paper_hcf": "extends=paper_hcf",
    "paper_cells_48": "extends=paper_hcf k=48 batch_size=8",
    "paper_lcf": "extends=paper_lcf",
}
# The share of the localizations that is kept, the blur in nm, and the background as a share of those kept.
FAULTS = {"half": (0.5, 0, 0), "quarter": (0.25, 0, 0), "blur": (1, 4, 0), "background": (1, 0, 0.05)}


def load(data: str, seed: int) -> tuple[list[Sample], list[Sample]]:
    """The samples of the study, and for a simulation those of new patients."""
    if not Path(data).exists():
        options = {"difference": "size", "effect": 0} if data == "none" else {"difference": data}
        new = simulate_cells(200, 1000 + seed, patients=40, **options)
        return list(simulate_cells(100, seed, patients=20, **options)), list(new)
    cohort = Cohort.find(data, ReadOptions(channels=("all",)))
    channels = sorted({name for sample in cohort.samples for name in sample.channel_names})
    cohort = read_dataset(data, ReadOptions(channels=tuple(channels)))  # naming them allows a file to lack one
    raise_problems(f"{data} cannot be used", cohort.problems)
    return cohort.samples, []


def headline(probabilities: np.ndarray, samples: Sequence[Sample]) -> float:
    scores = score(probabilities, np.unique([sample.label for sample in samples], return_inverse=True)[1])
    return scores.auroc if probabilities.shape[1] == 2 else scores.balanced_accuracy


def predict(found: Validated, folds: Sequence[int], samples: Sequence[Sample]) -> np.ndarray:
    weights = {str(fold): found.folds[fold][1].weights for fold in folds}
    classes = [str(label) for label in range(found.probabilities.shape[1])]
    classifier = Classifier(found.task.recipe, found.task.layout, classes, found.task.seed, weights)
    return classifier.probabilities(classifier.graphs(samples))


def with_faults(sample: Sample, kept: float, blur: float, background: float, random: np.random.Generator) -> Sample:
    rows = random.permutation(len(sample.points))[: round(kept * len(sample.points))]
    added = round(background * len(rows))
    noise = random.uniform(sample.points.min(axis=0), sample.points.max(axis=0), (added, sample.layout.dimensions))
    channels = None if sample.channels is None else sample.channels[np.append(rows, rows[:added])]
    return replace(sample, points=np.vstack([random.normal(sample.points[rows], blur), noise]), channels=channels)


def textbook_scores(samples: list[Sample], new: list[Sample], seed: int) -> dict[str, float]:
    """As in a study. For new patients, the logistic models learn from all the others."""
    labels = np.unique([sample.label for sample in samples + new], return_inverse=True)[1]
    scores = {}
    profiles = measure_profiles(samples + new, automatic_rings(samples), profile_probes(len(samples)))
    for name in ("pair_correlation", "nanoclusters"):
        inputs = profiles[name]
        if new:
            known, unknown = np.split(np.arange(len(labels)), [len(samples)])
            scores[name] = headline(logistic_probabilities(inputs, labels, unknown, known), new)
            continue
        probabilities = np.empty((len(samples), labels.max() + 1))
        for fold in make_folds(samples, labels, seed):
            fit = np.append(fold.training, fold.validation)
            probabilities[fold.test] = logistic_probabilities(inputs, labels, fold.test, fit)
        scores[name] = headline(probabilities, samples)
    return scores


def run(data: str, recipe: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    samples, new = load(data, seed)
    if recipe == "textbook":
        return textbook_scores(samples, new, seed)
    space = dict(change.split("=") for change in RECIPES.get(recipe, recipe).split())
    found = cross_validate(samples, space_points(space or "quick", samples)[0], seed, options.device)
    if new:
        return {"score": headline(predict(found, range(len(found.folds)), new), new), "seconds": found.seconds}
    scores = {"score": headline(found.probabilities, samples), "calibration error": found.calibration_error}
    random = np.random.default_rng(seed)
    for name, (kept, blur, background) in FAULTS.items() if options.faults else ():
        probabilities = np.empty_like(found.probabilities)
        for fold, _ in found.folds:
            worse = [with_faults(samples[n], kept, blur / options.faults, background, random) for n in fold.test]
            probabilities[fold.test] = predict(found, [fold.number], worse)
        scores[name] = headline(probabilities, samples)
    return scores | {"seconds": found.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--recipes", nargs="+", default=["quick", "textbook"], help=", ".join(RECIPES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument(
        "--faults", type=float, metavar="NM_PER_UNIT", help="Also score held-out samples thinned, blurred and noisy."
    )
    options = parser.parse_args()
    datasets = [name for data in options.data for name in (NANOSCALE if data == "nanoscale" else [data])]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            (recipe, data): [pool.submit(run, data, recipe, seed, options) for seed in seeds]
            for recipe, data in itertools.product(options.recipes, datasets)
        }
        for (recipe, data), futures in jobs.items():
            runs = [future.result() for future in futures]
            means = [f"{name} {np.mean([own[name] for own in runs]):.3f}" for name in runs[0]]
            first = [next(iter(own.values())) for own in runs]
            means[0] += f" ({min(first):.3f} to {max(first):.3f})"
            print(recipe, Path(data).name, *means, sep=" | ", flush=True)


if __name__ == "__main__":
    main()

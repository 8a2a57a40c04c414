"""Is the headline unbiased, and does its interval hold the exported model's score on new patients?

    python scripts/benchmarks headline [--cohorts 300] [--workers 2] [--keep FOLDER]

The cohorts take turns among three designs and five differences, one of which is no difference. To afford so many, the
network of `quick` is trained on a sixteenth of the probes that it usually sees.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from validation import shipped_values

from clusternet_ray.graphs import GraphSet, build_graphs
from clusternet_ray.samples import Sample
from clusternet_ray.settings import Values
from clusternet_ray.simulate import simulate_cells
from clusternet_ray.stats.intervals import resample
from clusternet_ray.stats.scores import METRICS, score
from clusternet_ray.study.design import FEW_GROUPS, REPEATS
from clusternet_ray.training.fit import Task, fit_folds, load_network, torch_threads
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import TEST, Fold, assign_roles, fewest_blocks, number_blocks

# Negative patients, positive patients, and whether they have 1 to 31 cells instead of five each.
DESIGNS = {"5 against 5": (5, 5, False), "10 against 10": (10, 10, False), "5 against 18": (18, 5, True)}
DIFFERENCES = [("size", 0.0), ("size", 1.0), ("share", 0.6), ("pairs", 1.0), ("cluster-pairs", 0.6)]
NEW_PATIENTS = 600
FOLDS, STEPS = 5, 100


def cells_of_patients(design: str, random: np.random.Generator) -> tuple[list[int], int]:
    """Each patient's number of cells, and how many patients are positive."""
    negatives, positives, is_uneven = DESIGNS[design]
    patients = negatives + positives
    if not is_uneven:
        return [5] * patients, positives
    return random.permutation([1, 31, *random.geometric(1 / 7, patients - 2)]).clip(max=31).tolist(), positives


def labels_of(samples: list[Sample]) -> np.ndarray:
    return np.array([sample.label == "positive" for sample in samples], int)


@cache
def new_patients(difference: str, effect: float) -> tuple[Values, GraphSet, np.ndarray]:
    """The settings that all cohorts share, so that these graphs serve them all, and one cell of each new patient."""
    samples = list(simulate_cells(NEW_PATIENTS, 10**6, effect, NEW_PATIENTS, difference=difference))
    values = shipped_values("quick", samples) | {"views": 4, "probes": 64, "batch_size": 16}
    return values, build_graphs(samples, Recipe.from_values(values).graphs, 0), labels_of(samples)


def run_cohort(seed: int, keep: Path | None) -> dict[str, np.ndarray]:
    if keep and (keep / f"{seed}.npz").exists():
        return dict(np.load(keep / f"{seed}.npz"))
    design, (difference, effect) = list(DESIGNS)[seed % len(DESIGNS)], DIFFERENCES[seed % len(DIFFERENCES)]
    cells, positives = cells_of_patients(design, np.random.default_rng(seed))
    samples = list(simulate_cells(sum(cells), seed, effect, cells, positives, difference=difference))
    values, new_graphs, new_labels = new_patients(difference, effect)
    epochs = round(STEPS / np.ceil(0.64 * len(samples) / 16))
    labels, blocks = labels_of(samples), number_blocks([sample.group for sample in samples])
    task = Task.build(Recipe.from_values(values | {"epochs": epochs}), samples, labels, 0)
    roles = assign_roles(labels, blocks, np.zeros(len(labels), bool), FOLDS, seed, REPEATS)[:-1]

    probabilities, of_new = np.empty((REPEATS, len(labels), 2)), []
    with torch_threads(1):
        for fold, fitted in fit_folds(task, [Fold.from_roles(number, row) for number, row in enumerate(roles)]):
            probabilities[fold.number // FOLDS, fold.test] = fitted.test
            if fold.number < FOLDS and effect:
                network = load_network(task.recipe, task.layout, 2, fitted.weights)
                of_new.append(
                    network.probabilities(network.pack(new_graphs), new_graphs.graphs_of(range(NEW_PATIENTS)))
                )
    truth = score(np.mean(of_new, axis=0), new_labels) if effect else None
    found = {
        "probabilities": probabilities,
        "folds": (roles == TEST).reshape(REPEATS, FOLDS, -1).argmax(axis=1),
        "labels": labels,
        "blocks": blocks,
        "truth": np.array([truth.auroc, truth.balanced_accuracy] if truth else [0.5, 0.5]),
    }
    if keep:
        np.savez(keep / f"{seed}.npz", **found)
    return found


def judge(cohort: dict[str, np.ndarray]) -> dict[str, float]:
    """As a study would score it, with further splits only where it would have them."""
    labels, blocks = cohort["labels"], cohort["blocks"]
    used = slice(REPEATS if fewest_blocks(labels, blocks) < FEW_GROUPS else 1)
    resampled = resample(cohort["probabilities"][used], labels, blocks, cohort["folds"][used])
    found = {"AUROC of the first split, pooled": score(cohort["probabilities"][0], labels).auroc}
    for metric, truth in zip(METRICS, cohort["truth"], strict=True):
        value, low, high = resampled[metric].estimate().values()
        found |= {
            f"{metric}: truth": truth,
            f"{metric}: headline": value,
            f"{metric}: interval holds the truth": low <= truth <= high,
            f"{metric}: interval lies above it": low > truth,
            f"{metric}: interval's width": high - low,
        }
    splits = zip(cohort["probabilities"], cohort["folds"], strict=True)
    by_split = [resample(own, labels, blocks, folds)["auroc"].value for own, folds in splits]
    return found | {"standard deviation of one split's AUROC": np.std(by_split, ddof=1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in {"--cohorts": 300, "--first-seed": 0, "--workers": 2}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--keep", type=Path, help="A folder for the predictions, from which a run resumes.")
    options = parser.parse_args()
    seeds = np.arange(options.first_seed, options.first_seed + options.cohorts)
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        rows = [judge(cohort) for cohort in pool.map(partial(run_cohort, keep=options.keep), seeds.tolist())]
    is_null = seeds % len(DIFFERENCES) == 0
    subsets = {"all": seeds >= 0, "no difference": is_null, "a difference": ~is_null}
    subsets |= {design: seeds % len(DESIGNS) == number for number, design in enumerate(DESIGNS)}
    print(f"{'Mean ± standard error, simulated':48}", *(f"{title:>16}" for title in subsets))
    for name in rows[0]:
        values = [np.array([row[name] for row in rows], float)[members] for members in subsets.values()]
        print(f"{name:48}", *(f"{own.mean():8.3f} ± {own.std(ddof=1) / len(own) ** 0.5:.3f}" for own in values))

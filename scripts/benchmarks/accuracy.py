"""Cross-validated scores of the shipped recipes, and of `quick` with one ingredient taken out at a time.

    python scripts/benchmarks accuracy DATA... [--recipes quick paper_hcf] [--seeds 3] [--device cuda] [--workers 2]

DATA is a folder or manifest, or one of the simulations: origami, arrangement, no-effect, depth, overlap. A simulation
with the suffix -flat loses its z and its channels.
"""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from validation import cross_validate, shipped_values

from clusternet_ray.cohort import read_dataset
from clusternet_ray.errors import raise_problems
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami
from clusternet_ray.stats.baselines import cluster_summaries, logistic_probabilities
from clusternet_ray.stats.scores import score

PAPER_TRAINING = {"optimizer": "adam", "learning_rate": 0.001, "weight_decay": 0.0001, "schedule": "constant"}
RECIPES: dict[str, tuple[str, dict[str, object]]] = {
    "quick": ("quick", {}),
    "one_view": ("quick", {"views": 1}),
    "no_spacing": ("quick", {"spacing": False}),
    "no_shapes": ("quick", {"shapes": False}),
    "paper_network": ("quick", {"model": "hcf", "depth": 4, "width": 40}),
    "paper_training": ("quick", PAPER_TRAINING | {"label_smoothing": 0, "keep": "best"}),
    "uncalibrated": ("quick", {"calibrate": False}),
    "paper_hcf": ("paper_hcf", {}),
    "paper_hcf_32": ("paper_hcf", {"batch_size": 32}),
    "paper_cells_48": ("paper_hcf", {"k": 48, "batch_size": 8}),
    "paper_lcf": ("paper_lcf", {}),
    "quick_lcf": ("quick", {"model": "lcf", "depth": 4, "width": 40, "views": 4}),
}


@cache
def load(data: str, seed: int) -> list[Sample]:
    if data.endswith("-flat"):
        flat = (replace(s, points=s.points[:, :2], channels=None, channel_names=()) for s in load(data[:-5], seed))
        return list(flat)
    if data == "origami":
        return list(simulate_origami(245, seed))
    if data == "no-effect":
        return list(simulate_cells(200, seed, effect=0, patients=50))
    if data in ("arrangement", "depth", "overlap"):
        return list(simulate_cells(200, seed, patients=50, difference=data))
    dataset = read_dataset(Path(data))
    raise_problems(f"{data} cannot be used", dataset.problems)
    return dataset.samples


def run(data: str, recipe: str, seed: int, device: str) -> list[float]:
    samples, (space, changes) = load(data, seed), RECIPES[recipe]
    found = cross_validate(samples, shipped_values(space, samples) | changes, seed, device)
    labels, counts = found.task.labels, np.log([[len(sample.points)] for sample in samples])
    inputs = np.hstack([counts, cluster_summaries(found.task.graphs.select(views=1), found.task.layout)])
    logistic = np.empty_like(found.probabilities)
    for fold, _ in found.folds:
        logistic[fold.test] = logistic_probabilities(
            inputs, labels, fold.test, np.append(fold.training, fold.validation)
        )
    scores = found.scores
    return [
        scores.balanced_accuracy,
        scores.auroc,
        found.calibration_error,
        score(logistic, labels).auroc,
        found.seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES)[:7])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    print("data | recipe | balanced accuracy (range) | AUROC | calibration error | logistic AUROC | training seconds")
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            pair: [pool.submit(run, *pair, seed, args.device) for seed in range(args.seeds)]
            for pair in itertools.product(args.data, args.recipes)
        }
        for (data, recipe), futures in jobs.items():
            rows = np.array([future.result() for future in futures])
            accuracy, auroc, error, logistic, seconds = rows.mean(axis=0)
            print(
                f"{data} | {recipe} | {accuracy:.3f} ({rows[:, 0].min():.3f} to {rows[:, 0].max():.3f}) | "
                f"{auroc:.4f} | {error:.3f} | {logistic:.3f} | {seconds:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Does the headline stay at chance when there is nothing to find?

Each simulated dataset has 23 patients of 1 to 31 cells, 5 of them positive, with patient effects and no class effect.
A grid of four clusterings is trained on it, and scored both as a sweep does and by picking the best test score.

    python scripts/benchmarks null [--datasets 200] [--device cuda] [--workers 8]
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from validation import cross_validate, shipped_values

from clusternet_ray.simulate import simulate_cells
from clusternet_ray.stats.intervals import resample
from clusternet_ray.stats.permutation import permutation_test
from clusternet_ray.stats.scores import merit, score

GRID = [{"k": k, "views": 4, "epochs": 40} for k in (8, 12, 16, 24)]


def run_dataset(seed: int, effect: float, device: str) -> dict[str, float]:
    cells = np.random.default_rng(seed).permutation([1, 31, *np.random.default_rng(seed).geometric(1 / 7, 21)])
    cells = cells.clip(max=31).tolist()
    samples = list(simulate_cells(sum(cells), seed, effect, cells, positives=5, localizations=1000))
    trials = [cross_validate(samples, shipped_values("quick", samples) | values, seed, device) for values in GRID]
    labels, blocks = trials[0].task.labels, np.unique([str(s.group) for s in samples], return_inverse=True)[1]

    nested, folds = np.empty_like(trials[0].probabilities), np.empty(len(samples), int)
    for candidates in zip(*(trial.folds for trial in trials), strict=True):
        validated = [score(fitted.validation, labels[fold.validation]) for fold, fitted in candidates]
        fold, fitted = candidates[max(range(len(GRID)), key=lambda n: merit(validated[n].auroc, validated[n].loss))]
        nested[fold.test], folds[fold.test] = fitted.test, fold.number

    resampled = resample(nested, labels, blocks)
    auroc, accuracy = (resampled[metric].estimate() for metric in ("auroc", "balanced_accuracy"))
    unwidened = resampled["auroc"].estimate(cross_validated=False)
    by_cell = resample(nested, labels, np.arange(len(samples)))["auroc"].estimate(cross_validated=False)
    p = permutation_test(nested, labels, blocks, folds, seed)["p"]
    test_means = [np.mean([score(f.test, labels[fold.test]).auroc for fold, f in trial.folds]) for trial in trials]
    return {
        "headline AUROC": auroc["value"],
        "headline balanced accuracy": accuracy["value"],
        "best trial by mean test AUROC": max(test_means),
        "AUROC interval excludes 0.5": not auroc["low"] <= 0.5 <= auroc["high"],
        "  of which above 0.5": auroc["low"] > 0.5,
        "  without widening for cross-validation": not unwidened["low"] <= 0.5 <= unwidened["high"],
        "  resampling cells, without widening": not by_cell["low"] <= 0.5 <= by_cell["high"],
        "balanced accuracy interval excludes 0.5": not accuracy["low"] <= 0.5 <= accuracy["high"],
        "permutation p at most 0.05": p <= 0.05,
        "verdict that the classes differ": p <= 0.05 and auroc["low"] > 0.5,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--datasets": 200, "--first-seed": 0, "--workers": 2}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--effect", type=float, default=0.0, help="above 0, this measures power instead")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.datasets)
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        rows = []
        for row in pool.map(partial(run_dataset, effect=args.effect, device=args.device), seeds):
            rows.append(row)
            if len(rows) % 50 == 0 or len(rows) == len(seeds):
                print_means(rows, args.effect)


def print_means(rows: list[dict[str, float]], effect: float) -> None:
    print(f"Means over {len(rows)} simulated datasets with effect {effect}, ± standard error")
    for name in rows[0]:
        values = np.array([row[name] for row in rows], float)
        print(f"{name:45}{values.mean():.3f} ± {values.std(ddof=1) / len(rows) ** 0.5:.3f}", flush=True)


if __name__ == "__main__":
    main()

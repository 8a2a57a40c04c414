"""The benchmarks behind docs/benchmarks.md. They use simulated data unless they are given DATA."""

import argparse
import sys
from pkgutil import resolve_name

# Only the chosen module is imported, so that `gpu` runs on a machine without Ray, MLflow or polars.
WITH_OPTIONS = {
    "accuracy": ("accuracy:main", "Cross-validated scores of the shipped recipes"),
    "verdict": ("verdict:main", "False alarms and power of the test, beside two textbook tests"),
    "findings": ("findings:main", "Whether `describe` names planted differences"),
    "declining": ("declining:main", "How many held-out and foreign samples a model declines"),
    "headline": ("headline:main", "The headline's bias, and how often its interval holds the true score"),
    "reading": ("reading:main", "CPU time and memory of the readers"),
    "explanations": ("explaining:main", "SubgraphX beside DIG, and beside chance"),
    "plain": ("plain_script:main", "The paper's recipe on stock libraries, which the timings compare with"),
}
USUAL_TIMINGS = {
    "graphs": ("in_process:graphs", "Clusters, features and graph of an origami"),
    "clusterings": ("in_process:clusterings", "The paper's 16 clusterings of large cells"),
    "steps": ("in_process:steps", "A training step of the paper's recipe"),
    "lcf": ("in_process:lcf_steps", "A training step of LCF"),
    "sweep": ("commands:sweep", "From 3,500 files to scores"),
    "predict": ("commands:predict", "Predicting 7,000 files"),
    "describe": ("commands:describe", "The measures of 40 large cells, or of the manifest CLUSTERNET_CELLS"),
    "startup": ("commands:startup", "Each command on little data"),
}
OTHER_TIMINGS = {
    "gpu": ("in_process:gpu", "Five folds on one GPU"),
    "gpu-memory": ("in_process:gpu_memory", "A trial's memory on a GPU, beside the sweep's estimate"),
    "sweep-small": ("commands:sweep_small", "From 245 files to scores"),
    "sweep-large": ("commands:sweep_large", "From 22,047 files to scores"),
    "cells": ("commands:cells", "A sweep of 40 cells of 500,000 localizations"),
    "many-cells": ("commands:many_cells", "Every command on 200 such cells; `explain` on one"),
    "kinds": ("commands:kinds", "Every command and its Python function, on CSV files in 3D with three channels"),
    "lcf-memory": ("in_process:lcf_memory", "Memory of LCF on large cells"),
    "large": ("commands:large", "The commands that follow a sweep, on 22,047 files"),
    "others": ("commands:others", "DBSCAN's uneven graphs, and a field of a million localizations"),
    "api": ("api:calls", "The Python functions on samples in memory"),
    "growth": ("scaling:growth", "A sweep of 22,047 and of 220,000 samples"),
    "trials": ("scaling:trials", "The overhead of each of 500 trials"),
    "workers": ("scaling:workers", "Two workers against one"),
}
TIMINGS = USUAL_TIMINGS | OTHER_TIMINGS


def listing() -> str:
    lines = []
    for heading, benchmarks in {
        "benchmarks with options, which NAME --help lists": WITH_OPTIONS,
        "timings, which the name `speed` runs together": USUAL_TIMINGS,
        "further timings": OTHER_TIMINGS,
    }.items():
        lines.append(f"\n{heading}:")
        lines += [f"  {name:14}{description}" for name, (_, description) in benchmarks.items()]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python scripts/benchmarks",
        description=__doc__,
        epilog=listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", metavar="NAME", choices=[*WITH_OPTIONS, "speed", *TIMINGS], help="one of those below")
    parser.add_argument("rest", metavar="...", nargs=argparse.REMAINDER, help="its options, or further timings")
    arguments = parser.parse_args()

    if arguments.name in WITH_OPTIONS:
        sys.argv = [f"benchmarks {arguments.name}", *arguments.rest]
        function, _ = WITH_OPTIONS[arguments.name]
        resolve_name(function)()
        return
    names = list(USUAL_TIMINGS) if arguments.name == "speed" else [arguments.name]
    for name in arguments.rest:
        if name not in TIMINGS:
            parser.error(f"{name} is not a timing, and timings take no options")
    for name in names + arguments.rest:
        function, _ = TIMINGS[name]
        resolve_name(function)()


if __name__ == "__main__":
    main()

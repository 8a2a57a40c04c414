"""Time clusternet beside the plain script, on simulated data and the same cores.

    python scripts/benchmark.py [NAME ...]

Without names, everything but `gpu` and the benchmarks that take more than a few minutes. `gpu` needs no Ray or MLflow.
"""

import argparse
from functools import partial

from benchmarks import api, commands, in_process, scaling

USUAL = {
    "graphs": in_process.graphs,
    "clusterings": in_process.clusterings,
    "steps": in_process.steps,
    "lcf": in_process.lcf_steps,
    "sweep": partial(commands.sweep, 3_500),
    "predict": commands.predict,
    "startup": commands.startup,
}
ON_REQUEST = {
    "gpu": in_process.gpu,
    "sweep-large": partial(commands.sweep, 22_047),
    "sweep-small": partial(commands.sweep, 245),
    "lcf-memory": in_process.lcf_memory,
    "large": commands.large,
    "api": api.calls,
    "others": commands.others,
    "growth": scaling.growth,
    "trials": scaling.trials,
    "workers": scaling.workers,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(USUAL | ON_REQUEST))
    for name in parser.parse_args().names or USUAL:
        (USUAL | ON_REQUEST)[name]()

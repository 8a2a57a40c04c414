"""How a sweep's cost grows with samples, trials and workers."""

import json
from pathlib import Path

import numpy as np
from commands import origami_study
from measuring import run, scratch


def growth() -> None:
    for samples in (22_047, 220_000):
        with scratch() as folder:
            (folder / "space.yaml").write_text("epochs: 1\n")
            swept = run(*origami_study(folder, samples, folder / "space.yaml"))
            print(f"sweep, {samples:,} origami, one epoch: {swept}", flush=True)


def _grid(folder: Path, count: int, epochs: int) -> Path:
    rates = np.geomspace(1e-3, 1e-2, count).tolist()
    (folder / "grid.yaml").write_text(f"views: 1\nepochs: {epochs}\nlearning_rate: {rates}\n")
    return folder / "grid.yaml"


def _timeline(study: Path) -> np.ndarray:
    """Rows of each trial's end and its seconds of training, in order."""
    trials = (json.loads(path.read_text()) for path in study.glob("trials/*/trial.json"))
    return np.array(sorted((trial["ended"], sum(fold["seconds"] for fold in trial["folds"])) for trial in trials))


def trials() -> None:
    with scratch() as folder:
        swept = run(*origami_study(folder, 70, _grid(folder, 500, epochs=1)), "--cpus", 1)
        ends, training = _timeline(folder / "study").T
        overhead = np.diff(ends) - training[1:]
        print(f"500 trials on one worker: {swept}")
        print(f"Overhead per trial: {overhead[10:110].mean():.3f} s early, {overhead[-100:].mean():.3f} s late")
        print(f"The same with starting and ending the sweep: {(swept.seconds - training.sum()) / 500:.3f} s")
        times, memory = np.array(swept.driver_megabytes).T
        early, late = np.interp([0.25 * swept.seconds, 0.85 * swept.seconds], times, memory)
        print(f"Driver memory: {early:.0f} MB a quarter in, {late:.0f} MB near the end")


def workers() -> None:
    rates = []
    for cpus in (1, 2):
        with scratch() as folder:
            swept = run(*origami_study(folder, 245, _grid(folder, 24, epochs=80)), "--cpus", cpus)
            ends = _timeline(folder / "study")[:, 0]
            rates.append((len(ends) - 2) / (ends[-1] - ends[1]))
            print(
                f"24 trials on {cpus} workers: {swept}, {60 * rates[-1]:.1f} trials a minute once under way", flush=True
            )
    print(f"Two workers against one: {rates[1] / rates[0]:.2f} times")

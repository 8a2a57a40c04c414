"""`demo`: the whole workflow on simulated cells, and its answers to the users' three questions."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from textwrap import indent

import numpy as np

from clusternet_ray.messages import Progress
from clusternet_ray.prediction import UNDECIDED, Predictions, predict
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.reporting.description import describe
from clusternet_ray.reporting.report import report
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells
from clusternet_ray.storage import claim_folder, local_path
from clusternet_ray.study.export import export
from clusternet_ray.study.summary import Summary
from clusternet_ray.study.sweep import sweep
from clusternet_ray.study.verdict import answers

_cells = partial(simulate_cells, localizations=4000, difference="rings")


def demo(out: Path | str = "demo", progress: Progress | None = None) -> Summary:
    """Simulate, sweep, describe, export, predict and report into the folder `out`, and return the study's summary."""
    folder, progress = local_path(out, "--out"), progress or Progress()
    claim_folder(folder, "demo")
    progress.say("Simulating 60 cells of 20 patients. In 'positive' patients, the nanoclusters are rings.")
    write_samples(_cells(60, seed=0, patients=20), folder / "data")
    new = _new_cells()
    write_samples(new, folder / "new_data")
    summary = sweep(folder / "data", folder / "study", "quick", progress=progress)
    described = describe(folder / "data", folder / "described", progress=progress)
    model = export(folder / "study", folder / "model", progress=progress)
    predictions = predict(model, folder / "new_data", folder / "predictions.csv", progress=progress)
    report(folder / "study", progress=progress)
    differ, classified = answers(summary)
    for question, lines in {
        "Do the classes differ?": [differ.conclusion],
        "What differs?": described.statements[:1],
        "Can I trust a prediction?": [classified.conclusion, *classified.evidence[:1], *_calls(predictions, new)],
    }.items():
        progress.say(f"\n{question}\n" + indent("\n".join(lines), "  "))
    return summary


def _new_cells() -> list[Sample]:
    """Of four further patients. The last is only background, as after a failed staining."""
    cells = list(_cells(20, seed=1, patients=4))
    cells = [replace(cell, name=f"new_{cell.name}", group=f"new_{cell.group}") for cell in cells]
    points = cells[-1].points
    scatter = np.random.default_rng(0).uniform(points.min(axis=0), points.max(axis=0), points.shape)
    return [*cells, replace(cells[-1], name="only_background", points=scatter)]


def _calls(predictions: Predictions, cells: list[Sample]) -> list[str]:
    truth = {cell.group: cell.label for cell in cells}
    return [
        *(
            f"{call.group}, who is {truth[call.group]}, is called {call.predicted or UNDECIDED}."
            for call in predictions.groups
        ),
        *(f"{own.sample} is {own.note}." for own in predictions if own.is_declined),
    ]

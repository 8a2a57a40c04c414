"""`demo`: the whole workflow on simulated origami."""

from pathlib import Path

from clusternet_ray.messages import Progress
from clusternet_ray.prediction import predict
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.reporting.report import report
from clusternet_ray.simulate import simulate_origami
from clusternet_ray.storage import claim_folder, local_path
from clusternet_ray.study.export import export
from clusternet_ray.study.summary import Summary
from clusternet_ray.study.sweep import sweep

SPACE = {"extends": "quick", "width": [48, 24]}


def demo(out: Path | str = "demo", progress: Progress | None = None) -> Summary:
    """Simulate, sweep, export, predict and report into the folder `out`, and return the study's summary."""
    folder, progress = local_path(out, "--out"), progress or Progress()
    claim_folder(folder, "demo")
    progress.say("Simulating 280 DNA origami to learn from, and 35 more to classify.")
    write_samples(simulate_origami(280, seed=0), folder / "data")
    write_samples(simulate_origami(35, seed=1), folder / "new_data")
    summary = sweep(folder / "data", folder / "study", SPACE, progress=progress)
    model = export(folder / "study", folder / "model", progress=progress)
    predict(model, folder / "new_data", folder / "predictions.csv", progress=progress)
    report(folder / "study", progress=progress)
    return summary

"""The Python API on samples in memory, in a process that has already imported and used it."""

import pandas as pd
from measuring import alternate, scratch, seconds

import clusternet_ray as cn

QUIET = cn.Progress(quiet=True)


def calls() -> None:
    training, many = list(cn.simulate_origami(245, seed=11)), list(cn.simulate_origami(3_500, seed=12))
    cells = list(cn.simulate_cells(100, seed=12, localizations=10_000))
    frames = [pd.DataFrame(sample.points, columns=["x [nm]", "y [nm]"]) for sample in many]
    estimator = cn.ClusterNetClassifier()
    print(f"fit, 245 origami: {seconds(lambda: estimator.fit(training, [s.label for s in training])):.3g} s")
    model = estimator.classifier_
    with scratch() as folder:
        swept = seconds(lambda: cn.sweep(training, folder / "study", "quick", progress=QUIET))
        print(f"sweep, 245 origami: {swept:.3g} s")
        for work, call in {
            "predict, one origami": lambda: cn.predict(model, many[0], progress=QUIET),
            "predict, 3,500 origami as data frames": lambda: cn.predict(model, frames, progress=QUIET),
            "predict_proba, the same": lambda: estimator.predict_proba(frames),
            "predict, 100 cells": lambda: cn.predict(model, cells, progress=QUIET),
            "explain, one origami": lambda: cn.explain(model, many[0], folder / "explained", progress=QUIET),
            "inspect, 3,500 origami": lambda: cn.inspect(many),
            "to_pyg, 3,500 origami": lambda: cn.to_pyg(many),
        }.items():
            print(f"{work}: {alternate(call, rounds=3 if 'one' in work else 1)[0]:.3g} s", flush=True)

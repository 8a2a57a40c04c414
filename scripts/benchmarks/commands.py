"""Whole commands in fresh processes, start-up included."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from measuring import CLUSTERNET, Run, compare, run, scratch, seconds

import clusternet_ray as cn
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami

SCRIPTS, CORES = Path(__file__).parent, os.cpu_count()


def origami_study(folder: Path, samples: int, space: object = "quick") -> tuple[object, ...]:
    """Write the data, and return the command that sweeps it into `folder / "study"`."""
    write_samples(simulate_origami(samples, seed=11), folder / "data")
    return (*CLUSTERNET, "sweep", folder / "data", "--space", space, "--out", folder / "study")


def sweep(samples: int = 3_500) -> None:
    with scratch() as folder:
        ours = run(*origami_study(folder, samples))
        accuracy = json.loads((folder / "study" / "summary.json").read_text())["balanced_accuracy"]["value"]
        print(f"sweep --space quick, {samples:,} origami: {ours}, balanced accuracy {accuracy:.3f}", flush=True)
        plain = run(sys.executable, "-W", "ignore", SCRIPTS / "plain_script.py", folder / "data", "--workers", CORES)
        details = (
            f"Plain: {plain.megabytes:,.0f} MB, balanced accuracy {json.loads(plain.output)['balanced_accuracy']:.3f}."
        )
        compare("Files to scores", ours.seconds, plain.seconds, details)


def describe() -> None:
    """On the manifest that CLUSTERNET_CELLS names, or else on simulated cells."""
    with scratch() as folder:
        manifest = Path(os.environ.get("CLUSTERNET_CELLS", folder / "data" / "manifest.csv"))
        if not manifest.exists():
            write_samples(simulate_cells(40, patients=10, difference="size", localizations=100_000), folder / "data")
        ours = run(*CLUSTERNET, "describe", manifest, "--out", folder / "out")
        scale = re.findall(r"scale is ([\d.]+)", ours.output)[0]
        radii = re.findall(r"ripley_h_([\d.]+)", (folder / "out" / "samples.csv").read_text())
        script = SCRIPTS / "plain_describe.py"
        plain = run(sys.executable, "-W", "ignore", script, manifest, scale, radii[0], radii[-1], folder / "plain.csv")
        compare("describe", ours.seconds, plain.seconds, f"Ours: {ours}. Plain: {plain}.")


def sweep_small() -> None:
    sweep(245)


def sweep_large() -> None:
    sweep(22_047)


def plain_graphs(data: Path, k: int) -> Run:
    """The plain script reads the files and builds their graphs, and does no more."""
    return run(sys.executable, "-W", "ignore", SCRIPTS / "plain_graphs.py", data, k, CORES)


def predict() -> None:
    with scratch() as folder:
        run(*origami_study(folder, 245))
        run(*CLUSTERNET, "export", folder / "study", "--out", folder / "model")
        samples = list(simulate_origami(7_000, seed=15))
        write_samples(samples, folder / "new")
        command, runs = (*CLUSTERNET, "predict", folder / "model", folder / "new", "--out", folder / "p.csv"), []
        for name, options in (("with its defaults", ()), ("with 16 views of every sample", ("--views", 16))):
            runs.append(run(*command, *options))
            print(f"predict, 7,000 origami, {name}: {runs[-1]}, accuracy {_accuracy(folder / 'p.csv', samples):.4f}")
        compare("predict against the plain script's graphs", runs[0].seconds, plain_graphs(folder / "new", 12).seconds)


def _accuracy(table: Path, samples: Sequence[Sample]) -> float:
    """Of the likeliest class, also where the sample was declined."""
    found = pd.read_csv(table, index_col="sample").filter(regex="^p_").idxmax(axis=1)
    return float(np.mean([found[sample.name] == f"p_{sample.label}" for sample in samples]))


def _large_cells(folder: Path, count: int) -> Run:
    cells = simulate_cells(count, seed=3, patients=10, difference="size", localizations=500_000)
    write_samples(cells, folder / "data")
    swept = run(*CLUSTERNET, "sweep", folder / "data", "--space", "quick", "--out", folder / "study")
    summary = json.loads((folder / "study" / "summary.json").read_text())
    scores = {"network": summary} | summary["baselines"]
    print(f"sweep --space quick, {count} cells of 500,000 localizations: {swept}")
    print("AUROC:", ", ".join(f"{name} {own['auroc']['value']:.3f}" for name, own in scores.items()), flush=True)
    return swept


def cells() -> None:
    with scratch() as folder:
        swept = _large_cells(folder, 40)
        compare("The sweep against the plain script's graphs", swept.seconds, plain_graphs(folder / "data", 96).seconds)


def many_cells() -> None:
    with scratch() as folder:
        _large_cells(folder, 200)
        data, study, model = folder / "data", folder / "study", folder / "model"
        for words in (
            ["inspect", data, "--sheet", folder / "sheet.png"],
            ["describe", data, "--out", folder / "described"],
            ["report", study],
            ["export", study, "--out", model],
            ["predict", model, data, "--out", folder / "p.csv"],
            ["explain", model, min(data.glob("*.parquet")), "--out", folder / "explained"],
        ):
            print(f"{words[0]}:", run(*CLUSTERNET, *words), flush=True)


def _as_coloured_3d_tables(samples: Iterable[Sample], folder: Path) -> None:
    """As ThunderSTORM would save them, with a made-up z and three channels."""
    random, listed = np.random.default_rng(0), []
    folder.mkdir()
    for sample in samples:
        count = len(sample.points)
        columns = {
            "frame": np.sort(random.integers(1, 20_000, count)),
            "x [nm]": sample.points[:, 0],
            "y [nm]": sample.points[:, 1],
            "z [nm]": random.normal(0, min(sample.radius / 3, 80), count),
            "channel": random.integers(1, 4, count),
            "intensity [photon]": random.gamma(4, 300, count),
            "uncertainty [nm]": random.gamma(9, 1, count),
        }
        pl.DataFrame(columns).write_csv(folder / f"{sample.name}.csv", float_precision=2)
        listed.append({"file": f"{sample.name}.csv", "label": sample.label, "group": sample.group})
    pl.DataFrame(listed).write_csv(folder / "manifest.csv")


def kinds() -> None:
    """Each command in a fresh process, and then its function in this one."""
    reading, quiet = cn.ReadOptions(channels="all"), cn.Progress(quiet=True)
    for name, samples in {
        "350 origami": simulate_origami(350, seed=21),
        "20 cells of 200,000": simulate_cells(20, seed=21, patients=10, difference="rings", localizations=200_000),
    }.items():
        with scratch() as folder:
            data, study, model = folder / "data", folder / "study", folder / "model"
            _as_coloured_3d_tables(samples, data)
            one = max(data.glob("*_*.csv"))
            for command, inputs, options in (
                ("inspect", [data], {}),
                ("describe", [data], {"out": folder / "described"}),
                ("sweep", [data], {"space": "quick", "out": study}),
                ("report", [study], {}),
                ("export", [study], {"out": model}),
                ("predict", [model, data], {"out": folder / "p.csv"}),
                ("explain", [model, one], {"out": folder / "explained"}),
            ):
                words = [f"--{option}={value}" for option, value in options.items()]
                reads = inputs != [study]
                ran = run(*CLUSTERNET, command, *inputs, *words, *["--channel=all"] * reads)
                again = options | {"out": folder / "second"} if command == "sweep" else options
                call = partial(getattr(cn, command), *inputs, **again, **{"reading": reading} if reads else {})
                print(f"{name}, {command}: {ran}; in Python {seconds(partial(call, progress=quiet)):.2f} s", flush=True)


def startup() -> None:
    with scratch() as folder:
        command = origami_study(folder, 245)
        started = time.time()
        swept = run(*command)
        trial = json.loads((folder / "study" / "trials" / "1" / "trial.json").read_text())
        ends = [
            (folder / "study" / "trials" / "1" / f"fold-{fold['fold']}.safetensors").stat().st_mtime
            for fold in trial["folds"]
        ]
        first = min(end - fold["seconds"] for end, fold in zip(ends, trial["folds"], strict=True)) - started
        print(f"sweep --space quick, 245 origami: {swept}, first training step after {first:.1f} s")
        print("The same again, with nothing left to do:", run(*command))
        print("export:", run(*CLUSTERNET, "export", folder / "study", "--out", folder / "model"))
        one = next((folder / "data").glob("*.parquet"))
        for words in (
            ["--help"],
            ["trials", folder / "study"],
            ["inspect", one],
            ["predict", folder / "model", one, "--out", folder / "p.csv"],
        ):
            print(f"{words[0]}: {min(run(*CLUSTERNET, *words).seconds for _ in range(3)):.2f} s", flush=True)


def large() -> None:
    """The commands that follow a sweep, on many samples. Their time does not depend on the epochs."""
    with scratch() as folder:
        (folder / "short.yaml").write_text("epochs: 1\n")
        command, study = origami_study(folder, 22_047, folder / "short.yaml"), folder / "study"
        run(*command)
        print("resume, 22,047 origami:", run(*command))
        for words in (
            ["inspect", folder / "data"],
            ["export", study, "--out", folder / "model"],
            ["predict", folder / "model", folder / "data", "--out", folder / "p.csv"],
            ["report", study],
            ["umap", folder / "model", folder / "data", "--out", folder / "maps"],
        ):
            print(f"{words[0]}:", run(*CLUSTERNET, *words), flush=True)


def others() -> None:
    """Inputs of other kinds: uneven DBSCAN graphs, and one whole field of a million localizations."""
    with scratch() as folder:
        write_samples(simulate_cells(100, seed=11, localizations=10_000), folder / "cells")
        cells = [
            s.points + 8000 * np.array(divmod(n, 10))
            for n, s in enumerate(simulate_cells(100, 12, localizations=10_000))
        ]
        write_samples([Sample("field", np.concatenate(cells), "positive", unit="nm", simulated=True)], folder / "field")
        (folder / "dbscan.yaml").write_text("clustering: dbscan\neps: 15\nmin_points: 4\nviews: 4\n")
        one = next((folder / "cells").glob("*.parquet"))
        print("inspect, the field:", run(*CLUSTERNET, "inspect", folder / "field", "--sheet", folder / "sheet.png"))
        for name, space in (("k-means", "quick"), ("DBSCAN", folder / "dbscan.yaml")):
            study, model = folder / f"{name}-study", folder / f"{name}-model"
            for what, words in {
                "sweep, 100 cells": ["sweep", folder / "cells", "--space", space, "--out", study],
                "report": ["report", study],
                "export": ["export", study, "--out", model],
                "predict, the field": ["predict", model, folder / "field", "--out", folder / "p.csv"],
                "explain, one cell": ["explain", model, one, "--out", folder / "explained"],
            }.items():
                print(f"{name} {what}:", run(*CLUSTERNET, *words), flush=True)

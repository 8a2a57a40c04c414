import json
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

import clusternet_ray as cn
from clusternet_ray.study.folder import Study, Trial

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "study"
PREDICTING = """
import importlib.util, sys
sys.path.append("libraries")
assert not any(map(importlib.util.find_spec, ["clusternet_ray", "ray", "optuna"]))
import mlflow, pandas
answers = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_csv("table.csv"))
import clusternet_ray.readers.hdf5, clusternet_ray.readers.text
print(answers.to_json(orient="records"))
"""


def borrow(requirements, folder, done):
    """Link these installed libraries and their own requirements into the folder, as pip would have installed them."""
    for requirement in map(Requirement, requirements):
        if requirement.name in done or (requirement.marker and not requirement.marker.evaluate({"extra": ""})):
            continue
        done.add(requirement.name)
        library = distribution(requirement.name)
        for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (folder / name).exists():
                (folder / name).symlink_to(library.locate_file(name))
        borrow(library.requires or [], folder, done)


def test_a_registered_model_predicts_with_only_its_listed_requirements(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("uv.lock", "pyproject.toml"):
        (tmp_path / name).write_text('name = "clusternet-ray"')
    study = shutil.copytree(STORED, tmp_path / "study")
    cn.export(study, "model")
    (tmp_path / "model" / "patients.csv").write_text("private")
    model = cn.export(study, "model", trial=2, register="name")
    [registered] = (path.parent for path in study.rglob("MLmodel"))
    requirements = (registered / "requirements.txt").read_text()
    assert not any(word in requirements + (registered / "conda.yaml").read_text() for word in ("clusternet", "+"))
    assert not any(path.name in ("uv.lock", "patients.csv") for path in registered.rglob("*"))
    assert "beautifulsoup4==" in requirements

    samples = Study.open(study).cohort.load(range(3))
    tables = (pd.DataFrame(s.points, columns=["x [nm]", "y [nm]"]).assign(sample=s.name) for s in samples)
    pd.concat([pd.DataFrame({"sample": ["empty"]}), *tables]).to_csv("table.csv", index=False)
    (tmp_path / "libraries").mkdir()
    borrow(requirements.split(), tmp_path / "libraries", set())
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", PREDICTING, registered], text=True)
    expected = [prediction.probabilities["positive"] for prediction in cn.predict(model, samples)]
    empty, *others = json.loads(output.splitlines()[-1])
    assert (empty["sample"], empty["predicted"], empty["note"][:26]) == ("empty", None, "empty has no localizations")
    assert [row["sample"] for row in others] == [sample.name for sample in samples]
    assert [row["p_positive"] for row in others] == pytest.approx(expected, abs=1e-4)


def test_a_plugin_is_named_but_not_left_to_pip(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(Trial, "plugin_packages", lambda _: {"lab-tiles": "1.2"})
    study = shutil.copytree(STORED, tmp_path / "study")
    cn.export(study, tmp_path / "model", register="name")
    assert "Install lab-tiles 1.2 wherever it is loaded." in "".join(capfd.readouterr())
    [registered] = (path.parent for path in study.rglob("MLmodel"))
    assert "plugins: lab-tiles 1.2" in (registered / "MLmodel").read_text()
    assert not any("lab-tiles" in (registered / name).read_text() for name in ("requirements.txt", "conda.yaml"))

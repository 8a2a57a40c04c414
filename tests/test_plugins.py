"""The examples of docs/plugins.md, installed with pip into a folder that only these tests' processes see."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from processes import rows, run

from clusternet_ray.readers.writing import write_samples
from clusternet_ray.simulate import simulate_origami
from clusternet_ray.storage import read_stored, write_arrays, write_json

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A folder with the page's files, simulated data, and the three packages installed under site/."""
    folder = tmp_path_factory.mktemp("lab")
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", folder / "site"]
    subprocess.run([*install, *folder.glob("lab-*")], check=True)
    write_samples(simulate_origami(70), folder / "data")
    return folder


def seeing(site):
    return os.environ | {"PYTHONPATH": str(site)}


def python(site, script):
    return subprocess.check_output([sys.executable, "-c", script], env=seeing(site), text=True).strip()


@pytest.fixture(scope="module")
def model(lab):
    """What the page's commands export."""
    [commands] = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
    for command in commands.splitlines():
        run(*shlex.split(command)[1:], cwd=lab, env=seeing(lab / "site"))
    return lab / "model"


def test_a_clustering_is_swept_reported_exported_and_predicts(lab, model):
    trials = rows(lab / "study" / "trials.csv")
    assert sorted((row["min_cluster_size"], row["state"]) for row in trials) == [("10", "complete"), ("5", "complete")]
    assert "HDBSCAN" in (lab / "study" / "report.html").read_text()
    predictions = rows(lab / "predictions.csv")
    assert len(predictions) == 70
    assert len({row["predicted"] for row in predictions}) > 2


def test_a_model_is_swept_exported_and_explains(lab, tmp_path):
    (tmp_path / "mean.yaml").write_text("model: mean\nwidth: 8\nviews: 1\nepochs: 5\n")
    one_file = next((lab / "data").glob("*.parquet"))
    for words in (
        ["sweep", lab / "data", "--space", "mean.yaml", "--folds", 3, "--out", "study"],
        ["export", "study", "--out", "model"],
        ["explain", "model", one_file, "--out", "explained"],
    ):
        run(*words, cwd=tmp_path, env=seeing(lab / "site"))
    assert rows(tmp_path / "explained" / "explanations.csv")[0]["predicted"]


def test_loading_a_model_imports_only_the_plugin_that_it_names(lab, model):
    script = f"""
import sys
from clusternet_ray.classifier import Classifier
Classifier.load({str(model)!r})
print(*[name for name in sys.modules if name.startswith("lab_")])
"""
    assert python(lab / "site", script) == "lab_hdbscan"


def test_a_model_whose_plugin_is_not_installed_is_refused(lab, model, tmp_path):
    output = run("predict", model, lab / "data", "--out", tmp_path / "predictions.csv", code=2)
    assert "'hdbscan'" in output
    assert "install its package" in output


@pytest.mark.parametrize("choice", ["clustering", "model"])
def test_a_stored_name_is_never_imported(lab, model, tmp_path, choice):
    names = ["os:system", "lab_mean", "lab_mean:Mean", "labscope"]
    weights, description = read_stored(model / "weights.safetensors")
    for number, name in enumerate(names):
        description["settings"] |= {"clustering": "kmeans", choice: name}
        write_arrays(tmp_path / str(number) / "weights.safetensors", weights, description)
        write_json(tmp_path / str(number) / "model.json", description)
    script = f"""
import sys
from clusternet_ray.classifier import Classifier
from clusternet_ray.errors import InputError
for number in range({len(names)}):
    try:
        Classifier.load(f"{tmp_path}/{{number}}")
    except InputError as error:
        print(error)
assert not [name for name in sys.modules if name.startswith("lab_")]
"""
    for name, message in zip(names, python(lab / "site", script).splitlines(), strict=True):
        assert f"{choice} cannot be {name!r}" in message


def inspected(site, data):
    script = f"import clusternet_ray as cn, json; print(json.dumps(cn.inspect({str(data)!r})))"
    return json.loads(python(site, script))


def test_a_reader_gets_its_files_whatever_their_extension(lab, tmp_path):
    for name in ("a.json", "b.csv", ".hidden.json"):
        (tmp_path / name).write_text('{"labscope": 1, "x": [1, 3], "y": [2, 4]}')
    (tmp_path / "c.csv").write_text("x [nm],y [nm]\n1000,2000\n3000,4000\n")
    (tmp_path / "camera.json").write_text("{}")
    found = inspected(lab / "site", tmp_path)
    assert [sample["mean"] for sample in found["samples"]] == [[2000, 3000]] * 3

    (tmp_path / "a.json").write_text('{"labscope": 1}')
    [problem] = inspected(lab / "site", tmp_path / "a.json")["problems"]
    assert "a.json makes the reader plug-in 'labscope' fail (KeyError('x'))" in problem


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent", "but does not load (ModuleNotFoundError"),
        ("READER = 1", "broken:READER is no Reader. Repair or uninstall the package broken."),
        ("from clusternet_ray.readers.formats import Reader\nREADER = Reader(lambda *_: 1 / 0, open)", "ZeroDivision"),
    ],
)
def test_a_broken_reader_is_named(tmp_path, code, message):
    record = tmp_path / "broken-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[clusternet_ray.readers]\nfaulty = broken:READER\n")
    (tmp_path / "broken.py").write_text(code)
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    [problem] = inspected(tmp_path, tmp_path / "table.csv")["problems"]
    assert "reader plug-in 'faulty'" in problem
    assert message in problem

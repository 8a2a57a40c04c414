"""What a release has stored must open in every later one. Never regenerate these fixtures; add new ones."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from processes import fold_files, rows, run_states, summary

import clusternet_ray as cn
from clusternet_ray.study.folder import Study

STORED = Path(__file__).parent / "fixtures" / "format-1"
SPACE = {"model": ["invariant", "hcf"], "k": 6, "views": 2, "epochs": 20, "width": 8, "depth": 1, "hidden": 4}


@pytest.fixture
def study(tmp_path):
    return Study.open(shutil.copytree(STORED / "study", tmp_path / "study"))


@pytest.mark.parametrize("model", ["model", "lcf-model"])
def test_a_stored_model_predicts_as_it_did(study, model):
    found = [p.probabilities["positive"] for p in cn.predict(STORED / model, study.cohort.load(range(20)))]
    assert found == pytest.approx([float(row["p_positive"]) for row in rows(STORED / f"{model}.csv")], abs=1e-5)


@pytest.mark.parametrize("trial", [1, 2])
def test_a_stored_studys_networks_predict_as_they_did(study, trial, tmp_path):
    model = cn.export(study.folder, tmp_path / "model", trial=trial, fold=0)
    found = model.probabilities(model.graphs(study.cohort.load(study.splits.fold(0).test)))
    np.testing.assert_allclose(found, study.trials()[trial - 1].outputs(0)["test"], atol=1e-5)


def test_a_stored_model_keeps_its_check_and_a_stored_study_exports_the_new_one(study, tmp_path):
    [known] = study.cohort.load([0])
    huge = replace(known, points=10 * known.points)
    [old] = cn.predict(STORED / "model", huge)
    assert old.predicted and old.note.startswith("far outside")
    model = cn.export(study.folder, tmp_path / "model")
    assert cn.predict(tmp_path / "model", huge)[0].is_declined
    assert cn.evaluate(model, study.cohort.samples, tmp_path / "scores")["trained_on"] == 16


def test_a_stored_study_resumes_without_training_and_keeps_its_runs(study):
    saved, before = fold_files(study.folder), summary(study.folder)
    after = cn.sweep(study.cohort.load(range(20)), study.folder, SPACE)
    assert fold_files(study.folder) == saved
    assert rows(study.folder / "predictions.csv") == rows(STORED / "study" / "predictions.csv")
    assert after["reserved"]["auroc"]["value"] == before["reserved"]["auroc"]["value"]
    assert run_states(study.folder / "mlflow.db") == [(1, "FINISHED"), (2, "FINISHED")]


def test_a_stored_study_gets_its_verdict_from_the_report(study, tmp_path):
    saved, before = fold_files(study.folder), summary(study.folder)
    page = cn.report(study.folder, tmp_path / "page.html")
    assert "Do the classes differ?" in page.read_text() and summary(study.folder) == before
    cn.report(study.folder)
    after = summary(study.folder)
    assert after["verdict"] == "different" and after["permutation"]["exhaustive"]
    assert before.keys() < after.keys() and before["permutation"].keys() < after["permutation"].keys()
    assert (after["confusion"], after["fold_trials"]) == (before["confusion"], before["fold_trials"])
    assert fold_files(study.folder) == saved


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_model_without_checksums_is_damaged_if_a_weight_is_not_finite(tmp_path, value):
    path = shutil.copytree(STORED / "model", tmp_path / "model") / "weights.safetensors"
    with safetensors.safe_open(path, "np") as file:
        header = file.metadata()
    weights = safetensors.numpy.load(path.read_bytes())
    max(weights.values(), key=np.size).flat[0] = value
    safetensors.numpy.save_file(weights, path, header)
    with pytest.raises(cn.InputError, match="damaged"):
        cn.Classifier.load(path.parent)

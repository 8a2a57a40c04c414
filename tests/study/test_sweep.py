import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors
from processes import changed, fold_files, rows, run, run_states, summary
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from clusternet_ray.classifier import Classifier
from clusternet_ray.errors import InputError
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami
from clusternet_ray.storage import read_notes, write_arrays
from clusternet_ray.study.choice import preferred_trial
from clusternet_ray.study.export import export
from clusternet_ray.study.folder import Study
from clusternet_ray.study.graph_cache import cache_path, load_graphs
from clusternet_ray.study.summary import BASELINES
from clusternet_ray.study.sweep import sweep
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.study.verdict import in_lines
from clusternet_ray.training.recipe import Recipe


@pytest.fixture
def moved(grid, tmp_path):
    """The words that resume a copy of the study, in a folder whose name needs quoting."""
    study = shutil.copytree(grid[1], tmp_path / "moved é 100% #1?")
    return [*grid[0], "--out", study], study


def test_the_headline_is_scikit_learns_score_of_the_nested_predictions(grid):
    found, table = summary(grid[1]), rows(grid[1] / "predictions.csv")
    labels = [row["label"] for row in table]
    probabilities = [[float(row[f"p_{name}"]) for name in found["classes"]] for row in table]
    assert len({row["sample"] for row in table}) == len(table) == 70
    folds = [[n for n, row in enumerate(table) if row["fold"] == str(fold)] for fold in range(3)]
    predicted = [row["predicted"] for row in table]
    aurocs = [roc_auc_score(np.take(labels, n), np.take(probabilities, n, 0), multi_class="ovr") for n in folds]
    assert found["auroc"]["value"] == pytest.approx(np.mean(aurocs))
    accuracy = found["balanced_accuracy"]
    accuracies = [balanced_accuracy_score(np.take(labels, n), np.take(predicted, n)) for n in folds]
    assert accuracy["value"] == pytest.approx(np.mean(accuracies))
    assert 0.3 < accuracy["low"] < accuracy["value"] < accuracy["high"] < 1
    assert found["trials"] == {"complete": 3, "failed": 0, "pruned": 0}
    trials = Study.open(grid[1]).trials()
    for fold, number in enumerate(found["fold_trials"]):
        assert trials[number - 1].folds[fold]["val"]["auroc"] == max(t.folds[fold]["val"]["auroc"] for t in trials)
        own = [p for p, row in zip(probabilities, table, strict=True) if row["fold"] == str(fold)]
        np.testing.assert_array_equal(own, trials[number - 1].outputs(fold)["test"])
    assert found["verdict"] == "different"
    assert "Simulated data. At least one class differs from the others" in (grid[1].parent / "output.txt").read_text()


def test_test_scores_choose_nothing(grid):
    study = Study.open(grid[1])
    trials = study.trials()
    before = [preferred_trial(study, trials, fold).number for fold in (None, 0, 1, 2)]
    for fold in (fold for trial in trials for fold in trial.folds):
        fold["test"] = None
    assert [preferred_trial(study, trials, fold).number for fold in (None, 0, 1, 2)] == before


def test_a_moved_study_has_its_runs_metrics_and_artifacts(moved):
    study = Study.open(moved[1])
    client, experiment = Store.of(study).connect()
    runs = client.search_runs([experiment], "tags.trial != ''", order_by=["params.k"])
    names = [r.info.run_name.removeprefix("★ best ") for r in runs]
    assert names == ["trial 3: k=10", "trial 1: k=6", "trial 2: k=8"]
    own, row = runs[1], rows(study.folder / "trials.csv")[0]
    for name in ("val_auroc", "val_balanced_accuracy", "test_auroc", "test_balanced_accuracy"):
        assert own.data.metrics[name] == pytest.approx(float(row[name]))
    assert own.data.tags["data_fingerprint"] == study.fingerprint
    assert len(client.get_metric_history(own.info.run_id, "curve/val_loss")) > 3
    assert {file.path for file in client.list_artifacts(own.info.run_id)} >= {"space.yaml", "test_confusion.csv"}
    assert "moved" in own.info.artifact_uri


def test_a_wider_grid_reuses_what_is_finished_and_damage_is_repaired(grid, moved, tmp_path):
    words, study = moved
    damaged = study / "trials" / "2" / "fold-1.safetensors"
    for path in (damaged, *sorted(study.glob("cache/*"))[:2], *study.glob("localizations/*")):
        path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    truncated = sorted(study.glob("cache/*"))[2]
    truncated.write_bytes(truncated.read_bytes()[:-100])
    assert "Run the sweep again" in run("export", study, "--out", tmp_path / "model", code=2)
    (tmp_path / "wider.yaml").write_text(words[3].read_text().replace("10]", "10, 5]"))
    before = fold_files(study)
    run(*words, "--space", tmp_path / "wider.yaml")
    assert {path for path, written in before.items() if fold_files(study)[path] != written} == {damaged}
    scores = [[row["test_auroc"] for row in rows(folder / "trials.csv")] for folder in (study, grid[1])]
    assert scores[0][:3] == scores[1]
    assert run_states(study / "mlflow.db") == [(number, "FINISHED") for number in (1, 2, 3, 4)]


def test_changed_input_is_named_and_changes_nothing(grid, moved, tmp_path):
    study, data = moved[1], shutil.copytree(grid[0][1], tmp_path / "data")
    before = {path: path.read_bytes() for path in study.rglob("*.*") if path.is_file() and path.name != ".lock"}
    manifest, (first, second) = data / "manifest.csv", sorted(data.glob("*.parquet"))[:2]

    def refusal(**options):
        with pytest.raises(InputError, match="left as it is") as caught:
            sweep(data, study, grid[0][3], **options)
        return str(caught.value)

    assert "the seed was 0 and is now 1" in refusal(seed=1)
    with changed(manifest, manifest.read_bytes().replace(b",one", b",two", 1)):
        assert "changed label" in refusal()
    write_samples(simulate_origami(1, seed=9), tmp_path / "other")
    with changed(second, next((tmp_path / "other").glob("*.parquet")).read_bytes()):
        assert second.stem in refusal()
        assert first.stem not in refusal()
    assert {path: path.read_bytes() for path in study.rglob("*.*") if path.is_file() and path.name != ".lock"} == before


def test_all_bad_input_is_named_at_once_and_leaves_nothing_behind(tmp_path):
    for name, text in {
        "a/empty": "",
        "a/fine": "x,y\n1,2\n",
        "b/columns": "u,v\n1,2\n",
        "b/fine": "x,y\n3,4\n",
    }.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / f"{name}.csv").write_text(text)
    output = run("sweep", tmp_path / "data", "--out", tmp_path / "study", code=2)
    assert all(part in output for part in ("empty.csv", "columns.csv", "Class 'a' has 1 sample", "Class 'b'"))
    assert not (tmp_path / "study").exists()


def test_nobody_elses_files_are_overwritten(grid, tmp_path):
    (tmp_path / "thesis.csv").write_text("mine")
    model = export(grid[1], tmp_path / "model")
    for words in ([*grid[0], "--out", tmp_path], ["export", grid[1], "--out", tmp_path]):
        assert "Choose a new --out" in run(*words, code=2)
    assert "Choose a new" in run("predict", tmp_path / "model", grid[0][1], "--out", tmp_path / "thesis.csv", code=2)
    assert {path.name for path in tmp_path.iterdir()} == {"model", "thesis.csv"}
    assert (tmp_path / "thesis.csv").read_text() == "mine"
    assert Classifier.load(tmp_path / "model").provenance == model.provenance


def test_an_exported_fold_predicts_what_it_did_in_the_study(grid, tmp_path):
    study = Study.open(grid[1])
    model, test = export(grid[1], tmp_path / "model", trial=2, fold=1), study.splits.fold(1).test
    found = model.probabilities(model.graphs(study.cohort.load(test)))
    np.testing.assert_allclose(found, study.trials()[1].outputs(1)["test"], atol=1e-5)


def test_a_registered_model_predicts_through_mlflow(moved, tmp_path, monkeypatch):
    import mlflow
    import pandas as pd

    model, samples = export(moved[1], tmp_path / "model", register="origami"), list(simulate_origami(3, seed=5))
    client, _ = Store.of(Study.open(moved[1])).connect()
    monkeypatch.setattr(sys, "path", list(sys.path))
    loaded = mlflow.pyfunc.load_model(client.get_model_version_download_uri("origami", 1))
    # MLflow has put the model's copy of the package first, so that is what the caller's workers would now import.
    assert sys.path[0].endswith("code")
    subprocess.run([sys.executable, "-B", "-c", "import clusternet_ray.study.design"], cwd=sys.path[0], check=True)
    frame = pd.concat(pd.DataFrame(s.points, columns=["x [nm]", "y [nm]"]).assign(sample=s.name) for s in samples)
    found = loaded.predict(frame)[[f"p_{name}" for name in model.classes]]
    np.testing.assert_allclose(found, model.probabilities(model.graphs(samples)))
    assert not list(moved[1].rglob("*.pkl"))
    assert "clusternet_ray." not in next(moved[1].rglob("pyfunc.py")).read_text()


def test_a_study_that_moves_while_python_runs_is_written_to_in_its_new_place(moved, tmp_path):
    export(moved[1], tmp_path / "model", register="origami")
    study = moved[1].rename(tmp_path / "again")
    export(study, tmp_path / "model", register="origami")
    assert (len(list(study.rglob("MLmodel"))), moved[1].exists()) == (2, False)


NAMES = {"negative": "=1+1", "positive": 'CD4+ <b>"../細胞'}


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """Awkward names, reserved patients, a cell without DBSCAN clusters, and settings that cannot work."""
    cells = [replace(s, label=NAMES[s.label]) for s in simulate_cells(72, patients=24, localizations=300)]
    cells.append(Sample("sparse", np.arange(60).reshape(30, 2) * 500, "=1+1", "lonely", unit="nm"))
    space = {"clustering": "dbscan", "eps": [1e-3, 100, 1e6], "learning_rate": [0.005, 1e20], "min_points": 3}
    folder = tmp_path_factory.mktemp("patients") / "study"
    return folder, sweep(cells, folder, space | {"epochs": 10, "views": 1, "reserved": 4}, folds=3)


def test_failed_trials_are_recorded_with_their_causes_and_the_study_goes_on(patients):
    folder, found = patients
    table = rows(folder / "trials.csv")
    causes = ["no training sample with a cluster"] * 2 + ["", "NaN"] + ["merges every sample into one cluster"] * 2
    assert all(cause in row["error"] for cause, row in zip(causes, table, strict=True))
    assert (found["trials"], found["best_trial"]) == ({"complete": 1, "failed": 5, "pruned": 0}, 3)
    assert run_states(folder / "mlflow.db") == [(n, "FINISHED" if n == 3 else "FAILED") for n in range(1, 7)]


def test_groups_stay_whole_and_no_sample_goes_unscored(patients):
    folder, found = patients
    table = rows(folder / "predictions.csv") + rows(folder / "reserved.csv")
    assert len(table) == 73
    assert len({(row["group"], row["fold"]) for row in table}) == 25
    assert [row["predicted"] for row in table if row["sample"] == "sparse"] == [""]
    assert {row["label"] for row in table} == {"'=1+1", NAMES["positive"]}
    assert (found["unclassified"], found["permutation"]["shuffled"]) == (1, "between groups")
    assert found["per_group"]["groups"] == found["groups"] == 21


def test_the_radius_is_a_baseline_of_its_own(patients):
    study, baselines = Study.open(patients[0]), patients[1]["baselines"]
    direct = roc_auc_score(study.splits.labels[~study.splits.reserved], study.cohort.radius[~study.splits.reserved])
    assert baselines["radius"]["auroc"]["value"] == pytest.approx(max(direct, 1 - direct), abs=0.1)
    assert direct < 0.2


def test_the_reserved_set_is_scored_for_the_final_choice_only(patients, tmp_path):
    folder, found = patients
    assert (found["reserved"]["samples"], found["reserved_scored_for"]) == (12, [3])
    assert export(folder, tmp_path / "one", fold=0).provenance["reserved_scores"] is None
    refit = export(folder, tmp_path / "refit", refit=True)
    assert (list(refit.weights), refit.provenance["reserved_scores"]["samples"]) == (["final"], 12)


def test_an_adaptive_search_prunes_and_says_that_its_headline_may_be_optimistic(grid, tmp_path):
    space = {"learning_rate": {"low": 1e-5, "high": 0.02, "log": True}, "prune": True, "epochs": 5, "views": 1}
    found = sweep(grid[0][1], tmp_path, space, trials=12, folds=3)
    table = rows(tmp_path / "trials.csv")
    assert len({row["learning_rate"] for row in table}) == len(table) == 12
    assert {(row["state"], row["folds"]) for row in table} == {("complete", "3"), ("pruned", "2")}
    assert "may be optimistic" in " ".join(in_lines(found))
    assert len(list(tmp_path.glob("cache/graphs-*"))) == 2  # all trials share the graphs and their degraded copies


def test_results_that_lost_their_description_are_not_adopted(moved):
    words, study = moved
    (study / "trials" / "3" / "trial.json").unlink()
    assert Study.open(study).last_trial_number() == 3
    (study / "study.json").unlink()
    assert "lost its study.json" in run(*words, code=2)


def test_a_damaged_mlflow_database_is_set_aside_and_filled_again(moved):
    (moved[1] / "mlflow.db").write_bytes((moved[1] / "mlflow.db").read_bytes()[:5000])
    run(*moved[0])
    assert run_states(moved[1] / "mlflow.db") == [(number, "FINISHED") for number in (1, 2, 3)]
    assert len(list(moved[1].glob("mlflow-damaged-*.db"))) == 1


def test_patients_subfolders_are_groups(tmp_path):
    for cell in simulate_cells(24, patients=4, localizations=100):
        (folder := tmp_path / "data" / cell.label / cell.group).mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{cell.name}.csv", cell.points, delimiter=",", header="x,y", comments="")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=r"'negative' has 2 groups.*from the subfolders"):
        sweep(tmp_path / "data", tmp_path / "empty", folds=5)
    assert not list((tmp_path / "empty").iterdir())


def estimate(value, low, high):
    return {"value": value, "low": low, "high": high}


GOOD, POOR = estimate(0.97, 0.93, 0.99), estimate(0.48, 0.2, 0.95)
NO_GAIN = estimate(0.01, -0.02, 0.04)
BLIND = dict.fromkeys(BASELINES, dict.fromkeys(["auroc", "balanced_accuracy", "auroc_gain"], POOR))
BEATEN = BLIND | {"count": BLIND["count"] | {"auroc_gain": estimate(-0.3, -0.5, -0.1)}}
RESERVED = {"samples": 9, "classes": 7, "auroc": GOOD, "balanced_accuracy": GOOD}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "The model tells the classes apart."),
        ({"auroc": POOR, "baselines": BLIND}, "is still uncertain"),
        ({"auroc": POOR, "baselines": BEATEN}, "guessing. A simple model that sees only localization count does"),
        ({"auroc": POOR, "verdict": "not shown"}, "could come from guessing"),
        ({"verdict": "not shown"}, "Take that as a hint"),
        ({"verdict": "not shown"}, "a next study needs about"),
        ({"verdict": "confounded"}, "Do not trust the model's scores"),
        ({"batches": {"within_batch": POOR, "unseen_batch": None, "apart": []}}, "It may rely on the batch"),
        ({"baselines": BLIND | {"radius": BLIND["radius"] | {"auroc_gain": NO_GAIN}}}, "one on the sample's radius"),
        ({"reserved": RESERVED | {"auroc": POOR}}, "does not confirm"),
        ({"reserved": RESERVED | {"balanced_accuracy": POOR}}, "with many errors"),
        ({"reserved": RESERVED | {"classes": 2}}, "only 2 of the 7 classes"),
        ({"per_class": [{"class": "L", "recall": 0.45}]}, "many errors for 'L'"),
        ({"headline": "nested, adaptive search"}, "probably tells"),
        ({"simulated": False}, "taken to be independent: 70"),
    ],
)
def test_the_verdict_takes_the_least_flattering_reading(grid, change, words):
    sound = summary(grid[1]) | {"auroc": GOOD, "balanced_accuracy": GOOD, "per_class": []}
    assert words in " ".join(in_lines(sound | change))


def test_a_newer_format_is_refused(moved):
    document = json.loads((moved[1] / "study.json").read_text())
    (moved[1] / "study.json").write_text(json.dumps(document | {"format": 99}))
    assert "Upgrade to a newer release" in run(*moved[0], code=2)


def test_predicting_and_inspecting_load_none_of_the_heavy_libraries(grid, tmp_path):
    import subprocess

    export(grid[1], tmp_path / "model")
    code = (
        "import sys, clusternet_ray as c; c.predict(*sys.argv[1:]); c.inspect(sys.argv[2]);"
        "print(*{'ray', 'mlflow', 'optuna', 'polars', 'umap', 'torch_geometric', 'pandas'} & set(sys.modules))"
    )
    one = next(grid[0][1].glob("*.parquet"))
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model", one], text=True) == "\n"


def test_a_study_is_private_until_its_owner_shares_it(grid, moved):
    assert grid[1].stat().st_mode & 0o777 == 0o700
    moved[1].chmod(0o750)
    sweep(grid[0][1], moved[1], grid[0][3])
    assert moved[1].stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("url", ["s3://bucket/study", "gs://bucket", "https://host/a", "file:///tmp/a"])
def test_a_url_is_no_path(grid, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: sweep(grid[0][1], Path(url)),
        lambda: sweep(url, "study"),
        lambda: sweep(grid[0][1], "study", url),
        lambda: export(url, "model"),
        lambda: export(grid[1], url),
        lambda: Classifier.load(url),
    ):
        with pytest.raises(InputError, match="is a URL"):
            call()
    assert not list(tmp_path.iterdir())


def test_graphs_are_right_when_their_cache_is_replaced_while_it_is_read(moved, monkeypatch):
    study = Study.open(moved[1])
    recipe = Recipe.from_values(study.trials()[0].values)
    expected, path = load_graphs(study, recipe.graphs), cache_path(study, recipe.graphs)
    wider = load_graphs(study, replace(recipe.graphs, views=3))
    notes, safe_open = read_notes(path) | {"views": 3}, safetensors.safe_open

    def open_and_replace(name, *arguments, **options):
        file = safe_open(name, *arguments, **options)
        if name == path:
            write_arrays(path, wider.arrays(), notes)
        return file

    monkeypatch.setattr(safetensors, "safe_open", open_and_replace)
    for _ in range(2):
        np.testing.assert_equal(load_graphs(study, recipe.graphs).arrays(), expected.arrays())

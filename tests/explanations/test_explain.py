import csv
from dataclasses import replace

import numpy as np
import pytest

from clusternet_ray.errors import InputError
from clusternet_ray.explanations import folder
from clusternet_ray.explanations.explanation import explain_sample, explained_graph
from clusternet_ray.explanations.folder import explain
from clusternet_ray.explanations.picture import caption, explanation_figure
from clusternet_ray.models import MODELS
from clusternet_ray.prediction import predict
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Sample


def rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def classifier(blobs, untrained):
    return untrained(blobs(9), networks=5, views=3)


@pytest.mark.parametrize("model", MODELS)
def test_the_prediction_is_the_ensembles(blobs, untrained, model):
    samples = [blobs(7, seed) for seed in range(3)]
    classifier = untrained(samples[0], model, networks=3, views=2)
    for sample, prediction in zip(samples, predict(classifier, samples), strict=True):
        explanation = explain_sample(classifier, sample, size=3)
        assert explanation.predicted == prediction.predicted
        assert explanation.probability == pytest.approx(prediction.probabilities[prediction.predicted])
        assert 1 <= len(explanation.clusters) <= 3


def test_a_network_that_disagrees_is_avoided_or_flagged(blobs, classifier):
    sample = blobs(7)
    each = [explain_sample(classifier, sample, size=3, network=name) for name in classifier.networks]
    agreeing = [e for e in each if e.network_predicted == e.predicted]
    assert 0 < len(agreeing) < len(each)
    for explanation in each:
        text = " ".join(caption(explanation))
        assert explanation.network in text
        assert ("not the reason for the model's answer" in text) == (explanation not in agreeing)
    assert explain_sample(classifier, sample, size=3) == min(
        agreeing, key=lambda e: abs(e.subgraph.whole - e.probability)
    )


def test_bad_samples_get_notes_and_the_others_go_on(blobs, classifier, tmp_path):
    samples = [
        Sample("noise", 1000 * np.eye(2), unit="nm"),
        blobs(5, name="pixels", unit="px"),
        blobs(1, name="single"),
        Sample("identical", np.ones((9, 2)), unit="nm"),
        blobs(9, name="good"),
    ]
    explain(classifier, samples, tmp_path)
    table = {row["sample"]: row for row in rows(tmp_path / "explanations.csv")}
    assert list(table) == [sample.name for sample in samples]
    assert list(table["good"])[:5] == ["sample", "predicted", "clusters", "fidelity_plus", "fidelity_minus"]
    for name, reason in {"noise": "no cluster", "pixels": "pixels of unknown", "identical": "one position"}.items():
        assert reason in table[name]["note"] and table[name]["predicted"] == table[name]["fidelity_plus"] == ""
    assert table["single"]["clusters"] == "0" and "whole graph" in table["single"]["note"]
    assert table["good"]["method"] == "exact" and np.isfinite(float(table["good"]["fidelity_minus"]))
    assert all((tmp_path / row["picture"]).is_file() for row in table.values())


def test_files_are_read_as_in_training_and_clusters_are_in_their_coordinates(blobs, untrained, tmp_path):
    sample = blobs(6, dimensions=3)
    replace(untrained(sample), reading=ReadOptions(filters=("photons>=10",))).save(tmp_path / "model")
    in_file = sample.points / 1000 + 7
    table = np.vstack([np.c_[in_file, np.full(len(in_file), 50)], np.c_[in_file + 3, np.ones(len(in_file))]])
    (tmp_path / "data").mkdir()
    np.savetxt(tmp_path / "data/a.csv", table, delimiter=",", header="x [um],y [um],z [um],photons", comments="")
    (tmp_path / "data/broken.parquet").write_text("not a table")

    good, broken = explain(tmp_path / "model", tmp_path / "data", tmp_path / "out", size=3)
    assert good.total_clusters == 6
    assert broken.subgraph is None and "broken.parquet" in broken.note
    clusters = rows(tmp_path / "out/clusters.csv")
    assert [row["cluster"] for row in clusters] == rows(tmp_path / "out/explanations.csv")[0]["clusters"].split()
    for row in clusters:
        centre = [float(row[axis]) for axis in "xyz"]
        members = in_file[np.linalg.norm(in_file - centre, axis=1) < 0.01]
        assert len(members) == int(row["localizations"])
        assert members.mean(axis=0) == pytest.approx(centre)
        assert members.max(axis=0) == pytest.approx([float(row[f"{axis}_max"]) for axis in "xyz"])


@pytest.mark.filterwarnings("error")
def test_pictures_stay_apart_and_a_second_run_removes_only_ours(blobs, classifier, tmp_path):
    out = tmp_path / "out"
    first = explain(classifier, [blobs(3, name=name) for name in ("../$細\\胞$", "a", "A")], out)
    assert len({e.picture.casefold() for e in first}) == len(list(out.glob("*.subgraph.png"))) == 3
    (out / "mine.png").touch()
    [second] = explain(classifier, [blobs(3)], out)
    assert {path.name for path in tmp_path.rglob("*.png")} == {"mine.png", second.picture, second.evidence_picture}


@pytest.mark.parametrize(
    ("options", "message"), [({"size": 0}, "--size"), ({"budget": 0}, "--budget"), ({"network": "fold1"}, "fold-1")]
)
def test_a_wrong_setting_stops_before_anything_is_written(blobs, classifier, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        explain(classifier, [blobs(3)], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_foreign_folder_is_refused(blobs, classifier, tmp_path):
    (tmp_path / "clusters.csv").write_text("mine")
    with pytest.raises(InputError, match="Choose a new --out"):
        explain(classifier, [blobs(3)], tmp_path)
    assert (tmp_path / "clusters.csv").read_text() == "mine"


def test_workers_give_the_same_answers(blobs, classifier, tmp_path, monkeypatch):
    samples = [blobs(6, seed, name=str(seed)) for seed in range(3)]
    alone = explain(classifier, samples, tmp_path, size=3)
    monkeypatch.setattr(folder, "PARALLEL_SAMPLES", 2)
    assert explain(classifier, samples, tmp_path, size=3) == alone


def test_a_small_subgraph_in_a_large_sample_is_also_shown_enlarged(blobs, classifier):
    sample = blobs(200)
    explanation = explain_sample(classifier, sample, size=3, budget=10_000)
    whole, enlarged = explanation_figure(classifier, sample, explanation).axes
    assert "raise --budget" in explanation.note
    assert f"Fid+ {explanation.subgraph.fidelity_plus:+.2f}" in whole.get_title()
    assert {text.get_text() for text in enlarged.texts} == {str(node) for node in explanation.subgraph.nodes}


def test_nearly_every_explained_cluster_has_probes(blobs, untrained):
    sample = blobs(60)
    graph = explained_graph(untrained(sample, "multiscale"), sample)
    assert graph.sizes[0] == 60
    assert np.mean(graph.probe_counts > 0) > 0.97

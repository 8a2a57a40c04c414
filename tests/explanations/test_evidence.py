from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from sklearn.metrics import roc_auc_score
from validation import cross_validate, shipped_values

from clusternet_ray.classifier import Classifier
from clusternet_ray.explanations import evidence
from clusternet_ray.explanations.evidence import localization_evidence, removal_drops
from clusternet_ray.explanations.folder import explain
from clusternet_ray.models import MODELS
from clusternet_ray.simulate import simulate_cells


@pytest.mark.parametrize("model", MODELS)
def test_evidence_follows_the_localizations_in_any_row_order(blobs, untrained, model):
    sample = blobs(9)
    sample = replace(sample, channels=np.arange(len(sample.points)) % 2, channel_names=("a", "b", "none"))
    classifier, order = untrained(sample, model, networks=2), np.random.default_rng(0).permutation(len(sample.points))
    found = localization_evidence(classifier, sample)
    shuffled = replace(sample, points=sample.points[order], channels=sample.channels[order])
    np.testing.assert_allclose(localization_evidence(classifier, shuffled), found[order], atol=1e-4)
    assert np.ptp(found) > 0 and np.abs(found.sum(axis=1)).max() < 1e-4


def test_the_probes_terms_add_up_to_their_branchs_answer(blobs, untrained):
    classifier = untrained(blobs(9), "multiscale")
    network, graph = classifier.networks["fold-0"], classifier.graphs([blobs(9)])
    [batch] = network.pack(graph).batches(np.arange(1))
    terms = network.probe_terms(torch.from_numpy(graph.probes))
    torch.testing.assert_close(terms.mean(dim=0), network.branches(batch)[1][0], atol=1e-4, rtol=1e-4)


def test_a_large_graph_is_left_out_region_by_region(blobs, untrained, monkeypatch):
    monkeypatch.setattr(evidence, "MOST_ROWS", 300)
    assert len(np.unique(localization_evidence(untrained(blobs(60)), blobs(60))[:, 0])) == 5


def test_the_table_is_in_the_files_own_coordinates(blobs, untrained, tmp_path):
    sample = blobs(6, dimensions=3)
    classifier, in_file = untrained(sample, "multiscale"), sample.points / 1000 + 7
    np.savetxt(tmp_path / "a.csv", in_file, delimiter=",", header="x [um],y [um],z [um]", comments="")
    [found] = explain(classifier, tmp_path / "a.csv", tmp_path / "out", size=2)
    table = pq.read_table(tmp_path / "out" / "evidence.parquet")
    assert table.column_names == ["sample", *"xyz", *(f"evidence_{name}" for name in classifier.classes)]
    np.testing.assert_allclose(np.column_stack([table[axis] for axis in "xyz"]), in_file)
    assert set(table["sample"].to_pylist()) == {"a"} and (tmp_path / "out" / found.evidence_picture).is_file()


@pytest.mark.slow
def test_evidence_marks_rare_rings_and_the_prediction_rests_on_them():
    known = list(simulate_cells(60, patients=20, difference="rare-rings"))
    found = cross_validate(known, shipped_values("quick", known) | {"views": 4, "epochs": 100}, 0)
    weights = {str(fold.number): fitted.weights for fold, fitted in found.folds}
    classifier = Classifier(found.task.recipe, found.task.layout, ["negative", "positive"], 0, weights)
    scores = []
    for cell, without in zip(
        *(simulate_cells(6, 9, own, 6, 6, difference="rare-rings") for own in (1, 0)), strict=True
    ):
        mapped, [[_, p]] = localization_evidence(classifier, cell), classifier.probabilities(classifier.graphs([cell]))
        on_rings = (cell.points != without.points).any(axis=1)
        scores.append([roc_auc_score(on_rings, mapped[:, 1]), *removal_drops(classifier, cell, mapped, 1, p)])
    auroc, by_evidence, at_random = np.mean(scores, axis=0)
    assert auroc > 0.85 and by_evidence > 0.3 and abs(at_random) < 0.1

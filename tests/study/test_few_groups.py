"""Whole studies of a handful of patients, with and without batches."""

from dataclasses import replace

import numpy as np
import pytest
from processes import fold_files, rows, run, summary
from sklearn.metrics import roc_auc_score

import clusternet_ray as cn
from clusternet_ray.study.folder import Study

SPACE = {"k": 8, "views": 2, "epochs": 10, "width": 8, "probes": 16}


def cells(patients):
    return list(cn.simulate_cells(3 * patients, patients=patients, difference="depth", localizations=300))


def test_the_batch_decides_the_verdict_and_costs_no_training(tmp_path):
    samples = cells(10)
    found = cn.sweep(samples, tmp_path, SPACE)
    assert (found["verdict"], found["repeats"], found["batches"]) == ("different", 3, None)
    table = rows(tmp_path / "predictions.csv") + rows(tmp_path / "repeats.csv")
    folds = [[row for row in table if row["fold"] == str(fold)] for fold in range(15)]
    aurocs = [roc_auc_score([r["label"] for r in own], [float(r["p_positive"]) for r in own]) for own in folds]
    assert found["auroc"]["value"] == pytest.approx(np.mean(aurocs))
    assert len({frozenset(row["group"] for row in own) for own in folds}) > 8
    assert len(cn.export(tmp_path, tmp_path.with_name("model")).weights) == 5

    saved = fold_files(tmp_path)
    found = cn.sweep([replace(sample, batch=sample.label) for sample in samples], tmp_path, SPACE)
    assert (found["verdict"], found["batches"]["within_batch"]) == ("confounded", None)
    patients = sorted({(sample.label, sample.group) for sample in samples})
    days = {group: number % 2 for number, (_, group) in enumerate(patients)}
    found = cn.sweep([replace(sample, batch=days[sample.group]) for sample in samples], tmp_path, SPACE)
    assert (found["verdict"], found["permutation"]["permutations"]) == ("different", 100)
    assert found["batches"]["unseen_batch"]["value"] > 0.9
    assert fold_files(tmp_path) == saved
    with pytest.raises(cn.InputError, match="number of repeats was 3 and is now 1"):
        cn.sweep(samples, tmp_path, SPACE, repeats=1)


@pytest.mark.parametrize("per_class", [2, 3])
def test_too_few_groups_still_give_scores_and_a_report(tmp_path, per_class):
    cn.write_samples(cells(2 * per_class), tmp_path / "data")
    (tmp_path / "space.yaml").write_text(str(SPACE))
    output = run("sweep", tmp_path / "data", "--space", tmp_path / "space.yaml", "--out", tmp_path / "study")
    assert "too few groups to tell" in output and "at least 4 groups in each class" in output
    assert summary(tmp_path / "study")["verdict"] == "too few groups"
    study = Study.open(tmp_path / "study")
    assert study.folds == per_class
    for fold in map(study.splits.fold, range(study.all_folds)):
        seen = np.concatenate([fold.training, fold.validation])
        assert not np.isin(study.splits.blocks[fold.test], study.splits.blocks[seen]).any()
        assert len(set(study.splits.labels[fold.validation])) == len(set(study.splits.labels[fold.training])) == 2
    cn.export(tmp_path / "study", tmp_path / "model")
    output = run("predict", tmp_path / "model", tmp_path / "data", "--out", tmp_path / "p.csv")
    assert output.count("not shown to beat chance") == 1
    assert "too few groups" in (tmp_path / "model" / "model-card.md").read_text()
    if per_class == 2:
        assert "validation samples came from the groups" in cn.report(tmp_path / "study").read_text()

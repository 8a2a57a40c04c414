import json
import multiprocessing
import os
import shutil
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from processes import rows, run
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import clusternet_ray as cn
from clusternet_ray import workers

NEW = list(cn.simulate_origami(14, seed=5))


@pytest.fixture(scope="module")
def fitted():
    samples = list(cn.simulate_origami(70))
    return cn.ClusterNetClassifier({"epochs": 20, "views": 2}, networks=2).fit(samples, [s.label for s in samples])


@pytest.fixture
def model(fitted, tmp_path):
    fitted.classifier_.save(tmp_path / "model")
    return tmp_path / "model"


def write_csv(path, points, header="x [nm],y [nm]"):
    np.savetxt(path, points, delimiter=",", header=header, comments="")


def test_an_answer_depends_on_neither_name_nor_company_nor_row_order(fitted, model, tmp_path):
    cn.write_samples(NEW, tmp_path / "all")
    together = cn.predict(model, tmp_path / "all")
    sample = cn.read_dataset(tmp_path / "all").samples[9]
    write_csv(tmp_path / "renamed.csv", sample.points[::-1])
    [alone] = cn.predict(model, tmp_path / "renamed.csv")
    assert alone.probabilities == pytest.approx(together[9].probabilities, abs=1e-12)
    assert list(alone.probabilities.values()) == pytest.approx(fitted.predict_proba([sample])[0].tolist())


def test_worker_processes_give_the_same_results(model, tmp_path, monkeypatch):
    cn.write_samples(NEW, tmp_path / "all")
    cn.predict(model, tmp_path / "all", tmp_path / "out.csv")
    alone, inspected = rows(tmp_path / "out.csv"), cn.inspect(tmp_path / "all")
    monkeypatch.setattr(workers, "BATCH_ITEMS", 2)
    cn.predict(model, tmp_path / "all", tmp_path / "out.csv")
    assert (rows(tmp_path / "out.csv"), cn.inspect(tmp_path / "all")) == (alone, inspected)


def test_every_file_gets_a_row_and_trouble_gets_a_note(model, tmp_path):
    (data := tmp_path / "data").mkdir()
    points = NEW[0].points
    write_csv(data / "=fine.csv", points)
    write_csv(data / "microns.csv", points / 1000, "x [um],y [um]")
    write_csv(data / "huge.csv", points * 1000)
    write_csv(data / "no unit.csv", points, "x,y")
    write_csv(data / "two points.csv", points[:2])
    write_csv(data / "deep.csv", np.c_[points, points[:, 0]], "x [nm],y [nm],z [nm]")
    (data / "broken.parquet").write_bytes(b"PAR1 nonsense")
    assert "4 of 7 samples could not be classified" in run("predict", model, data, "--out", tmp_path / "p.csv", code=3)
    found = {row["sample"]: row for row in rows(tmp_path / "p.csv")}
    assert float(found["microns"]["p_one"]) == pytest.approx(float(found["'=fine"]["p_one"]), abs=1e-5)
    assert (found["microns"]["note"], found["huge"]["predicted"]) == ("", "")
    assert found["huge"]["p_one"] and "times as wide as any training sample, so check its unit" in found["huge"]["note"]
    for name, words in {
        "no unit": "--unit",
        "two points": "no cluster",
        "deep": "--flatten",
        "broken": "broken",
    }.items():
        assert (found[name]["predicted"], found[name]["p_one"], words in found[name]["note"]) == ("", "", True)


def test_a_models_quality_steps_apply_again(fitted, tmp_path):
    replace(fitted.classifier_, reading=cn.ReadOptions(filters=("photons<=500",))).save(tmp_path / "model")
    good, junk = NEW[0].points, NEW[1].points
    table = np.vstack([np.c_[good, np.full(len(good), 100)], np.c_[junk, np.full(len(junk), 900)]])
    write_csv(tmp_path / "s.csv", table, "x [nm],y [nm],photons")
    [filtered], [clean] = cn.predict(tmp_path / "model", tmp_path / "s.csv"), cn.predict(fitted.classifier_, NEW[:1])
    assert filtered.probabilities == pytest.approx(clean.probabilities)


def test_a_damaged_edited_or_newer_model_is_refused(model):
    description = json.loads((model / "model.json").read_text())
    for change, message in ({"format": 99}, "Upgrade"), ({"classes": list("abcdefg")}, "does not describe"):
        (model / "model.json").write_text(json.dumps(description | change))
        with pytest.raises(cn.InputError, match=message):
            cn.Classifier.load(model)
    os.truncate(model / "weights.safetensors", 5000)
    with pytest.raises(cn.InputError, match="damaged"):
        cn.Classifier.load(model)
    shutil.rmtree(model)
    with pytest.raises(cn.InputError, match="clusternet export"):
        cn.Classifier.load(model)


def test_the_estimator_works_in_cross_val_score_on_arrays_and_frames():
    samples = [s for s in cn.simulate_origami(105) if s.label in ("one", "grid")]
    arrays, y = [s.points for s in samples], np.array([10 if s.label == "one" else 9 for s in samples])
    estimator = cn.ClusterNetClassifier({"epochs": 15, "views": 2}, networks=1)
    assert cross_val_score(estimator, arrays, y, cv=3, scoring="roc_auc").min() > 0.9
    frames = [pd.DataFrame(points, columns=["X", "Y"]) for points in arrays]
    assert clone(estimator).fit(frames, y).score(arrays, y) > 0.9
    with pytest.raises(cn.InputError, match="Did you mean 'epochs'"):
        cn.ClusterNetClassifier({"epocs": 1}).fit(arrays, y)


def test_graphs_convert_to_pyg():
    graphs = cn.to_pyg(NEW[:3], k=7)
    assert [(g.name, g.x.shape[1], g.y.item()) for g in graphs] == [
        (s.name, 8, sorted(s.label for s in NEW[:3]).index(s.label)) for s in NEW[:3]
    ]
    assert all(g.validate() and g.is_undirected() and g.edge_index.max() == g.num_nodes - 1 for g in graphs)


def test_inspect_describes_draws_and_names_what_would_stop_a_sweep(tmp_path):
    run("simulate", "origami", "--out", tmp_path / "data", "--samples", 8)
    found = json.loads(run("inspect", tmp_path / "data", "--json"))
    first = cn.read_dataset(tmp_path / "data").samples[0]
    assert found["samples"][0]["mean"] == pytest.approx(first.points.mean(axis=0).tolist())
    assert "has 1 sample, and needs one to train on" in found["training_problems"][0]
    for _ in range(2):
        cn.inspect(tmp_path / "data", sheet=tmp_path / "sheet.png")
    (tmp_path / "sheet.png").write_bytes(b"a photo")
    with pytest.raises(cn.InputError, match="not drawn by clusternet"):
        cn.inspect(tmp_path / "data", sheet=tmp_path / "sheet.png")


def test_arrays_frames_and_samples_are_classified_alike_and_paths_in_a_list_are_refused(model):
    points, nm = NEW[0].points, cn.ReadOptions(unit="nm")
    forms = [NEW[0], points, [points], pd.DataFrame(points, columns=["x", "y"]), [cn.from_table(points, "a", nm)]]
    found = [[p.probabilities for p in cn.predict(model, form, reading=nm)] for form in forms]
    assert found == [found[0]] * 5
    with pytest.raises(cn.InputError, match="path in a list"):
        cn.predict(model, ["a.csv"])


def test_one_cause_in_many_files_is_said_once_and_names_them(tmp_path):
    for number in range(3):
        write_csv(tmp_path / f"cell {number}.csv", NEW[0].points, "u,v")
    output = run("inspect", tmp_path, code=2)
    assert (output.count("--x and --y"), "Likewise cell 1.csv, cell 2.csv" in output) == (1, True)


@pytest.mark.parametrize("header", ["Slide,Patient no.", "Age,Mouse", "FOV,Donor ID"])
def test_the_largest_unit_in_a_manifest_is_its_group(tmp_path, header):
    write_csv(tmp_path / "a.csv", NEW[0].points)
    (tmp_path / "list.csv").write_text(f"File,Label,{header}\na.csv,x,small,large\n")
    assert cn.read_dataset(tmp_path / "list.csv").samples[0].group == "large"


def test_a_cell_that_a_filter_empties_is_named(tmp_path):
    write_csv(tmp_path / "field.csv", [[0, 0, 1, 9], [1, 1, 2, 1], [2, 2, 0, 1]], "x,y,cell,photons")
    options = cn.ReadOptions(split_by="cell", background="0", filters=("photons>5",))
    assert "field: has no localizations left for 'cell' '2'" in cn.read_dataset(tmp_path / "field.csv", options).notes


def test_a_broken_link_gets_a_note_and_the_other_files_are_classified(model, tmp_path):
    (data := tmp_path / "data").mkdir()
    write_csv(data / "fine.csv", NEW[0].points)
    (data / "gone.csv").symlink_to(tmp_path / "unplugged disk" / "gone.csv")
    fine, gone = cn.predict(model, data)
    assert (fine.predicted is not None, "cannot be opened" in gone.note) == (True, True)


def test_workers_stay_only_a_few_jobs_ahead():
    jobs = iter(range(1000))
    results = workers.in_workers(abs, jobs)
    assert [next(results), next(results)] == [0, 1]
    assert next(jobs) <= 2 * workers.MAX_WORKERS + 2


def test_a_process_that_may_start_no_workers_does_the_work_itself(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert list(workers.in_workers(lambda _: os.getpid(), "ab")) == [os.getpid()] * 2


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="one CPU gets no workers")
def test_a_worker_that_dies_gives_a_message():
    with pytest.raises(cn.InputError, match="worker died"):
        list(workers.in_workers(os._exit, [1]))


def test_samples_in_memory_are_inspected_like_their_files(tmp_path):
    cn.write_samples(NEW, tmp_path / "data")
    in_memory, in_files = cn.inspect(NEW), cn.inspect(tmp_path / "data")
    for key in ("localizations", "classes", "units", "training_problems"):
        assert in_memory[key] == in_files[key]
    assert "Several samples are named" in cn.inspect(NEW + NEW[:1])["training_problems"][0]


def cohort(folder, header, cells):
    """Twelve patients of two cells each. `cells(patient, cell)` fills the columns after the label."""
    cn.write_samples([replace(s, name=str(n)) for n, s in enumerate(cn.simulate_origami(24))], folder)
    lines = [f"{n}.parquet,{'ab'[n // 12]},{cells(*divmod(n, 2))}" for n in range(24)]
    (folder / "manifest.csv").write_text("\n".join([f"file,label,{header}", *lines]), encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("header", "cells", "doubt"),
    [
        ("Pateint", lambda patient, cell: f"P{patient}", "'Pateint' looks like patients"),
        ("Group,Patient", lambda patient, cell: f"{(patient + cell) % 6},P{patient}", "would divide a 'Patient'"),
        ("Patient code", lambda patient, cell: f"P{patient}", None),
        ("Group,Patient,Slide", lambda patient, cell: f"{patient % 6},P{patient},{cell}", None),
        ("Patient,Case", lambda patient, cell: f"P{patient},{patient < 6}", None),
        ("Cell,Sex,Note", lambda patient, cell: f"{patient}.{cell},{'fm'[patient % 2]},", None),
    ],
)
def test_patients_that_would_be_divided_stop_a_sweep_but_no_prediction(model, tmp_path, header, cells, doubt):
    data = cohort(tmp_path / "data", header, cells)
    assert len(cn.inspect(data)["training_problems"]) == bool(doubt)
    assert cn.inspect(data, reading=cn.ReadOptions(independent=True))["training_problems"] == []
    if doubt:
        assert len(cn.predict(model, data)) == 24
        with pytest.raises(cn.InputError, match=doubt):
            cn.sweep(data, tmp_path / "study")


@pytest.mark.parametrize("spellings", [("P1", "P01"), ("Léa", "Lea")])
def test_one_patient_spelled_in_two_ways_is_refused(tmp_path, spellings):
    data = cohort(tmp_path, "group", lambda patient, cell: spellings[cell] if patient == 0 else f"Q{patient}")
    assert "look like one name" in cn.inspect(data)["problems"][0]


def test_a_file_in_the_wrong_unit_is_named_and_does_not_become_familiar():
    samples = list(cn.simulate_origami(35))
    samples[3] = wrong = replace(samples[3], points=samples[3].points / 1000)
    assert f"{wrong.name!r}: over 100 times" in cn.inspect(samples)["notes"][0]
    estimator = cn.ClusterNetClassifier({"epochs": 1, "views": 1}, networks=1).fit(samples, [s.label for s in samples])
    with pytest.warns(
        UserWarning, match=r"1 of X are unfamiliar. X\[3\] would be declined: it is about .* times smaller"
    ):
        estimator.predict(samples)


def test_a_models_steps_apply_to_samples_once_or_are_an_error(fitted, tmp_path):
    options = cn.ReadOptions(filters=("photons<=500",), merge_blinks=True, tile=1e6)
    model, points = replace(fitted.classifier_, reading=options), NEW[0].points
    columns = np.c_[points, np.arange(len(points)) % 7 * 100, np.arange(len(points)) * 9]
    write_csv(tmp_path / "s.csv", columns, "x [nm],y [nm],photons,frame")
    samples = cn.read_dataset(tmp_path / "s.csv", options).samples
    [expected] = cn.predict(model, tmp_path / "s.csv")
    assert expected.predicted and cn.predict(model, samples) == [expected]
    assert cn.explain(model, samples, tmp_path / "why", budget=2000)[0].predicted == expected.predicted
    [bare] = cn.predict(model, NEW[:1])
    assert (bare.predicted, "read_dataset or from_table" in bare.note) == (None, True)
    deep = replace(NEW[0], points=np.c_[points, points[:, 0]])
    assert cn.predict(replace(model, reading=cn.ReadOptions(flatten=True)), deep) == cn.predict(
        fitted.classifier_, NEW[0]
    )


def test_an_unusable_array_gets_a_row_and_the_others_their_classes(fitted, tmp_path):
    data, nm = [np.empty((0, 2)), NEW[0].points, [], None, np.full((5, 2), np.nan)], cn.ReadOptions(unit="nm")
    predictions = cn.predict(fitted.classifier_, data, reading=nm)
    explanations = cn.explain(fitted.classifier_, data, tmp_path / "why", reading=nm, budget=2000)
    for found in (predictions, explanations):
        assert [row.predicted is not None for row in found] == [False, True, False, False, False]
        assert "no localizations" in found[0].note


def test_a_doubled_sample_gets_the_answer_of_the_single_one(fitted):
    doubled = replace(NEW[0], points=np.vstack([NEW[0].points] * 2))
    assert cn.predict(fitted.classifier_, doubled) == cn.predict(fitted.classifier_, NEW[0])


def test_urls_are_refused(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, url = fitted.classifier_, "s3://bucket/out"
    for call in (
        lambda: cn.predict(model, url),
        lambda: cn.predict(model, NEW, url),
        lambda: cn.explain(model, NEW, url),
        lambda: cn.inspect(NEW, sheet=f"{url}.png"),
        lambda: cn.write_samples(NEW, url),
        lambda: cn.demo(url),
    ):
        with pytest.raises(cn.InputError, match="is a URL"):
            call()
    assert not list(tmp_path.iterdir())


def test_fit_stops_for_an_overlooked_patient_column(tmp_path):
    cn.write_samples(NEW[:12], tmp_path)
    lines = [f"{sample.name}.parquet,{'ab'[n // 6]},{n // 2}" for n, sample in enumerate(NEW[:12])]
    (tmp_path / "manifest.csv").write_text("\n".join(["file,label,origin", *lines]))
    samples = cn.read_dataset(tmp_path).samples
    with pytest.raises(cn.InputError, match="'origin' looks like patients"):
        cn.ClusterNetClassifier().fit(samples, [sample.label for sample in samples])


def test_a_sample_at_one_position_gets_no_class(fitted, tmp_path):
    data = [replace(NEW[0], points=np.full((200, 2), 7.1)), NEW[1]]
    for found in (cn.predict(fitted.classifier_, data), cn.explain(fitted.classifier_, data, tmp_path, budget=2000)):
        assert ([row.predicted is None for row in found], "one position" in found[0].note) == ([True, False], True)


def test_predict_names_the_files_that_it_passed_over(model, tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    write_csv(data / "cell.csv", NEW[0].points)
    write_csv(data / "drift.csv", NEW[0].points, "dx,dy")
    cn.predict(model, data)
    assert "Passed over 'drift.csv'" in capsys.readouterr().err


def test_fit_stops_for_a_slip_in_its_groups():
    with pytest.raises(cn.InputError, match="look like one name"):
        cn.ClusterNetClassifier().fit(NEW[:12], [0, 1] * 6, groups=[1.0, *range(1, 12)])


def test_only_doubtful_small_samples_get_further_views(fitted, tmp_path):
    classifier = fitted.classifier_.with_views(16)
    cn.write_samples(NEW, tmp_path / "new")
    for data in (NEW, tmp_path / "new"):
        staged, one, eight = (cn.predict(classifier, data, views=views) for views in (None, 1, 8))
        is_settled = [max(own.probabilities.values()) >= 0.8 for own in one]
        assert any(is_settled) and not all(is_settled)
        for found, settled, first, second in zip(staged, is_settled, one, eight, strict=True):
            assert found.probabilities == pytest.approx((first if settled else second).probabilities, abs=1e-9)
    explained = cn.explain(classifier, tmp_path / "new", tmp_path / "explained", budget=100)
    for own, found in zip(explained, staged, strict=True):
        assert own.probability == pytest.approx(found.probabilities.get(found.predicted))

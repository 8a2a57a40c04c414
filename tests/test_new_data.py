"""A model on new data: declining, calling groups, its card, and `evaluate`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from processes import rows, run
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import clusternet_ray as cn
from clusternet_ray import trust

QUIET = cn.Progress(quiet=True)
NAMES = {"negative": "<b>`no`", "positive": "=yes"}


def cells(count, patients, seed):
    drawn = cn.simulate_cells(count, seed, patients=patients, difference="rings", localizations=5000)
    return [replace(cell, label=NAMES[cell.label], name=f"secret {seed} {cell.name}") for cell in drawn]


KNOWN, NEW = cells(80, 20, 0), cells(60, 12, 1)


@pytest.fixture(scope="module")
def fitted():
    return cn.ClusterNetClassifier({"epochs": 50, "views": 8, "degraded": 0.2}, networks=3).fit(
        KNOWN, [cell.label for cell in KNOWN]
    )


@pytest.fixture(scope="module")
def model(fitted, tmp_path_factory):
    promise = {"value": 0.99, "low": 0.95, "high": 1.0}
    scores = {"verdict": "different", "auroc": promise, "balanced_accuracy": promise, "samples": 80, "groups": 20}
    folder = tmp_path_factory.mktemp("model")
    replace(fitted.classifier_, provenance={"simulated": True, "study_scores": scores}).save(folder)
    return folder


def changed(change, samples=NEW[:20]):
    random = np.random.default_rng(0)
    return [replace(sample, points=change(sample.points, random)) for sample in samples]


NOISE = changed(lambda points, random: random.normal(0, points.std(), points.shape))


def test_new_patients_are_answered_also_when_thinned_and_with_one_view(model):
    found = cn.predict(model, NEW, progress=QUIET)
    assert sum(own.is_declined for own in found) <= 2 and not found.warnings
    fast = cn.predict(model, NEW, views=1, progress=QUIET)
    assert [own.is_declined for own in fast] == [own.is_declined for own in found]
    thinned = cn.predict(model, changed(lambda points, _: points[::2], NEW), progress=QUIET)
    assert sum(own.is_declined for own in thinned) <= 4
    [warning] = thinned.warnings
    assert "shifted as a whole" in warning and "fewer localizations than a typical training sample" in warning


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (NOISE, "no clustering at"),
        (changed(lambda points, random: random.uniform(-1500, 1500, points.shape)), "no clustering at"),
        (changed(lambda points, _: points * 130), "times as wide as any training sample, so check its unit"),
        (changed(lambda points, random: random.normal(points.repeat(12, axis=0), 8)), "times as many localizations"),
        (list(cn.simulate_origami(14)), "times smaller"),
    ],
)
def test_foreign_samples_get_probabilities_and_a_reason_but_no_class(model, samples, reason):
    found = cn.predict(model, samples, progress=QUIET)
    assert all(own.predicted is None and sum(own.probabilities.values()) == pytest.approx(1) for own in found)
    assert reason in found[0].note


def test_explain_and_the_estimator_agree_on_what_is_foreign(fitted, model, tmp_path):
    samples = [NOISE[0], NEW[0]]
    note = cn.predict(model, samples, progress=QUIET)[0].note
    foreign, familiar = cn.explain(model, samples, tmp_path, budget=2000, progress=QUIET)
    assert (foreign.predicted, foreign.note, foreign.is_declined, familiar.is_declined) == (None, note, True, False)
    assert fitted.declined(samples) == [note, None]
    with pytest.warns(UserWarning, match="1 of X are unfamiliar"):
        assert set(fitted.predict(samples)) <= set(NAMES.values())


def test_the_folder_has_a_card_and_no_names(model):
    card = (model / "model-card.md").read_text()
    assert "`` <b>`no` ``" in card and "0.990 (0.950 to 1.000)" in card and "classes differ" in card
    assert not any(word in path.read_bytes() for path in model.iterdir() for word in (b"secret", b"patient_"))


def test_patients_are_called_or_left_undecided(model, tmp_path):
    answers = list(zip(NEW, cn.predict(model, NEW, progress=QUIET), strict=True))
    answers = [(cell, own) for cell, own in answers if not own.is_declined]
    yes, no = ([cell for cell, own in answers if own.probabilities[name] > 0.7] for name in ("=yes", NAMES["negative"]))
    sureness = {cell: own.probabilities["=yes"] for cell, own in answers}.get
    groups = {
        "clear": sorted(yes, key=sureness)[-5:],
        "lone": yes[5:6],
        "mixed": yes[:3] + no[:3],
        "foreign": NOISE[:3] + yes[:3],
    }
    for group, samples in groups.items():
        (tmp_path / "data" / group / "exports").mkdir(parents=True)
        for number, cell in enumerate(samples):
            path = tmp_path / "data" / group / "exports" / f"{number}.csv"
            np.savetxt(path, cell.points, delimiter=",", header="x [nm],y [nm]", comments="")
    out = tmp_path / "data" / "p.csv"
    for _ in range(2):  # the second time, its own tables lie among the data
        assert "Undecided: 3" in run("predict", model, tmp_path / "data", "--out", out)
    table = {row["group"]: row for row in rows(out.with_name("p_groups.csv"))}
    assert [table["clear"][key] for key in ("predicted", "samples", "agreeing")] == ["'=yes", "5", "5"]
    assert 0.75 < float(table["clear"]["probability"]) < 0.98
    for group, words in {"lone": "1 sample cannot", "mixed": "disagree", "foreign": "declined"}.items():
        assert table[group]["predicted"] == "undecided" and words in table[group]["note"]
    cn.predict(model, replace(NEW[0], group=None), out, progress=QUIET)
    assert not out.with_name("p_groups.csv").exists()


def test_frequencies_follow_bayess_rule(model, tmp_path):
    equal, rare = (cn.predict(model, NEW[:5], frequencies=own, progress=QUIET) for own in (None, {"=yes": 0.1}))
    for before, after in zip(equal, rare, strict=True):
        odds = [own.probabilities["=yes"] / own.probabilities[NAMES["negative"]] for own in (before, after)]
        assert odds[1] == pytest.approx(odds[0] / 9)
    assert rare.groups[0].probabilities["=yes"] < equal.groups[0].probabilities["=yes"]
    for frequencies, message in (
        ({"yes": 0.1}, "Did you mean '=yes'"),
        ({"=yes": 10}, "missing"),
        ({"=yes": 0}, "=yes"),
    ):
        with pytest.raises(cn.InputError, match=message):
            cn.predict(model, NEW[:1], frequencies=frequencies)
    assert "like --frequency" in run(
        "predict", model, tmp_path, "--out", tmp_path / "p.csv", "--frequency", "a", code=2
    )


def test_evaluate_scores_what_is_new_and_declining_does_not_help(model, tmp_path, browser):
    noise = [replace(cell, name=f"noise {number}") for number, cell in enumerate(NOISE[::4])]
    seen = [
        replace(cell, name=f"renamed {n}", group="old", points=cell.points[::-1]) for n, cell in enumerate(KNOWN[:3])
    ]
    cn.write_samples(NEW + noise + seen, tmp_path / "data")
    output = run("evaluate", model, tmp_path / "data", "--out", tmp_path / "out")
    assert "Left out 3 samples that the model was trained on" in output and "In its study, the model scored" in output
    found, table = (
        json.loads((tmp_path / "out" / "summary.json").read_text()),
        rows(tmp_path / "out" / "predictions.csv"),
    )
    assert (found["samples"], found["groups"], found["trained_on"]) == (len(table), 12, 3) and len(table) == 65
    labels, predicted = [row["label"] == "'=yes" for row in table], [row["predicted"] for row in table]
    assert found["auroc"]["value"] == pytest.approx(roc_auc_score(labels, [float(row["p_=yes"]) for row in table]))
    answers = [own == "'=yes" if own else not label for own, label in zip(predicted, labels, strict=True)]
    assert found["balanced_accuracy"]["value"] == pytest.approx(balanced_accuracy_score(labels, answers))
    assert found["balanced_accuracy"]["value"] < found["answered_only"]["balanced_accuracy"]["value"]
    assert found["declined"] == predicted.count("") >= 5
    assert found["per_class"][0]["sensitivity"] == found["per_class"][1]["specificity"]
    assert found["group_calls"]["wrong"] == 0 and len(rows(tmp_path / "out" / "groups.csv")) == 12

    browser.open(tmp_path / "out" / "report.html")
    assert browser.texts(".conclusion, .evidence li") == found["statements"]
    assert browser.evaluate("document.querySelectorAll('b').length") == 0 and browser.clipped_tables() == []


def test_evaluate_says_when_the_promise_is_not_kept_and_takes_a_single_class(model, tmp_path):
    swapped = [replace(cell, label=list(NAMES.values())[number % 2]) for number, cell in enumerate(NEW)]
    assert "clearly worse than in its study" in cn.evaluate(model, swapped, tmp_path)["statements"][0]
    found = cn.evaluate(model, [cell for cell in NEW if cell.label == "=yes"], tmp_path)
    recognised = np.mean([row["predicted"] == row["label"] for row in rows(tmp_path / "predictions.csv")])
    assert found["auroc"] is None and found["per_class"][1]["sensitivity"]["value"] == pytest.approx(recognised)


def test_samples_without_an_answer_never_raise_a_score_and_none_vanishes(model, tmp_path):
    before = cn.evaluate(model, NEW, tmp_path)
    wrong = {row["sample"] for row in rows(tmp_path / "predictions.csv") if row["predicted"] != row["label"]}
    spoilt = [replace(cell, points=cell.points[:2]) if cell.name in wrong else cell for cell in NEW]
    after = cn.evaluate(model, spoilt, tmp_path)
    assert wrong and after["auroc"]["value"] < before["auroc"]["value"]
    found = cn.evaluate(model, spoilt, tmp_path, reading=cn.ReadOptions(min_localizations=10))
    assert set(found["left_out"]) == wrong and "The model's filters left out" in " ".join(found["statements"])
    assert (
        "no answer for 100%"
        in cn.evaluate(model, changed(lambda points, _: 9 * points, NEW), tmp_path)["statements"][0]
    )


def test_a_rare_class_is_among_the_references(monkeypatch):
    monkeypatch.setattr(trust, "MOST_SAMPLES", 60)
    drawn = list(cn.simulate_origami(700))
    rare = [sample for sample in drawn if sample.label == "O"]
    known = [sample for sample in drawn if sample.label in ("grid", "three")] + rare[:10]
    estimator = cn.ClusterNetClassifier({"epochs": 10, "views": 2}, networks=2).fit(known, [s.label for s in known])
    assert np.mean([reason is not None for reason in estimator.declined(rare[10:])]) < 0.15


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([replace(NEW[0], label="maybe")], "does not know the label 'maybe'"),
        ([replace(NEW[0], label=None)], "No label for"),
        (KNOWN[:4], "was trained on these samples"),
        ([replace(NEW[0], unit="px")], "pixels of unknown size"),
    ],
)
def test_evaluate_names_what_keeps_it_from_scoring(model, tmp_path, samples, message):
    with pytest.raises(cn.InputError, match=message):
        cn.evaluate(model, samples, tmp_path)

import csv
import json
import re
import shutil
import socket
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from clusternet_ray.errors import InputError, Unfinished
from clusternet_ray.messages import Progress
from clusternet_ray.plotting import figure_bytes
from clusternet_ray.reporting.charts import clustering_figure, settings_figure
from clusternet_ray.reporting.methods import methods
from clusternet_ray.reporting.pages import without_folders
from clusternet_ray.reporting.report import report
from clusternet_ray.stats.intervals import interval
from clusternet_ray.study.results import Results
from clusternet_ray.study.verdict import in_lines


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [{key: re.sub("^'(?==)", "", cell) for key, cell in row.items()} for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def summary(study):
    return json.loads((study / "summary.json").read_text())


@pytest.fixture(scope="module")
def predictions(study):
    return {row["sample"]: row for name in ("predictions.csv", "reserved.csv") for row in read_table(study / name)}


@pytest.fixture(scope="module")
def mailed(study, tmp_path_factory):
    return shutil.copyfile(study / "report.html", tmp_path_factory.mktemp("inbox") / "report.html")


@pytest.fixture
def page(browser, mailed):
    browser.open(mailed)
    return browser


def test_loads_alone_without_requests_or_errors(page, mailed):
    urls = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [mailed.as_uri()]
    assert page.seen("Runtime.exceptionThrown") == page.seen("Log.entryAdded") == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_names_stay_text_and_foreign_scripts_do_not_run(page, summary):
    assert page.texts("#legend button") == summary["classes"]
    assert page.evaluate("document.querySelectorAll('i, bdi *, [onerror]').length") == 0
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.broken = 1'}))")
    assert page.evaluate("window.broken") is None


def test_leads_with_the_verdict_and_the_headline(page, summary):
    assert page.texts(".conclusion:not(.findings), .evidence li") == [line.strip() for line in in_lines(summary)]
    assert page.texts(".tile b")[:2] == [interval(summary[key]).split()[0] for key in ("auroc", "balanced_accuracy")]
    assert page.texts("h1 .badge") == ["Simulated data"]
    assert page.texts("#verdict h2") == [
        "Do the classes differ?",
        "What differs?",
        "How well can new samples be classified?",
    ]
    assert page.texts(".findings li")
    sections = [
        "verdict",
        "findings",
        "scores",
        "data",
        "trials",
        "predictions",
        "learning",
        "maps",
        "examples",
        "features",
        "methods",
    ]
    assert page.evaluate("[...document.querySelectorAll('section')].map(section => section.id)") == sections


def test_leaderboard_matches_the_trials(page, study, summary):
    trials = {row["trial"]: row for row in read_table(study / "trials.csv")}
    best, second, failed = page.rows(".trials")
    assert best[0] == str(summary["best_trial"])
    scores = ("val_auroc", "val_balanced_accuracy", "val_loss", "test_auroc", "test_balanced_accuracy")
    for row in (best, second):
        assert row[3:] == [f"{float(trials[row[0]][key]):.3f}" for key in scores]
        assert int(row[2] or 0) == summary["fold_trials"].count(int(row[0]))
    assert failed[2] == f"failed: {trials[failed[0]]['error']}"


def test_class_and_group_tables_match_the_predictions(page, study, predictions):
    tested = [row for row in predictions.values() if row["fold"] != "reserved"]
    for name, count, recall, _ in page.rows("#per-class"):
        own = [row for row in tested + read_table(study / "repeats.csv") if row["label"] == name]
        hits = [np.mean([row["predicted"] == name for row in own if row["fold"] == str(fold)]) for fold in range(9)]
        assert (count, recall) == ("18", f"{np.mean(hits):.3f}")
    groups = page.rows(".groups")
    assert {row[0] for row in groups} == {row["group"] for row in tested}
    for group, label, fold, _, correct, probability, _ in groups:
        own = [row for row in tested if row["group"] == group]
        assert (fold, int(correct)) == (own[0]["fold"], sum(row["predicted"] == label for row in own))
        assert probability == f"{np.mean([float(row[f'p_{label}']) for row in own]):.2f}"


@pytest.mark.parametrize("plot", [0, 1, 2])
def test_pointing_at_a_dot_shows_its_sample_label_and_prediction(page, study, predictions, plot):
    rows = read_table(study / "figures" / f"umap-{page.evaluate(f'plots[{plot}].map.name')}.csv")
    points = np.array([[row["umap_1"], row["umap_2"]] for row in rows], float)
    loneliest = np.sort(np.linalg.norm(points[:, None] - points, axis=2), axis=1)[:, 1].argmax()
    page.mouse("mouseMoved", plot, f"plot.place({loneliest})")
    expected = predictions[rows[loneliest]["sample"]]
    name, label, predicted, *_ = page.texts("#tip:not([hidden])")[0].splitlines()
    assert name == expected["sample"] + (f", cluster {rows[loneliest]['cluster']}" if plot else "")
    assert label == f"Label: {expected['label']}"
    assert predicted == f"Predicted: {expected['predicted']} (p = {float(expected['p_' + expected['predicted']]):.2f})"


def test_maps_filter_and_zoom(page, study):
    rows = read_table(study / "figures" / "umap-samples.csv")
    shown = "plots[0].shown.length"
    assert page.evaluate(shown) == len(rows)
    page.mouse("mousePressed", 0, "[2, 2]")
    page.mouse("mouseReleased", 0, "[plot.side / 3, plot.side / 3]")
    assert page.evaluate(shown) < len(rows)
    page.mouse("mousePressed", 0, "[9, 9]", clicks=2)
    page.mouse("mouseReleased", 0, "[9, 9]", clicks=2)
    assert page.evaluate(shown) == len(rows)
    unseen = [row for row in rows if row["role"] in ("test", "reserved")]
    assert page.evaluate(f"unseen.click(); {shown}") == len(unseen)
    assert page.evaluate(f"buttons[1].click(); {shown}") == sum(row["label"] == "<b>" for row in unseen)


def test_maps_hold_held_out_predictions_and_the_network_s_own_roles(study, summary, predictions, samples):
    rows = read_table(study / "figures" / "umap-samples.csv")
    fold = summary["fold_trials"].index(summary["best_trial"])
    roles = {row["sample"]: row[f"fold_{fold}"] for row in read_table(study / "splits.csv")}
    assert {row["sample"] for row in rows} == {sample.name for sample in samples[1:]}
    for row in rows:
        assert (row["predicted"], row["role"]) == (predictions[row["sample"]]["predicted"], roles[row["sample"]])


def test_examples_are_explained_by_the_network_that_did_not_train_on_them(page, predictions, samples, summary):
    names, captions = page.texts(".example details bdi"), page.texts(".example figcaption")
    assert samples[1].name in names
    for name, caption in zip(names, captions, strict=True):
        row = predictions[name]
        assert caption.startswith(f"Label {row['label']}, predicted {row['predicted']}.")
        assert f"network fold-{row['fold']} " in caption
        assert f"trial {summary['fold_trials'][int(row['fold'])]}." in caption


def test_every_mistake_is_shown(page, study, predictions):
    wrong = {
        name for name, row in predictions.items() if row["predicted"] != row["label"] and row["fold"] != "reserved"
    }
    assert set(page.texts(".mistake strong")) == wrong != set()
    assert len(page.texts(".mistake img")) == len(read_table(study / "figures" / "misclassified.csv")) == len(wrong)


def test_no_table_is_clipped_on_a_phone_or_on_paper(page):
    assert page.clipped_tables() == []


def test_methods_state_the_actual_settings(page, study):
    text, results = " ".join(page.texts("#methods p")), Results.read(study)
    best = results.trials[np.bincount(results.summary["fold_trials"]).argmax() - 1]  # it is described in full
    for words in ("63 simulated samples", f"k-means (k = {best.values['k']})", "width = 16", "40 epochs", "3-fold"):
        assert words in text
    assert "Of these samples, 9 were reserved" in text
    assert "adaptive" not in text
    assert len(set(re.findall(r"\[\d\]", text))) == len(page.texts("#methods li"))


def test_every_figure_is_a_file_and_the_page_is_in_mlflow(page, study):
    for name in page.texts(".file"):
        assert (study / "figures" / name.split(",")[0]).stat().st_size > 0
    for path in (study / "figures").glob("*.svg"):
        ElementTree.parse(path)
        assert "Simulated data." in path.read_text()
    attached = [path.read_bytes() for path in (study / "artifacts").rglob("report.html")]
    assert attached == [(study / "report.html").read_bytes()] * 2  # to the best trial and to the study's run
    assert str(study.parent).encode() not in attached[0]


def test_a_tracking_server_that_is_down_costs_no_report(study, tmp_path, monkeypatch):
    copy = shutil.copytree(study, tmp_path / "moved", ignore=shutil.ignore_patterns("report.html", "cache"))
    for name in ("example-99.png", "mine.png"):
        (copy / "figures" / name).touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(Unfinished, match="could not attach") as raised:
            report(copy, progress=Progress(quiet=True))
    assert "hunter2" not in str(raised.value)
    assert (copy / "report.html").read_bytes() == (study / "report.html").read_bytes()
    assert not (copy / "figures" / "example-99.png").exists()
    assert (copy / "figures" / "mine.png").exists()


def test_a_folder_that_is_no_study_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a study"):
        report(tmp_path)


def test_an_adaptive_search_of_500_trials(study):
    results = Results.read(study)
    best, random = results.best, np.random.default_rng(0)
    dbscan = {name: value for name, value in best.values.items() if name != "k"} | {"clustering": "dbscan"}
    trials = [
        replace(
            best,
            number=10 + n,
            values=dbscan
            | {"eps": 50.0 + n % 3, "min_points": 3 + n % 2, "learning_rate": 10 ** -random.uniform(1, 4)},
            state="pruned" if n % 5 == 0 else "complete",
        )
        for n in range(500)
    ]
    summary = results.summary | {"headline": "nested, adaptive search"}
    results = replace(results, trials=[best, *trials], summary=summary)
    figure = settings_figure(results)
    panels = {axes.get_xlabel(): axes for axes in figure.axes}
    assert panels["learning_rate"].get_xscale() == "log"
    assert len(panels["eps (nm)"].collections[0].get_offsets()) == 400
    assert len(figure_bytes(figure, "svg")) < 1_000_000
    assert clustering_figure(results, "dbscan").axes[0].images[0].get_array().shape == (2, 3)
    assert (
        "may be optimistic" in methods(results, {"scale": "", "is_tested": False}, with_importance=True).paragraphs[1]
    )


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Cannot open '/home/ann/my data/a.csv' here", "Cannot open '…/a.csv' here"),
        (r"C:\Users\ann\a.csv is damaged", "…/a.csv is damaged"),
        ("../x/a and CD4/CD8/b: 3 / 4", "../x/a and CD4/CD8/b: 3 / 4"),
    ],
)
def test_absolute_paths_lose_their_folders(message, shown):
    assert without_folders(message) == shown

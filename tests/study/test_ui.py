"""The UI as a user meets it: from the printed link, with the mouse."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from processes import summary, wait_for

import clusternet_ray as cn
from clusternet_ray.study.folder import Study, exclusively
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.study.tracking.views import VIEW_TAG, remembering_script

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "study"


def column(browser, name):
    """The table's cells, from the top."""
    return browser.evaluate(
        f"[...document.querySelectorAll('.ag-cell[col-id=\"{name}\"]')]"
        ".sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top).map(e => e.innerText.trim())"
    )


def shows(browser, *texts):
    return wait_for(lambda: all(text in browser.evaluate("document.body.innerText") for text in texts), texts)


def test_a_user_sorts_compares_finds_the_best_trial_and_reads_its_report(browser, tmp_path, monkeypatch, request):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    study = Study.open(shutil.copytree(STORED, tmp_path / "study"))
    cn.report(study.folder)
    best, trial = summary(study.folder)["best_trial"], study.trials()[0]
    browser.call("Emulation.setDeviceMetricsOverride", width=1800, height=900, deviceScaleFactor=1, mobile=False)
    request.addfinalizer(lambda: browser.call("Emulation.clearDeviceMetricsOverride"))
    request.addfinalizer(lambda: browser.open("about:blank"))
    Runs(Store.of(study)).log(replace(trial, number=3, state="unfinished", folds=trial.folds[:1]), live=True)

    with exclusively(study.folder), cn.ui(study.folder, 0) as link:  # as during a sweep
        browser.open(link)
        shows(browser, "Sort: val_auroc", f"★ best trial {best}", "Open the report", "running", "1 of ")
        assert [cell == "-" for cell in column(browser, "metrics.`val_auroc`")] == [False, False, True, True]

        browser.click('[data-testid="sort-header-model"]')
        by_model = ["invariant", "invariant", "hcf", "-"]
        shows(browser, "Sort: model")
        wait_for(lambda: column(browser, "params.`model`") == by_model, "the settings in order")

        for row in (1, 2):
            browser.click(f'.ag-row[row-index="{row}"] input[type=checkbox]')
        browser.click("button:enabled", "Compare")
        shows(browser, "Comparing 2 Runs", "invariant", "hcf")
        browser.back()
        wait_for(lambda: column(browser, "params.`model`") == by_model, "the same table")

        browser.click(".ag-row a", "★ best")
        shows(browser, "Validation prefers this trial", "epochs")
        browser.click("[role=tab]", "Artifacts")
        browser.click('[aria-label="report.html"]')
        with monkeypatch.context() as inside:
            inside.setattr(browser, "session", wait_for(browser.frame, "the report"))
            wait_for(lambda: browser.evaluate("document.querySelectorAll('#legend button').length"), "its script")
            shows(browser, "Do the classes differ?")
        browser.back()
        shows(browser, "Validation prefers this trial")
        browser.back()
        wait_for(lambda: column(browser, "params.`model`") == by_model, "the same table")
        shows(browser, "Sort: model", "val_auroc")

    asked = [urlsplit(event["request"]["url"]) for event in browser.seen("Network.requestWillBeSent")]
    assert {url.netloc for url in asked if url.scheme not in ("data", "blob")} == {urlsplit(link).netloc}


def test_a_colleagues_view_cannot_end_the_script():
    experiment = SimpleNamespace(experiment_id="1", name="</script>", tags={VIEW_TAG: "</script><p>"})
    assert remembering_script([experiment]).count("</script>") == 1

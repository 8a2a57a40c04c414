import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from processes import rows, run

import clusternet_ray as cn
from clusternet_ray.description.catalogue import MEASURES
from clusternet_ray.simulate.nanoscale import BETWEEN_PATIENTS, Traits, nanoscale_cell

QUIET = cn.Progress(quiet=True)
NAMES = {"negative": "<b>=1+1", "positive": "$x$ 細胞"}


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    cells = cn.simulate_cells(32, patients=16, difference="rings", localizations=3000)
    samples = [replace(cell, label=NAMES[cell.label], name=f"=<i>{cell.name}") for cell in cells]
    return cn.describe(samples, tmp_path_factory.mktemp("described"), progress=QUIET)


def test_the_first_finding_names_the_planted_difference(described):
    assert re.match("The (hollowness of nanoclusters|share of nanoclusters that are rings) is", described.statements[0])
    table = rows(described.page.with_name("differences.csv"))
    assert list(table[0])[:8] == ["measure", "channels", "scale", "classes", "effect", "low", "high", "p_adjusted"]
    assert table[0]["finding"] == "1" and 40 < float(table[0]["scale"]) < 70
    assert all(float(row["low"]) <= float(row["effect"]) <= float(row["high"]) for row in table)
    assert (np.diff([float(row["p_adjusted"]) for row in table]) >= 0).all()


def test_the_tables_agree_and_the_docs_define_every_column(described):
    samples, nanoclusters = (rows(described.page.with_name(f"{name}.csv")) for name in ("samples", "nanoclusters"))
    for row in samples:
        own = sum(float(cluster["localizations"]) for cluster in nanoclusters if cluster["sample"] == row["sample"])
        assert own / float(row["localizations"]) == pytest.approx(float(row["clustered_share"]))
        assert row["sample"].startswith("'=")
    page = (Path(__file__).parents[2] / "docs" / "describe.md").read_text()
    columns = [*MEASURES, *nanoclusters[0], *rows(described.page.with_name("differences.csv"))[0]]
    assert [name for name in columns if f"`{name}`" not in page] == []


def test_the_page_loads_alone_and_fits_a_phone(browser, described):
    browser.open(described.page)
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []
    assert browser.texts(".findings li")[0] == described.statements[0]
    assert browser.evaluate("document.querySelectorAll('b, i').length") == 0
    assert browser.clipped_tables() == []


def write_blinking_cohort(folder):
    """As ThunderSTORM would. The classes differ only in how often a molecule blinks."""
    random = np.random.default_rng(0)
    for patient in range(16):
        blinks = 3 + 4 * (patient % 2)
        traits = replace(Traits(), blinks=1, precision_nm=0.01).varied(random, replace(BETWEEN_PATIENTS, blinks=0))
        for cell in range(2):
            molecules, _ = nanoscale_cell(random, traits, 3000, "size", 0)
            counts = random.geometric(1 / blinks, len(molecules))
            points = random.normal(molecules.repeat(counts, axis=0), 11) / 1000 + 5
            frames = random.integers(10_000, size=len(counts)).repeat(counts) + random.integers(20, size=len(points))
            table = np.column_stack([frames, points, random.normal([900, 11], [100, 1], (len(points), 2))])
            (path := folder / f"{blinks} blinks" / f"patient {patient}").mkdir(parents=True, exist_ok=True)
            header = "frame,x [um],y [um],intensity [photon],uncertainty [nm]"
            np.savetxt(path / f"{patient}-{cell}.csv", table, "%.5f", ",", header=header, comments="")


def test_blinking_is_reported_as_imaging_and_not_as_clustering(tmp_path):
    write_blinking_cohort(tmp_path / "data")
    output = run("describe", tmp_path / "data", "--out", tmp_path / "out", "--scale", 55)
    assert "The nanocluster scale is 55 nm" in output and re.search("No (measure of|difference in) structure", output)
    found = [row["measure"] for row in rows(tmp_path / "out" / "differences.csv") if float(row["p_adjusted"]) <= 0.05]
    assert "blinks_per_molecule" in found and {MEASURES[name].kind for name in found} == {"imaging"}
    first = rows(tmp_path / "out" / "samples.csv")[0]
    assert [float(first[name]) for name in ("precision", "photons", "frames")] == pytest.approx(
        [11, 900, 1e4], rel=0.03
    )
    assert all(2 < float(row["x"]) < 8 for row in rows(tmp_path / "out" / "nanoclusters.csv"))  # in the files' µm

    cn.write_samples(cn.read_dataset(tmp_path / "data", progress=QUIET).samples[:2], tmp_path / "copy")
    cn.describe(tmp_path / "copy", tmp_path / "out", progress=QUIET)
    assert rows(tmp_path / "out" / "samples.csv")[0]["blinks_per_molecule"] == first["blinks_per_molecule"]


def cohort(second):
    """Ten patients a class. Those of the second have other traits."""
    random = np.random.default_rng(0)
    for patient in range(20):
        own = Traits(**(second if patient % 2 else {})).varied(random, Traits(0.1, 0.05, 0.03, 0.05, 0.05))
        for cell in range(2):
            points, _ = nanoscale_cell(random, own, 4000, "size", 0)
            yield cn.Sample(f"{patient}-{cell}", points, ["WT", "Notch KO"][patient % 2], str(patient), unit="nm")


@pytest.mark.parametrize(
    ("traits", "first", "never"),
    [
        ({"cluster_sigma_nm": 20}, "The radius of nanoclusters is .* smaller in 'Notch KO'", "spot"),
        (
            {"clustered_share": 0.01},
            "The (share of localizations in|density of) nanoclusters is .* lower",
            "spot|radius",
        ),
        ({"blinks": 8}, "The (number of localizations|density of localizations)", "^The .*nanocluster"),
        ({"precision_nm": 18}, "The (sharpness of spots|number of localizations per spot) is .* lower", "^The radius"),
        ({"density": 1.6, "clustered_share": 0.69}, "The (density|number) of localizations is", "could be an effect"),
    ],
)
def test_biology_and_imaging_are_not_taken_for_each_other(tmp_path, traits, first, never):
    statements = cn.describe(cohort(traits), tmp_path, progress=QUIET).statements
    assert re.match(first, statements[0]) and not any(re.search(never, own) for own in statements)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda cell: replace(cell, label=None), "There are no classes to compare"),
        (lambda cell: replace(cell, batch=cell.label), "could come from the batch"),
        (lambda cell: cell, "too few groups to tell a difference from chance. That takes 4 in each class"),
    ],
)
def test_designs_that_allow_no_comparison_are_still_measured(tmp_path, change, words):
    cells = map(change, cn.simulate_cells(6, patients=6, difference="depth", localizations=300))
    [statement] = cn.describe(cells, tmp_path, progress=QUIET).statements
    assert words in statement and len(rows(tmp_path / "samples.csv")) == 6


def test_mistakes_are_named(tmp_path):
    cells = list(cn.simulate_cells(4, localizations=200))
    for data, options, message in (
        (cells, {"scale": 0}, "--scale"),
        ([cells[0], replace(cells[1], unit="px")], {}, "differ in unit"),
        ([np.zeros((0, 2))], {}, "holds no localizations"),
        (tmp_path / "nothing", {}, "does not exist"),
    ):
        with pytest.raises(cn.InputError, match=message):
            cn.describe(data, tmp_path / "out", progress=QUIET, **options)


def test_it_needs_neither_torch_nor_ray(tmp_path):
    code = (
        "import sys, clusternet_ray as c; c.describe(c.simulate_cells(2), sys.argv[1]);"
        "print(*{'torch', 'ray', 'mlflow', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "\n"


def test_the_real_islets_lose_their_beta_cells(real_data, tmp_path):
    reading = cn.ReadOptions(channels=("alpha", "beta", "delta", "other"))
    first = cn.describe(real_data / "islets", tmp_path, reading=reading, progress=QUIET).statements[0]
    assert "'beta'" in first and "lower in 'Long-duration'" in first


def test_the_real_dyes_open_with_their_imaging(real_data, tmp_path):
    first = cn.describe(real_data / "cells" / "dye.csv", tmp_path, progress=QUIET).statements[0]
    assert first.startswith("Differences in imaging could be behind the findings below.") and "dye647" in first
    assert "Differences in imaging could be behind" in (tmp_path / "describe.html").read_text()

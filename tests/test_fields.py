"""From outlined fields of view, with a file for each colour and a bead, through every command."""

import numpy as np
import pandas as pd
import pytest
from processes import rows
from roifile import ImagejRoi, roiwrite

import clusternet_ray as cn
from clusternet_ray.readers.writing import write_fields
from clusternet_ray.simulate.fields import fields_of
from clusternet_ray.study.folder import Study

pytestmark = pytest.mark.slow

SIDE, FRAMES = 3000, 200
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * SIDE
READING = cn.ReadOptions(channels="all", outline_pixel_size=100)
QUIET = cn.Progress(quiet=True)


def write_field(folder, name, spread, random, has_green):
    """Three cells in a row, and a bead in the first."""
    folder.mkdir(parents=True, exist_ok=True)
    corners = [np.array([500 + 4000 * cell, 500]) for cell in range(3)]
    for colour in ("red", "green")[: 1 + has_green]:
        centres = np.concatenate([corner + random.uniform(300, SIDE - 300, (15, 2)) for corner in corners])
        points = centres.repeat(20, axis=0) + random.normal(0, spread, (900, 2)).clip(-250, 250)
        table = np.column_stack([points, random.integers(0, FRAMES, 900)])
        bead = np.column_stack([random.normal(600, 3, (FRAMES, 2)), np.arange(FRAMES)])
        table = pd.DataFrame(np.concatenate([table, bead]), columns=["x [nm]", "y [nm]", "frame"])
        table.to_csv(folder / f"{name}_{colour}.csv.gz", index=False)
    roiwrite(folder / f"{name}_RoiSet.zip", [ImagejRoi.frompoints((corner + SQUARE) / 100) for corner in corners])


def test_fields_are_swept_described_predicted_evaluated_and_explained(tmp_path):
    random, data = np.random.default_rng(0), tmp_path / "data"
    for number, name in enumerate("abcdefghijkl"):
        write_field(data / ("tight", "wide")[number % 2], name, (15, 60)[number % 2], random, has_green=number > 1)
    space = {"epochs": 30, "views": 2}
    summary = cn.sweep(data, tmp_path / "study", space, folds=3, repeats=1, reading=READING, progress=QUIET)
    assert (summary["samples"], summary["groups"], summary["verdict"]) == (36, 12, "different")
    stored = Study.open(tmp_path / "study").cohort
    assert (set(stored.localizations), all(sample.outline for sample in stored.samples)) == ({300, 600}, True)

    cn.describe(data, tmp_path / "described", reading=READING, progress=QUIET)
    assert {float(row["area"]) for row in rows(tmp_path / "described" / "samples.csv")} == {9}

    model, new = cn.export(tmp_path / "study", tmp_path / "model"), tmp_path / "new"
    write_field(new / "wide", "m", 60, random, has_green=True)
    write_field(new / "tight", "n", 15, random, has_green=False)
    with pytest.raises(cn.InputError, match="--outline-pixel-size"):
        cn.predict(model, new)
    scale = cn.ReadOptions(outline_pixel_size=100)
    found = cn.predict(model, new, reading=scale, progress=QUIET)
    assert [max(own.probabilities, key=own.probabilities.get) for own in found] == ["wide"] * 3 + ["tight"] * 3
    assert [call.group for call in found.groups] == ["m", "n"]
    assert cn.evaluate(model, new, tmp_path / "scores", reading=scale, progress=QUIET)["trained_on"] == 0
    cn.explain(model, new, tmp_path / "explained", reading=scale, progress=QUIET)
    assert len(rows(tmp_path / "explained" / "explanations.csv")) == 6
    # A field that has only one colour is read for the model's two.
    assert len(cn.predict(model, new / "tight", reading=scale, progress=QUIET)[0].probabilities) == 2


@pytest.mark.parametrize("difference", ["size", "overlap", "depth"])
def test_simulated_fields_are_cut_back_into_their_cells(tmp_path, difference):
    cells = list(cn.simulate_cells(10, patients=2, localizations=1000, difference=difference))
    assert write_fields(fields_of(cells[:5]), tmp_path) == 1 and write_fields(fields_of(cells), tmp_path) == 2
    reading = cn.ReadOptions(outline_pixel_size=100, channels="all" if difference == "overlap" else ())
    found = cn.read_dataset(tmp_path, reading).samples
    assert [(len(s.points), s.label, s.group, s.simulated) for s in found] == [
        (len(s.points), s.label, s.group, True) for s in cells
    ]

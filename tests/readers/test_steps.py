"""Units, channels, quality steps and cutting."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusternet_ray.errors import InputError
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import from_table


@pytest.mark.parametrize(
    ("header", "options", "unit", "point"),
    [
        ("x,y,z", {}, None, [1, 2, 3]),
        ("x,y,z", {"unit": "um"}, "nm", [1000, 2000, 3000]),
        ("x [nm],y [nm],z [nm]", {"unit": "um"}, "nm", [1, 2, 3]),
        ("x,y,z", {"unit": "px", "pixel_size": 100, "z_unit": "nm"}, "nm", [100, 200, 3]),
        ("x [px],y [px],z [nm]", {"pixel_size": 100}, "nm", [100, 200, 3]),
        ("x [px],y [px],z [nm]", {"flatten": True}, "px", [1, 2]),
    ],
)
def test_units(files, header, options, unit, point):
    sample = files.sample(files.text(f"{header}\n1,2,3\n4,5,6\n"), **options)
    assert (sample.unit, sample.points[0].tolist()) == (unit, point)


@pytest.mark.parametrize(
    ("header", "options", "way_out"),
    [
        ("x,y,z", {"pixel_size": 100}, "--unit px"),
        ("x,y,z", {"unit": "px", "pixel_size": 100}, "--z-unit"),
        ("x [px],y [px],z [nm]", {}, "--pixel-size"),
        ("x,y,frame", {"merge_blinks": True}, "--unit"),
    ],
)
def test_a_unit_is_never_guessed(files, header, options, way_out):
    assert way_out in files.problem(files.text(f"{header}\n1,2,3\n4,5,6\n"), **options)


def test_channels_are_chosen_by_number_or_name_and_never_pooled_unasked(files):
    columns = {"x": [1.0, 2, 3], "y": [0.0] * 3, "channel": [0.0, 1, 1]}
    path = files.parquet(columns, channel_label="['ereg', 'egfr', 'unk', 'unk']")
    assert "'ereg', 'egfr'. Choose one with --channel" in files.problem(path)
    assert "no channel 'erg'" in files.problem(path, channels=("egfr", "erg"))
    assert files.points(path, channels="1") == files.points(path, channels="EGFR") == [[2, 0], [3, 0]]
    assert files.sample(path, channels="1").channel_names == ()
    for wanted in ("all", ("ereg", "egfr")):
        sample = files.sample(path, channels=wanted)
        assert (sample.channel_names, sample.channels.tolist()) == (("egfr", "ereg"), [1, 0, 0])
    assert [sample.name for sample in files.samples(path, split_by="channel")] == ["table#0", "table#1"]


def test_named_channels_keep_their_place_in_a_file_that_lacks_one(files):
    sample = files.sample(files.text("x,y,channel\n1,2,10\n"), channels=("10", "2"))
    assert (sample.channel_names, sample.channels.tolist()) == (("2", "10"), [1])


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ("photons<=200", [1, 2]),
        ("photons < 200", [1]),
        ("Intensity_Mean>200", [3]),
        ("psf_width=75..200", [2]),
        ("sigmaX_mean[um]=0.1..", [2, 3]),
        ("precision<=25", [1, 2]),
        ("x=1500..2500", [2]),
        ("absent=..", [1, 2, 3]),
    ],
)
def test_filters(files, rule, kept):
    path = files.text(
        "# x[um],y[um],intensity_mean[photons],sigmaX_mean[um],sigmaY_mean[um],variance_x[nm^2],variance_y[nm^2]\n"
        "1,0,100,0.05,0.1,400,400\n2,0,200,0.1,0.1,625,400\n3,0,300,0.1,0.3,400,900\n"
    )
    reading = files.reading(path, filters=(rule,))
    assert (reading.samples[0].points[:, 0] / 1000).tolist() == kept
    assert reading.notes == [f"table: left out {3 - len(kept)} of 3 rows outside --filter {rule!r}"][: 3 - len(kept)]


def test_a_filter_that_cannot_work_is_a_problem(files):
    assert "no column for --filter" in files.problem(files.text(), filters=("photons>1",))
    assert "outside --filter 'x>9'" in files.problem(files.text(), filters=("x>9",))


@pytest.mark.parametrize("run_rows", [1, 3, 100])
def test_blinks_merge_as_in_the_paper(monkeypatch, run_rows):
    monkeypatch.setattr("clusternet_ray.readers.blinks._RUN_ROWS", run_rows)
    rows = [(0, 0, 0), (60, 2, 0)]  # one blink
    rows += [(1000, 0, 0), (1061, 1, 0), (2000, 0, 0), (2000, 3, 0), (3000, 0, 0), (3000, 1, 1)]  # all apart
    rows += [(4000, frame, 0) for frame in range(5)] + [(5000, frame, 0) for frame in range(6)]
    x, frame, channel = zip(*rows, strict=True)
    table = {"x_nm": x, "y_nm": [0] * len(x), "frame": frame, "channel": channel}
    (sample,) = from_table(table, options=ReadOptions(merge_blinks=True, channels="all"))
    assert sample.points[:, 0].tolist() == [30, 1000, 1061, 2000, 2000, 3000, 3000, 4000]
    assert sample.channels.tolist() == [0, 0, 0, 0, 0, 0, 1, 0]


@given(seed=st.integers(0, 999))
def test_blinks_do_not_depend_on_the_order_of_rows(seed):
    random = np.random.default_rng(seed)
    table = pl.DataFrame({"x": random.random(80) * 400, "y": random.random(80) * 400, "frame": np.arange(80) // 4})
    options = ReadOptions(unit="nm", merge_blinks=True)
    one, other = (from_table(rows, options=options)[0].points for rows in (table, table[random.permutation(80)]))
    np.testing.assert_allclose(np.sort(one, axis=0), np.sort(other, axis=0))


def test_cells_leave_out_background_and_report_the_small(files):
    path = files.text("x,y,cell\n1,1,0\n2,2,10.0\n3,3,2\n4,4,10\n5,5,\n6,6,2\n7,7,3\n")
    reading = files.reading(path, split_by="Cell", background="0", min_localizations=2)
    assert {s.name: s.points[:, 0].tolist() for s in reading.samples} == {"table#2": [3, 6], "table#10": [2, 4]}
    assert [name for name, _ in reading.skipped] == ["table#3"]
    assert len(reading.notes) == 2


@given(seed=st.integers(0, 999), side=st.floats(1, 200))
def test_tiles_hold_every_point_once_and_are_no_wider_than_asked(seed, side):
    points = np.random.default_rng(seed).normal(0, 50, (60, 3))
    tiles = from_table(points, options=ReadOptions(tile=side))
    assert sorted(np.concatenate([tile.points for tile in tiles]).tolist()) == sorted(points.tolist())
    assert len({tile.name for tile in tiles}) == len(tiles)
    assert all(np.ptp(tile.points[:, :2], axis=0).max() <= side for tile in tiles)


def test_a_tile_in_the_wrong_unit_is_refused(files, monkeypatch):
    monkeypatch.setattr("clusternet_ray.readers.steps.MAX_SAMPLES_PER_FILE", 1)
    assert "--tile 0.5 is in nm" in files.problem(files.text(), unit="nm", tile=0.5)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_data_frames_take_the_same_steps(frame, caplog):
    table = frame({"X [um]": [1.0, 2, None], "y [um]": [3, 4, 5], "photons": [9, 1, 9], "channel": ["a"] * 3})
    (sample,) = from_table(table, "cell", ReadOptions(filters=("photons>5",)))
    assert (sample.name, sample.unit, sample.points.tolist()) == ("cell", "nm", [[1000, 3000]])
    assert "without finite coordinates" in caplog.text


@pytest.mark.parametrize("table", [np.zeros((2, 5)), np.zeros((0, 2)), "cell.csv", pd.DataFrame({"a": [1]})])
def test_unusable_tables_raise(table):
    with pytest.raises(InputError, match=r"^cell "):
        from_table(table, "cell")

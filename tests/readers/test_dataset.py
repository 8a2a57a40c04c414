import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from clusternet_ray.cohort import read_dataset, settle_groups
from clusternet_ray.errors import InputError
from clusternet_ray.inspection import inspect
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import read_source
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.samples import Layout, Sample, Source, conform, samples_of


def test_samples_from_one_file_share_a_group_unless_it_is_its_class_only_file():
    sources = [Source(Path(name), name, label) for name, label in (("a", "x"), ("b", "x"), ("c", "y"))]
    cut_from = {0: ("a", 9), 1: None, 2: ("c", 9)}
    assert settle_groups(sources, cut_from, ReadOptions()) == ["a", "b", None]
    assert settle_groups(sources, cut_from, ReadOptions(independent=True)) == [None] * 3
    assert settle_groups(sources, dict.fromkeys(range(3)), ReadOptions()) == [None] * 3
    assert settle_groups([Source(Path("a"), "a", "x", "p1")], {0: ("a", 9)}, ReadOptions(independent=True)) == ["p1"]


def test_mixed_datasets_are_refused_with_the_option_that_settles_it(files):
    files.text(name="a.csv")
    files.text("x [um],y [um],z [um]\n1,2,3\n4,5,6\n", "b.csv")
    units, dimensions = read_dataset(files.folder).problems
    assert "--unit" in units and "--flatten" in dimensions
    dataset = read_dataset(files.folder, ReadOptions(unit="nm", flatten=True))
    assert (dataset.problems, dataset.layout) == ([], Layout("nm", 2))


def test_simulated_data_reads_back(files):
    points = np.array([[1.0, 2, 3], [4, 5, 6]])
    written = Sample("a", points, "=1+1", "01", unit="nm", channels=np.array([1, 0]), channel_names=("A", "B"))
    write_samples([written], files.folder / "data")
    (sample,) = read_dataset(files.folder / "data", ReadOptions(channels="all")).samples
    assert (sample.label, sample.group, sample.layout, sample.simulated) == ("=1+1", "01", written.layout, False)
    assert (sample.points.tolist(), sample.channels.tolist()) == (points.tolist(), [1, 0])


@pytest.mark.parametrize(
    ("layout", "way_out"),
    [(Layout("nm", 3), "--unit"), (Layout(None, 2), "--flatten"), (Layout(None, 3, ("a", "b")), "--channel a")],
)
def test_new_data_must_match_the_model(layout, way_out):
    with pytest.raises(InputError, match=way_out):
        conform(Sample("cell", np.eye(3)), layout)


def test_channels_take_the_models_order():
    sample = Sample("cell", np.eye(2), channels=np.array([0, 1]), channel_names=("b", "a"))
    assert conform(sample, Layout(channels=("a", "b"))).channels.tolist() == [1, 0]


def test_inspection_describes_channels_and_outlives_problems(files):
    files.text("x [nm],y [nm],channel\n0,0,0\n2,4,1\n4,8,1\n", "a/two.csv")
    files.text(name="b/bare.csv")
    files.text("", "b/empty.csv")
    report = json.loads(json.dumps(inspect(files.folder), allow_nan=False))
    two = report["samples"][1]
    assert (two["localizations"], two["mean"], two["channels"]) == (3, [2, 4], {"0": 1, "1": 2})
    assert (report["classes"], report["units"]) == ({"a": 1, "b": 1}, {"nm": 1, "none": 1})
    assert "--channel" in report["notes"][0]
    assert len(report["problems"]) == 2


@pytest.mark.parametrize(
    "wrong",
    [
        {"unit": "inch"},
        {"pixel_size": 0.13},
        {"tile": float("nan")},
        {"min_localizations": -1},
        {"background": "0"},
        {"channels": ("all", "1")},
        {"filters": ("photons",)},
        {"filters": ("photons<30,000",)},
        {"filters": ("photons=9..1",)},
    ],
)
def test_wrong_options_are_refused_by_their_flag(wrong):
    with pytest.raises(InputError, match="--" + next(iter(wrong)).replace("_", "-").removesuffix("s")):
        ReadOptions(**wrong)


def test_quality_steps_carry_over_to_new_data_and_units_do_not():
    saved = ReadOptions(unit="px", pixel_size=130, filters=("photons<9", "precision<5"), channels=("1",), flatten=True)
    assert ReadOptions.from_json(json.loads(json.dumps(saved.to_json()))) == saved
    new = saved.for_new_data(ReadOptions(filters=("photons<7",)))
    expected = ReadOptions(filters=("precision<5", "photons<7"), channels=("1",), flatten=True)
    assert new.to_json() == expected.to_json()


def test_a_models_column_names_apply_to_files_that_have_them(files):
    saved = ReadOptions(x="east", split_by="cell", background="0")
    options = pickle.loads(pickle.dumps(saved.for_new_data(ReadOptions())))
    field = read_source(Source(files.text("east,x,y,cell\n1,9,2,0\n3,9,4,1\n"), "field"), options)
    assert [(sample.name, sample.points.tolist()) for sample in samples_of(field)] == [("field#1", [[3, 4]])]
    cell = Source(files.text(), "cell")
    assert [sample.name for sample in samples_of(read_source(cell, options))] == ["cell"]
    assert "--split-by does not apply" in read_source(cell, options)[0].notes[1]
    assert "no column 'cell'" in read_source(cell, saved.for_new_data(ReadOptions(split_by="cell")))[0].missing

"""Samples in memory: the options apply to them, they remember what was done, and they survive being written."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from clusternet_ray.cohort import Cohort, read_dataset
from clusternet_ray.errors import InputError
from clusternet_ray.messages import Progress
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import from_table
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.samples import Sample
from clusternet_ray.study.design import open_study
from clusternet_ray.study.localizations import copy_into_study
from clusternet_ray.study.spaces import load_space

POINTS = np.array([[0.0, 0, 1], [1, 1, 2], [10, 0, 3], [11, 1, 4]])
CELL = Sample("cell", POINTS, "a", channels=np.array([0, 0, 0, 1]), channel_names=("red", "green"))
NAMES = st.text(max_size=8) | st.sampled_from(
    ["a", "A", "a/b", "..", "README", "P1", "P01", "1", "1.0", "=1", "x" * 300]
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"flatten": True}, [POINTS[:, :2]]),
        ({"filters": "x<5"}, [POINTS[:2]]),
        ({"tile": 5}, [POINTS[:2], POINTS[2:]]),
        ({"min_localizations": 5}, []),
        ({"channels": "green"}, [POINTS[3:]]),
        ({"unit": "um"}, [POINTS * 1000]),
    ],
)
def test_options_apply_to_samples_and_only_once(options, expected):
    once = read_dataset([CELL], ReadOptions(**options))
    twice = read_dataset(once.samples, ReadOptions(**options))
    for dataset in (once, twice):
        assert not dataset.problems
        assert [sample.points.tolist() for sample in dataset.samples] == [points.tolist() for points in expected]
    assert [sample.name for sample in twice.samples] == [sample.name for sample in once.samples]


@pytest.mark.parametrize(
    "options", [{"filters": "photons<5"}, {"merge_blinks": True}, {"split_by": "cell"}, {"x": "u"}]
)
def test_options_that_need_other_columns_are_a_problem(options):
    dataset = read_dataset([replace(CELL, unit="nm")], ReadOptions(**options))
    assert not dataset.samples and "read_dataset or from_table" in dataset.problems[0]


def test_tiles_of_one_table_share_a_group():
    tiles = ReadOptions(tile=5)
    cut_before = [tile for name in "ab" for tile in from_table(POINTS, name, tiles, label="x")]
    for dataset in (read_dataset(cut_before), read_dataset([Sample(name, POINTS, "x") for name in "ab"], tiles)):
        assert [sample.group for sample in dataset.samples] == list("aabb")


def write_cells(files, header, cells):
    random = np.random.default_rng(0)
    for number in range(24):
        files.parquet(dict(zip(("x", "y", "photons"), random.random((3, 20)), strict=True)), f"{number:02}.parquet")
    rows = [f"{number:02}.parquet,{cells(number)}" for number in range(24)]
    return files.text("\n".join([f"file,{header}", *rows]), "manifest.csv")


def new_study(folder, samples, **options):
    cohort = Cohort.find(samples, ReadOptions(**options))
    copy_into_study(cohort, folder, map, Progress(quiet=True))
    return open_study(folder, cohort, load_space("quick"), 0, 3, 1)


@pytest.mark.parametrize(
    ("header", "cells", "words"),
    [
        ("label,origin", lambda n: f"{n // 12},{n // 3}", "looks like patients"),
        ("label,origin", lambda n: f"{n % 2},P{n // 6}", "looks like patients"),
        ("label,DonorKey", lambda n: f"{n % 2},{n // 6}", "looks like patients"),
        ("label,group", lambda n: f"{n % 2},P{'0' * (n % 2)}{n // 4 + 1}", "look like one name"),
    ],
)
def test_a_doubt_about_groups_follows_the_samples_into_a_study(files, tmp_path_factory, header, cells, words):
    samples = [replace(s, name=f"n{s.name}") for s in read_dataset(write_cells(files, header, cells)).samples[1:]]
    with pytest.raises(InputError, match=words):
        new_study(tmp_path_factory.mktemp("study"), samples)
    new_study(tmp_path_factory.mktemp("study"), samples, independent=True)
    new_study(tmp_path_factory.mktemp("study"), [replace(s, group=f"g{n // 4}") for n, s in enumerate(samples)])


@pytest.mark.parametrize(("column", "prefix"), [("Patient age", ""), ("well", "B"), ("passage", "P"), ("number", "")])
def test_other_shared_columns_raise_no_doubt(files, column, prefix):
    assert not read_dataset(write_cells(files, f"label,{column}", lambda n: f"{n % 2},{prefix}{n // 4}")).doubts


def test_a_study_remembers_the_steps_of_its_samples_and_resumes_from_its_own(files, tmp_path_factory):
    options, folder = ReadOptions(filters="photons<0.9"), tmp_path_factory.mktemp("study")
    study = new_study(folder, read_dataset(write_cells(files, "label", lambda n: n % 2), options).samples)
    assert ReadOptions.from_json(study.reading) == options
    assert not read_dataset(study.cohort.load(range(24)), options).problems
    assert new_study(folder, study.cohort.load(range(24))).id == study.id


def test_read_dataset_warns_of_files_that_it_lost(files, caplog):
    read_dataset(files.text("x,y\n1,oops\n"))
    assert "table.csv" in caplog.text


@st.composite
def samples(draw):
    random = np.random.default_rng(draw(st.integers(0, 999)))
    points = random.normal(0, 1e4, (draw(st.integers(1, 9)), draw(st.sampled_from([2, 3]))))
    points[:, 2:] *= draw(st.booleans())
    names = tuple(draw(st.lists(NAMES, unique=True, max_size=3)))
    return Sample(
        draw(NAMES.filter(bool)),
        points,
        draw(st.none() | NAMES),
        draw(st.none() | NAMES),
        draw(st.booleans()),
        draw(st.sampled_from([None, "nm", "px"])),
        random.integers(len(names), size=len(points)) if names else None,
        names,
        draw(st.sampled_from([(1.0, 1.0, 1.0), (130.0, 117.5, 1.0)])),
        draw(st.booleans()),
    )


@seed(0)
@settings(deadline=None, max_examples=200)
@given(written=st.lists(samples(), min_size=1, max_size=4))
def test_reading_back_gives_what_was_written(scratch, written):
    def described(sample):
        return {
            name: np.asarray(v).tolist() if name in ("points", "channels") else v for name, v in vars(sample).items()
        }

    write_samples(written, scratch.folder / "written")
    dataset = read_dataset(scratch.folder / "written", ReadOptions(channels="all"))
    assert [problem for problem in dataset.problems if not problem.startswith("The samples differ")] == []
    read = [replace(sample, history=written[0].history) for sample in dataset.samples]
    assert list(map(described, read)) == list(map(described, written))
    assert (scratch.folder / "written").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("header", "cells", "stops"),
    [
        ("slide,MRN", lambda n: f"{n // 2},{n // 6}", True),
        ("slide,individual", lambda n: f"{n // 2},{n // 6}", True),
        ("fov,patient_identifier", lambda n: f"{n},{n // 6}", True),
        ("fov,PATIENTKEY", lambda n: f"{n},T{n // 6}", True),
        ("group,patient cell line", lambda n: f"{n},{n // 6}", True),
        ("slide,origin", lambda n: f"{n},{n % 8}", True),
        ("slide,origin", lambda n: f"{n % 3},P{n // 6}", True),
        ("note,patient cell line", lambda n: f",{n // 6}", True),
        ("note,MRN", lambda n: f",{min(n, 21)}", True),
        ("slide,MRN", lambda n: f"{n // 6},{n // 3}", False),
        ("slide,day", lambda n: f"{n},{n % 8}", False),
        ("slide,spot", lambda n: f"{n // 6},F{n % 6}", False),
        ("patient,patient outcome", lambda n: f"{n // 2},{n // 6}", False),
    ],
)
def test_a_patient_column_is_not_lost_behind_a_finer_one(files, header, cells, stops):
    assert bool(read_dataset(write_cells(files, f"label,{header}", lambda n: f"{n % 2},{cells(n)}")).doubts) == stops


@pytest.mark.parametrize("pair", [("P1", "p1 "), (1, 1.0), ("P1", np.nan), ("P1", None), ("P1", "nan"), ("P1", "")])
def test_slips_in_the_groups_of_samples_stop_training_even_once_written(pair, tmp_path):
    samples = [Sample(f"s{n}", POINTS + n, "a", group) for n, group in enumerate(pair)]
    write_samples(samples, tmp_path)
    assert len(read_dataset(samples).doubts) == len(read_dataset(tmp_path).doubts) == 1
    assert not read_dataset([replace(s, group="P1") for s in read_dataset(samples).samples]).doubts
    assert not read_dataset(samples, ReadOptions(independent=True)).doubts


def test_a_missing_number_is_no_name():
    sample = Sample("s", POINTS, np.nan, np.float32("nan"))
    assert (sample.label, sample.group) == (None, None)


@pytest.mark.parametrize("written", [False, True])
@pytest.mark.parametrize("origin", ["table", "sample", "file"])
def test_tiles_keep_their_field_when_joined_or_written(files, origin, written):
    tiles, options = [], ReadOptions(tile=5)
    for name in "ab":
        if origin == "table":
            tiles += from_table(POINTS, name, options)
        else:
            field = files.text("x,y\n0,0\n10,1\n", f"{name}.csv") if origin == "file" else Sample(name, POINTS, "x")
            tiles += read_dataset(field, options).samples
    tiles = [replace(tile, label="x", group=None) for tile in tiles]
    write_samples(tiles, files.folder / "written")
    joined = read_dataset(files.folder / "written" if written else tiles)
    assert (joined.groups, joined.doubts) == (list("aabb"), [])


def test_tiles_of_two_fields_of_one_name_are_not_taken_for_a_class_only_file():
    fields = [from_table(points, options=ReadOptions(tile=5), label="x") for points in (POINTS, POINTS[1:])]
    assert None not in read_dataset(fields).groups


def test_tiles_that_were_declared_independent_stay_so():
    tiles = read_dataset([Sample(name, POINTS, "x") for name in "ab"], ReadOptions(tile=5, independent=True)).samples
    assert read_dataset(tiles).groups == [None] * 4


@pytest.mark.parametrize("options", [{"filters": "x<5"}, {"filters": "Z<3"}, {"flatten": True}, {"tile": 50}])
def test_a_step_is_taken_again_once_the_points_are_replaced(options, tmp_path):
    options, points = ReadOptions(**options), POINTS * [9, 1, 1]
    moved = replace(read_dataset(Sample("s", POINTS), options).samples[0], points=points)
    expected = [sample.points.tolist() for sample in read_dataset(Sample("s", points), options).samples]
    write_samples([moved], tmp_path)
    for data in (moved, tmp_path):
        assert [sample.points.tolist() for sample in read_dataset(data, options).samples] == expected


def test_a_study_notes_the_files_that_it_passed_over(files, tmp_path_factory):
    write_cells(files, "label", lambda n: n % 2)
    files.text("dx,dy\n0,0\n1,1\n", "drift.csv")
    assert "Passed over 'drift.csv'" in new_study(tmp_path_factory.mktemp("study"), files.folder).notes[0]

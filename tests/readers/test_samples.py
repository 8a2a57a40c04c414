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
    return open_study(folder, cohort, 0, 3, 0)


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

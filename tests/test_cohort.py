"""A cohort's table, its localizations on demand, and mapping a function over it."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clusternet_ray as cn
from clusternet_ray import workers
from clusternet_ray.cohort import Cohort
from clusternet_ray.samples import samples_of
from clusternet_ray.study.design import open_study
from clusternet_ray.study.localizations import copy_into_study
from clusternet_ray.study.spaces import load_space

TILES = cn.ReadOptions(tile=10, min_localizations=2)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(workers, "BATCH_ITEMS", 2)


@pytest.fixture
def data(tmp_path):
    """Four files of two full tiles and a sparse one, and an empty file."""
    folder = tmp_path / "data"
    folder.mkdir()
    for number, name in enumerate("abcd"):
        (folder / f"{name}.csv").write_text(f"x,y\n0,0\n1,{number}\n11,0\n12,1\n13,3\n25,0\n")
    (folder / "e.csv").touch()
    return folder


def count_points(rows):
    return [len(sample.points) for sample in samples_of(rows)]


@pytest.mark.parametrize("runner", [None, map, workers.in_workers])
def test_a_pass_gives_results_in_order_and_fills_the_table_without_holding_localizations(data, runner):
    cohort = Cohort.find(data, TILES)
    assert [result for _, result in cohort.map(count_points, runner=runner)] == [[2, 3, 2, 3], [2, 3, 2, 3], []]
    assert cohort.groups == list("aabbccdd")
    assert (len(cohort.rows), len(cohort.skipped), len(cohort.problems)) == (13, 4, 1)
    assert all(row.sample is None for row in cohort.rows)


def test_only_one_batch_is_read_ahead_of_the_caller(data):
    seen = []
    next(Cohort.find(data).map(seen.append, runner=map))
    assert len(seen) == 1


def test_localizations_are_read_again_on_demand_and_get_their_groups(data):
    cohort = Cohort.find(data, TILES)
    list(cohort.map(len))
    held = cn.read_dataset(data, TILES).samples
    for sample, number in zip(cohort.load([5, 0, 5]), [5, 0, 5], strict=True):
        assert (sample.name, sample.group) == (held[number].name, held[number].group)
        np.testing.assert_array_equal(sample.points, held[number].points)


def test_further_passes_leave_the_table_as_it_is(data):
    cohort = Cohort.find(data, TILES)
    assert [result for _, result in cohort.map(len, count_points)][:4] == [6, 6, 1, [2, 3, 2, 3]]
    list(cohort.map(len))
    assert (len(cohort.rows), len(cohort.problems)) == (13, 1)


def test_a_function_can_mark_a_sample_as_missing(data):
    def refuse_first(rows):
        rows[0].missing = rows[0].missing or "is refused"

    cohort = Cohort.find(data)
    list(cohort.map(refuse_first))
    assert (cohort.names, cohort.skipped) == (["b", "d"], [("a", "is refused"), ("c", "is refused")])


def test_a_deadline_ends_a_pass_between_batches(data):
    cohort = Cohort.find(data)
    assert len(list(cohort.map(len, deadline=time.monotonic()))) == 1
    assert (cohort.is_read, cohort.rows, cohort.problems) == (False, [], [])


def test_a_sweep_in_another_thread_stops_reading_when_its_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr("clusternet_ray.study.localizations.as_shards", lambda *_: time.sleep(0.6) or {})
    with ThreadPoolExecutor(1) as pool:
        sweep = pool.submit(cn.sweep, list(cn.simulate_origami(14)), tmp_path / "study", "quick", minutes=0.01)
        with pytest.raises(cn.Unfinished, match="have not all been read"):
            sweep.result()
    assert not (tmp_path / "study").exists()


def test_a_studys_samples_are_a_cohort_of_its_shards(tmp_path):
    samples = list(cn.simulate_origami(21))
    cohort = Cohort.find(samples)
    copy_into_study(cohort, tmp_path, map, cn.Progress(quiet=True))
    stored = open_study(tmp_path, cohort, load_space("quick"), 0, 3, 1).cohort
    assert (len(stored.sources), stored.names) == (11, [sample.name for sample in samples])
    assert [count for _, counts in stored.map(count_points, runner=map) for count in counts] == [*stored.localizations]
    for found, given in zip(stored.samples, samples, strict=True):
        assert (found.label, found.simulated, found.points.tolist()) == (given.label, True, given.points.tolist())


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("study.localizations", "torch numba polars pandas"),
        ("study.graph_cache", "torch polars pandas"),
        ("graphs.build", "torch polars pandas"),
    ],
)
def test_what_ray_datas_workers_run_is_quick_to_import(module, heavy):
    code = f"import sys, clusternet_ray.{module}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout
    assert not set(heavy.split()) & set(imported.split())

import numpy as np
import polars as pl
import pytest

from clusternet_ray.cohort import read_dataset
from clusternet_ray.readers.reading import from_table
from clusternet_ray.samples import Sample

ROWS = np.arange(200)
ORDERS = {
    "twice": np.tile(ROWS, 2),
    "thrice": np.tile(ROWS, 3),
    "sorted": np.repeat(ROWS, 2),
    "five times, sorted": np.repeat(ROWS, 5),
    "start again": np.r_[ROWS, ROWS[:70]],
    "interrupted first": np.r_[ROWS[:70], ROWS],
    "end again": np.r_[ROWS, ROWS[-30:]],
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("step", [1e-3, 30])
@pytest.mark.parametrize("details", [False, True])
def test_repeats_are_dropped_and_said(files, order, step, details):
    points = np.random.default_rng(0).normal(0, 100, (200, 2)) // step * step
    table = pl.DataFrame({"x": points[:, 0], "y": points[:, 1]} | ({"frame": ROWS, "kind": "a"} if details else {}))
    table[ORDERS[order]].write_csv(files.path("t.csv"))
    table[ORDERS[order]].write_parquet(files.path("t.parquet"))
    for data in (
        files.path("t.csv"),
        files.path("t.parquet"),
        [table[ORDERS[order]]],
        Sample("a", points[ORDERS[order]]),
    ):
        dataset = read_dataset(data)
        assert sorted(dataset.samples[0].points.tolist()) == sorted(points.tolist())
        assert "repeat earlier rows" in dataset.notes[0]


@pytest.mark.parametrize("rows", [30, 1000, 100_000])
@pytest.mark.parametrize("spread", [0.3, 1, 5, 30])
def test_rounded_positions_are_no_repeats(rows, spread):
    for seed in range(5):
        points = np.random.default_rng(seed).normal(0, spread, (rows, 2)).round()
        for ordered in (points, points[np.lexsort(points.T)]):
            assert len(from_table(ordered)[0].points) == rows


def test_rows_that_differ_in_any_column_are_no_repeats_then_or_later(files):
    lines = [f"{n % 20},{n % 20 * 3},{n}" for n in range(40)]
    sample = files.sample(files.text("\n".join(["x,y,photons", *lines])))
    assert len(sample.points) == len(read_dataset([sample]).samples[0].points) == 40


def test_a_second_header_is_refused(files):
    assert "header twice" in files.problem(files.text("x,y\n1,2\n3,4\n" * 2))


@pytest.mark.parametrize("counter", [None, "id", "", "Unnamed: 0", "Loc ID"])
@pytest.mark.parametrize(
    "order", [np.tile(ROWS, 2), np.tile(ROWS, 2)[:-1], np.r_[ROWS, ROWS[:190]], np.tile(ROWS, 5), np.tile(ROWS, 12)]
)
@pytest.mark.parametrize("arrange", [np.array, np.sort, np.random.default_rng(0).permutation])
def test_repeats_are_found_whatever_their_order_number_or_running_id(files, counter, order, arrange):
    points = np.random.default_rng(0).normal(0, 100, (200, 2))[arrange(order)]
    lines = [f"{x},{y}" if counter is None else f"{n},{x},{y}" for n, (x, y) in enumerate(points)]
    header = "x,y" if counter is None else f"{counter},x,y"
    assert len(files.sample(files.text("\n".join([header, *lines]))).points) == 200


@pytest.mark.parametrize("spread", [1, 5, 30])
def test_rounded_positions_with_a_running_id_are_no_repeats(spread):
    x, y = np.random.default_rng(0).normal(0, spread, (2, 3000)).round()
    assert len(from_table({"id": np.arange(3000), "x": x, "y": y})[0].points) == 3000

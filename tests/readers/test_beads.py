import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clusternet_ray as cn

FRAMES = 2000


def background(random, count=20_000):
    return np.column_stack([random.uniform(0, 10_000, (count, 2)), random.integers(0, FRAMES, count)])


def bead(random, lit=0.95, precision=5.0, drift=0.0):
    frames = np.flatnonzero(random.random(FRAMES) < lit)
    track = random.uniform(1000, 9000, 2) + drift * np.outer(frames / FRAMES, [0.8, 0.6])
    return np.column_stack([track + random.normal(0, precision, track.shape), frames])


def read(rows, unit="nm", **options):
    table = dict(zip(("x", "y", "frame"), rows.T, strict=True))
    return cn.read_dataset([table], cn.ReadOptions(unit=unit, **options))


@given(st.integers(0, 10**6), st.floats(0.6, 1), st.floats(1, 10), st.floats(0, 1000), st.sampled_from(["nm", None]))
def test_a_bead_is_left_out_and_reported(seed, lit, precision, drift, unit):
    random = np.random.default_rng(seed)
    # Without a unit, lengths are judged as if this field were twice as wide.
    cell, marker = background(random), bead(random, lit, *np.divide([precision, drift], 1 if unit else 2))
    cohort = read(random.permutation(np.concatenate([cell, marker])), unit)
    kept = cohort.samples[0].points[:, 0]
    assert (np.isin(marker[:, 0], kept).sum() <= 2, np.isin(cell[:, 0], kept).mean() > 0.998) == (True, True)
    assert "1 bead, lit in most frames" in cohort.notes[0]


def dense_cluster(random, spread):
    """As many localizations as frames, and so lit in 63% of them."""
    return np.column_stack([random.normal(5000, spread, (FRAMES, 2)), random.integers(0, FRAMES, FRAMES)])


def origami(random, spacing):
    """Twelve sites, of which one is lit for some eight frames at a time, in three quarters of the frames."""
    sites = 5000 + spacing * np.indices((3, 4)).reshape(2, -1).T
    events = random.integers(0, 16, FRAMES).repeat(random.geometric(1 / 8, FRAMES))[:FRAMES]
    frames = np.flatnonzero(events < 12)
    return np.column_stack([sites[events[frames]] + random.normal(0, 3, (len(frames), 2)), frames])


def paint_site(random, visit):
    """Lit in 55% of the frames, for `visit` frames at a time on average."""
    runs = random.geometric(np.tile([1 / visit, 1.2 / visit], FRAMES))
    frames = np.flatnonzero(np.tile([True, False], FRAMES).repeat(runs)[:FRAMES])
    return np.column_stack([random.normal(5000, 5, (len(frames), 2)), frames])


@pytest.mark.parametrize(
    ("structure", "size"),
    [
        (paint_site, 10),
        (paint_site, 50),
        (dense_cluster, 10),
        (dense_cluster, 50),
        (origami, 8),
        (origami, 20),
        (bead, 0.3),
    ],
)
@given(st.integers(0, 10**6))
def test_clusters_and_paint_sites_stay(structure, size, seed):
    random = np.random.default_rng(seed)
    rows = np.concatenate([background(random, 2000), structure(random, size)])
    assert len(read(rows).samples[0].points) == len(rows)


@pytest.mark.parametrize(("apart", "numbering"), [(100, 1), (250, 1), (250, 10)])
def test_neighbouring_beads_are_all_left_out_however_the_frames_are_numbered(apart, numbering):
    random = np.random.default_rng(0)
    cell, first = background(random), bead(random, drift=200)
    rows = np.concatenate([cell, *(first + np.array([number * apart, 0, 0]) for number in range(3))]) * [
        1,
        1,
        numbering,
    ]
    cohort = read(rows)
    assert np.isin(cohort.samples[0].points[:, 0], cell[:, 0]).all()
    assert "3 beads" in cohort.notes[0]


def test_beads_stay_on_request_and_for_models_that_were_trained_with_them():
    random = np.random.default_rng(0)
    rows = np.concatenate([background(random), bead(random)])
    assert len(read(rows, keep_beads=True).samples[0].points) == len(rows)
    stored = {name: value for name, value in cn.ReadOptions().to_json().items() if name != "keep_beads"}
    assert cn.ReadOptions.from_json(stored).for_new_data(cn.ReadOptions()).keep_beads
    assert not cn.ReadOptions.from_json(cn.ReadOptions().to_json()).keep_beads


def test_a_filter_cannot_hide_a_bead():
    random = np.random.default_rng(0)
    cell = background(random)
    rows = np.concatenate([cell, bead(random)])
    table = dict(zip(("x [nm]", "y [nm]", "frame"), rows.T, strict=True)) | {"photons": np.arange(len(rows)) % 4}
    [sample] = cn.from_table(table, options=cn.ReadOptions(filters="photons<=0"))
    assert np.isin(sample.points[:, 0], cell[:, 0]).all()

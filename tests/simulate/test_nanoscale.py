import numpy as np
import pytest
from scipy.spatial import cKDTree

from clusternet_ray.simulate import simulate_cells
from clusternet_ray.simulate.nanoscale import Traits, nanoscale_cell

SHARP = Traits(blinks=0.5, precision_nm=1e-6)  # every molecule is seen once, where it is


def neighbours_between(points, low, high, others=None):
    return np.diff(cKDTree(points).count_neighbors(cKDTree(points if others is None else others), [low, high]))[0]


def cell(difference, effect):
    return nanoscale_cell(np.random.default_rng(0), SHARP, 80_000, difference, effect)


@pytest.mark.parametrize(
    ("difference", "low", "high", "least", "most"),
    [
        ("size", 1e-3, 10, 0.6, 0.72),  # 1 / 1.25², and a little background
        ("share", 1e-3, 10, 1.15, 1.35),
        ("density", 1e-3, 10, 1.9, 2.3),
        ("pairs", 34.999, 35.001, 100, np.inf),
        ("rings", 1e-3, 3, 5, np.inf),
        ("stretch", 1e-3, 10, 1.08, 1.25),  # (1.8² + 1) / (2 × 1.8)
        ("cluster-pairs", 270, 330, 1.35, 1.6),  # 3.7 neighbours in the partner, beside 8 by chance
        ("rare-rings", 219, 220.001, 1.3, np.inf),
    ],
)
def test_each_difference_changes_the_pairs_at_its_own_distance(difference, low, high, least, most):
    without, with_it = (neighbours_between(cell(difference, effect)[0], low, high) for effect in (0, 1))
    assert least < with_it / without < most


def test_an_offset_moves_only_the_second_channel_by_50_nm():
    (before, channels), (after, _) = cell("offset", 0), cell("offset", 1)
    moved = np.linalg.norm(after - before, axis=1)
    assert set(moved[channels == 0].round(3)) == {0}
    assert set(moved[channels == 1].round(3)) == {0, 50}


@pytest.mark.parametrize("difference", ["size", "cluster-pairs", "offset"])
def test_without_an_effect_the_label_changes_nothing(difference):
    classes = [simulate_cells(4, effect=0, positives=n, difference=difference, localizations=500) for n in (0, 4)]
    for negative, positive in zip(*classes, strict=True):
        assert (negative.label, positive.label) == ("negative", "positive")
        assert np.array_equal(negative.points, positive.points)


def test_patients_differ_in_their_counts_by_a_quarter():
    counts = np.log([len(s.points) for s in simulate_cells(400, patients=80, difference="size", localizations=1000)])
    patients = counts.reshape(80, 5)
    assert np.exp(counts.mean()) == pytest.approx(1000, rel=0.1)
    assert np.sqrt(patients.mean(axis=1).var() - patients.var(axis=1, ddof=1).mean() / 5) == pytest.approx(
        0.25, abs=0.06
    )

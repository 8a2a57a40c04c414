"""Each measure on points of known geometry."""

import numpy as np
import pytest
from astropy.stats import RipleysKEstimator
from hypothesis import given
from hypothesis import strategies as st

from clusternet_ray.description.measures import measure_sample
from clusternet_ray.description.nanoclusters import choose_scales
from clusternet_ray.description.window import Window, ball_volume
from clusternet_ray.readers.blinks import blinks_per_molecule
from clusternet_ray.samples import Sample


def measure(points, scale=None, channels=None):
    sample = Sample("s", points, unit="nm", channels=channels, channel_names=() if channels is None else ("a", "b"))
    scales = choose_scales([sample], scale)
    found = measure_sample(sample, scales, 10_000)
    scalars = {column.header: value for column, value in found.values.items() if not column.scale}
    return scalars, found, scales


def curve(found, name):
    return np.array([(column.scale, value) for column, value in found.values.items() if column.measure == name]).T


def lattice(side=10, spacing=500.0):
    return np.indices((side, side)).reshape(2, -1).T * spacing


def around(centres, offsets):
    return np.repeat(centres, len(offsets) // len(centres), axis=0) + offsets


@pytest.mark.parametrize("dimensions", [2, 3])
def test_random_points_in_a_box(dimensions):
    box = np.array([6000, 3000, 800][:dimensions])
    values, found, _ = measure(np.random.default_rng(0).random((20_000, dimensions)) * box)
    size, density = box.prod() / 1000**dimensions, 20_000 / box.prod()
    assert values["area" if dimensions == 2 else "volume"] == pytest.approx(size, rel=0.03)
    assert values["density"] == pytest.approx(20_000 / size, rel=0.03)
    assert values["neighbour_distance"] == pytest.approx(
        (np.log(2) / density / ball_volume(1, dimensions)) ** (1 / dimensions), rel=0.03
    )
    assert values["clustered_share"] < 0.01
    distances, correlation = curve(found, "pair_correlation")
    assert distances[np.isfinite(correlation)].max() > 800  # where a third of the neighbours would lie outside
    assert correlation[np.isfinite(correlation)] == pytest.approx(1, abs=0.08)
    radii, h = curve(found, "ripley_h")
    assert np.nanmax(np.abs(h / radii)) < 0.03


@pytest.mark.parametrize("shape", ["disc", "crescent", "ball"])
def test_the_window_follows_the_outline(shape):
    points = np.random.default_rng(0).uniform(-1, 1, (60_000, 3 if shape == "ball" else 2))
    inside = np.linalg.norm(points, axis=1) < 1
    if shape == "crescent":
        inside &= np.linalg.norm(points - [0.6, 0], axis=1) > 0.7
    expected = inside.mean() * 2 ** points.shape[1]
    assert Window.around(points[inside]).size == pytest.approx(expected, rel=0.1 if shape == "ball" else 0.04)


@pytest.mark.parametrize("clusters", [16, 32, 128])
def test_a_few_clusters_do_not_shrink_the_window(clusters):
    random = np.random.default_rng(0)
    fields = (random.normal(random.random((clusters, 2)).repeat(40, axis=0) * 4000, 30) for _ in range(20))
    assert np.mean([Window.around(points).size for points in fields]) == pytest.approx(16e6, rel=0.16)


def test_ripleys_k_and_the_pair_correlation_agree_with_astropy():
    random = np.random.default_rng(0)
    points = np.vstack(
        [random.normal(random.random((25, 2)).repeat(20, axis=0) * 3000, 40), random.random((700, 2)) * 3000]
    )
    points = points[((points > 0) & (points < 3000)).all(axis=1)]
    _, found, scales = measure(points)
    (left, bottom), (right, top) = points.min(axis=0) - 1, points.max(axis=0) + 1
    area = (right - left) * (top - bottom)
    radii = scales.rings.radii[scales.rings.radii < 1200]
    theirs = RipleysKEstimator(area, right, top, left, bottom)(points, radii, mode="translation")
    ours = np.pi * (curve(found, "ripley_h")[1][: len(radii)] + radii) ** 2
    np.testing.assert_allclose(ours, theirs, rtol=0.05)
    correlation = np.diff(theirs, prepend=0) / np.diff(np.pi * radii**2, prepend=0)
    np.testing.assert_allclose(curve(found, "pair_correlation")[1][: len(radii)], correlation, rtol=0.06)


def test_gaussian_nanoclusters_on_a_lattice():
    random = np.random.default_rng(0)
    clustered = around(lattice(), random.normal(0, 25, (100 * 60, 2)))
    values, found, scales = measure(np.vstack([clustered, random.uniform(-250, 4750, (2000, 2))]))
    assert 25 < scales.nanocluster < 50
    assert values["nanocluster_density"] == pytest.approx(4, rel=0.04)
    assert values["nanocluster_radius"] == pytest.approx(25 * np.sqrt(2), rel=0.08)
    assert values["nanocluster_localizations"] == pytest.approx(60, rel=0.05)
    assert values["clustered_share"] == pytest.approx(0.75, abs=0.04)
    assert values["nanocluster_distance"] == pytest.approx(500, rel=0.02)
    assert values["nanocluster_elongation"] < 1.25 and abs(values["nanocluster_hollowness"]) < 0.1
    assert values["ring_share"] == 0 and abs(values["nanocluster_gradient"]) < 0.3
    assert np.abs((found.nanoclusters[0]["centre"] + 250) % 500 - 250).max() < 15
    distances, correlation = curve(found, "nanocluster_correlation")
    assert not correlation[distances < 300].any() and np.nanmax(correlation) > 1
    assert np.nanmedian(curve(found, "unclustered_correlation")[1]) == pytest.approx(1, abs=0.15)


def test_stretched_nanoclusters_and_their_depth():
    centres = np.column_stack([lattice(), np.zeros(100)])
    values, _, _ = measure(around(centres, np.random.default_rng(0).normal(0, [30, 15, 45], (100 * 200, 3))), 80)
    assert values["nanocluster_elongation"] == pytest.approx(2, rel=0.05)
    assert values["nanocluster_depth"] == pytest.approx(45, rel=0.05) == values["thickness"]


def test_rings_are_hollow_and_pairs_of_clusters_are_not():
    random = np.random.default_rng(0)
    angles = random.uniform(0, 2 * np.pi, 100 * 80)
    for directions, share in ((angles, 1), (np.pi * (angles > np.pi), 0)):
        offsets = random.normal(50 * np.column_stack([np.cos(directions), np.sin(directions)]), 5)
        values, _, _ = measure(around(lattice(), offsets), 110)
        assert values["ring_share"] == share
        if share:
            assert values["nanocluster_hollowness"] == pytest.approx(1 - 1.35 * 5 / 50 / 0.77, abs=0.04)
            assert values["ring_radius"] == pytest.approx(50, rel=0.03)


def test_large_nanoclusters_outside_give_a_positive_gradient():
    sizes = (30 + np.linalg.norm(lattice() - 2250, axis=1) / 30).astype(int)
    values, _, _ = measure(np.random.default_rng(0).normal(lattice().repeat(sizes, axis=0), 15), 60)
    assert values["nanocluster_gradient"] > 0.95


@pytest.mark.parametrize(("shift", "overlap"), [(0, 1), (120, 0)])
def test_two_channels_side_by_side(shift, overlap):
    random = np.random.default_rng(0)
    first, second = (around(lattice(), random.normal([own, 0], 10, (100 * n, 2))) for own, n in ((0, 60), (shift, 20)))
    values, found, _ = measure(np.vstack([first, second]), 60, np.repeat([0, 1], [6000, 2000]))
    assert values["channel_share_a"] == 0.75
    assert values["channel_density_b"] == pytest.approx(values["density"] / 4)
    assert values["nanocluster_offset_a_b"] == pytest.approx(shift, abs=4)
    assert values["overlap_a_b"] == pytest.approx(overlap, abs=0.01)
    assert values["cross_distance_b_a"] == pytest.approx(max(shift - 23, 0), abs=5)
    distances, correlation = curve(found, "cross_correlation")
    assert distances[np.nanargmax(correlation)] == pytest.approx(shift, abs=25)


@pytest.mark.parametrize("blinks", [1, 3, 8])
def test_blinks_are_counted_from_positions_and_from_frames(blinks):
    random = np.random.default_rng(0)
    points = random.normal(random.random((3000, 2)).repeat(blinks, axis=0) * 6000, 7)
    frames = random.integers(20_000, size=3000).repeat(blinks) + random.integers(30, size=len(points))
    assert measure(points)[0]["localizations_per_spot"] == pytest.approx(blinks, rel=0.12)
    assert blinks_per_molecule(points, frames) == pytest.approx(blinks, rel=0.06)
    assert blinks_per_molecule(points, random.permutation(frames)) < 1.15


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 2, 3, 5, 40, 300]), st.sampled_from([2, 3]), st.booleans())
def test_any_sample_can_be_measured_in_any_row_order(seed, count, dimensions, is_rounded):
    random = np.random.default_rng(seed)
    points, channels = random.normal(0, 2 if is_rounded else 50, (count, dimensions)), random.integers(2, size=count)
    points, order = points.round() if is_rounded else points, random.permutation(count)
    first, second = (measure(points[rows], None, channels[rows])[1].values for rows in (slice(None), order))
    assert not np.isinf(list(first.values())).any()
    np.testing.assert_allclose(list(first.values()), list(second.values()))

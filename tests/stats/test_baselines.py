import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.samples import Sample
from clusternet_ray.stats.baselines import logistic_probabilities
from clusternet_ray.stats.profiles import NANOCLUSTER_SETTINGS, measure_profiles, nanocluster_statistics, whole_profiles


def pair_correlation(points, channels, count, rings, probes):
    sample = Sample("s", points, channels=channels, channel_names=tuple("abc"[:count]))
    return np.exp(measure_profiles([sample], rings, probes)["pair_correlation"]).reshape(count, -1, count)


def in_ball(random, count, dimensions):
    directions = random.normal(size=(count, dimensions))
    return (
        directions / np.linalg.norm(directions, axis=1, keepdims=True) * random.random((count, 1)) ** (1 / dimensions)
    )


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_pair_correlation_of_uniform_points_is_one(dimensions):
    points = in_ball(np.random.default_rng(0), 200_000, dimensions)
    found = pair_correlation(points, np.arange(len(points)) % 2, 2, Rings(0.02, 0.08), 4000)
    np.testing.assert_allclose(found, 1, atol=0.25)
    assert found.mean() == pytest.approx(0.98, abs=0.03)  # a little is lost over the edge


def test_the_pair_correlation_of_gaussian_clusters_is_the_textbooks():
    random, sigma, rings = np.random.default_rng(0), 0.002, Rings(0.001, 0.004)
    points = random.normal(np.repeat(in_ball(random, 2000, 2), 30, axis=0), sigma)
    found = pair_correlation(points, np.zeros(len(points), int), 1, rings, 20_000)[0, :, 0]
    radii = np.append(0, rings.radii)
    siblings = 29 * -np.diff(np.exp(-(radii**2) / (4 * sigma**2)))
    np.testing.assert_allclose(found, 1 + siblings / (len(points) * np.diff(radii**2)), rtol=0.06)


def test_channels_that_lie_beside_each_other_correlate_at_that_distance():
    first, rings = in_ball(np.random.default_rng(0), 500, 2) * 5000, Rings(10, 300)
    points, channels = np.vstack([first, first + np.array([50, 0])]), np.repeat([0, 1], 500)
    found = pair_correlation(points, channels, 3, rings, 1000)
    assert found[0, :, 1].argmax() == found[1, :, 0].argmax() == rings.radii.searchsorted(50)
    assert np.isnan(found[2]).all() and np.isnan(found[..., 2]).all()


def test_nanocluster_statistics_are_those_of_scikit_learns_clusters():
    random = np.random.default_rng(0)
    points = np.vstack(
        [random.normal(np.repeat(random.random((9, 2)) * 1e4, 40, axis=0), 4), random.random((90, 2)) * 1e4]
    )
    found = nanocluster_statistics(points, np.zeros(len(points), int), 1, Rings(3, 300))[0].reshape(3, -1)
    for row, (factor, min_points) in zip(found, NANOCLUSTER_SETTINGS, strict=True):
        labels = DBSCAN(3 * factor, min_samples=min_points).fit_predict(points)
        radii = [np.sqrt(points[labels == n].var(axis=0, ddof=1).sum()) for n in range(labels.max() + 1)]
        assert row[:3] == pytest.approx([np.log1p(len(radii)), len(radii) / len(points), np.mean(labels >= 0)])
        assert row[3:].reshape(3, 4)[:, 1] == pytest.approx(np.quantile(np.log(radii), [0.1, 0.5, 0.9]))


def test_samples_without_clusters_or_extent_still_get_a_prediction():
    clouds = [np.zeros((1, 2)), np.zeros((30, 2)), np.arange(40.0).reshape(20, 2) * 1e4, np.eye(2)]
    for inputs in measure_profiles([Sample("s", points) for points in clouds], Rings(1, 8), 16).values():
        assert not np.isinf(inputs).any()
        assert np.isfinite(logistic_probabilities(inputs, np.array([0, 0, 1, 1]), np.arange(4), np.array([0, 2]))).all()


def test_a_profile_survives_turning_and_reordering_but_tells_a_mirror_image():
    random, rings = np.random.default_rng(0), Rings(2, 200)
    points = random.normal(np.repeat([[0, 0], [0, 40], [0, 80], [0, 120], [40, 0]], 60, axis=0), 4)
    turned = random.permutation(points) @ np.array([[0.6, 0.8], [-0.8, 0.6]]) + 500
    samples = [Sample("s", own) for own in (points, turned, points * [1, -1])]
    original, same, mirrored = whole_profiles(measure_profiles(samples, rings, 300))
    np.testing.assert_allclose(same, original, atol=1e-3)
    assert np.nanmax(np.abs(mirrored - original)) > 0.1

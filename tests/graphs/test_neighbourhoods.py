from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from clusternet_ray.graphs import GraphSettings, build_graphs
from clusternet_ray.graphs.clusterings import Dbscan, KMeans
from clusternet_ray.graphs.neighbourhoods import (
    NEIGHBOUR_RANKS,
    RING_SPAN,
    Rings,
    automatic_rings,
    choose_probes,
    measure_neighbourhoods,
)
from clusternet_ray.graphs.probes import THINNEST_SHARE, Probes, degraded_copies, peak_width, probe_columns
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami

seeds = st.integers(0, 2**32 - 1)


def around_first(points, rings):
    points = np.array(points, float)
    return measure_neighbourhoods(points, np.zeros(len(points), int), 1, np.array([0]), rings)


@given(seeds, st.integers(1, 300), st.integers(2, 3), st.integers(1, 3))
def test_counts_distances_and_directions_equal_those_of_all_pairs(seed, count, dimensions, channel_count):
    random, rings = np.random.default_rng(seed), Rings(0.03, 2.0)
    points, channels = random.normal(size=(count, dimensions)), random.integers(channel_count, size=count)
    points[: count // 9] = points[0]  # as rounding leaves them
    probes = random.integers(count, size=5)
    found = measure_neighbourhoods(points, channels, channel_count, probes, rings)
    for row, probe in enumerate(probes):
        offsets, others = np.delete(points, probe, axis=0) - points[probe], np.delete(channels, probe)
        distances = np.linalg.norm(offsets, axis=1)
        ring = rings.radii.searchsorted(distances)
        counts = [np.bincount(ring[others == channel], minlength=15)[:14] for channel in range(channel_count)]
        np.testing.assert_array_equal(found.counts[row].T, counts)
        ranked = np.append(np.sort(distances), np.full(64, np.inf))[np.array(NEIGHBOUR_RANKS) - 1]
        np.testing.assert_allclose(found.distances[row], ranked.clip(max=rings.radii[-1]), rtol=1e-5)
        for band in range(7):
            angles = np.angle(offsets[(ring // 2 == band) & (distances > 0), :2] @ [1, 1j])
            power = np.abs(np.exp(1j * np.outer([1, 2, 3, 4], angles)).sum(axis=1)) ** 2
            expected = (power - len(angles)) / (len(angles) * (len(angles) - 1) + 4)
            np.testing.assert_allclose(found.lopsidedness[row, band], expected, atol=1e-4)


def test_a_column_along_z_is_told_from_a_sheet():
    column = around_first([[0, 0, 0], *[[0, 0, 1]] * 8], Rings(2, 20)).elevation[0, 0]
    sheet = around_first([[0, 0, 0], *[[1, 0, 0]] * 8], Rings(2, 20)).elevation[0, 0]
    np.testing.assert_allclose([column, sheet], [[0.8, 0.8 * 2 / 3], [0, -0.8 / 3]], atol=1e-6)


def test_thinned_rings_count_right_on_average_and_a_probe_does_not_depend_on_the_others():
    points, rings = np.random.default_rng(0).random((200_000, 2)), Rings(0.001, 0.15)
    channels, probes = np.zeros(len(points), int), np.arange(1000, 1600)
    found = measure_neighbourhoods(points, channels, 1, probes, rings)
    within = cKDTree(points).query_ball_point(points[probes, None].repeat(14, axis=1), rings.radii, return_length=True)
    np.testing.assert_allclose(found.counts[..., 0].cumsum(axis=1).mean(axis=0), within.mean(axis=0) - 1, rtol=0.02)
    assert len(np.unique(found.counts[:, -1])) < len(np.unique(np.diff(within)[:, -1])) / 2  # so it was thinned
    alone = measure_neighbourhoods(points, channels, 1, probes[7:8], rings)
    np.testing.assert_array_equal(alone.counts, found.counts[7:8])
    for own, together in zip(alone, found, strict=True):  # directions are summed in another order
        np.testing.assert_allclose(own, together[7:8], atol=1e-6)


def test_a_rare_channel_gets_as_many_probes_and_an_absent_one_none():
    channels = np.array([0] * 50 + [2] * 3)
    assert choose_probes(channels, 8).tolist() == [0, 50, 1, 51, 2, 52, 3, 50]


@pytest.mark.parametrize("unit", [1, 1e-3, 1e6])
def test_the_rings_follow_the_data_in_any_unit(unit):
    def lattice(side):
        points = np.stack(np.meshgrid(*[np.arange(side)] * 2), axis=2).reshape(-1, 2) * 3 * unit
        return Sample("lattice", np.vstack([points, points]))

    assert automatic_rings([lattice(300)]) == Rings(pytest.approx(3 * unit), pytest.approx(3 * RING_SPAN * unit))
    assert automatic_rings([lattice(20)]).outer == pytest.approx(2 * lattice(20).radius, rel=0.02)
    assert automatic_rings([Sample("spot", np.zeros((5, 2)))]) == Rings(1, 8)


def test_probes_among_noise_join_the_nearest_cluster():
    blobs = np.repeat([[0.0, 0], [100, 0]], [5, 9], axis=0)
    sample = Sample("s", np.vstack([blobs, [[20, 0], [30, 9]]]))
    graphs = build_graphs([sample], GraphSettings(Dbscan(1.0, 3), probes=Probes(16, Rings(1, 50))), 0)
    assert sorted(zip(graphs.features[:, 0], graphs.probe_counts, strict=True)) == [(5, 7), (9, 9)]
    first_ring = np.expm1(graphs.probes[:, 0].astype(float)).round()
    assert sorted(first_ring[: graphs.probe_counts[0]]) in ([0, 0, 4, 4, 4, 4, 4], [8] * 9)


@pytest.mark.parametrize("difference", ["size", "depth", "overlap"])
def test_every_column_of_a_probe_has_a_name(difference):
    [cell] = simulate_cells(1, difference=difference, localizations=300)
    graphs = build_graphs([cell], GraphSettings(KMeans(4), views=2, probes=Probes(20, Rings(9, 900))), 0)
    columns = probe_columns(cell.layout)
    assert np.concatenate(list(columns.values()), axis=None).tolist() == list(range(graphs.probes.shape[1]))
    assert graphs.probes[:, columns["channel"]].sum() == (40 if cell.channel_names else 0)


def test_probes_on_a_grid_survive_rounding_and_reordering():
    random = np.random.default_rng(0)
    points, channels = 10.0 * random.integers(12, size=(300, 2)), random.integers(2, size=300)

    def probes(points, channels, count):
        sample = Sample("s", points, channels=channels, channel_names=("a", "b"))
        return build_graphs([sample], GraphSettings(KMeans(1), views=1, probes=Probes(count, Rings(10, 80))), 0).probes

    np.testing.assert_array_equal(probes(points, channels, 32), probes(points[::-1], channels[::-1], 32))
    exact, rounded = (probes(own, channels, 3000)[:, 0] for own in (points, random.normal(points, 1e-4)))
    assert exact.mean(dtype=float) == pytest.approx(rounded.mean(dtype=float), abs=0.01)


def test_samples_of_equal_count_meet_different_faults():
    clouds = np.random.default_rng(0).normal(size=(2, 200, 2))
    counts = [[len(copy.points) for copy in degraded_copies(Sample("s", own), Rings(1, 9), 8, 0)] for own in clouds]
    assert counts[0] != counts[1]


def test_kinship_is_positive_where_channels_keep_to_themselves_and_zero_where_they_mix():
    points = np.repeat([[0.0, 0], [100, 0]], 20, axis=0)
    for channels, expected in ((np.arange(40) // 20, np.log(20) / 2), (np.arange(40) % 2, np.log(10 / 11) / 2)):
        sample = Sample("s", points, channels=channels, channel_names=("a", "b"))
        graphs = build_graphs([sample], GraphSettings(KMeans(2), views=1, probes=Probes(40, Rings(1, 50))), 0)
        first_ring = probe_columns(sample.layout)["kinship"][0]
        np.testing.assert_allclose(graphs.probes[:, first_ring], expected, atol=0.01)


@pytest.mark.parametrize("sigma", [2, 8])
def test_the_peak_width_follows_the_size_of_the_finest_structure(sigma):
    random = np.random.default_rng(0)
    points = random.permutation(random.normal(random.uniform(0, 5000, (30, 2)).repeat(200, axis=0), sigma))
    half_maximum, ring_step = 2 * sigma * np.sqrt(np.log(2)), 50 ** (1 / 13)
    assert half_maximum <= peak_width(points, Rings(1, 50)) <= half_maximum * ring_step**2


def test_degraded_copies_are_thinned_blurred_and_noisy_within_their_limits():
    [sample] = simulate_origami(1)
    sample = replace(sample, channels=np.arange(len(sample.points)) % 2, channel_names=("a", "b"))
    copies = list(degraded_copies(sample, Rings(1, 50), 60, seed=0))
    shares = np.array([len(copy.points) / len(sample.points) for copy in copies])
    unmoved = np.array([np.mean(cKDTree(sample.points).query(copy.points)[0] == 0) for copy in copies])
    assert THINNEST_SHARE - 0.01 < shares.min() < 0.3 and 1 < shares.max() <= 1.1
    assert unmoved.min() == 0 and unmoved.max() == 1
    assert all(len(copy.channels) == len(copy.points) for copy in copies)


@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 3]))
def test_few_probes_in_a_large_cell_measure_what_they_do_among_many(seed, dimensions):
    points, rings = np.random.default_rng(seed).uniform(0, 3000, (8000, dimensions)), Rings(10.0, 200.0)
    few, many = (measure_neighbourhoods(points, np.zeros(8000, int), 1, np.arange(n), rings) for n in (40, 400))
    for ours, theirs in zip(few, many, strict=True):
        np.testing.assert_allclose(ours, theirs[:40], atol=1e-4)

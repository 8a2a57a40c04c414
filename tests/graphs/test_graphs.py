from dataclasses import replace

import numpy as np
import plain_script
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull, cKDTree
from sklearn.cluster import DBSCAN
from sklearn.cluster import KMeans as ReferenceKMeans
from sklearn.metrics import adjusted_rand_score

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSettings, build_graphs, cluster_labels, feature_names
from clusternet_ray.graphs.clusterings import Dbscan, KMeans
from clusternet_ray.graphs.features import RANKS
from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.graphs.neighbours import nearest_neighbours
from clusternet_ray.graphs.probes import Probes
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami

seeds = st.integers(0, 2**32 - 1)
PROBES = Probes(24, Rings(1.0, 50.0))
EVERYTHING = GraphSettings(KMeans(6), views=3, with_spacing=True, with_points=True, probes=PROBES)


def one_cluster(points, **settings):
    sample = Sample("s", np.array(points, float))
    graphs = build_graphs([sample], GraphSettings(KMeans(1), **settings), 0)
    return dict(zip(feature_names(sample.layout), graphs.features[0].tolist(), strict=True)), graphs


def test_features_of_a_rectangle_worked_out_by_hand():
    features, _ = one_cluster([[0, 0], [6, 0], [6, 3], [0, 3]])
    major, minor = 12**0.5, 3**0.5  # 4 × 3² / 3 and 4 × 1.5² / 3
    assert features == pytest.approx(
        {
            "count": 4,
            "gyration": 11.25,
            "perimeter": 18,
            "linearity": 0.5,
            "planarity": 0.5,
            "length": 2.35 * major,
            "area": 2.35**2 * major * minor,
            "density": 4 / (2.35**2 * 6),
        }
    )


def test_features_of_a_box_worked_out_by_hand():
    features, _ = one_cluster([[x, y, z] for x in (0, 8) for y in (0, 2) for z in (0, 4)])
    width = 2.35 * (8 / 7) ** 0.5 / 2  # per unit of edge
    expected = {"surface": 112, "gyration": 21, "linearity": 0.5, "planarity": 0.25, "volume": 64 * width**3}
    expected |= {"length": 8 * width, "width": 4 * width, "thickness": 2 * width, "depth": 4 * width}
    assert {name: features[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("clustering", [KMeans(12), Dbscan(4.0, 4)])
def test_graphs_equal_those_of_scipy_and_numpy(clustering):
    for sample in simulate_origami(14, seed=3):
        ours = build_graphs([sample], GraphSettings(clustering), 0)
        theirs = plain_script.build_graph(sample.points, cluster_labels(sample, clustering, 0))
        np.testing.assert_allclose(ours.features[:, :7], theirs.x[:, :7], rtol=1e-4, atol=1e-6)
        solid = ours.features[:, 4] > 0.01
        np.testing.assert_allclose(ours.features[solid, 7], theirs.x[solid, 7], rtol=1e-4)
        assert set(zip(*ours.edges(), strict=True)) == set(map(tuple, theirs.edge_index.T.tolist()))


@pytest.mark.parametrize(("samples", "k"), [(list(simulate_origami(70, 1)), 12), (list(simulate_cells(20, 1)), 24)])
def test_kmeans_is_as_good_as_scikit_learns(samples, k):
    def inertia(points, labels):
        return sum(points[labels == c].var(axis=0).sum() * (labels == c).sum() for c in np.unique(labels))

    clouds = [sample.points - sample.points.mean(axis=0) for sample in samples]
    ratios = [
        inertia(points, KMeans(k)(points, seed)) / ReferenceKMeans(k, n_init=1, random_state=seed).fit(points).inertia_
        for seed, points in enumerate(clouds)
    ]
    assert np.mean(ratios) < 1.03


@given(seeds, st.integers(2, 3), st.integers(1, 8))
def test_dbscan_finds_scikit_learns_clusters_and_noise(seed, dimensions, min_points):
    points = np.random.default_rng(seed).normal(0, 3, (300, dimensions))
    ours, theirs = Dbscan(0.8, min_points)(points, 0), DBSCAN(0.8, min_samples=min_points).fit(points)
    core = theirs.core_sample_indices_
    assert adjusted_rand_score(ours[core], theirs.labels_[core]) == 1
    np.testing.assert_array_equal(ours < 0, theirs.labels_ < 0)


def test_an_eps_in_the_wrong_unit_is_refused_by_name():
    sample = Sample("field", np.random.default_rng(0).random((200_000, 2)) * 30)
    with pytest.raises(InputError, match=r"field: eps = 50 .* same unit"):
        build_graphs([sample], GraphSettings(Dbscan(50.0)), 0)


@given(seeds, st.integers(3, 60))
def test_perimeters_equal_qhulls_on_lattices_full_of_ties(seed, count):
    points = np.vstack([np.random.default_rng(seed).integers(0, 5, (count, 2)), [[0, 0], [1, 0], [0, 1]]])
    assert one_cluster(points)[0]["perimeter"] == pytest.approx(ConvexHull(points).area)


@given(seeds, st.integers(3, 100), st.sampled_from([0, np.pi / 4, np.pi / 2, 1, 2]))
def test_a_lines_perimeter_is_twice_its_length(seed, count, angle):
    along = np.random.default_rng(seed).normal(0, 30, count)
    points = along[:, None] * [np.cos(angle), np.sin(angle)] + 100
    assert one_cluster(points)[0]["perimeter"] == pytest.approx(2 * np.ptp(along))


@given(seeds, st.integers(0, 300), st.sampled_from(["cloud", "lattice", "shell", "wafer"]))
def test_surfaces_equal_qhulls(seed, count, kind):
    random = np.random.default_rng(seed)
    cloud = random.normal(size=(count + 4, 3))
    points = {
        "cloud": cloud + 1e4,
        "lattice": np.vstack([random.integers(0, 4, (count, 3)), np.eye(4, 3)]),
        "shell": cloud / np.linalg.norm(cloud, axis=1, keepdims=True),
        "wafer": cloud * [1, 1, 1e-5],
    }[kind]
    assert one_cluster(points)[0]["surface"] == pytest.approx(ConvexHull(points).area, rel=1e-4)


@given(seeds, st.integers(0, 60))
def test_a_flat_cluster_has_two_sides_and_a_line_has_none(seed, count):
    random = np.random.default_rng(seed)
    plane = np.vstack([random.integers(0, 5, (count, 2)), [[0, 0], [1, 0], [0, 1]]])
    axes = np.linalg.qr(random.normal(size=(3, 3)))[0]
    assert one_cluster(plane @ axes[:2])[0]["surface"] == pytest.approx(2 * ConvexHull(plane).volume, rel=1e-4)
    assert one_cluster(plane[:, :1] @ axes[:1])[0]["surface"] == pytest.approx(0, abs=1e-9)


@given(seeds, st.integers(1, 30), st.integers(2, 3))
def test_neighbours_equal_a_kd_trees(seed, count, dimensions):
    points = np.random.default_rng(seed).random((count, dimensions))
    expected = cKDTree(points).query(points, 6)[1][:, 1:]
    np.testing.assert_array_equal(
        nearest_neighbours(points, np.array([0, count]), 5), np.where(expected < count, expected, -1)
    )


def test_spacing_equals_a_kd_trees_distances():
    points = np.random.default_rng(0).normal(size=(30, 2))
    logs = np.log(cKDTree(points).query(points, 17)[0][:, RANKS])
    spacing = one_cluster(points, with_spacing=True)[1].spacing[0]
    np.testing.assert_allclose(spacing, np.exp([*logs.mean(axis=0), *logs.std(axis=0)]), rtol=1e-4)


@given(seeds)
def test_neither_position_nor_row_order_nor_other_samples_matter(seed):
    random, (sample, other) = np.random.default_rng(seed), simulate_origami(2, seed)
    moved = replace(sample, points=random.permutation(sample.points) + random.normal(0, 1e4, 2))
    alone, together = build_graphs([sample], EVERYTHING, 0), build_graphs([other, moved], EVERYTHING, 0).select([1])
    for name, array in alone.arrays().items():
        tolerance = 2e-3 if array.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(together.arrays()[name], array, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize(
    "points",
    [[[5, 5, 5]] * 9, [[i, 2 * i, i] for i in range(9)], [[0, 0, 0], [1, 1, 1]] * 5, [[0, 0, 0]], np.eye(3)],
    ids=["identical", "collinear", "two places", "one point", "three points"],
)
def test_degenerate_samples_give_finite_graphs(points, dimensions):
    sample = Sample("s", np.array(points, float)[:, :dimensions] * 0.1)
    for clustering in (KMeans(1), KMeans(12), Dbscan(0.5, 3)):
        graphs = build_graphs([sample], replace(EVERYTHING, clustering=clustering), 0)
        assert all(np.isfinite(array).all() for array in graphs.arrays().values())
        assert (graphs.features[:, 0] >= 3).all()


def test_views_differ_and_keep_the_count():
    [sample] = simulate_cells(1, localizations=3000)
    graphs = build_graphs([sample], GraphSettings(KMeans(8), views=4), 0)
    counts = graphs.features[:, 0].reshape(4, 8)
    np.testing.assert_allclose(counts.sum(axis=1), len(sample.points), rtol=1e-5)
    assert len({tuple(row) for row in counts.tolist()}) == 4


def test_narrowed_graphs_equal_those_built_directly():
    samples, small = list(simulate_origami(5)), GraphSettings(KMeans(6), neighbours=3, views=2, probes=PROBES)
    narrowed, direct = small.narrow(build_graphs(samples, EVERYTHING, 4)), build_graphs(samples, small, 4)
    np.testing.assert_equal(narrowed.arrays(), direct.arrays())


def test_channel_shares_are_each_clusters_own():
    points = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [90, 0], [90, 1], [91, 0]], float)
    sample = Sample("s", points, channels=np.array([0, 0, 0, 1, 1, 1, 1]), channel_names=("a", "b"))
    assert build_graphs([sample], GraphSettings(KMeans(2)), 0).features[:, -2:].tolist() == [[0.75, 0.25], [0, 1]]


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_thinned_clustering_keeps_the_counts_and_labels_every_localization(dimensions):
    random = np.random.default_rng(0)
    blobs = np.repeat([0, 1, 2], [2000, 4000, 6000])
    sample = Sample("s", 1000 * np.eye(3)[blobs, :dimensions] + random.normal(0, 30, (len(blobs), dimensions)))
    settings = GraphSettings(KMeans(3), most_clustered=1500)
    graphs = build_graphs([sample], settings, 0)
    counts = graphs.features[:, feature_names(sample.layout).index("count")]
    labels = cluster_labels(sample, settings.clustering, 0, settings.most_clustered)
    assert adjusted_rand_score(blobs, labels) == 1
    assert counts == pytest.approx(np.bincount(labels), rel=0.15) and counts.sum() == pytest.approx(len(blobs))


def test_dbscan_is_never_thinned():
    [sample] = simulate_cells(1)
    whole, capped = (build_graphs([sample], GraphSettings(Dbscan(30, 5), most_clustered=most), 0) for most in (0, 500))
    np.testing.assert_array_equal(capped.features, whole.features)

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from clusternet_ray.graphs import GraphSettings, build_graphs
from clusternet_ray.graphs.clusterings import KMeans
from clusternet_ray.graphs.features import SPACING_NAMES, feature_names
from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.graphs.probes import Probes, probe_columns
from clusternet_ray.reporting.importance import ALL_FEATURES, CLUSTER_BUDGET, Importance, permutation_importance
from clusternet_ray.samples import Layout, Sample

LABELS = np.arange(60) % 2


@pytest.fixture(scope="module")
def graphs():
    """The second class is twice as large."""
    random = np.random.default_rng(0)
    samples = [Sample("", random.normal(0, 1 + label, (100, 2))) for label in LABELS]
    return build_graphs(samples, GraphSettings(KMeans(5), with_spacing=True), seed=0)


def reading(feature):
    """A model that uses this one feature."""

    def predict(graphs):
        values = np.log(np.hstack([graphs.features, graphs.spacing])[:, names.index(feature)])
        means = np.bincount(graphs.owners, values) / graphs.sizes
        return softmax(np.outer(means - means.mean(), [-5, 5]), axis=1)

    names = [*feature_names(Layout()), *SPACING_NAMES]
    return predict


@pytest.mark.parametrize("feature", ["length", SPACING_NAMES[2]])
def test_only_the_feature_that_the_model_reads_matters(graphs, feature):
    found = permutation_importance(reading(feature), graphs, LABELS, Layout(), np.random.default_rng(0))
    used = found.pop(feature)
    assert used.auroc_drop == pytest.approx(0.5, abs=0.12)
    assert used.loss_rise > 0.5
    assert found.pop(ALL_FEATURES) == used
    assert list(found.values()) == [Importance(0, 0)] * 15


def test_one_class_gives_no_auroc(graphs):
    found = permutation_importance(reading("length"), graphs, 0 * LABELS, Layout(), np.random.default_rng(0))
    assert found["length"].auroc_drop is None


def test_the_work_is_bounded_and_a_rare_class_survives(graphs):
    many = replace(graphs.select(np.arange(6000) % 60), spacing=None)
    labels, evaluated = (np.arange(6000) == 17).astype(int), []

    def predict(graphs):
        evaluated.append(graphs.sizes.sum())
        return np.full((len(graphs), 2), 0.5)

    found = permutation_importance(predict, many, labels, Layout(), np.random.default_rng(0))
    assert sum(evaluated) <= CLUSTER_BUDGET * (len(found) + 1)
    assert found["count"].auroc_drop == 0


def test_a_model_that_reads_one_ring_relies_on_that_distance_alone():
    random, rings = np.random.default_rng(0), Rings(0.1, 9.0)
    samples = [Sample("", random.normal(0, 1 + label, (100, 2)), unit="nm") for label in LABELS]
    graphs = build_graphs(samples, GraphSettings(KMeans(5), probes=Probes(20, rings)), seed=0)
    column = probe_columns(samples[0].layout)["counts"][5, 0]

    def predict(graphs):
        means = graphs.probes[:, column].astype(float).reshape(-1, 20).mean(axis=1)
        return softmax(np.outer(means - means.mean(), [5, -5]), axis=1)

    found = permutation_importance(predict, graphs, LABELS, samples[0].layout, random, rings)
    assert {name for name, own in found.items() if own.loss_rise} == {"neighbours at 0.29 to 0.57 nm", ALL_FEATURES}
    assert found["neighbours at 0.29 to 0.57 nm"].auroc_drop == pytest.approx(0.5, abs=0.12)

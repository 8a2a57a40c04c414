import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from clusternet_ray.graphs import GraphSettings, build_graphs
from clusternet_ray.graphs.clusterings import KMeans
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_origami
from clusternet_ray.stats.baselines import cluster_summaries
from clusternet_ray.stats.intervals import resample, scoring_folds
from clusternet_ray.stats.scores import calibration_error, merit, score
from clusternet_ray.study.choice import clear_winners


def binary(scores):
    positive = 1 / (1 + np.exp(-np.asarray(scores, float)))
    return np.c_[1 - positive, positive]


@given(st.integers(0, 2**32 - 1), st.integers(3, 5))
def test_scores_and_their_replicates_equal_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    labels, blocks = np.arange(60) % classes, np.arange(60) // 10
    probabilities = random.dirichlet(np.ones(classes), 12)[random.integers(12, size=60)]  # with ties

    def reference(kept):
        return (
            roc_auc_score(labels[kept], probabilities[kept], multi_class="ovr"),
            balanced_accuracy_score(labels[kept], probabilities[kept].argmax(axis=1)),
        )

    found, resampled = score(probabilities, labels), list(resample(probabilities, labels, blocks).values())
    assert (found.auroc, found.balanced_accuracy) == pytest.approx(reference(blocks >= 0))
    assert [own.value for own in resampled] == pytest.approx(reference(blocks >= 0))
    for own, expected in zip(resampled, zip(*(reference(blocks != b) for b in range(6)), strict=True), strict=True):
        assert sorted(own.replicates) == pytest.approx(sorted(expected))


def test_a_missing_class_gives_neither_nan_nor_a_made_up_score():
    probabilities = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1]])
    two, one = score(probabilities, np.array([0, 1])), score(probabilities, np.array([0, 0]))
    assert (two.auroc, two.class_auroc, two.class_recall) == (1, [1, 1, None], [1, 1, None])
    assert (one.auroc, one.balanced_accuracy) == (None, None)


def test_a_sample_without_clusters_counts_as_an_error():
    assert score(np.array([[0.5, 0.5], [0.9, 0.1], [0.1, 0.9]]), np.array([0, 0, 1])).class_recall == [0.5, 1]


def test_leaving_a_whole_class_without_clusters_does_not_win():
    labels = np.array([0, 0, 0, 1, 1, 1])
    lazy, decent = (score(binary(scores), labels) for scores in ([0, 0, 0, 5, 5, 5], [-5, -5, 2, 1, 5, 5]))
    assert lazy.auroc > decent.auroc
    assert merit(lazy.auroc, lazy.loss, lazy.classified) < merit(decent.auroc, decent.loss, decent.classified)


def test_one_odd_label_does_not_narrow_a_perfect_scores_interval_much():
    blocks = np.arange(100) // 10
    labels = np.where(np.arange(100) == 0, 1, blocks % 2)
    assert resample(binary(labels - 0.5), labels, blocks)["auroc"].estimate()["low"] < 0.8


def test_copying_each_patients_cell_does_not_narrow_the_interval():
    labels = np.arange(20) % 2
    probabilities, copies = binary(np.random.default_rng(0).normal(labels)), np.repeat(np.arange(20), 30)
    once = resample(probabilities, labels, np.arange(20))["auroc"].estimate()
    assert resample(probabilities[copies], labels[copies], copies)["auroc"].estimate() == pytest.approx(once)


def test_a_perfect_score_on_few_patients_is_not_certain():
    def low(patients):
        labels = np.arange(patients) % 2
        return resample(binary(labels - 0.5), labels, np.arange(patients))["auroc"].estimate()["low"]

    assert low(10) < 0.8 < 0.95 < low(100) < 1


def test_intervals_cover_the_true_auroc_with_few_uneven_patients():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        blocks = np.repeat(np.arange(23), random.integers(1, 32, 23))
        labels = (blocks < 5).astype(int)
        scores = labels + random.normal(0, 0.8, 23)[blocks] + random.normal(0, 0.6, len(blocks))
        found = resample(binary(scores), labels, blocks)["auroc"].estimate()
        covered.append(found["low"] <= 0.7602 <= found["high"])  # Φ(1/√2)
    assert 0.93 <= np.mean(covered) < 1


def test_the_paired_difference_cancels_what_two_models_share():
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    shared = random.normal(labels)
    better, worse = (resample(binary(shared + gain * labels), labels, np.arange(200))["auroc"] for gain in (0.2, 0))
    assert better.estimate()["low"] < worse.value
    assert 0 < better.minus(worse)["low"] < better.value - worse.value


def test_the_headline_is_the_mean_of_the_folds_scores():
    random, labels, folds = np.random.default_rng(0), np.arange(60) % 2, np.arange(120).reshape(2, 60) // 20
    probabilities = np.stack([binary(random.normal(labels)) for _ in folds])
    own = [(labels[f == n], p[f == n]) for p, f in zip(probabilities, folds, strict=True) for n in set(f)]
    found = resample(probabilities, labels, np.arange(60), folds)
    assert found["auroc"].value == pytest.approx(np.mean([roc_auc_score(y, p[:, 1]) for y, p in own]))
    accuracies = [balanced_accuracy_score(y, p.argmax(axis=1)) for y, p in own]
    assert found["balanced_accuracy"].value == pytest.approx(np.mean(accuracies))


def test_the_headline_averages_a_half_over_all_labellings():
    """Each fold holds a pair of patients, and its model takes the nearer class mean."""
    patients, folds = np.random.default_rng(0).normal(size=(8, 3)), np.arange(8) // 2
    by_fold = []
    for swaps in itertools.product([0, 1], repeat=4):
        labels, scores = np.arange(8) % 2 ^ np.repeat(swaps, 2), np.empty(8)
        for fold in range(4):
            first, second = (patients[(folds != fold) & (labels == label)].mean(axis=0) for label in (0, 1))
            scores[folds == fold] = (patients[folds == fold] - (first + second) / 2) @ (second - first)
        by_fold.append(resample(binary(scores), labels, np.arange(8), folds)["auroc"].value)
    assert np.mean(by_fold) == pytest.approx(0.5)


def test_patients_that_meet_no_other_class_do_not_narrow_the_interval():
    labels, days = np.array([0] * 10 + [1] * 10 + [0, 1]), np.repeat([0, 1, 2], [10, 10, 2])
    assert resample(binary(labels - 0.5), labels, np.arange(22), days)["auroc"].estimate()["low"] < 0.5


def test_groups_of_both_classes_are_not_only_compared_with_themselves():
    blocks, labels = np.repeat(np.arange(5), 2), np.arange(10) % 2
    probabilities = binary(blocks + 0.1 * labels - 2)  # patients differ far more than the classes do
    assert resample(probabilities, labels, blocks, scoring_folds(blocks, labels, blocks))["auroc"].value == 0.6
    assert (scoring_folds(blocks, labels, np.arange(10)) == blocks).all()


def test_calibration_error_by_hand():
    probabilities = np.array([[0.95, 0.05]] * 2 + [[0.05, 0.95]] * 2)
    assert calibration_error(probabilities, np.array([0, 1, 1, 1])) == pytest.approx(0.95 - (1 + 2 / 3) / 2)


def test_loss_breaks_ties_and_only_a_clear_win_unseats_the_incumbent():
    assert merit(1.0, 0.1) > merit(1.0, 0.2) > merit(0.99, 0.0)
    labels = np.arange(40) % 2
    scores = np.random.default_rng(0).normal(2 * labels - 1.0)
    lucky = np.where(np.arange(40) == 0, -9, scores)
    trials = {1: binary(scores), 2: binary(lucky), 3: binary(scores + 2 * labels - 1)}
    assert clear_winners(1, trials, labels, np.arange(40)) == [1, 3]


def test_cluster_summaries_are_percentiles_of_log_features():
    samples = [*simulate_origami(2), Sample("bare", [[0, 0]], unit="nm")]
    graphs = build_graphs(samples, GraphSettings(KMeans(12)), 0)
    summaries = cluster_summaries(graphs, samples[0].layout)
    np.testing.assert_allclose(
        summaries[1, :3], np.percentile(np.log(graphs.select([1]).features[:, 0]), [10, 50, 90]), 1e-6
    )
    assert np.isnan(summaries[2, :-1]).all()


@pytest.mark.parametrize("cells", [[30] * 4, [30, 2, 2, 2], [30] * 10])
def test_one_patients_luck_does_not_unseat_the_incumbent(cells):
    blocks = np.repeat(np.arange(len(cells)), cells)
    labels = blocks % 2
    right = 2.0 * labels - 1
    trials = {1: binary(0 * right), 2: binary(3 * right * (blocks == 0)), 3: binary(3 * right)}
    assert clear_winners(1, trials, labels, blocks) == [1, 3]
    assert clear_winners(1, trials, labels, np.zeros_like(blocks)) == [1]


def test_an_equally_good_trial_rarely_wins_on_a_few_uneven_patients():
    random, wins = np.random.default_rng(0), 0
    for _ in range(400):
        blocks = np.repeat(np.arange(4), random.integers(1, 32, 4))
        labels = blocks % 2
        trials = {n: binary(random.normal(0, 1, 4)[blocks] + random.normal(0, 0.3, len(blocks))) for n in (1, 2)}
        wins += clear_winners(1, trials, labels, blocks) == [1, 2]
    assert wins / 400 < 0.04

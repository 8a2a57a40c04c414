import numpy as np
import pytest

from clusternet_ray.prediction import LEAST_PROBABILITY
from clusternet_ray.stats.group_calls import GroupCalibration
from clusternet_ray.stats.scores import log_softmax


def patients(random, count, cells, classes, gap=1.5):
    labels, blocks = (np.arange(count) % classes).repeat(cells), np.arange(count).repeat(cells)
    logits = gap * np.eye(classes)[labels] + random.normal(size=(count, classes))[blocks]
    return np.exp(log_softmax(logits + random.normal(size=logits.shape))), labels, blocks


@pytest.mark.parametrize(("classes", "cells"), [(2, 1), (2, 50), (3, 5)])
def test_a_groups_probability_can_be_taken_at_its_word(classes, cells):
    random = np.random.default_rng(0)
    calibration = GroupCalibration.fit(*patients(random, 300, 6, classes))
    probabilities, labels, _ = patients(random, 1500, cells, classes)
    found = np.array([calibration.probabilities(own) for own in np.split(probabilities, 1500)])
    assert found.max(axis=1).mean() == pytest.approx(np.mean(found.argmax(axis=1) == labels[::cells]), abs=0.04)


def test_many_cells_do_not_make_a_patient_certain_and_no_gap_means_no_call():
    random, leaning = np.random.default_rng(0), np.tile([0.3, 0.7], (500, 1))
    found = GroupCalibration.fit(*patients(random, 40, 6, 2)).probabilities(leaning)[1]
    assert found == pytest.approx(
        1 / (1 + (3 / 7) ** 1.5), abs=0.06
    )  # by Bayes's rule, from the true gap and variances
    assert GroupCalibration.fit(*patients(random, 40, 6, 2, gap=0)).probabilities(leaning)[1] < LEAST_PROBABILITY - 0.1


def test_a_rare_class_can_still_be_called_and_a_common_one_is_not_certain():
    calibration = GroupCalibration(gap=3, shared=1, own=1, groups=12, usual_size=5)
    for sure in ([0.001, 0.999], [0.999, 0.001]):
        found = calibration.probabilities(np.tile(sure, (50, 1)), np.array([0.9, 0.1]))
        assert found[np.argmax(sure)] == pytest.approx(1 - 0.5 / 14, abs=1e-3)

import math
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusternet_ray.graphs.neighbourhoods import automatic_rings
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells
from clusternet_ray.stats.permutation import detectable_difference, permutation_test
from clusternet_ray.stats.profiles import measure_profiles, whole_profiles
from clusternet_ray.stats.relabelling import compare, groups_needed
from clusternet_ray.training.splits import number_blocks


def design(text, cells=2):
    """Patients are separated by spaces. "A1B2" has class A in batch 1 and class B in batch 2, and "AB" no batch."""
    rows = []
    for block, patient in enumerate(text.split()):
        for place, letter in enumerate(patient):
            if letter.isupper():
                batch = patient[place + 1 : place + 2]
                rows += [(ord(letter) - 65, block, f"day {int(batch, 36)}" if batch and not batch.isupper() else None)]
    labels, blocks, batches = zip(*(rows * cells), strict=True)
    return np.array(labels), np.array(blocks), list(batches)


def outcome(profiles, labels, blocks, batches=None):
    return permutation_test(profiles, profiles[:, :2], compare(labels, blocks, batches), labels.max() + 1, 0)


@pytest.mark.parametrize(
    ("text", "relabellings", "smallest_p", "verdict"),
    [
        ("A A A B B B", 20, 0.1, "too few groups"),
        ("A A A B B B B", 35, 1 / 35, "different"),
        ("A A A A B B B B", 70, 2 / 70, "different"),
        ("A A B B C C", 90, 6 / 90, "too few groups"),
        ("AB " * 5, 32, 2 / 32, "too few groups"),
        ("AB " * 6, 64, 2 / 64, "different"),
        ("AB AB AB A A B B", 48, 2 / 48, "different"),
        ("A1 " * 5 + "B2 " * 5, 1, 1, "confounded"),
        ("A1 A1 A3 A3 A5 A5 B2 B2 B4 B4 B6 B6", 1, 1, "confounded"),
        ("A1B2 " * 8, 1, 1, "confounded"),
        ("A1 A1 B1 B1 A2 A2 B2 B2", 36, 2 / 36, "too few groups"),
        ("A1 A1 A1 B1 B1 A2 A2 B2 B2 B2", 100, 0.01, "different"),
        ("A1 " * 5 + "B1 " + "B2 " * 4, 6, 1 / 6, "too few groups"),
        ("A1 B2 A3 B4 B5 A6 B7 A8", 70, 2 / 70, "different"),  # a day for each patient
        ("A1 A2 A3 A4 B5 B6 B7 B8", 1, 1, "confounded"),  # the same, one class after the other
        ("A1B2 A3B4 A5B6 A7B8 A9Ba AbBc", 64, 2 / 64, "different"),
        ("A1A2 " * 4 + "B1B2 " * 4, 70, 2 / 70, "different"),
        ("A1B1A2B2 " * 4, 16, 2 / 16, "too few groups"),  # a second day makes no second patient
        ("A1B2 " * 4 + "B1A2 " * 4, 70, 2 / 70, "different"),
        ("A1B2 " * 4 + "A2B1 " * 4, 70, 2 / 70, "different"),
        ("AB AB AB C C C", 8 * 20, 4 / 160, "different"),
    ],
)
def test_what_each_design_allows(text, relabellings, smallest_p, verdict):
    labels, blocks, batches = design(text)
    comparison = compare(labels, blocks, batches)
    clear = np.random.default_rng(0).normal(np.eye(3)[labels].repeat(4, axis=1), 0.01)
    found = outcome(clear, labels, blocks, batches)
    assert (found["permutations"], comparison.verdict(found["p"])) == (relabellings, verdict)
    assert found["p"] == pytest.approx(smallest_p) == found["smallest_p"]
    assert len(np.unique(comparison.relabellings(0), axis=0)) == relabellings


@given(
    st.integers(0, 2**32 - 1), st.sampled_from(["A A A B B B B", "A A B B C", "AB AB AB AB A B", "A1 B1 B1 A2 A2 B2"])
)
def test_the_test_is_exact(seed, text):
    """Whatever the data, at most a share p of its labellings get a p-value of p or less."""
    labels, blocks, batches = design(text)
    random, comparison = np.random.default_rng(seed), compare(labels, blocks, batches)
    profiles = random.standard_t(2, (len(labels), 6)) + random.normal(size=(9, 6))[blocks]
    samples, units, _ = comparison.members
    found = []
    for relabelled in comparison.relabellings(0):
        labels[samples] = relabelled[units]
        found.append(outcome(profiles, labels, blocks, batches)["p"])
    assert all(np.mean(np.array(found) <= p) <= p + 1e-9 for p in found)


def test_a_class_with_few_cells_in_each_patient_raises_no_false_alarms():
    random, blocks = np.random.default_rng(0), np.repeat(np.arange(14), [1] * 4 + [12] * 10)
    cohorts = (random.normal(size=(len(blocks), 60)) + random.normal(0, 0.3, (14, 60))[blocks] for _ in range(100))
    assert np.mean([outcome(own, (blocks < 4).astype(int), blocks)["p"] <= 0.05 for own in cohorts]) < 0.1


def test_a_difference_that_does_not_repeat_across_groups_is_none():
    labels, blocks, _ = design("AB " * 8, cells=50)
    random = np.random.default_rng(0)
    profiles = random.normal(size=(len(labels), 5)) + (labels * np.where(blocks < 2, 5, 0))[:, None]
    assert outcome(profiles, labels, blocks)["p"] > 0.05
    assert outcome(profiles, labels, np.arange(len(labels)))["p"] < 0.001


def test_a_day_that_favours_one_class_is_no_difference():
    labels, blocks, batches = design("A1 " * 8 + "B1 " * 2 + "A2 " * 2 + "B2 " * 8)
    profiles = np.random.default_rng(0).normal(10 * (blocks >= 10)[:, None], 1, (len(labels), 200))
    assert outcome(profiles, labels, blocks)["p"] < 0.05 < outcome(profiles, labels, blocks, batches)["p"]


def test_classes_that_share_no_group_are_compared_between_groups():
    for text in ("AB " * 6 + "C " * 6, "AB " * 6 + "CD " * 6):
        labels, blocks, _ = design(text)
        profiles = np.random.default_rng(0).normal(5.0 * (labels > 1)[:, None], 1, (len(labels), 10))
        assert outcome(profiles, labels, blocks)["p"] < 0.05
    assert compare(*design("A1 A1 B1 B1 C2 C2 D2 D2 E3 E3")).apart == [(0, 1), (2, 3), (4,)]


def test_pairs_of_one_cell_and_many_raise_no_false_alarms():
    random, blocks = np.random.default_rng(0), np.arange(8).repeat(12)
    labels = (np.arange(len(blocks)) % 12 == 0).astype(int)
    assert np.mean([outcome(random.lognormal(size=(96, 40)), labels, blocks)["p"] <= 0.05 for _ in range(100)]) < 0.1


@pytest.mark.parametrize("style", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%Y", "%b %d %Y"])
def test_a_day_for_each_patient_is_confounded_if_one_class_came_first(style):
    days = [(date(2025, 10, 20) + timedelta(11 * number)).strftime(style) for number in range(12)]
    for order, is_confounded in (("AAAAAABBBBBB", True), ("AAAAABABBBBB", True), ("ABBABAABABBA", False)):
        assert compare(np.array([ord(own) - 65 for own in order]), np.arange(12), days).is_confounded == is_confounded
    assert compare(np.array([0] * 4 + [1, 2, 2, 1] * 2), np.arange(12), days).apart == [(0,), (1, 2)]


def test_profiles_with_nothing_in_them_show_nothing():
    labels, blocks, _ = design("A A A A B B B B")
    assert outcome(np.tile([1, np.nan, 0], (len(labels), 1)), labels, blocks)["p"] == 1


def test_how_many_groups_are_needed_and_what_they_can_find():
    assert [groups_needed(classes, paired) for paired in (False, True) for classes in (2, 3, 7)] == [4, 3, 2, 6, 3, 2]
    five = detectable_difference(compare(*design("A B " * 5)))
    assert five == pytest.approx((4.501 + 0.889) * math.sqrt(2 / 5), abs=1e-3)  # from a table of Student's t
    assert detectable_difference(compare(*design("A1 " * 4 + "B1 A2 " + "B2 " * 4))) > 1.2 * five
    labels, blocks, _ = design("A B " * 5)
    more = outcome(np.zeros((len(labels), 1)), labels, blocks)["groups_for_half"]
    sizes = [detectable_difference(compare(*design("A B " * count))) for count in (more, more - 1)]
    assert sizes[0] <= five / 2 < sizes[1]


def p_of(samples, probes=1024):
    parts = measure_profiles(samples, automatic_rings(samples), probes)
    labels = np.unique([sample.label for sample in samples], return_inverse=True)[1]
    comparison = compare(labels, number_blocks([sample.group for sample in samples]))
    return permutation_test(whole_profiles(parts), parts["shapes"], comparison, 2, 0)["p"]


@pytest.mark.parametrize("difference", ["rare-rings", "arrangement", "depth", "overlap"])
def test_five_patients_a_class_are_enough(difference):
    assert p_of(list(simulate_cells(40, patients=10, difference=difference))) <= 0.05


def test_a_mirror_image_is_a_difference():
    corners = np.array([[0, 0], [0, 30], [0, 60], [0, 90], [30, 0]])
    random = np.random.default_rng(0)
    clouds = [random.normal(corners.repeat(40, axis=0) * [(-1) ** n, 1], 4) for n in range(40)]
    samples = [Sample("L", points, str(n % 2)) for n, points in enumerate(clouds)]
    assert p_of(samples, 64) < 0.01

import numpy as np
import pytest
from scipy import stats

from clusternet_ray.description.catalogue import Column
from clusternet_ray.description.differences import compare_classes
from clusternet_ray.description.findings import explained_by_imaging, group_findings, sentence
from clusternet_ray.samples import Layout
from clusternet_ray.stats.relabelling import compare

RADIUS, SHARE, PHOTONS = Column("nanocluster_radius"), Column("clustered_share"), Column("photons")
LABELS = np.repeat([0, 1], [12, 8])


def differences(values, labels=LABELS, blocks=None, batches=None, classes=("control", "responder", "other")):
    comparison = compare(labels, np.arange(len(labels)) if blocks is None else blocks, batches)
    return compare_classes(np.column_stack(list(values.values())), list(values), comparison, classes, 25)


def test_the_intervals_are_welchs_and_the_paired_t_tests():
    values = np.random.default_rng(0).normal(0.1 * LABELS, 0.05 + 0.1 * LABELS)
    [found] = differences({SHARE: values})
    expected = stats.ttest_ind(values[12:], values[:12], equal_var=False).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)
    assert found.means == pytest.approx((values[12:].mean(), values[:12].mean()))
    [found] = differences({RADIUS: np.exp(values)}, np.arange(20) // 10, np.arange(20) % 10)
    assert (found.low, found.high) == pytest.approx(
        np.expm1(stats.ttest_rel(values[10:], values[:10]).confidence_interval())
    )


def test_the_sentence():
    noise = np.tile([0.95, 1 / 0.95], 10)
    [found] = differences({RADIUS: np.where(LABELS, 41, 33) * noise})
    assert sentence(found, Layout("nm")) == (
        "The radius of nanoclusters is 24% larger in 'responder' than in 'control' "
        "(41 against 33 nm; 95% interval 18 to 31%)."
    )
    [found] = differences({RADIUS: np.where(LABELS, 41, 33) * noise}, classes=("mutant", "WT"))
    assert "20% smaller in 'mutant' than in 'WT'" in sentence(found, Layout("nm"))


def test_a_curve_names_its_distance_and_joins_the_finding_that_explains_it():
    random = np.random.default_rng(0)
    radius = random.normal(50 + 15 * LABELS, 3)
    curve = {
        Column("pair_correlation", (), at): random.normal(3 + (at == 80) * radius / 5, 0.3) for at in (20, 80, 300)
    }
    [finding] = group_findings(differences({RADIUS: radius, SHARE: random.normal(0.5, 0.1, 20), **curve}))
    assert [own.column for own in (finding.lead, *finding.others)] == [RADIUS, Column("pair_correlation", (), 80)]


def test_many_measures_and_many_cells_make_no_findings_out_of_patients():
    random, blocks, found = np.random.default_rng(0), np.arange(12).repeat(6), []
    for _ in range(150):
        columns = [Column("clustered_share", (str(number),)) for number in range(12)]
        values = {column: random.normal(size=12)[blocks] + random.normal(0, 0.2, 72) for column in columns}
        found.append(any(own.is_significant for own in differences(values, blocks % 2, blocks)))
    assert 0.01 < np.mean(found) < 0.09


def test_a_batch_that_favours_one_class_makes_no_finding():
    labels, days = np.repeat([0, 1, 0, 1], [10, 2, 2, 10]), np.repeat(["1", "2"], 12)
    values = {RADIUS: np.random.default_rng(0).normal(np.where(days == "2", 80, 50), 2)}
    assert differences(values, labels)[0].is_significant
    [found] = differences(values, labels, batches=list(days))
    assert not found.is_significant and found.low < 0 < found.high


def test_only_what_the_imaging_does_not_explain_survives():
    random = np.random.default_rng(0)
    photons = random.lognormal(7 + 0.5 * LABELS, 0.15)
    values = {
        PHOTONS: photons,
        RADIUS: 1000 / np.sqrt(photons) * random.lognormal(0, 0.02, 20),
        SHARE: random.normal(0.3 + 0.3 * LABELS, 0.02),
    }
    found = differences(values)
    assert [finding.lead.column for finding in group_findings(found)] == [PHOTONS, SHARE]
    assert [(own.column, own.matched_in) for own in explained_by_imaging(found)] == [(RADIUS, ("photons",))]


def test_three_classes_are_compared_in_pairs_and_many_with_the_rest():
    random, labels = np.random.default_rng(0), np.arange(36) % 3
    found = differences({SHARE: random.normal(labels == 2, 0.1)}, labels)
    assert [own.classes for own in found if own.is_significant] == [("other", "control"), ("other", "responder")]
    assert len(group_findings(found)) == 1
    found = differences({SHARE: random.normal(np.arange(36) % 6 == 2, 0.1)}, np.arange(36) % 6, classes="abcdef")
    assert max(found, key=lambda own: own.strength).classes == ("c", "the other classes")


def test_a_measure_that_a_class_lacks_is_not_compared():
    values = np.random.default_rng(0).normal(50, 3, 20)
    assert differences({RADIUS: np.where(LABELS, np.nan, values)}) == []

import csv
import json
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import roc_auc_score

from clusternet_ray.errors import InputError
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.simulate import simulate_cells, simulate_motif, simulate_origami
from clusternet_ray.simulate.drawing import rotated

DIFFERENCES = ["arrangement", "depth", "overlap"]
SIMULATIONS = [simulate_origami, simulate_cells, lambda *args: (sample for sample, _ in simulate_motif(*args))]


def clusters_of(sample, eps=120):
    labels = DBSCAN(eps, min_samples=5).fit_predict(sample.points[:, :2])
    return [labels == label for label in range(labels.max() + 1)]


def centrality_of_large_clusters(sample):
    clusters = clusters_of(sample)
    centres = np.array([sample.points[members].mean(0) for members in clusters])
    return -np.corrcoef(np.sum(clusters, axis=1), np.linalg.norm(centres - centres.mean(0), axis=1))[0, 1]


def channel_mixing(sample):
    return np.mean([sample.channels[members].std() for members in clusters_of(sample)])


def read_manifest(folder):
    return list(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))


@pytest.mark.parametrize("simulate", SIMULATIONS)
@pytest.mark.parametrize("count", [1, 23])
def test_yields_exactly_the_samples_asked_for(simulate, count):
    samples = list(simulate(count))
    assert len(samples) == len({sample.name for sample in samples}) == count
    assert all(sample.simulated and sample.unit == "nm" and np.isfinite(sample.points).all() for sample in samples)


@pytest.mark.parametrize("simulate", SIMULATIONS)
def test_the_seed_decides_the_samples(simulate):
    for first, again, other in zip(simulate(4, 1), simulate(4, 1), simulate(4, 2), strict=True):
        assert np.array_equal(first.points, again.points)
        assert not np.array_equal(first.points, other.points)


@pytest.mark.parametrize("simulate", SIMULATIONS)
def test_samples_are_made_on_demand(simulate):
    assert len(list(islice(simulate(10**9), 2))) == 2


@pytest.mark.parametrize("simulate", SIMULATIONS)
@pytest.mark.parametrize(("args", "named"), [((0,), "samples"), ((2.5,), "samples"), ((5, -1), "seed")])
def test_bad_counts_are_refused_before_the_first_sample(simulate, args, named):
    with pytest.raises(InputError, match=named):
        simulate(*args)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 1.5}, "effect"),
        ({"effect": float("nan")}, "effect"),
        ({"patients": 11}, "patients"),
        ({"patients": [4, 4]}, "8 cells in all"),
        ({"patients": [10, 0]}, "number of cells"),
        ({"patients": 4, "positives": 5}, "positives"),
        ({"localizations": 5}, "localizations"),
        ({"difference": "dept"}, "Did you mean 'depth'"),
    ],
)
def test_bad_cell_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        simulate_cells(10, **options)


def test_origami_shapes_are_balanced():
    counts = Counter(sample.label for sample in simulate_origami(23))
    assert set(counts) == {"one", "two", "three", "T", "O", "L", "grid"}
    assert set(counts.values()) == {3, 4}


def test_rotation_never_mirrors():
    rng = np.random.default_rng(0)
    assert [np.linalg.det(rotated(rng, np.eye(2))) for _ in range(20)] == pytest.approx([1] * 20)


def test_twenty_cells_allow_five_grouped_folds():
    patients = {(sample.group, sample.label) for sample in simulate_cells(20)}
    assert Counter(label for _, label in patients) == {"negative": 10, "positive": 10}


def test_patients_have_their_own_cells_and_one_label():
    samples = list(simulate_cells(12, patients=[1, 7, 2, 2], positives=1))
    assert list(Counter((sample.group, sample.label) for sample in samples).values()) == [1, 7, 2, 2]
    assert len({sample.group for sample in samples if sample.label == "positive"}) == 1


def test_cells_of_one_patient_resemble_each_other():
    counts = np.log([len(sample.points) for sample in simulate_cells(200, effect=0)]).reshape(20, 10)
    assert counts.mean(1).var() > 0.5 * counts.var(1).mean()  # a tenth without patient effects


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_without_an_effect_the_label_changes_nothing(difference):
    classes = [simulate_cells(6, effect=0, positives=count, difference=difference) for count in (0, 6)]
    for negative, positive in zip(*classes, strict=True):
        assert (negative.label, positive.label) == ("negative", "positive")
        assert np.array_equal(negative.points, positive.points)
        assert np.array_equal(negative.channels, positive.channels)


@pytest.mark.parametrize(
    ("difference", "measure"),
    [
        ("arrangement", centrality_of_large_clusters),
        ("depth", lambda sample: sample.points[:, 2].std()),
        ("overlap", channel_mixing),
    ],
)
def test_the_full_effect_separates_the_classes(difference, measure):
    samples = list(simulate_cells(20, difference=difference))
    assert roc_auc_score([sample.label for sample in samples], [measure(sample) for sample in samples]) > 0.95


def test_arrangement_only_moves_whole_nanoclusters():
    for negative, positive in zip(simulate_cells(4, positives=0), simulate_cells(4, positives=4), strict=True):
        shifts, nanocluster = np.unique((positive.points - negative.points).round(4), axis=0, return_inverse=True)
        assert 20 <= len(shifts) <= 41
        moved = [nanocluster == index for index in np.flatnonzero(shifts.any(1))]
        before, after = ([cell.points[members].mean(0) for members in moved] for cell in (negative, positive))
        assert cdist(before, after).min(1).max() < 100  # they only trade places


@pytest.mark.parametrize("difference", ["depth", "overlap"])
def test_depth_and_overlap_leave_the_pooled_image_alone(difference):
    classes = [simulate_cells(4, positives=count, difference=difference) for count in (0, 4)]
    for negative, positive in zip(*classes, strict=True):
        assert np.array_equal(negative.points[:, :2], positive.points[:, :2])


def test_the_motif_is_the_four_closest_of_twelve_blobs():
    for sample, motif in simulate_motif(20):
        blobs = np.array([sample.points[members].mean(0) for members in clusters_of(sample, eps=30)])
        assert len(blobs) == 12
        assert (len(motif), np.sum(pdist(blobs) < 220)) == {"motif": (4, 6), "none": (0, 0)}[sample.label]
        assert (cdist(motif, blobs).min(1) < 10).all()


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_files_hold_the_samples_and_their_labels(tmp_path, difference):
    samples = list(simulate_cells(4, difference=difference))
    assert write_samples(iter(samples), tmp_path) == 4
    for sample, row in zip(samples, read_manifest(tmp_path), strict=True):
        assert row == {"file": f"{sample.name}.parquet", "label": sample.label, "group": sample.group}
        table = pq.read_table(tmp_path / row["file"])
        columns, metadata = table.to_pydict(), table.schema.metadata
        assert columns.pop("channel", []) == [
            sample.channel_names[i] for i in np.ravel(sample.channels) if i is not None
        ]
        assert list(columns) == ["x [nm]", "y [nm]", "z [nm]"][: sample.layout.dimensions]
        assert np.array_equal(np.column_stack(list(columns.values())), sample.points)
        assert metadata[b"simulated"] == b"true"
        assert json.loads(metadata[b"gt_label_map"])[metadata[b"gt_label"].decode()] == sample.label


def test_writing_again_removes_our_files_and_no_others(tmp_path):
    def interrupted():
        yield from simulate_origami(5)
        raise KeyboardInterrupt

    write_samples(simulate_cells(3), tmp_path)
    (tmp_path / "mine.parquet").write_bytes(next(tmp_path.glob("*.parquet")).read_bytes())
    with pytest.raises(KeyboardInterrupt):
        write_samples(interrupted(), tmp_path)
    write_samples(simulate_origami(1), tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"manifest.csv", "mine.parquet", "origami_000000.parquet"}
    assert read_manifest(tmp_path) == [{"file": "origami_000000.parquet", "label": "one"}]


@pytest.mark.parametrize("in_our_folder", [False, True])
def test_other_peoples_files_are_never_replaced(tmp_path, in_our_folder):
    if in_our_folder:
        write_samples(simulate_cells(1), tmp_path)
    theirs = tmp_path / "origami_000000.parquet"
    theirs.write_text("theirs")
    with pytest.raises(InputError, match="new --out"):
        write_samples(simulate_origami(1), tmp_path)
    assert theirs.read_text() == "theirs"

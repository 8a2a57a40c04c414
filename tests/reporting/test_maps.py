import csv
from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from clusternet_ray.errors import InputError
from clusternet_ray.maps.features import by_typicality, extract_features
from clusternet_ray.maps.figures import map_figure
from clusternet_ray.maps.projection import projecting
from clusternet_ray.messages import Progress
from clusternet_ray.prediction import NO_CLUSTERS, predict
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.writing import write_samples
from clusternet_ray.reporting.maps import from_study, umap
from clusternet_ray.reporting.report import report
from clusternet_ray.samples import Sample
from clusternet_ray.study.compute.resources import Resources
from clusternet_ray.study.export import export
from clusternet_ray.study.results import Results
from clusternet_ray.study.sweep import sweep

QUIET = Progress(quiet=True)


def column(path, name):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def subjects(study):
    return from_study(Results.read(study)).subjects


@pytest.fixture(scope="module")
def model(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    export(study, folder)
    return folder


def test_projection_keeps_neighbours_repeats_and_survives_degenerate_features():
    labels = np.arange(90) % 3
    features = (np.random.default_rng(0).normal(size=(90, 8)) + 6 * np.eye(8)[labels]).astype(np.float32)
    with projecting([features, features, features[:4], np.zeros((30, 8), np.float32)], seed=3) as coordinates:
        first, again, few, equal = coordinates()
    assert KNeighborsClassifier().fit(first[::2], labels[::2]).score(first[1::2], labels[1::2]) == 1
    np.testing.assert_array_equal(first, again)
    assert np.isfinite(few).all()
    assert np.isfinite(equal).all()


def test_features_are_standardised_without_the_reserved_set(subjects):
    for found in extract_features(subjects, 10_000).sets:
        known = found.features[~subjects.reserved[found.samples]]
        assert 0 < len(known) < len(found.features)
        np.testing.assert_allclose(known.mean(axis=0), 0, atol=1e-4)
        assert np.median(known.std(axis=0)) == pytest.approx(1, abs=1e-4)


def test_a_mislabelled_sample_is_the_least_typical(subjects, samples):
    ranked = by_typicality(subjects, extract_features(subjects, 10_000))[samples[1].label]
    assert subjects.names[ranked[-1]] == samples[1].name
    assert samples[0].name not in [subjects.names[place] for place in ranked]


def test_a_subsampled_map_says_so_and_keeps_each_dot_s_cluster(subjects):
    whole, part = (extract_features(subjects, limit).sets[1] for limit in (10_000, 50))
    np.testing.assert_array_equal(part.features, whole.features[subjects.graphs.starts[part.samples] + part.clusters])
    footnote = " ".join(map_figure(subjects, part, part.features[:, :2]).texts[0].get_text().split())
    assert f"A random 50 of {len(whole.samples)} clusters" in footnote
    assert f"trained or validated on {subjects.seen.sum()} of the 63 samples" in footnote


def test_a_model_maps_unlabelled_samples_and_names_those_it_cannot(model, samples, browser, tmp_path):
    data = [replace(sample, label=None, reserved=False) for sample in samples[::5]]
    maps = umap(model, tmp_path, [replace(data[1], name="pixels", unit="px"), *data], progress=QUIET)
    assert maps.mapped == len(data) - 1
    assert [name for name, _ in maps.left_out] == ["pixels", data[0].name]
    assert maps.left_out[1][1] == NO_CLUSTERS
    assert column(tmp_path / "umap-samples.csv", "sample") == [sample.name for sample in data[1:]]
    browser.open(maps.page)
    expected = [prediction.predicted for prediction in predict(model, data)]
    assert browser.evaluate("atlas.predicted.map(number => atlas.classes[number] ?? null)") == expected
    assert browser.evaluate("plots[0].shown.length") == maps.mapped


def test_one_file_gets_cluster_maps_only(model, samples, tmp_path):
    write_samples([replace(samples[5], name="one", label="new")], tmp_path / "data")
    umap(model, tmp_path / "maps", tmp_path / "data", progress=QUIET)
    assert {path.stem for path in (tmp_path / "maps").glob("umap-*")} == {"umap-clusters", "umap-handcrafted"}
    assert set(column(tmp_path / "maps" / "umap-clusters.csv", "label")) == {"new"}


def test_a_field_of_many_cells_is_mapped_as_one_group_beside_a_broken_file(model, samples, tmp_path):
    (data := tmp_path / "data").mkdir()
    cells = np.vstack([np.c_[s.points, np.full(len(s.points), n)] for n, s in enumerate(samples[5:10])])
    np.savetxt(data / "field.csv", cells, delimiter=",", header="x [nm],y [nm],cell", comments="")
    (data / "broken.parquet").write_bytes(b"PAR1")
    maps = umap(model, tmp_path / "maps", data, reading=ReadOptions(split_by="cell"), progress=QUIET)
    assert (maps.mapped, [name for name, _ in maps.left_out]) == (5, ["broken"])
    assert column(tmp_path / "maps" / "umap-samples.csv", "group") == ["field"] * 5


def test_mistakes_are_refused_before_anything_is_written(study, model, samples, tmp_path):
    (tmp_path / "mine.txt").touch()
    for arguments, message in [
        ((study, tmp_path / "new", samples), "maps its own samples"),
        ((model, tmp_path / "new"), "holds no samples"),
        ((model, tmp_path / "new", samples[:1]), NO_CLUSTERS),
        ((study, tmp_path), "Choose a new --out"),
    ]:
        with pytest.raises(InputError, match=message):
            umap(*arguments, progress=QUIET)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_dozen_3d_samples_with_channels_and_learned_features(tmp_path):
    random = np.random.default_rng(0)
    samples = [
        Sample(
            f"cell {number}",
            random.normal(0, 50 + 50 * (number % 2), (40, 3)),
            ["1", "01"][number % 2],
            channels=np.arange(40) % 2,
            channel_names=("<b>", "$x$"),
        )
        for number in range(12)
    ]
    space = {"model": "lcf", "k": 4, "views": 1, "epochs": 1}
    sweep(samples, tmp_path, space, folds=3, resources=Resources(cpus=1), progress=QUIET)
    page = " ".join(report(tmp_path, progress=QUIET).read_text().split())
    for words in ("Permutation importance is not defined", "No groups were given", "One configuration was trained"):
        assert words in page
    assert "Simulated" not in page
    assert len(column(tmp_path / "figures" / "umap-samples.csv", "sample")) == 12
    for name in ("clusters", "locnet", "handcrafted"):
        assert len(column(tmp_path / "figures" / f"umap-{name}.csv", "cluster")) > 24

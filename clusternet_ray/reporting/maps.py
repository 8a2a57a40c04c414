"""`umap`, and the report's maps: which samples they show, and their files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Data
from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet
from clusternet_ray.maps.features import Features, Subjects, by_typicality, extract_features, write_map_tables
from clusternet_ray.maps.figures import extremes, faint_samples, has_rings, map_figure, map_note, typical_figure
from clusternet_ray.maps.projection import FEWEST_POINTS, projecting
from clusternet_ray.messages import Progress
from clusternet_ray.plotting import class_colours
from clusternet_ray.prediction import NO_CLUSTERS, classify_batches, new_cohort
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.reporting.pages import Gallery, render_page
from clusternet_ray.samples import Sample
from clusternet_ray.storage import claim_folder, local_path, write_bytes
from clusternet_ray.study.folder import DESCRIPTION
from clusternet_ray.study.results import Results
from clusternet_ray.training.splits import ROLE_NAMES

LISTED = 3  # samples at each end of a class

MAX_CLUSTERS = 30_000


@dataclass(frozen=True)
class MapSource:
    subjects: Subjects
    load: Callable[[Sequence[int]], list[Sample]]  # by place in `subjects`
    unusable: list[tuple[str, str]] = field(default_factory=list)  # samples that are not among them, and why

    @property
    def left_out(self) -> list[tuple[str, str]]:
        empty = np.flatnonzero(self.subjects.graphs.sizes == 0)
        return self.unusable + [(self.subjects.names[place], NO_CLUSTERS) for place in empty]


def from_study(results: Results) -> MapSource:
    """Through the network of the first fold that chose the best trial. Reserved samples join once they are scored."""
    study, nested = results.study, results.nested
    fold = next((fold for fold, trial in nested.chosen.items() if trial is results.best), 0)
    numbers, probabilities = nested.samples, nested.probabilities
    predictions = "Each prediction comes from the fold that held the sample out"
    if results.summary["reserved"]:
        numbers = np.concatenate([numbers, np.flatnonzero(study.splits.reserved)])
        probabilities = np.concatenate([probabilities, results.reserved_probabilities()])
        predictions += ", or for reserved samples from the best trial's ensemble"
    seen = len(nested.samples) - len(study.splits.fold(fold).test)
    subjects = Subjects(
        results.classifiers[fold],
        f"fold-{fold}",
        results.graphs(fold).select(numbers),
        [study.cohort.names[number] for number in numbers],
        [study.classes[label] for label in study.splits.labels[numbers]],
        [study.cohort.groups[number] for number in numbers],
        ROLE_NAMES[study.splits.roles[fold, numbers]].tolist(),
        probabilities,
        f"Features of network fold-{fold} of trial {nested.chosen[fold].number}. It was trained or validated on "
        f"{seen:,} of the {len(numbers):,} samples, and separates those better than it would new ones. {predictions}.",
        study.simulated,
    )
    return MapSource(subjects, lambda places: study.cohort.load(numbers[list(places)]))


def from_model(classifier: Classifier, data: Data, reading: ReadOptions, progress: Progress) -> MapSource:
    """Through the model's first network."""
    cohort = new_cohort(classifier, data, reading)
    graphs, probabilities, classes = [], [], len(classifier.classes)
    for batch, predictions in classify_batches(classifier, cohort, progress):
        graphs.append(batch.select(views=1))
        probabilities += [list(own.probabilities.values()) or [1 / classes] * classes for own in predictions]
    unusable = [(row.name, row.missing) for row in cohort.rows if row.missing]
    if not any(batch.sizes.any() for batch in graphs):
        raise InputError(f"No sample can be mapped: {unusable[0][1] if unusable else NO_CLUSTERS}")
    rows, network = cohort.usable, next(iter(classifier.weights))
    origin = f"Features of the model's network {network}; predictions of the whole model"
    if classifier.provenance.get("simulated"):
        origin += ", which learned from simulated data"
    subjects = Subjects(
        classifier,
        network,
        GraphSet.concatenate(graphs),
        cohort.names,
        [row.label for row in rows],
        cohort.groups,
        ["reserved" if row.reserved else "" for row in rows],
        np.array(probabilities),
        f"{origin}. Any sample that it was trained on looks better placed and predicted than a new one would.",
        any(row.simulated for row in rows),
    )
    return MapSource(subjects, cohort.load, unusable)


def typical_samples(source: MapSource, features: Features, gallery: Gallery) -> list[dict[str, Any]]:
    """Draw each class's most and least typical sample, and list a few more."""
    subjects, ranked = source.subjects, by_typicality(source.subjects, features)
    drawn = extremes(ranked)
    gallery.add("typical.png", typical_figure(subjects, ranked, dict(zip(drawn, source.load(drawn), strict=True))))
    return [
        {
            "name": name,
            "most": [subjects.names[place] for place in places[: min(LISTED, (len(places) + 1) // 2)]],
            "least": [subjects.names[place] for place in places[::-1][: min(LISTED, len(places) // 2)]],
        }
        for name, places in ranked.items()
    ]


def publish_maps(
    source: MapSource, features: Features, coordinates: Sequence[np.ndarray], gallery: Gallery
) -> Mapping[str, Any]:
    """Write the tables and figures, and return the data of templates/maps.js."""
    subjects = source.subjects
    write_map_tables(gallery.folder, subjects, features, coordinates)
    maps = []
    for found, points in zip(features.sets, coordinates, strict=True):
        figure = map_figure(subjects, found, points)
        for suffix in ("svg", "png"):
            gallery.add(f"umap-{found.name}.{suffix}", figure)
        maps.append(
            {
                "name": found.name,
                "title": found.title,
                "note": map_note(subjects, found),
                "fades": bool(faint_samples(subjects, found).any()),
                "rings": has_rings(subjects, found),
                "points": (100 * points).round().astype(int).tolist(),
                "samples": found.samples.tolist(),
                "clusters": None if found.clusters is None else found.clusters.tolist(),
            }
        )
    places: dict[str | None, int] = {name: place for place, name in enumerate(subjects.classes)}
    return {
        "provenance": subjects.provenance,
        "classes": subjects.classes,
        "colours": class_colours(len(subjects.classes)),
        "names": subjects.names,
        "groups": subjects.groups,
        "roles": subjects.roles,
        "labels": [places.get(label) for label in subjects.labels],
        "predicted": [places.get(name) for name in subjects.predicted],
        "confidence": subjects.probabilities.max(axis=1).round(2).tolist(),
        "shown": subjects.shown_as.tolist(),
        "seen": subjects.seen.astype(int).tolist(),
        "wrong": subjects.wrong.astype(int).tolist(),
        "maps": maps,
    }


@dataclass(frozen=True)
class Maps:
    page: Path
    mapped: int  # samples
    left_out: list[tuple[str, str]]  # the other samples, and why


def umap(
    source: Path | str,
    out: Path | str,
    data: Data | None = None,
    *,
    reading: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Maps:
    """Write tables of coordinates, figures and the interactive maps.html into the folder `out`.

    Args:
        source: A study, whose own samples are mapped, or an exported model.
        data: For a model: a file, folder, manifest or list of samples, labelled or not.
        reading: Options for these files. The model's quality steps apply as well.
    """
    source, folder, progress = local_path(source, "STUDY or MODEL"), local_path(out, "--out"), progress or Progress()
    found = _open(source, data, reading or ReadOptions(), progress)
    subjects = found.subjects
    features = extract_features(subjects, MAX_CLUSTERS)
    if not features.sets:
        raise InputError(f"A map needs at least {FEWEST_POINTS} clusters. Give more samples.")
    claim_folder(folder, "maps")
    gallery, mapped = Gallery(folder), int((subjects.graphs.sizes > 0).sum())
    progress.say(f"Mapping {mapped:,} samples and their clusters.")
    with projecting([own.features for own in features.sets], subjects.classifier.seed) as coordinates:
        typical = typical_samples(found, features, gallery)
        atlas = publish_maps(found, features, coordinates(), gallery)
    maps = Maps(folder / "maps.html", mapped, found.left_out)
    page = render_page(
        "maps.html",
        name=source.resolve().name,
        simulated=subjects.simulated,
        atlas=atlas,
        typical=typical,
        left_out=maps.left_out,
        images=gallery.images,
    )
    write_bytes(maps.page, page)
    return maps


def _open(source: Path, data: Data | None, reading: ReadOptions, progress: Progress) -> MapSource:
    if (source / DESCRIPTION).exists():
        if data is not None:
            raise InputError(f"A study maps its own samples. For others, first: clusternet export {source} --out MODEL")
        return from_study(Results.read(source))
    classifier = Classifier.load(source)
    if data is None:
        raise InputError(f"A model holds no samples. Name some: clusternet umap {source} DATA --out DIR")
    return from_model(classifier, data, reading, progress)

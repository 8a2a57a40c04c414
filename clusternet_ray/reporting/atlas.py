"""The maps' files, and what a page needs to show them. The report and `umap` share this."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clusternet_ray.maps.feature_sets import Features, by_typicality
from clusternet_ray.maps.figures import extremes, faint_samples, has_rings, map_figure, map_note, typical_figure
from clusternet_ray.maps.tables import write_map_tables
from clusternet_ray.plotting.style import class_colours
from clusternet_ray.reporting.gallery import Gallery
from clusternet_ray.reporting.map_sources import MapSource

LISTED = 3  # samples at each end of a class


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
        "confidence": subjects.probabilities.max(axis=1).round(3).tolist(),
        "shown": subjects.shown_as.tolist(),
        "seen": subjects.seen.astype(int).tolist(),
        "wrong": subjects.wrong.astype(int).tolist(),
        "maps": maps,
    }

"""`umap`: a folder of maps, for a study or for a model and data."""

from dataclasses import dataclass
from pathlib import Path

from clusternet_ray.classifier import Classifier
from clusternet_ray.errors import InputError
from clusternet_ray.maps.feature_sets import extract_features
from clusternet_ray.maps.projection import FEWEST_POINTS, projecting
from clusternet_ray.progress import Progress
from clusternet_ray.readers import Data, ReadOptions
from clusternet_ray.reporting.atlas import publish_maps, typical_samples
from clusternet_ray.reporting.findings import Findings
from clusternet_ray.reporting.gallery import Gallery
from clusternet_ray.reporting.map_sources import MapSource, from_model, from_study
from clusternet_ray.reporting.rendering import render_page
from clusternet_ray.storage import claim_folder, local_path, write_bytes
from clusternet_ray.study.record.study import DESCRIPTION

MAX_CLUSTERS = 30_000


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
        return from_study(Findings.read(source))
    classifier = Classifier.load(source)
    if data is None:
        raise InputError(f"A model holds no samples. Name some: clusternet umap {source} DATA --out DIR")
    return from_model(classifier, data, reading, progress)

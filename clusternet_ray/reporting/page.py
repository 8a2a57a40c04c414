"""`report`: a study's verdict and its evidence in one file."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from clusternet_ray.errors import Unfinished
from clusternet_ray.maps.feature_sets import by_typicality, extract_features
from clusternet_ray.maps.projection import projecting
from clusternet_ray.plotting.footnote import add_footnote
from clusternet_ray.plotting.style import AXIS_UNITS
from clusternet_ray.progress import Progress
from clusternet_ray.reporting import score_figures, search_figures
from clusternet_ray.reporting.atlas import publish_maps, typical_samples
from clusternet_ray.reporting.examples import explain_examples
from clusternet_ray.reporting.findings import Findings
from clusternet_ray.reporting.gallery import Gallery
from clusternet_ray.reporting.listings import GroupRow, class_rows, group_rows, leaderboard
from clusternet_ray.reporting.map_sources import from_study
from clusternet_ray.reporting.methods import methods
from clusternet_ray.reporting.reliance import measure_reliance, reliance_figure, write_reliance
from clusternet_ray.reporting.rendering import write_page
from clusternet_ray.study.chatter import chatter_to_log
from clusternet_ray.study.results.verdict import verdict
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store, server_from_environment
from clusternet_ray.tables import write_table

MAX_CLUSTERS = 5_000  # keeps the file small enough to mail; `umap` shows more
CHARTS = {
    "verdict.svg": score_figures.verdict_figure,
    "data.svg": score_figures.data_figure,
    "settings.svg": search_figures.settings_figure,
    "dbscan.svg": search_figures.dbscan_figure,
    "roc.svg": score_figures.roc_figure,
    "confusion.svg": score_figures.confusion_figure,
    "calibration.svg": score_figures.calibration_figure,
    "learning.svg": search_figures.learning_figure,
}


def report(study: Path | str, *, progress: Progress | None = None) -> Path:
    """Write report.html and figures/ into the study's folder, and attach the page to the best trial in MLflow.

    Raises:
        InputError: The folder is no study, or has no complete trial.
        Unfinished: The report is written, but MLflow could not be reached.
    """
    findings, progress = Findings.read(study), progress or Progress()
    record, page = findings.study, findings.study.folder / "report.html"
    store = Store.of(record, server_from_environment())
    progress.say("Drawing the report's figures, maps and explanations.")
    gallery = Gallery(record.folder / "figures")
    source = from_study(findings)
    subjects = source.subjects
    features = extract_features(subjects, MAX_CLUSTERS)
    with projecting([own.features for own in features.sets], record.seed) as coordinates:
        scores = _publish_scores(findings, gallery)
        typical = typical_samples(source, features, gallery)
        clusters = float(np.quantile(subjects.graphs.sizes, 0.9))
        examples = explain_examples(findings, by_typicality(subjects, features), clusters, gallery, progress)
        atlas = publish_maps(source, features, coordinates(), gallery)
    write_page(
        page,
        "report.html",
        name=record.name,
        simulated=record.simulated,
        findings=findings,
        study=record,
        summary=findings.summary,
        verdict=verdict(findings.summary),
        unit=AXIS_UNITS[record.layout.unit],
        classes=class_rows(findings),
        leaderboard=leaderboard(findings),
        atlas=atlas,
        typical=typical,
        left_out=source.left_out,
        examples=examples,
        methods=methods(findings, with_importance=scores["reliance_folds"] > 0),
        versions=findings.best.folds[0]["versions"] | {"umap-learn": version("umap-learn")},
        images=gallery.images,
        **scores,
    )
    _attach(store, findings, page)
    return page


def _publish_scores(findings: Findings, gallery: Gallery) -> dict[str, Any]:
    reliance, groups = measure_reliance(findings), group_rows(findings)
    figures = {name: draw(findings) for name, draw in CHARTS.items()}
    if reliance:
        figures["importance.svg"] = reliance_figure(reliance)
        write_reliance(gallery.folder / "importance.csv", reliance)
    if groups:
        write_table(gallery.folder / "groups.csv", GroupRow._fields, groups)
    for name, figure in figures.items():
        if figure is not None:
            gallery.add(name, add_footnote(figure, "", findings.study.simulated))
    return {"groups": groups, "reliance_folds": max(map(len, reliance.values()), default=0)}


def _attach(store: Store, findings: Findings, page: Path) -> None:
    try:
        with chatter_to_log(findings.study.folder), store.environment():
            Runs(store).attach(findings.best, page)
    except Exception as error:
        reason = store.hide_login(" ".join(str(error).split()))[:300]
        raise Unfinished(
            f"Wrote {page}, but could not attach it in MLflow ({reason}). The same command tries again."
        ) from None

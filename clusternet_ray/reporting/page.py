"""`report`: a study's verdict and its evidence in one file."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from clusternet_ray.errors import InputError, Unfinished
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
from clusternet_ray.reporting.rendering import render_page
from clusternet_ray.storage import claim_folder, local_path, write_bytes
from clusternet_ray.study.chatter import chatter_to_log
from clusternet_ray.study.record.lock import cut_outward_links, is_writable
from clusternet_ray.study.results.verdict import verdict
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.tables import write_table

PAGE, FIGURES = "report.html", "figures"
FOOTER = b"<footer>Written by clusternet-ray"  # marks a page as ours to replace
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


def report(
    study: Path | str,
    out: Path | str | None = None,
    *,
    tracking_uri: str | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write report.html and figures/ into the study's folder, and attach the page to the best trial in MLflow.

    Args:
        out: Another folder for the two, or a path ending in .html for the page alone. The study, and with it its own
            MLflow database, is then left as it is.
        tracking_uri: An MLflow server to attach the page on, else MLFLOW_TRACKING_URI.

    Raises:
        InputError: The folder is no study, has no complete trial, or may only be read and there is no `out`.
        Unfinished: The report is written, but MLflow could not be reached.
    """
    destination = None if out is None else local_path(out, "--out")
    findings, progress = Findings.read(study), progress or Progress()
    store = Store.of(findings.study, tracking_uri)
    if destination is None:
        page = _write_into_study(findings, progress)
        _attach(store, findings, page, progress)
        return page
    if destination.suffix.lower() == ".html":
        page = _write_page_alone(findings, destination, progress)
    else:
        claim_folder(destination, "report")
        page = _write_with_figures(findings, destination, progress)
    if store.server:
        with store.apart() as remote:
            _attach(remote, findings, page, progress)
    return page


def _write_into_study(findings: Findings, progress: Progress) -> Path:
    folder = findings.study.folder
    if not is_writable(folder):
        raise InputError(f"{folder} may only be read, so the report cannot be written into it. Add --out FOLDER.")
    cut_outward_links(folder)
    return _write_with_figures(findings, folder, progress)


def _write_with_figures(findings: Findings, folder: Path, progress: Progress) -> Path:
    write_bytes(folder / PAGE, _draw(findings, Gallery(folder / FIGURES), progress))
    return folder / PAGE


def _write_page_alone(findings: Findings, page: Path, progress: Progress) -> Path:
    if page.exists() and not (page.is_file() and FOOTER in page.read_bytes()):
        raise InputError(f"{page} already exists and is not a clusternet report. Choose a new --out.")
    with TemporaryDirectory() as scratch:
        write_bytes(page, _draw(findings, Gallery(Path(scratch)), progress), private=True)
    return page


def _draw(findings: Findings, gallery: Gallery, progress: Progress) -> bytes:
    progress.say("Drawing the report's figures, maps and explanations.")
    record = findings.study
    source = from_study(findings)
    subjects = source.subjects
    features = extract_features(subjects, MAX_CLUSTERS)
    with projecting([own.features for own in features.sets], record.seed) as coordinates:
        scores = _publish_scores(findings, gallery)
        typical = typical_samples(source, features, gallery)
        clusters = float(np.quantile(subjects.graphs.sizes, 0.9))
        examples = explain_examples(findings, by_typicality(subjects, features), clusters, gallery, progress)
        atlas = publish_maps(source, features, coordinates(), gallery)
    return render_page(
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
        images=gallery.images,
        **scores,
    )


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


def _attach(store: Store, findings: Findings, page: Path, progress: Progress) -> None:
    store.mention_earlier_server(progress)
    if store.server:
        progress.say(f"Sending the report, which shows sample names and localizations, to {store.server}.")
    try:
        with chatter_to_log(store.folder), store.environment():
            runs = Runs(store)
            runs.client.log_artifact(runs.run_of(findings.best), str(page))
    except Exception as error:
        reason = store.hide_login(" ".join(str(error).split()))[:300]
        raise Unfinished(
            f"Wrote {page}, but could not attach it in MLflow ({reason}). The same command tries again."
        ) from None

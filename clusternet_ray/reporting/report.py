"""`report`: a study's verdict and its evidence in one file."""

from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from clusternet_ray.description.description import Description, measure_cohort, pilot_scales, spread_out
from clusternet_ray.errors import InputError, Unfinished
from clusternet_ray.graphs import CLUSTERINGS
from clusternet_ray.maps.features import by_typicality, extract_features
from clusternet_ray.maps.projection import projecting
from clusternet_ray.messages import Progress
from clusternet_ray.plotting import AXIS_UNITS, add_footnote
from clusternet_ray.reporting import charts
from clusternet_ray.reporting.description import publish_findings
from clusternet_ray.reporting.examples import explain_examples, list_mistakes, publish_evidence
from clusternet_ray.reporting.importance import measure_reliance, reliance_figure, write_reliance
from clusternet_ray.reporting.maps import from_study, publish_maps, typical_samples
from clusternet_ray.reporting.methods import methods
from clusternet_ray.reporting.pages import Gallery, render_page
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.storage import claim_folder, local_path, write_bytes, write_json, write_table
from clusternet_ray.study.folder import (
    SUMMARY,
    Study,
    Trial,
    cut_outward_links,
    is_running,
    is_writable,
    varied_settings,
)
from clusternet_ray.study.logs import library_output_to_log
from clusternet_ray.study.results import Results
from clusternet_ray.study.tracking.runs import Runs, trial_settings
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.study.verdict import answers

PAGE, FIGURES = "report.html", "figures"
FOOTER = b"<footer>Written by clusternet-ray"  # marks a page as ours to replace
MAX_CLUSTERS = 5_000  # keeps the file small enough to mail; `umap` shows more
SMALL_SAMPLE = 1000  # localizations; its clusters are then its structures, and SubgraphX comes first
CHARTS = {
    "verdict.svg": charts.verdict_figure,
    "data.svg": charts.data_figure,
    "settings.svg": charts.settings_figure,
    "learning.svg": charts.learning_figure,
}


class GroupRow(NamedTuple):
    """A group of several classes has a row for each, and no prediction of its own."""

    group: str
    label: str
    fold: int
    samples: int
    correct: int
    mean_probability: float  # of the label
    predicted: str | None


def class_rows(results: Results) -> list[dict[str, Any]]:
    study = results.study
    members = [np.flatnonzero(study.splits.labels == label) for label in range(len(results.study.classes))]
    return [
        {
            "name": name,
            "samples": len(own),
            "groups": len({study.cohort.groups[sample] for sample in own} - {None}),
            "reserved": int(study.splits.reserved[own].sum()),
            "localizations": np.quantile(study.cohort.localizations[own], [0.5, 0, 1]),
        }
        for name, own in zip(results.study.classes, members, strict=True)
    ]


def leaderboard(results: Results) -> list[dict[str, Any]]:
    """The best trial, the other complete ones by validation, then the rest."""
    varied = varied_settings([trial.values for trial in results.trials])
    choices = Counter(results.summary["fold_trials"])

    def rank(trial: Trial) -> tuple[bool, bool, tuple[float, float]]:
        return trial is results.best, trial.state == "complete", trial.merit()

    return [
        {
            "trial": trial,
            "settings": trial_settings(trial, varied),
            "chosen": choices[trial.number],
            **trial.mean_scores(),
        }
        for trial in sorted(results.trials, key=rank, reverse=True)
    ]


def group_rows(results: Results) -> list[GroupRow]:
    """The worst first."""
    study, nested = results.study, results.nested
    members: dict[tuple[str, int], list[int]] = defaultdict(list)
    for row, (sample, label) in enumerate(zip(nested.samples, results.labels.tolist(), strict=True)):
        group = study.cohort.groups[sample]
        if group is not None:
            members[group, label].append(row)
    labels_in, names = Counter(group for group, _ in members), [*study.classes, None]
    predicted, found = predicted_classes(nested.probabilities), []
    for (group, label), rows in members.items():
        mean = nested.probabilities[rows].mean(axis=0)
        as_a_whole = names[predicted_classes(mean[None])[0]] if labels_in[group] == 1 else None
        fold, correct = int(nested.folds[rows[0]]), int((predicted[rows] == label).sum())
        found.append(GroupRow(group, study.classes[label], fold, len(rows), correct, float(mean[label]), as_a_whole))
    return sorted(found, key=lambda row: row.mean_probability)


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
    results, progress = Results.read(study), progress or Progress()
    store = Store.of(results.study, tracking_uri)
    if destination is None:
        page = _write_into_study(results, progress)
        _attach(store, results, page, progress)
        return page
    if destination.suffix.lower() == ".html":
        page = _write_page_alone(results, destination, progress)
    else:
        claim_folder(destination, "report")
        page = _write_with_figures(results, destination, progress)
    if store.server:
        with store.apart() as remote:
            _attach(remote, results, page, progress)
    return page


def _write_into_study(results: Results, progress: Progress) -> Path:
    folder = results.study.folder
    if not is_writable(folder):
        raise InputError(f"{folder} may only be read, so the report cannot be written into it. Add --out FOLDER.")
    cut_outward_links(folder)
    if "verdict" not in results.study.summary() and not is_running(folder):  # see `read_summary`
        write_json(folder / SUMMARY, results.summary)
    return _write_with_figures(results, folder, progress)


def _write_with_figures(results: Results, folder: Path, progress: Progress) -> Path:
    write_bytes(folder / PAGE, _draw(results, Gallery(folder / FIGURES), progress))
    return folder / PAGE


def _write_page_alone(results: Results, page: Path, progress: Progress) -> Path:
    if page.exists() and not (page.is_file() and FOOTER in page.read_bytes()):
        raise InputError(f"{page} already exists and is not a clusternet report. Choose a new --out.")
    with TemporaryDirectory() as scratch:
        write_bytes(page, _draw(results, Gallery(Path(scratch)), progress), private=True)
    return page


def _draw(results: Results, gallery: Gallery, progress: Progress) -> bytes:
    progress.say("Drawing the report's figures, maps and explanations.")
    record = results.study
    what_differs = publish_findings(describe_study(record, progress), gallery)
    source = from_study(results)
    subjects = source.subjects
    features = extract_features(subjects, MAX_CLUSTERS)
    with projecting([own.features for own in features.sets], record.seed) as coordinates:
        scores = _publish_scores(results, gallery)
        typical = typical_samples(source, features, gallery)
        clusters = float(np.quantile(subjects.graphs.sizes, 0.9))
        examples = explain_examples(results, by_typicality(subjects, features), clusters, gallery, progress)
        evidence_maps, mistakes = publish_evidence(results, gallery, progress), list_mistakes(results, gallery)
        atlas = publish_maps(source, features, coordinates(), gallery)
    return render_page(
        "report.html",
        name=record.name,
        simulated=record.simulated,
        results=results,
        study=record,
        summary=results.summary,
        answers=answers(results.summary),
        unit=AXIS_UNITS[record.layout.unit],
        classes=class_rows(results),
        leaderboard=leaderboard(results),
        atlas=atlas,
        typical=typical,
        left_out=source.left_out,
        examples=examples,
        what_differs=what_differs,
        evidence_maps=evidence_maps,
        mistakes=mistakes,
        are_small=np.median(record.cohort.localizations) <= SMALL_SAMPLE,
        methods=methods(results, what_differs, with_importance=scores["reliance_folds"] > 0),
        images=gallery.images,
        **scores,
    )


def describe_study(study: Study, progress: Progress) -> Description:
    """Of the samples outside the reserved set."""
    known = np.flatnonzero(~study.splits.reserved)
    scales = pilot_scales((study.cohort.load([known[number]])[0] for number in spread_out(len(known))), None)
    assert scales
    measured = measure_cohort(study.cohort, scales, len(study.cohort.names), progress)
    return Description(study.cohort, known, study.splits.blocks[known], scales, [measured[n] for n in known])


def _publish_scores(results: Results, gallery: Gallery) -> dict[str, Any]:
    reliance, groups = measure_reliance(results), group_rows(results)
    figures = {name: draw(results) for name, draw in CHARTS.items()}
    aurocs, confusion = [row["auroc"] for row in results.summary["per_class"]], np.array(results.summary["confusion"])
    scored = charts.Scored(results.study.classes, results.labels, results.nested.probabilities, aurocs, confusion)
    figures |= {name: draw(scored) for name, draw in charts.OF_PREDICTIONS.items()}
    clusterings = {}  # their titles, by the file of their heat map
    for name in dict.fromkeys(str(trial.values["clustering"]) for trial in results.complete):
        if heat_map := charts.clustering_figure(results, name):
            figures[f"{name}.svg"] = heat_map
            clusterings[f"{name}.svg"] = CLUSTERINGS[name].title
    if reliance:
        figures["importance.svg"] = reliance_figure(reliance)
        write_reliance(gallery.folder / "importance.csv", reliance)
    if groups:
        write_table(gallery.folder / "groups.csv", GroupRow._fields, groups)
    for name, figure in figures.items():
        if figure is not None:
            gallery.add(name, add_footnote(figure, "", results.study.simulated))
    reliance_folds = max(map(len, reliance.values()), default=0)
    return {"groups": groups, "clusterings": clusterings, "reliance_folds": reliance_folds}


def _attach(store: Store, results: Results, page: Path, progress: Progress) -> None:
    store.mention_earlier_server(progress)
    if store.server:
        progress.say(f"Sending the report, which shows sample names and localizations, to {store.server}.")
    try:
        with library_output_to_log(store.folder), store.environment():
            Runs(store).add_report(results.summary, results.best, {page.name: page.read_bytes()})
    except Exception as error:
        reason = store.hide_login(" ".join(str(error).split()))[:300]
        raise Unfinished(
            f"Wrote {page}, but could not attach it in MLflow ({reason}). The same command tries again."
        ) from None

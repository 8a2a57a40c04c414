"""`predict`: one row for every sample, classified or not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Cohort, Data
from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.familiarity import unfamiliar_notes
from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.build import graphs_of_rows
from clusternet_ray.messages import Progress
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Row
from clusternet_ray.settings import declared
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.storage import local_path, write_table
from clusternet_ray.workers import BATCH_BYTES

NO_CLUSTERS = "no cluster of three or more localizations was found"


def new_cohort(classifier: Classifier, data: Data, reading: ReadOptions | None) -> Cohort:
    """DATA as a model takes it, with the model's quality steps beside the user's options."""
    cohort = Cohort.find(data, classifier.reading.for_new_data(reading or ReadOptions()))
    raise_problems("The data cannot be read", cohort.problems)
    return cohort


def graph_batches(
    classifier: Classifier, cohort: Cohort, progress: Progress
) -> Iterator[tuple[list[Row], GraphSet | None]]:
    """Each batch's rows, and the graphs of those that are not missing, if there are any."""
    for note in cohort.notes_on_files:
        progress.say(note)
    settings = classifier.recipe.graphs
    build = partial(graphs_of_rows, classifier.layout, settings, classifier.seed)
    batch_bytes = BATCH_BYTES / settings.views
    for rows, graphs in cohort.map(build, progress=progress, stage="Classifying", batch_bytes=batch_bytes):
        for row in rows:
            for note in row.notes:
                progress.say(note)
        yield rows, graphs


@dataclass(frozen=True)
class Prediction:
    sample: str
    predicted: str | None  # None if the sample could not be classified
    probabilities: dict[str, float]
    note: str = ""


def predict(
    model: Classifier | Path | str,
    data: Data,
    out: Path | str | None = None,
    *,
    reading: ReadOptions | None = None,
    views: int | None = None,
    progress: Progress | None = None,
) -> list[Prediction]:
    """Classify a file, folder, manifest or list of samples, and write the table to `out` if given.

    Args:
        reading: Options for these files. The model's quality steps apply as well.
        views: Clusterings to average per sample, if not as many as in training. Fewer are faster and less accurate.
    """
    classifier = Classifier.of(model)
    if out is not None:
        out = local_path(out, "--out")
        _refuse_foreign_file(out)
    if views is not None:
        graphs = classifier.recipe.graphs
        declared(graphs)["views"].check("--views", views)
        classifier = replace(classifier, recipe=replace(classifier.recipe, graphs=replace(graphs, views=views)))
    predictions = classify(classifier, new_cohort(classifier, data, reading), progress or Progress())
    if out is not None:
        _write(out, classifier.classes, predictions)
    return predictions


def classify(classifier: Classifier, cohort: Cohort, progress: Progress) -> list[Prediction]:
    """One prediction for each of the cohort's rows."""
    predictions: list[Prediction] = []
    for rows, graphs in graph_batches(classifier, cohort, progress):
        answers = iter([] if graphs is None else _answers(classifier, [row for row in rows if not row.missing], graphs))
        for row in rows:
            predictions.append(Prediction(row.name, None, {}, row.missing) if row.missing else next(answers))
    return predictions


def _answers(classifier: Classifier, rows: list[Row], graphs: GraphSet) -> list[Prediction]:
    probabilities = classifier.probabilities(graphs)
    labels = predicted_classes(probabilities).tolist()
    measures = {
        "localizations": np.array([row.localizations for row in rows]),
        "radius": np.array([row.radius for row in rows]),
    }
    notes = unfamiliar_notes(classifier.familiar, measures)
    answers = []
    for row, label, own, note in zip(rows, labels, probabilities.tolist(), notes, strict=True):
        if label < 0:
            answers.append(Prediction(row.name, None, {}, NO_CLUSTERS))
        else:
            by_class = dict(zip(classifier.classes, own, strict=True))
            answers.append(Prediction(row.name, classifier.classes[label], by_class, note))
    return answers


def _write(out: Path, classes: list[str], predictions: list[Prediction]) -> None:
    lines = []
    for prediction in predictions:
        cells = [round(prediction.probabilities[name], 8) if prediction.probabilities else None for name in classes]
        lines.append([prediction.sample, prediction.predicted, *cells, prediction.note])
    write_table(out, ["sample", "predicted", *(f"p_{name}" for name in classes), "note"], lines)


def _refuse_foreign_file(out: Path) -> None:
    if out.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InputError(
            f"The predictions are a CSV file, which spreadsheets open. Use --out {out.with_suffix('.csv')}"
        )
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name such as predictions.csv.")
    if out.exists():
        with out.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(100_000).rstrip()
        if not (header.startswith("sample,predicted,") and header.endswith(",note")):
            raise InputError(f"{out} already exists and is not a table of predictions. Choose a new --out.")

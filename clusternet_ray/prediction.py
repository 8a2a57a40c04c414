"""`predict`: one row for every sample, classified or not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.errors import InputError
from clusternet_ray.familiarity import measure, unfamiliar_notes
from clusternet_ray.graphs import GraphSet, GraphSettings, build_graphs
from clusternet_ray.messages import Progress
from clusternet_ray.readers import Data, ReadOptions, conform, require_inputs
from clusternet_ray.readers.dataset import Input, Missing, map_inputs, read_entries
from clusternet_ray.samples import Layout, Sample
from clusternet_ray.settings import declared
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.storage import local_path, write_table

NO_CLUSTERS = "no cluster of three or more localizations was found"


@dataclass(slots=True)
class Row:
    """A sample without its localizations."""

    name: str
    origin: int  # the number of its input
    failure: str = ""
    simulated: bool = False


@dataclass
class Prepared:
    """Rows in their inputs' order. Those without a failure are in `graphs` and `measures`."""

    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    graphs: GraphSet | None = None
    measures: dict[str, np.ndarray] = field(default_factory=dict)


def prepare(
    inputs: Sequence[Input],
    options: ReadOptions,
    layout: Layout,
    settings: GraphSettings,
    seed: int,
    progress: Progress,
) -> Iterator[Prepared]:
    """Batch by batch, so that memory does not grow with the number of inputs."""
    for part in map_inputs(partial(_prepare_batch, options, layout, settings, seed), inputs, settings.views):
        for note in part.notes:
            progress.say(note)
        yield part
        progress.count("Classifying", part.rows[-1].origin + 1, len(inputs))


def _prepare_batch(
    options: ReadOptions, layout: Layout, settings: GraphSettings, seed: int, batch: Sequence[tuple[int, Input]]
) -> Prepared:
    prepared = Prepared()
    usable: list[tuple[Row, Sample]] = []
    for number, item in batch:
        entries, notes = read_entries(item, options)
        prepared.notes += notes
        for entry in entries:
            prepared.rows.append(row := Row(entry.name, number))
            if isinstance(entry, Missing):
                row.failure = entry.reason
                continue
            row.simulated = entry.simulated
            try:
                usable.append((row, conform(entry, layout)))
            except InputError as error:
                row.failure = str(error)
    try:
        parts = [build_graphs([sample for _, sample in usable], settings, seed)] if usable else []
    except InputError:  # some sample is beyond the clustering's limits; the others must not suffer
        parts = []
        for row, sample in usable:
            try:
                parts.append(build_graphs([sample], settings, seed))
            except InputError as error:
                row.failure = str(error)
    if parts:
        prepared.graphs = GraphSet.concatenate(parts)
        prepared.measures = measure([sample for row, sample in usable if not row.failure])
    return prepared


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
    options = classifier.reading.for_new_data(reading or ReadOptions())
    predictions = classify(classifier, require_inputs(data, options), options, progress or Progress())
    if out is not None:
        header = ["sample", "predicted", *(f"p_{name}" for name in classifier.classes), "note"]
        blank = [None] * len(classifier.classes)
        rows = (
            [p.sample, p.predicted, *([round(v, 8) for v in p.probabilities.values()] or blank), p.note]
            for p in predictions
        )
        write_table(out, header, rows)
    return predictions


def classify(
    classifier: Classifier, inputs: Sequence[Input], options: ReadOptions, progress: Progress
) -> list[Prediction]:
    """With exactly these options, which the caller has joined with the model's."""
    parts = prepare(inputs, options, classifier.layout, classifier.recipe.graphs, classifier.seed, progress)
    return [prediction for part in parts for prediction in _classify(classifier, part)]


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


def _classify(classifier: Classifier, part: Prepared) -> Iterator[Prediction]:
    answers: Iterator[tuple[int, list[float], str]] = iter(())
    if part.graphs is not None:
        probabilities = classifier.probabilities(part.graphs)
        notes = unfamiliar_notes(classifier.familiar, part.measures)
        answers = zip(predicted_classes(probabilities).tolist(), probabilities.tolist(), notes, strict=True)
    for row in part.rows:
        label, own, note = (-1, [], "") if row.failure else next(answers)
        if label < 0:
            yield Prediction(row.name, None, {}, row.failure or NO_CLUSTERS)
        else:
            yield Prediction(row.name, classifier.classes[label], dict(zip(classifier.classes, own, strict=True)), note)

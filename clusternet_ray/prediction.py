"""`predict`: one row for every sample, classified or not, and one for every group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Cohort, Data
from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.familiarity import unfamiliar_notes
from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.signatures import prepare_rows
from clusternet_ray.messages import Progress, counted, listed, suggest
from clusternet_ray.model_card import caution
from clusternet_ray.readers.options import ALL_CHANNELS, ReadOptions
from clusternet_ray.samples import Row, samples_of
from clusternet_ray.settings import Setting, declared
from clusternet_ray.stats.group_calls import with_frequencies
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.storage import local_path, write_table
from clusternet_ray.workers import BATCH_BYTES

NO_CLUSTERS = "no cluster of three or more localizations was found"
UNDECIDED = "undecided"
FEWEST_IN_GROUP, LEAST_AGREEMENT, LEAST_PROBABILITY = 3, 0.66, 0.75
SMALL_SAMPLE, SETTLED = 3000, 0.8  # localizations; a probability from one view that further ones hardly ever overturn
SECOND_VIEWS = 8  # for the others; sixteen were right no more often
FREQUENCY = Setting(1.0, "", 1e-9, 1e12)


def new_cohort(classifier: Classifier, data: Data, reading: ReadOptions | None) -> Cohort:
    """DATA as a model takes it, with the model's quality steps beside the user's options."""
    options = classifier.reading.for_new_data(reading or ReadOptions())
    if options.channels == ALL_CHANNELS and classifier.layout.channels:  # a new sample may lack one of them
        options = replace(options, channels=classifier.layout.channels)
    cohort = Cohort.find(data, options, unite=False)
    raise_problems("The data cannot be read", cohort.problems)
    return cohort


@dataclass(frozen=True)
class Prediction:
    sample: str
    predicted: str | None  # None if the sample was declined or could not be classified
    probabilities: dict[str, float]
    note: str = ""

    @property
    def is_declined(self) -> bool:
        return self.predicted is None and bool(self.probabilities)


@dataclass(frozen=True)
class GroupCall:
    group: str
    predicted: str | None  # None if it is undecided; the note says why
    probabilities: dict[str, float]
    samples: int
    answered: int  # of those samples
    agreeing: int  # with the most probable class
    note: str = ""


class Predictions(list[Prediction]):
    """One for each sample. `groups` has the call for each group, and `warnings` what concerns all samples."""

    groups: Sequence[GroupCall] = ()
    warnings: Sequence[str] = ()


def predict(
    model: Classifier | Path | str,
    data: Data,
    out: Path | str | None = None,
    *,
    reading: ReadOptions | None = None,
    views: int | None = None,
    frequencies: Mapping[str, float] | None = None,
    progress: Progress | None = None,
) -> Predictions:
    """Classify a file, folder, manifest or list of samples, and write the table to `out` if given.

    If the samples have groups, their table goes beside it; see `groups_path`.

    Args:
        reading: Options for these files. The model's quality steps apply as well.
        views: Clusterings to average for every sample. By default as many as in training, but see `classify`.
        frequencies: How common each class is where the samples come from. One share may be left out.
    """
    classifier, progress = Classifier.of(model), progress or Progress()
    shares = None if frequencies is None else _class_shares(frequencies, classifier.classes)
    if out is not None:
        out = local_path(out, "--out")
        _refuse_foreign_file(out)
    if views is not None:
        declared(classifier.recipe.graphs)["views"].check("--views", views)
        classifier = classifier.with_views(views)
    cohort = new_cohort(classifier, data, reading)
    found = classify(classifier, cohort, progress, every_view=views is not None)
    predictions = Predictions(found if shares is None else (_weighed(own, shares) for own in found))
    groups = _groups(classifier, cohort, progress)
    judged = [None if is_left_out(row) else group for row, group in zip(cohort.rows, groups, strict=True)]
    predictions.groups = call_groups(classifier, found, judged, shares)
    predictions.warnings = warnings_on_all(classifier, cohort.rows, groups)
    for warning in predictions.warnings:
        progress.say(warning)
    if out is not None:
        _write(out, classifier.classes, predictions)
    return predictions


def is_left_out(row: Row) -> bool:
    """By the quality steps, as it would have been from the study."""
    return not (row.localizations or row.unreadable)


def _class_shares(frequencies: Mapping[str, float], classes: Sequence[str]) -> np.ndarray:
    for name, value in frequencies.items():
        if name not in classes:
            raise InputError(f"--frequency names {name!r}, which is no class of this model. {suggest(name, classes)}")
        FREQUENCY.check(f"--frequency of {name!r}", value)
    missing, rest = [name for name in classes if name not in frequencies], 1 - sum(frequencies.values())
    if len(missing) > 1 or (missing and rest <= 0):
        raise InputError(
            f"--frequency is missing for {listed(missing)}. Give every class, or shares below 1 for all but one."
        )
    return np.array([frequencies.get(name, rest) for name in classes])


def _weighed(prediction: Prediction, shares: np.ndarray) -> Prediction:
    if not prediction.probabilities:
        return prediction
    weighed = with_frequencies(np.array(list(prediction.probabilities.values())), shares)
    by_class = dict(zip(prediction.probabilities, weighed.tolist(), strict=True))
    return replace(
        prediction, predicted=prediction.predicted and max(by_class, key=by_class.__getitem__), probabilities=by_class
    )


def classify(classifier: Classifier, cohort: Cohort, progress: Progress, every_view: bool = False) -> list[Prediction]:
    """One prediction for each of the cohort's rows."""
    answers = iter([own for _, batch in classify_batches(classifier, cohort, progress, every_view) for own in batch])
    return [Prediction(row.name, None, {}, row.missing) if row.missing else next(answers) for row in cohort.rows]


def classify_batches(
    classifier: Classifier, cohort: Cohort, progress: Progress, every_view: bool = False
) -> Iterator[tuple[GraphSet, list[Prediction]]]:
    """The graphs and predictions of the samples that are not missing.

    Small samples come by the thousand, and one view settles most of them. Only the others get more, unless
    `every_view` is asked for. Which way a sample goes depends on the model and on itself alone.
    """
    for note in cohort.notes_on_files:
        progress.say(note)
    is_staged = not every_view and settles_early(classifier)
    settings = replace(classifier.recipe.graphs, views=1) if is_staged else classifier.recipe.graphs
    rings = classifier.familiarity.rings if classifier.familiarity else None
    for rows, graphs in cohort.map(
        partial(prepare_rows, classifier.layout, settings, classifier.seed, rings),
        progress=progress,
        stage="Classifying",
        batch_bytes=BATCH_BYTES / settings.views,
        keep=is_staged,
    ):
        for note in (note for row in rows for note in row.notes):
            progress.say(note)
        if graphs is not None:
            usable = [row for row in rows if not row.missing]
            answers = _answers(classifier, usable, graphs)
            yield graphs, _with_second_look(classifier, usable, answers) if is_staged else answers
        for row in rows:
            row.sample = None


def settles_early(classifier: Classifier) -> bool:
    """A model of format 1 has no `familiarity`, and keeps the probabilities that it has always given."""
    largest = classifier.familiar.get("localizations", [np.inf])[-1]
    return bool(classifier.familiarity) and classifier.recipe.graphs.views > 2 and largest <= SMALL_SAMPLE


def _with_second_look(classifier: Classifier, rows: list[Row], answers: list[Prediction]) -> list[Prediction]:
    places = [place for place, own in enumerate(answers) if max(own.probabilities.values(), default=0) < SETTLED]
    if not places:
        return answers
    classifier = classifier.with_views(min(classifier.recipe.graphs.views, SECOND_VIEWS))
    doubtful = [rows[place] for place in places]
    better = dict(zip(places, _answers(classifier, doubtful, classifier.graphs(samples_of(doubtful))), strict=True))
    return [better.get(place, own) for place, own in enumerate(answers)]


def _answers(classifier: Classifier, rows: list[Row], graphs: GraphSet) -> list[Prediction]:
    (probabilities, features), check = classifier.outputs(graphs), classifier.familiarity
    if check:
        with threadpool_limits(1):  # further threads would spin, and take the cores from the workers
            reasons = check.reasons(np.array([row.signature for row in rows]), features, classifier.layout.unit)
        notes = [reason and f"declined: {reason}" for reason in reasons]
    else:
        measures = {name: np.array([getattr(row, name) for row in rows]) for name in ("localizations", "radius")}
        notes = unfamiliar_notes(classifier.familiar, measures)
    answers = []
    for row, label, own, note in zip(
        rows, predicted_classes(probabilities), probabilities.tolist(), notes, strict=True
    ):
        if label < 0:
            answers.append(Prediction(row.name, None, {}, NO_CLUSTERS))
        else:
            predicted = None if check and note else classifier.classes[label]
            answers.append(Prediction(row.name, predicted, dict(zip(classifier.classes, own, strict=True)), note))
    return answers


def warnings_on_all(classifier: Classifier, rows: Sequence[Row], groups: Sequence[str | None]) -> list[str]:
    """About the model, and about these classified rows as a whole."""
    warnings, known = [caution(classifier.provenance)], [number for number, row in enumerate(rows) if not row.missing]
    if classifier.familiarity:
        signatures, groups = (
            np.array([rows[number].signature for number in known]),
            [groups[number] for number in known],
        )
        if shift := classifier.familiarity.shift(signatures, groups, classifier.layout.unit):
            warnings.append(
                f"These samples have shifted as a whole: the typical one {shift}. If the staining or imaging has "
                "changed, the study's scores may not hold for them."
            )
    return list(filter(None, warnings))


def _groups(classifier: Classifier, cohort: Cohort, progress: Progress) -> list[str | None]:
    """By row. New data is often sorted into a folder for each patient, which reading takes for a class."""
    labelled = [source for source in cohort.sources if source.label is not None]
    classes = {name.casefold() for name in classifier.classes}
    are_patients = all(
        source.is_file
        and not source.group
        and source.label in source.path.parts
        and str(source.label).casefold() not in classes
        for source in labelled
    )
    if labelled and are_patients and not cohort.options.independent:
        folders = list(dict.fromkeys(str(source.label) for source in labelled))
        progress.say(f"The folders {listed(folders, 3)} are taken to be groups, such as patients.")
        return [row.label for row in cohort.rows]
    return [row.group for row in cohort.rows]


def call_groups(
    classifier: Classifier,
    predictions: Sequence[Prediction],
    groups: Sequence[str | None],
    shares: np.ndarray | None = None,
) -> list[GroupCall]:
    """`predictions` take all classes to be equally common. A model of format 1 has no calibration, and calls none."""
    members, calibration = defaultdict(list), classifier.calibration
    for prediction, group in zip(predictions, groups, strict=True):
        if group is not None:
            members[group].append(prediction)
    if calibration is None:
        return []
    calls = []
    for group, own in members.items():
        answered = np.array([list(p.probabilities.values()) for p in own if p.predicted is not None])
        if not len(answered):
            calls.append(GroupCall(group, None, {}, len(own), 0, 0, "none of its samples was classified"))
            continue
        probabilities = calibration.probabilities(answered, shares)
        votes = np.bincount(answered.argmax(axis=1), minlength=len(probabilities))
        best, note = int(np.lexsort((votes, probabilities))[-1]), ""
        agreeing = int(votes[best])
        if 2 * len(answered) <= len(own):
            note = "half or more of its samples were declined or could not be classified"
        elif len(answered) < min(FEWEST_IN_GROUP, calibration.usual_size or FEWEST_IN_GROUP):
            note = f"{counted(len(answered), 'sample')} cannot decide a whole group"
        elif votes.max() < LEAST_AGREEMENT * len(answered):
            note = "its samples disagree"
        elif probabilities[best] < LEAST_PROBABILITY:
            note = "no class is probable enough"
        elif agreeing < votes.max():
            note = "most of its samples point to another class than the likeliest"
        by_class = dict(zip(classifier.classes, probabilities.tolist(), strict=True))
        predicted = None if note else classifier.classes[best]
        calls.append(GroupCall(group, predicted, by_class, len(own), len(answered), agreeing, note))
    return calls


def groups_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}_groups.csv")


def probability_cells(probabilities: Mapping[str, float], classes: Sequence[str]) -> list[float | None]:
    return [round(probabilities[name], 8) if probabilities else None for name in classes]


def group_table(classes: Sequence[str], calls: Sequence[GroupCall]) -> tuple[list[str], list[list[object]]]:
    header = [
        "group",
        "predicted",
        "probability",
        "samples",
        "answered",
        "agreeing",
        *(f"p_{n}" for n in classes),
        "note",
    ]
    lines: list[list[object]] = []
    for call in calls:
        cells = probability_cells(call.probabilities, classes)
        counts = [call.samples, call.answered, call.agreeing]
        probability = max(filter(None, cells), default=None)
        lines.append([call.group, call.predicted or UNDECIDED, probability, *counts, *cells, call.note])
    return header, lines


def _write(out: Path, classes: list[str], predictions: Predictions) -> None:
    if predictions.groups:
        _refuse_foreign_file(groups_path(out), "group")
    lines = (
        [own.sample, own.predicted, *probability_cells(own.probabilities, classes), own.note] for own in predictions
    )
    write_table(out, ["sample", "predicted", *(f"p_{name}" for name in classes), "note"], lines)
    if predictions.groups:
        write_table(groups_path(out), *group_table(classes, predictions.groups))
    elif _is_ours(groups_path(out), "group"):  # from other samples
        groups_path(out).unlink()


def _is_ours(path: Path, first_column: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline(100_000).rstrip()
    return header.startswith(f"{first_column},predicted,") and header.endswith(",note")


def _refuse_foreign_file(out: Path, first_column: str = "sample") -> None:
    if out.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InputError(
            f"The predictions are a CSV file, which spreadsheets open. Use --out {out.with_suffix('.csv')}"
        )
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name such as predictions.csv.")
    if out.exists() and not _is_ours(out, first_column):
        raise InputError(f"{out} already exists and is not a table of predictions. Choose a new --out.")

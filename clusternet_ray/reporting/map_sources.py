"""What to map: a study's own samples, or any data with an exported model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from clusternet_ray.classifier import Classifier
from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet
from clusternet_ray.maps.subjects import Subjects
from clusternet_ray.prediction.classify import NO_CLUSTERS
from clusternet_ray.prediction.preparing import prepare
from clusternet_ray.progress import Progress
from clusternet_ray.readers import Data, ReadOptions, read_source, require_inputs, settle_groups
from clusternet_ray.reporting.findings import Findings
from clusternet_ray.samples import Sample
from clusternet_ray.training.splits import ROLE_NAMES


@dataclass(frozen=True)
class MapSource:
    subjects: Subjects
    load: Callable[[Sequence[int]], list[Sample]]  # by place in `subjects`
    unusable: list[tuple[str, str]] = field(default_factory=list)  # samples that are not among them, and why

    @property
    def left_out(self) -> list[tuple[str, str]]:
        empty = np.flatnonzero(self.subjects.graphs.sizes == 0)
        return self.unusable + [(self.subjects.names[place], NO_CLUSTERS) for place in empty]


def from_study(findings: Findings) -> MapSource:
    """Through the network of the first fold that chose the best trial. Reserved samples join once they are scored."""
    study, table, nested = findings.study, findings.study.samples, findings.nested
    fold = next((fold for fold, trial in enumerate(nested.chosen) if trial is findings.best), 0)
    numbers, probabilities = nested.samples, nested.probabilities
    predictions = "Each prediction comes from the fold that held the sample out"
    if findings.summary["reserved"]:
        numbers = np.concatenate([numbers, np.flatnonzero(table.reserved)])
        probabilities = np.concatenate([probabilities, findings.reserved_probabilities()])
        predictions += ", or for reserved samples from the best trial's ensemble"
    seen = len(nested.samples) - len(table.fold(fold).test)
    subjects = Subjects(
        findings.classifiers[fold],
        f"fold-{fold}",
        findings.graphs(fold).select(numbers),
        [table.names[number] for number in numbers],
        [study.classes[label] for label in table.labels[numbers]],
        [table.groups[number] for number in numbers],
        ROLE_NAMES[table.roles[fold, numbers]].tolist(),
        probabilities,
        f"Features of network fold-{fold} of trial {nested.chosen[fold].number}. It was trained or validated on "
        f"{seen:,} of the {len(numbers):,} samples, and separates those better than it would new ones. {predictions}.",
        study.simulated,
    )
    return MapSource(subjects, lambda places: study.load_samples(numbers[list(places)]))


def from_model(classifier: Classifier, data: Data, reading: ReadOptions, progress: Progress) -> MapSource:
    """Through the model's first network."""
    options = classifier.reading.for_new_data(reading)
    inputs = require_inputs(data, options)
    rows, graphs, probabilities = [], [], []
    for part in prepare(inputs, options, classifier.layout, classifier.recipe.graphs, classifier.seed, progress):
        rows += part.rows
        if part.graphs is not None:
            graphs.append(part.graphs.select(views=1))
            probabilities.append(classifier.probabilities(part.graphs))
    unusable = [(row.name, row.failure) for row in rows if row.failure]
    if not any(part.sizes.any() for part in graphs):
        raise InputError(f"No sample can be mapped: {unusable[0][1] if unusable else NO_CLUSTERS}")
    rows, network = [row for row in rows if not row.failure], next(iter(classifier.weights))
    origins = [row.origin for row in rows]
    groups = settle_groups(inputs, np.bincount(origins, minlength=len(inputs)).tolist(), options)
    subjects = Subjects(
        classifier,
        network,
        GraphSet.concatenate(graphs),
        [row.name for row in rows],
        [inputs[origin].label for origin in origins],
        [groups[origin] for origin in origins],
        ["reserved" * inputs[origin].reserved for origin in origins],
        np.concatenate(probabilities),
        f"Features of the model's network {network}; predictions of the whole model"
        f"{', which learned from simulated data' * bool(classifier.provenance.get('simulated'))}. "
        "Any sample that it was trained on looks better placed and predicted than a new one would.",
        any(row.simulated for row in rows),
    )

    def read_again(places: Sequence[int]) -> list[Sample]:
        needed = {origins[place] for place in places}
        found = {(n, sample.name): sample for n in needed for sample in read_source(inputs[n], options).samples}
        return [found[origins[place], rows[place].name] for place in places]

    return MapSource(subjects, read_again, unusable)

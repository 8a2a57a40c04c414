"""`explain`: a folder with a row and two pictures for every sample, and the evidence of every localization."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import Data
from clusternet_ray.explanations.evidence import localization_evidence, removal_drops
from clusternet_ray.explanations.explanation import Explanation, check_request, explain_row
from clusternet_ray.explanations.picture import evidence_figure, explanation_figure
from clusternet_ray.explanations.subgraphx import BUDGET, SIZE
from clusternet_ray.messages import Progress
from clusternet_ray.model_card import caution
from clusternet_ray.plotting import save_figure
from clusternet_ray.prediction import new_cohort
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Row, Sample
from clusternet_ray.storage import claim_folder, local_path, replacing, safe_file_name, write_table
from clusternet_ray.workers import in_workers

EXPLANATIONS, CLUSTERS, EVIDENCE = "explanations.csv", "clusters.csv", "evidence.parquet"

_COLUMNS: dict[str, Callable[[Explanation], object]] = {
    "sample": lambda e: e.sample,
    "predicted": lambda e: e.predicted,
    "clusters": lambda e: " ".join(str(cluster.number) for cluster in e.clusters),
    "fidelity_plus": lambda e: e.subgraph and e.subgraph.fidelity_plus,
    "fidelity_minus": lambda e: e.subgraph and e.subgraph.fidelity_minus,
    "random_fidelity_plus": lambda e: e.subgraph and e.subgraph.random_fidelity_plus,
    "random_fidelity_minus": lambda e: e.subgraph and e.subgraph.random_fidelity_minus,
    "size": lambda e: e.subgraph and len(e.clusters),
    "total_clusters": lambda e: e.total_clusters,
    "method": lambda e: e.subgraph and e.subgraph.method,
    "reward": lambda e: e.subgraph and e.subgraph.reward,
    "work": lambda e: e.subgraph and e.subgraph.work,
    "probability": lambda e: e.probability,
    "network": lambda e: e.network,
    "clustering": lambda e: e.clustering,
    "network_predicted": lambda e: e.network_predicted,
    "network_probability": lambda e: e.subgraph and e.subgraph.whole,
    "picture": lambda e: e.picture,
    "note": lambda e: e.note,
    "evidence_picture": lambda e: e.evidence_picture,
    "evidence_drop": lambda e: e.evidence_drop,
    "random_drop": lambda e: e.random_drop,
}

# These tell our pictures from any that the user has put beside them.
PICTURE_SUFFIX, EVIDENCE_SUFFIX = ".subgraph.png", ".evidence.png"
PARALLEL_SAMPLES, PARALLEL_LOCALIZATIONS = 16, 10_000  # with less, starting worker processes costs more than it saves


def write_tables(folder: Path, explanations: Sequence[Explanation], dimensions: int) -> None:
    places = [axis + suffix for suffix in ("", "_min", "_max") for axis in "xyz"[:dimensions]]
    clusters = (
        [explanation.sample, cluster.number, cluster.localizations, *cluster.centre, *cluster.low, *cluster.high]
        for explanation in explanations
        for cluster in explanation.clusters
    )
    write_table(folder / CLUSTERS, ["sample", "cluster", "localizations", *places], clusters)
    rows = ([_rounded(column(explanation)) for column in _COLUMNS.values()] for explanation in explanations)
    write_table(folder / EXPLANATIONS, list(_COLUMNS), rows)


def _rounded(cell: object) -> object:
    return round(cell, 8) if isinstance(cell, float) else cell


def explain(
    model: Classifier | Path | str,
    data: Data,
    out: Path | str,
    *,
    reading: ReadOptions | None = None,
    size: int = SIZE,
    network: str | None = None,
    budget: int = BUDGET,
    progress: Progress | None = None,
) -> list[Explanation]:
    """Explain a file, folder, manifest or list of samples, and write tables and pictures into `out`.

    A sample that cannot be explained has no `subgraph`, and a `note` that says why. See `explain_sample` for
    `size`, `network` and `budget`.

    Args:
        reading: Options for these files. The model's quality steps apply as well.
    """
    classifier = Classifier.of(model)
    check_request(classifier, size, network, budget)
    out, progress = local_path(out, "--out").absolute(), progress or Progress()
    cohort = new_cohort(classifier, data, reading)
    claim_folder(out, "explanation")
    for stale in [
        out / EXPLANATIONS,
        out / CLUSTERS,
        *out.glob(f"*{PICTURE_SUFFIX}"),
        *out.glob(f"*{EVIDENCE_SUFFIX}"),
    ]:
        stale.unlink(missing_ok=True)

    if warning := caution(classifier.provenance):
        progress.say(warning)
    expected = len(cohort.sources)  # one sample per file, until a file turns out to hold more
    taken: set[str] = set()

    def read_in_turn() -> Iterator[tuple[Row, Path]]:
        """The search is slow and one file can hold many samples, so workers get samples, not batches of files."""
        nonlocal expected
        for _, rows in cohort.map(_with_localizations, runner=map):
            expected += len(rows) - len({row.source for row in rows})
            for row in rows:
                for note in row.notes:
                    progress.say(note)
                yield row, out / safe_file_name(row.name, taken)

    jobs = read_in_turn()
    first, is_much = list[tuple[Row, Path]](), False
    while not is_much and (job := next(jobs, None)):
        first.append(job)
        are_large = len(first) > 1 and sum(row.localizations for row, _ in first) > PARALLEL_LOCALIZATIONS
        is_much = are_large or len(first) == PARALLEL_SAMPLES
    runner = in_workers if is_much else map
    explanations: list[Explanation] = []
    progress.count("Explaining samples", 0, expected)
    results = runner(partial(_run, classifier, size, network, budget), itertools.chain(first, jobs))
    with replacing(out / EVIDENCE) as path, pq.ParquetWriter(path, _evidence_schema(classifier)) as writer:
        for explanation, evidence in results:
            explanations.append(explanation)
            if evidence is not None:
                writer.write_table(evidence)
            progress.count("Explaining samples", len(explanations), expected)
    write_tables(out, explanations, classifier.layout.dimensions)
    return explanations


def _with_localizations(rows: list[Row]) -> list[Row]:
    """Copies, since the cohort's own rows let go of their samples."""
    return [replace(row) for row in rows]


def _run(
    classifier: Classifier, size: int, network: str | None, budget: int, job: tuple[Row, Path]
) -> tuple[Explanation, pa.Table | None]:
    row, stem = job
    explanation, sample = explain_row(classifier, row, size, network, budget), row.sample
    if sample is None:
        return explanation, None
    picture = stem.name + PICTURE_SUFFIX
    save_figure(explanation_figure(classifier, sample, explanation), stem.with_name(picture))
    explanation = replace(explanation, picture=picture)
    if explanation.predicted is None or explanation.probability is None:
        return explanation, None
    evidence, target = localization_evidence(classifier, sample), classifier.classes.index(explanation.predicted)
    drop, at_random = removal_drops(classifier, sample, evidence, target, explanation.probability)
    picture = stem.name + EVIDENCE_SUFFIX
    explanation = replace(explanation, evidence_picture=picture, evidence_drop=drop, random_drop=at_random)
    save_figure(evidence_figure(sample, evidence[:, target], explanation), stem.with_name(picture))
    return explanation, _evidence_table(classifier, sample, evidence)


def _evidence_schema(classifier: Classifier) -> pa.Schema:
    fields = [("sample", pa.string()), *((axis, pa.float64()) for axis in "xyz"[: classifier.layout.dimensions])]
    fields += [("channel", pa.string())] if classifier.layout.channels else []
    return pa.schema([*fields, *((f"evidence_{name}", pa.float32()) for name in classifier.classes)])


def _evidence_table(classifier: Classifier, sample: Sample, evidence: np.ndarray) -> pa.Table:
    name = sample.name.encode(errors="backslashreplace").decode()  # a file's name need not be valid text
    columns = [pa.repeat(name, len(evidence)), *(sample.points / sample.file_scale[: sample.layout.dimensions]).T]
    if sample.channels is not None:
        columns.append(pa.array(sample.channel_names).take(sample.channels))
    return pa.table([*columns, *evidence.T], schema=_evidence_schema(classifier))

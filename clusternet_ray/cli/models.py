"""Commands that apply an exported model: predict, explain and umap.

Each imports its own work, since torch takes seconds and `--help` should answer at once.
"""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from clusternet_ray.cli.options import Data, ModelFolder, with_reading_options
from clusternet_ray.errors import Unfinished
from clusternet_ray.readers.options import ReadOptions


@with_reading_options
def predict(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    views: Annotated[int | None, typer.Option(help="Clusterings to average; fewer are faster but less sure.")] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Classify files, labelled or not."""
    from clusternet_ray.classifier import Classifier
    from clusternet_ray.prediction import predict

    classifier = Classifier.load(model)
    predictions = predict(classifier, data, out, reading=reading, views=views)
    counts = Counter(p.predicted for p in predictions if p.predicted is not None)
    found = ", ".join(f"{count:,} as '{name}'" for name, count in sorted(counts.items())) or "none"
    print(f"Wrote {out}. Classified: {found}.")
    if classifier.provenance.get("simulated"):
        print("The model was trained on simulated data.")
    doubtful = sum(1 for p in predictions if p.predicted is not None and p.note)
    if doubtful:
        print(f"Far outside what the model was trained on: {doubtful:,}. See the column `note`.")
    _require_all([(p.sample, p.note) for p in predictions if p.predicted is None], len(predictions), "classified")


@with_reading_options
def explain(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for pictures and tables.")],
    size: Annotated[int | None, typer.Option(help="The most clusters in an explanation; 8 by default.")] = None,
    network: Annotated[str | None, typer.Option(help="The member of the ensemble to explain, like fold-0.")] = None,
    budget: Annotated[int | None, typer.Option(help="The search's work per sample, in clusters evaluated.")] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Map the evidence of each localization, and find the clusters behind each prediction with SubgraphX."""
    from clusternet_ray.explanations.folder import explain

    given: dict[str, Any] = {name: value for name, value in (("size", size), ("budget", budget)) if value is not None}
    found = explain(model, data, out, reading=reading, network=network, **given)
    print(f"Wrote {out / 'explanations.csv'}, with pictures of each sample and evidence.parquet beside it.")
    cautions = sum(1 for e in found if e.subgraph is not None and e.note)
    if cautions:
        print(f"Explanations with a caution: {cautions:,}. See the column `note`.")
    _require_all([(e.sample, e.note) for e in found if e.subgraph is None], len(found), "explained")


@with_reading_options
def umap(
    source: Annotated[Path, typer.Argument(metavar="STUDY|MODEL", help="A study, or a model followed by DATA.")],
    out: Annotated[Path, typer.Option(help="The folder for maps and tables.")],
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="The files to map with a model.")] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Map samples and clusters with UMAP."""
    from clusternet_ray.reporting.maps import umap

    maps = umap(source, out, data, reading=reading)
    print(f"Mapped {maps.mapped:,} samples. Open {maps.page} in a browser.")
    _require_all(maps.left_out, maps.mapped + len(maps.left_out), "mapped")


def _require_all(failures: list[tuple[str, str]], total: int, verb: str) -> None:
    if failures:
        name, note = failures[0]
        if name not in note:
            note = f"{name}: {note}"
        raise Unfinished(f"{len(failures):,} of {total:,} samples could not be {verb}. The first: {note}")

"""Commands that apply an exported model: predict, evaluate, explain and umap.

Each imports its own work, since torch takes seconds and `--help` should answer at once.
"""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from clusternet_ray.cli.options import Data, ModelFolder, with_reading_options
from clusternet_ray.errors import InputError, Unfinished
from clusternet_ray.messages import counted
from clusternet_ray.readers.options import ReadOptions


@with_reading_options
def predict(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    views: Annotated[
        int | None,
        typer.Option(help="Cluster every sample so many times, and average the answers. The model chooses by default."),
    ] = None,
    frequency: Annotated[
        list[str] | None,
        typer.Option(help="How common a class really is, like tumour=0.1. Repeat it for more classes."),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Classify new samples and patients."""
    from clusternet_ray.classifier import Classifier
    from clusternet_ray.prediction import groups_path, predict

    classifier = Classifier.load(model)
    predictions = predict(classifier, data, out, reading=reading, views=views, frequencies=_frequencies(frequency))
    counts = Counter(p.predicted for p in predictions if p.predicted is not None)
    found = ", ".join(f"{count:,} as '{name}'" for name, count in sorted(counts.items())) or "none"
    print(f"Wrote {out}. Classified: {found}.")
    if classifier.provenance.get("simulated"):
        print("The model was trained on simulated data.")
    doubtful = sum(1 for p in predictions if p.predicted is not None and p.note)
    if doubtful:
        print(f"The column `note` marks {counted(doubtful, 'sample')} as far outside what the model was trained on.")
    _mention_declined([(p.sample, p.note) for p in predictions if p.is_declined])
    if calls := predictions.groups:
        undecided = sum(call.predicted is None for call in calls)
        print(f"Wrote {groups_path(out)}, with {counted(len(calls), 'group')}. Undecided: {undecided:,}.")
    _require_all([(p.sample, p.note) for p in predictions if not p.probabilities], len(predictions), "classified")


def _frequencies(texts: list[str] | None) -> dict[str, float] | None:
    if not texts:
        return None
    try:
        return {name: float(share) for name, share in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise InputError("--frequency takes a class and a number, like --frequency tumour=0.1.") from None


def _mention_declined(declined: list[tuple[str, str]]) -> None:
    if declined:
        name, note = declined[0]
        count = counted(len(declined), "sample")
        print(f"{count} got no class, for being unlike the training data. The first, {name}, was {note}.")


@with_reading_options
def evaluate(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for the report and tables.")],
    *,
    reading: ReadOptions,
) -> None:
    """Test a model on new, labelled samples."""
    from clusternet_ray.reporting.evaluation import evaluate

    found = evaluate(model, data, out, reading=reading)
    print(*found["statements"], sep="\n  ")
    print(f"\nOpen {out / 'report.html'} in a browser.")
    if found["unclassified"]:
        raise Unfinished(
            f"{counted(found['unclassified'], 'sample')} could not be classified. predictions.csv says why."
        )


@with_reading_options
def explain(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for pictures and tables.")],
    size: Annotated[int | None, typer.Option(help="The most clusters in an explanation. 8 by default.")] = None,
    network: Annotated[str | None, typer.Option(help="Which of the model's networks to explain, like fold-0.")] = None,
    budget: Annotated[
        int | None, typer.Option(help="How long to search each sample, as a number of clusters to try. Less is faster.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Show what each prediction rests on.

    It maps the evidence of every localization, and finds the clusters that matter most with SubgraphX.
    """
    from clusternet_ray.explanations.folder import explain

    given: dict[str, Any] = {name: value for name, value in (("size", size), ("budget", budget)) if value is not None}
    found = explain(model, data, out, reading=reading, network=network, **given)
    print(f"Wrote {out / 'explanations.csv'}, with pictures of each sample and evidence.parquet beside it.")
    cautions = sum(1 for e in found if e.subgraph is not None and e.note)
    if cautions:
        print(f"The column `note` has a caution for {counted(cautions, 'explanation')}.")
    _mention_declined([(e.sample, e.note) for e in found if e.is_declined])
    _require_all(
        [(e.sample, e.note) for e in found if e.subgraph is None and not e.is_declined], len(found), "explained"
    )


@with_reading_options
def umap(
    source: Annotated[Path, typer.Argument(metavar="STUDY|MODEL", help="A study, or a model followed by DATA.")],
    out: Annotated[Path, typer.Option(help="The folder for maps and tables.")],
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="The files to map with a model.")] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Draw UMAP maps of samples and clusters."""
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

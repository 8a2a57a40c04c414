"""Commands about data: simulate, inspect and describe. Each imports its own work, so that `--help` is quick."""

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from clusternet_ray.cli.options import Data, suggest_next, with_reading_options
from clusternet_ray.errors import PROBLEMS_SHOWN, InputError, raise_problems
from clusternet_ray.messages import counted
from clusternet_ray.readers.options import ReadOptions


def simulate(
    kind: Annotated[
        Literal["origami", "cells", "fields"],
        typer.Argument(help="Seven DNA origami shapes, patients' cells, or those cells in outlined fields of view."),
    ],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    samples: Annotated[int, typer.Option(help="How many origami or cells to simulate in all.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same samples.")] = 0,
    effect: Annotated[float | None, typer.Option(help="How much the cells' classes differ, from 0 to 1.")] = None,
    patients: Annotated[int | None, typer.Option(help="How many patients the cells come from. 20 by default.")] = None,
    localizations: Annotated[int | None, typer.Option(help="The typical number of localizations in a cell.")] = None,
    difference: Annotated[
        str | None,
        typer.Option(
            help="What sets the cells' classes apart. Across the cell: arrangement (the default), depth or overlap. At "
            "the nanoscale: size, share, pairs, rings, stretch, cluster-pairs, rare-rings, offset or density."
        ),
    ] = None,
) -> None:
    """Write simulated, labelled samples."""
    from clusternet_ray.readers.writing import write_fields, write_samples
    from clusternet_ray.simulate import simulate_cells, simulate_origami

    given = {"effect": effect, "patients": patients, "localizations": localizations, "difference": difference}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if kind == "origami" and options:
        raise InputError(f"--{next(iter(options))} applies to cells, not to origami.")
    drawn = simulate_origami(samples, seed) if kind == "origami" else simulate_cells(samples, seed, **options)
    reading: list[object] = ["--channel", "all"] if difference in ("overlap", "offset") else []
    if kind == "fields":
        from clusternet_ray.simulate.fields import OUTLINE_PIXEL_NM, fields_of

        fields = write_fields(fields_of(drawn), out)
        print(f"Wrote {samples:,} simulated cells in {counted(fields, 'field')} to {out}.")
        reading += ["--outline-pixel-size", OUTLINE_PIXEL_NM]
    else:
        print(f"Wrote {write_samples(drawn, out):,} simulated samples to {out}.")
    suggest_next(("sweep", out, "--space", "quick", "--out", "study", *reading))


@with_reading_options
def inspect(
    data: Data,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, sample by sample, as JSON.")] = False,
    sheet: Annotated[Path | None, typer.Option(help="Draw samples and their clusters into this new PNG file.")] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Check your files and say what they hold."""
    from clusternet_ray.inspection import cells_sheet, inspect

    found = inspect(data, reading=reading, sheet=sheet)
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        if found["samples"]:
            _print_summary(found)
        _print_passed_over(found["passed_over"])
        if found["outlined_fields"] and sheet and sheet.exists():
            cells = f", and some cells with their clusters into {cells_sheet(sheet)}" * bool(found["samples"])
            print(f"Drew the outlines over their fields into {sheet}{cells}.")
    raise_problems("The data cannot be used", found["problems"])
    if not as_json and not sheet:
        shown = "the outlines over their fields" if found["outlined_fields"] else "samples with their clusters"
        print(f"To see {shown}, add --sheet sheet.png.")
    elif not as_json and not found["outlined_fields"]:
        print(f"Drew {sheet}.")


@with_reading_options
def describe(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for the page and the tables.")],
    scale: Annotated[
        float | None, typer.Option(help="Localizations within so many nm form nanoclusters. Automatic by default.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Say what differs between the classes.

    It measures each sample's nanoclusters and spatial statistics, and trains nothing.
    """
    from clusternet_ray.reporting.description import describe

    found = describe(data, out, scale=scale, reading=reading)
    scale_in_words = f"{found.scale:g} {found.unit or 'units'}"
    print(f"Measured {counted(found.samples, 'sample')}. The nanocluster scale is {scale_in_words}.")
    print("", *found.statements, sep="\n")
    print(f"\nOpen {found.page} in a browser. The tables are beside it.")


def _print_passed_over(entries: list[dict[str, str]]) -> None:
    files = defaultdict(list)
    for entry in entries:
        files[entry["reason"]].append(entry["file"])
    for reason, names in files.items():
        print(f"Passed over, since {'it' if len(names) == 1 else 'each'} {reason}: {', '.join(names)}")


def _print_summary(found: dict[str, Any]) -> None:
    counts = sorted(sample["localizations"] for sample in found["samples"])
    sizes = f"{counts[0]:,} to {counts[-1]:,} localizations (median {statistics.median(counts):,.0f})"
    if len(counts) == 1:
        sizes = counted(counts[0], "localization")
    kind = "simulated sample" if found["simulated"] else "sample"
    print(f"{counted(len(counts), kind)} of {sizes}")
    for key in ("formats", "units", "dimensions", "channels", "classes", "groups_per_class", "groups", "batches"):
        entries = [f"{name} ({count:,})" for name, count in found[key].items()]
        if entries:
            title = f"{key.replace('_', ' ').capitalize()}:"
            more = f", and {len(entries) - PROBLEMS_SHOWN:,} more" if len(entries) > PROBLEMS_SHOWN else ""
            print(f"{title:18}{', '.join(entries[:PROBLEMS_SHOWN])}{more}")
    if not found["groups"] and len(counts) > 1:
        print(f"{'Groups:':18}none, so samples count as independent. A manifest's column 'group' names patients.")
    for key in ("unlabelled", "reserved"):
        if found[key]:
            print(f"{key.capitalize() + ':':18}{found[key]:,}")
    notes = [*found["training_problems"], *found["notes"]]
    notes += [f"Left out: {entry['sample']} {entry['reason']}" for entry in found["skipped"]]
    for note in notes[:PROBLEMS_SHOWN]:
        print(f"Note: {note}")
    if len(notes) > PROBLEMS_SHOWN:
        print(f"... and {len(notes) - PROBLEMS_SHOWN:,} more notes, which --json lists")

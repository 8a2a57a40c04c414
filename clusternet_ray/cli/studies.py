"""Commands about studies: demo, sweep, trials, ui, report and export.

Each imports its own work, since torch and Ray take seconds that `--help` and `trials` should not wait for.
"""

import time
import webbrowser
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from clusternet_ray.cli.options import Data, StudyFolder, suggest_next, with_reading_options
from clusternet_ray.messages import counted
from clusternet_ray.readers.options import ReadOptions

TrackingUri = Annotated[
    str | None, typer.Option(help="The address of an MLflow server. MLFLOW_TRACKING_URI by default.")
]


def demo(out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("demo")) -> None:
    """Try everything on simulated cells."""
    from clusternet_ray.demonstration import demo

    demo(out)
    print(
        f"\nOpen {out / 'study' / 'report.html'} in a browser. New samples are classified in {out / 'predictions.csv'}."
    )
    suggest_next(("ui", out / "study"), ("explain", out / "model", out / "new_data", "--out", out / "explanations"))


@with_reading_options
def sweep(
    data: Data,
    out: Annotated[Path, typer.Option(help="The study's folder. The same command again resumes or extends it.")],
    space: Annotated[
        str,
        typer.Option(
            help="The settings to try: default, quick, explore, paper_hcf, paper_lcf, paper_cells or a YAML file."
        ),
    ] = "default",
    trials: Annotated[
        int | None, typer.Option(help="How many trials to have in all. A trial is one choice of settings.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same result. 0 by default.")] = None,
    folds: Annotated[
        int | None,
        typer.Option(
            help="Into how many parts to split the data, each tested in turn. 5 by default, or fewer with few groups."
        ),
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(help="How many different splits to use. 1 by default, or 3 with few groups.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Stop within this time, and keep what is done.")] = None,
    address: Annotated[
        str | None, typer.Option(help="The HOST:PORT of a Ray cluster, or auto. RAY_ADDRESS by default.")
    ] = None,
    cpus: Annotated[int | None, typer.Option(help="How many CPUs to use. All by default.")] = None,
    gpus: Annotated[int | None, typer.Option(help="How many GPUs to use. All by default.")] = None,
    cpus_per_trial: Annotated[int | None, typer.Option(help="How many CPUs each trial gets.")] = None,
    gpus_per_trial: Annotated[
        float | None, typer.Option(help="The share of a GPU that each trial gets, such as 0.25.")
    ] = None,
    tracking_uri: TrackingUri = None,
    *,
    reading: ReadOptions,
) -> None:
    """Test whether the classes differ, and train models.

    Each model is scored on groups, such as patients, that it was not trained on.
    """
    started = time.monotonic()
    from clusternet_ray.study.compute.resources import Resources
    from clusternet_ray.study.sweep import sweep
    from clusternet_ray.study.verdict import in_lines

    resources = Resources(address, cpus, gpus, cpus_per_trial, gpus_per_trial)
    try:
        summary = sweep(
            data,
            out,
            space,
            trials=trials,
            seed=seed,
            folds=folds,
            repeats=repeats,
            reading=reading,
            resources=resources,
            tracking_uri=tracking_uri,
            minutes=minutes,
            started=started,
        )
    except KeyboardInterrupt:
        typer.echo("\nInterrupted. Finished folds are saved, and the same command continues.", err=True)
        raise
    print("", *in_lines(summary), sep="\n")
    if failed := summary["trials"]["failed"]:
        print(f"  {counted(failed, 'trial')} failed. trials.csv gives the causes.")
    suggest_next(("report", out), ("ui", out), ("export", out, "--out", "model"))


def trials(study: StudyFolder) -> None:
    """Show a sweep's progress and its trials' scores."""
    from clusternet_ray.study.status import trials

    status = trials(study)
    if status.running:
        left = f", about {status.time_left} left" if status.time_left else ""
        print(f"Running: {status.folds_done:,} of {status.folds_total:,} folds{left}.\n")
    elif status.folds_done < status.folds_total:
        print(f"Stopped at {status.folds_done:,} of {status.folds_total:,} folds. The same sweep command resumes.\n")
    titles = ("val AUROC", "val acc", "val loss", "test AUROC", "test acc")
    print("trial  state       folds", *(f"{title:>10}" for title in titles), " settings")
    for row in status.leaderboard:
        validation = (row["val_auroc"], row["val_balanced_accuracy"], row["val_loss"])
        test = (row["test_auroc"], row["test_balanced_accuracy"])
        scores = (" " * 10 if score is None else f"{score:10.3f}" for score in validation + test)
        best = "*" if row["trial"] == status.best_trial else " "
        print(f"{row['trial']:4}{best}  {row['state']:11} {row['folds']:5}", *scores, "", row["settings"], row["error"])
    simulated = "Simulated data. " if status.simulated else ""
    print(
        f"\n{simulated}Scores are means over the folds, and acc is balanced accuracy. * marks the best trial by "
        "validation.\nThe best test score here is partly luck, so publish the headline of `clusternet report` instead."
    )


def ui(
    study: StudyFolder,
    port: Annotated[int | None, typer.Option(help="The port to serve on. 5000 by default, or any free one.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the link in a browser.")] = True,
    tracking_uri: TrackingUri = None,
) -> None:
    """Compare the trials in the MLflow UI."""
    from clusternet_ray.study.tracking.stores import server_from_environment
    from clusternet_ray.study.ui import in_browser, ui

    with ui(study, port, tracking_uri=tracking_uri) as link:
        print(f"The trials are at {link}")
        if tracking_uri or server_from_environment():  # that server's own UI, whose link holds no secret
            if browser:
                webbrowser.open(link)
            return
        print("Whoever has this link can read and change the runs. Press Ctrl-C to stop.")
        with in_browser(link) if browser else nullcontext():
            while True:  # once polars is loaded, Ctrl-C no longer ends a wait for a lock
                time.sleep(60)


def report(
    study: StudyFolder,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the page and its figures, or a .html file. STUDY by default.")
    ] = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Write a study's answers and figures as one page."""
    from clusternet_ray.reporting.report import report

    print(f"Wrote {report(study, out, tracking_uri=tracking_uri)}.")
    suggest_next(("export", study, "--out", "model"))


def export(
    study: StudyFolder,
    out: Annotated[Path, typer.Option(help="The model's folder.")],
    trial: Annotated[int | None, typer.Option(help="Export this trial instead of the best one.")] = None,
    fold: Annotated[int | None, typer.Option(help="Export this fold's network instead of the average of all.")] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Train one new network on 80% of the data, as in the paper.")
    ] = False,
    register: Annotated[str | None, typer.Option(help="Also add it to MLflow's registry under this name.")] = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Save the best trial as a model for new files."""
    from clusternet_ray.study.export import export
    from clusternet_ray.study.summary import both_scores, scored

    model = export(study, out, trial=trial, fold=fold, refit=refit, register=register, tracking_uri=tracking_uri)
    simulated = ", trained on simulated data" if model.provenance["simulated"] else ""
    print(f"Wrote trial {model.provenance['trial']} ({', '.join(model.weights)}) to {out}{simulated}.")
    if reserved := scored(model.provenance["reserved_scores"]):
        print(f"On the reserved set: {both_scores(reserved)}.")
    suggest_next(("predict", out, "DATA", "--out", "predictions.csv"))

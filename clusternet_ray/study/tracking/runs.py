"""One MLflow run for each trial that has ended, delivered in the background."""

import json
import logging
import math
import re
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from statistics import pstdev
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np

from clusternet_ray.messages import Progress
from clusternet_ray.stats.scores import confusion_matrix, mean_of_known
from clusternet_ray.storage import table_text, write_bytes
from clusternet_ray.study.folder import SPLITS, SUMMARY, Study, Trial, is_running, varied_settings
from clusternet_ray.study.spaces import space_text
from clusternet_ray.study.summary import Summary
from clusternet_ray.study.tracking.stores import VIEW_TAG, Store, table_view
from clusternet_ray.study.verdict import in_lines

CURVE_POINTS = 200
RETRY_SECONDS = 3.0
STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


def trial_settings(trial: Trial, varied: Sequence[str]) -> str:
    """The settings that vary. Where none does: the model, the clustering and its first setting, which lead `values`."""
    return trial.describe(varied or ["model", *list(trial.values)[:2]])


def run_metrics(study: Study, trial: Trial) -> list[tuple[str, float, int]]:
    """Name, value and step. Only a complete trial has the means that the table is sorted by."""
    is_complete = trial.state == "complete"
    found: dict[str, float | None] = {"seconds": sum(fold["seconds"] for fold in trial.folds)}
    for split in SPLITS:
        for metric in ("auroc", "balanced_accuracy", "loss"):
            known = []
            for fold in trial.folds:
                value = fold[split][metric]
                if value is not None:
                    found[f"per_fold/{split}_{metric}_{fold['fold']}"] = value
                    known.append(value)
            if is_complete and known:
                found[f"{split}_{metric}"] = trial.mean(split, metric)
                found[f"spread/{split}_{metric}"] = pstdev(known)
    curves = []
    if is_complete:
        found |= _class_metrics(study, trial)
        found["samples_without_clusters"] = sum(fold["without_clusters"] for fold in trial.folds)
        curves = _curve_metrics(study, trial)
    metrics = [(name, value, 0) for name, value in found.items() if value is not None]
    return [(name, value, step) for name, value, step in metrics + curves if math.isfinite(value)]


def _class_metrics(study: Study, trial: Trial) -> dict[str, float | None]:
    found = {}
    for label, name in enumerate(study.classes):
        # MLflow refuses names like CD4+, and the number keeps CD4+ and CD4* apart.
        key = f"{label}_{re.sub(r'[^A-Za-z0-9-]', '_', name)[:50]}"
        for split in SPLITS:
            scores = [fold[split] for fold in trial.folds]
            found[f"per_class/{split}_auroc_{key}"] = mean_of_known([own["class_auroc"][label] for own in scores])
            found[f"per_class/{split}_recall_{key}"] = mean_of_known([own["class_recall"][label] for own in scores])
    return found


def _curve_metrics(study: Study, trial: Trial) -> list[tuple[str, float, int]]:
    curve = np.mean([trial.outputs(fold)["curve"] for fold in range(study.all_folds)], axis=0)
    stride = math.ceil(len(curve) / CURVE_POINTS)
    found = []
    for epoch, training, validation in curve[::-stride].tolist():  # from the end, so that the last epoch is kept
        found += [("curve/train_loss", training, round(epoch)), ("curve/val_loss", validation, round(epoch))]
    return found


def run_tags(study: Study, trial: Trial) -> dict[str, str]:
    tags = {
        "state": trial.state,
        "error": trial.error[:2000],
        "data": "simulated" if study.simulated else "measured",
        "data_fingerprint": study.fingerprint,
        "classes": json.dumps(study.classes, ensure_ascii=False)[:5000],
    }
    if trial.folds:
        tags["device"] = trial.folds[0]["device"]
        tags |= {f"version/{name}": number for name, number in trial.folds[0]["versions"].items()}
    return tags


def run_files(study: Study, trial: Trial) -> dict[str, str]:
    """Artifacts by file name. They hold no sample names, since a tracking server may be shared."""
    files = {"space.yaml": space_text(trial.values, f"The settings of trial {trial.number}.")}
    if trial.state == "complete":
        labels = study.splits.labels
        folds = ((trial.outputs(n)["test"], labels[study.splits.fold(n).test]) for n in range(study.folds))
        matrix = np.sum([confusion_matrix(*fold) for fold in folds], axis=0).tolist()
        header = ["true class", *(f"as {name}" for name in study.classes), "unclassified"]
        rows = [[name, *counts] for name, counts in zip(study.classes, matrix, strict=True)]
        files["test_confusion.csv"] = table_text(header, rows)
    return files


class Runs:
    """The study's runs in one store. A run is found by its trial's number, and is whole once it has ended."""

    def __init__(self, store: Store) -> None:
        self.store, self.study = store, store.study
        self.client, self.experiment = store.connect()
        self._runs: dict[int, tuple[str, str]] = {}  # by trial: the id, and the status with the time of its end
        token = None
        while True:
            page = self.client.search_runs([self.experiment], "tags.trial != ''", max_results=1000, page_token=token)
            for run in page:
                self._runs[int(run.data.tags["trial"])] = run.info.run_id, f"{run.info.status} {run.info.end_time}"
            token = page.token
            if not token:
                break

    def run_of(self, trial: Trial) -> str:
        """The id of the trial's run, which is made if need be."""
        if not self.store.server:
            self.refill()
        self._log_in_own_thread(trial)
        return self._runs[trial.number][0]

    def refill(self) -> None:
        """Add the runs that a killed sweep, a lost database or tracking elsewhere has left out."""
        if self.store.folder == self.study.folder and is_running(self.study.folder):  # that sweep sends its own
            return
        trials, known = self.study.trials(), len(self._runs)
        varied = varied_settings([trial.values for trial in trials])
        for trial in trials:
            if trial.state != "unfinished":
                self._log_in_own_thread(trial, varied)
        if len(self._runs) > known and (self.study.folder / SUMMARY).exists():
            from clusternet_ray.study.results import read_summary  # needs torch, which `ui` can mostly spare

            self.describe(read_summary(self.study))

    def _log_in_own_thread(self, trial: Trial, varied: Sequence[str] = ()) -> None:
        """MLflow credits metrics to the active model of the thread that logs them, and the caller may have one."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self.log, trial, varied).result()

    def log(self, trial: Trial, varied: Sequence[str] = ()) -> None:
        from mlflow.entities import Metric, Param, RunTag

        client, study, ended = self.client, self.study, int(trial.ended * 1000)
        run, mirrored = self._runs.get(trial.number, ("", ""))
        if mirrored == f"{STATUS[trial.state]} {ended}":
            return
        if not run:
            name = f"trial {trial.number}: {trial_settings(trial, varied)}"[:200]
            started = ended - int(1000 * sum(fold["seconds"] for fold in trial.folds))
            run = client.create_run(self.experiment, started, {"trial": str(trial.number)}, name).info.run_id
            self._runs[trial.number] = run, ""
        # With a fixed time, a metric that is sent twice is stored once.
        metrics = [Metric(name, value, ended, step) for name, value, step in run_metrics(study, trial)]
        params = [Param(name, str(value)) for name, value in (trial.values | {"seed": study.seed}).items()]
        tags = [RunTag(name, value) for name, value in run_tags(study, trial).items()]
        client.log_batch(run, metrics, params, tags, synchronous=True)
        self.attach(run, {name: text.encode() for name, text in run_files(study, trial).items()})
        client.set_terminated(run, STATUS[trial.state], ended)
        self._runs[trial.number] = run, f"{STATUS[trial.state]} {ended}"

    def attach(self, run: str, files: Mapping[str, bytes]) -> None:
        """Add artifacts, by their paths within the run."""
        if self.store.server:
            with TemporaryDirectory() as scratch:
                for name, content in files.items():
                    write_bytes(Path(scratch, name), content)
                self.client.log_artifacts(run, scratch)
        else:
            # Not through the client, which remembers each run's folder: a moved study would write to its old one.
            folder = url2pathname(urlsplit(self.client.get_run(run).info.artifact_uri).path)
            for name, content in files.items():
                write_bytes(Path(folder, name), content)

    def describe(self, summary: Summary) -> None:
        advice = "Compare trials by val_auroc. Choosing one by its test score would flatter it."
        self.client.set_experiment_tag(
            self.experiment, "mlflow.note.content", "\n\n".join([*map(str.strip, in_lines(summary)), advice])
        )
        varied = varied_settings([trial.values for trial in self.study.trials()])
        self.client.set_experiment_tag(self.experiment, VIEW_TAG, table_view(varied))


class Tracker:
    """Training waits neither for MLflow nor for a server that is down."""

    def __init__(self, store: Store, varied: Sequence[str], progress: Progress) -> None:
        self.store, self.varied, self.progress = store, varied, progress
        self.error = ""
        self._waiting: list[Trial | Summary] = []
        self._wake, self._give_up_at = threading.Event(), math.inf
        self._abandoned = threading.Event()
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def submit(self, item: Trial | Summary) -> None:
        """A trial that has ended, or the study's summary."""
        self._waiting.append(item)
        self.start()

    def start(self) -> None:
        if self._thread.ident is None:
            # Not in the thread: scikit-learn and Ray would find the pandas and polars that it loads half imported.
            import_module("mlflow")
            self._thread.start()
        self._wake.set()

    def close(self, patience: float, hard: bool = False) -> bool:
        """Wait for the deliveries, and say whether all have arrived.

        Args:
            patience: Seconds to wait while they are failing.
            hard: Stop after those seconds even if they are only slow.
        """
        self._give_up_at = time.monotonic() + patience
        self.start()
        self._thread.join(patience if hard else None)
        self.abandon()
        if self._waiting and not self.error:
            self.error = "the time was up."
        return not self._waiting

    def abandon(self) -> None:
        """Finish the run that is being written, so that none is left RUNNING."""
        if self._abandoned.is_set():
            return
        self._abandoned.set()
        self._give_up_at = 0.0
        if self._thread.is_alive():
            self._wake.set()
            self._thread.join(RETRY_SECONDS)

    def _deliver(self) -> None:
        runs = None
        while (self._waiting or self._give_up_at == math.inf) and not self._abandoned.is_set():
            self._wake.clear()
            try:
                runs = runs or Runs(self.store)
                while self._waiting and not self._abandoned.is_set():
                    item = self._waiting[0]
                    if isinstance(item, Trial):
                        runs.log(item, self.varied)
                    else:
                        runs.describe(item)
                    self._waiting.pop(0)
            except Exception as error:
                runs = None  # a request may have got through although its answer did not
                if not self.error:
                    self.progress.say(
                        "MLflow cannot be written to at the moment. Training goes on; the runs will follow."
                    )
                self.error = self.store.hide_login(" ".join(str(error).split()))[:300]
                logging.getLogger(__name__).warning(self.error)
                if re.search("error code 40[13]|UNAUTHENTICATED|PERMISSION_DENIED", self.error):
                    self.error = (
                        "the server refused the login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
                    )
                    return
                if time.monotonic() > self._give_up_at:
                    return
                self._abandoned.wait(RETRY_SECONDS)
            else:
                if self._give_up_at == math.inf:
                    self._wake.wait()

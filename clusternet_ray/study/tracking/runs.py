"""One MLflow run for each trial and one for the whole study, kept up to date in the background."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock

from clusternet_ray.messages import Progress
from clusternet_ray.storage import fingerprint, write_bytes
from clusternet_ray.study.folder import SUMMARY, Trial, is_running, varied_settings
from clusternet_ray.study.summary import Summary
from clusternet_ray.study.tracking import contents
from clusternet_ray.study.tracking.mirror import Mirror
from clusternet_ray.study.tracking.stores import LOCK, Store
from clusternet_ray.study.tracking.views import VIEW_TAG, table_view

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED", "unfinished": "KILLED"}
BEST = "★ best "  # leads the run's name, which every page of the UI shows
NOTE, REPORT = "mlflow.note.content", "report.html"

RETRY_SECONDS = 3.0
GATHER_SECONDS = 2.0  # between deliveries, so that folds which follow each other quickly are sent together
STOP_SECONDS = 5.0  # for ending the runs of an interrupted sweep


def trial_settings(trial: Trial, varied: Sequence[str]) -> str:
    """The settings that vary. Where none does: the model, the clustering and its first setting, which lead `values`."""
    return trial.describe(varied or ["model", *list(trial.values)[:2]])


def _edition(summary: Summary) -> str:
    """Changes when a sweep changes the results."""
    return fingerprint([summary["trials"], summary["finished"], summary["best_trial"], summary["fold_trials"]])


def _now() -> int:
    return int(1000 * time.time())


def _in_own_thread(work: Callable[[], object]) -> None:
    """MLflow credits metrics to the active model of the thread that logs them, and the caller may have one."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()


class Runs:
    """The study's runs in one store. A trial's run is found by the tag `trial`, and the study's by the tag `study`."""

    def __init__(self, store: Store) -> None:
        self.store, self.study = store, store.study
        self.client, self.experiment = store.connect()
        self._runs = {int(run.tags["trial"]): run for run in self._search("tags.trial != ''")}

    def _search(self, condition: str) -> Iterator[Mirror]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment], condition, max_results=1000, page_token=token)
            yield from (Mirror(self.client, run) for run in page)
            if not (token := page.token):
                return

    def _study_run(self) -> Mirror | None:
        """Never remembered, since `report` may write to it during a sweep."""
        return next(self._search("tags.study != ''"), None)

    def run_of(self, trial: Trial) -> str:
        """The id of the trial's run, which is made if need be."""
        if not self.store.server:
            self.refill()
        elif not is_running(self.study.folder):
            _in_own_thread(lambda: self.stop_running({}))
        _in_own_thread(lambda: self.log(trial))
        return self._runs[trial.number].id

    def refill(self) -> None:
        """Put right what a killed sweep, a lost database or tracking elsewhere has left out or left RUNNING."""
        is_copy = self.store.folder != self.study.folder and not self.store.server
        if is_copy or not is_running(self.study.folder):  # a running sweep sends its own
            _in_own_thread(self._refill)

    def _refill(self) -> None:
        trials, known = self._saved_trials(), len(self._runs)
        varied = varied_settings([trial.values for trial in trials])
        for trial in trials:
            self.log(trial, varied)
        self.stop_running({})
        self.show(varied)
        if not (self.study.folder / SUMMARY).exists():
            return
        run = self._study_run()
        if len(self._runs) > known or not run or run.tags.get("edition") != _edition(self.study.summary()):
            from clusternet_ray.study.results import read_summary  # needs torch, which `ui` can mostly spare

            self.describe(read_summary(self.study), self._saved_report())

    def _saved_trials(self) -> list[Trial]:
        trials = self.study.trials()
        for trial in trials:
            if trial.state == "unfinished":  # its own file may not list the latest folds
                trial.collect(self.study.all_folds)
        return trials

    def _saved_report(self) -> dict[str, bytes]:
        """The study's report, if it is up to date. It names samples, so only `report` sends it to a server."""
        page = self.study.folder / REPORT
        if self.store.server or page.is_symlink() or not page.is_file():
            return {}
        is_current = page.stat().st_mtime >= (self.study.folder / SUMMARY).stat().st_mtime
        return {REPORT: page.read_bytes()} if is_current else {}

    def log(self, trial: Trial, varied: Sequence[str] = (), live: bool = False) -> None:
        """Bring the trial's run up to date. An unfinished trial is training if `live`, and has stopped otherwise."""
        study, run, has_ended = self.study, self._runs.get(trial.number), trial.state != "unfinished"
        is_training = live and not has_ended
        ended = int(trial.ended * 1000) if has_ended else _now()
        tags = contents.trial_tags(study, trial, is_training)
        if run and not is_training and run.status == STATUS[trial.state]:
            is_same = run.ended == ended if has_ended else run.tags.get("folds") == tags["folds"]
            if is_same and all(run.tags.get(name, "") == tags[name] for name in ("state", "error")):
                return
        if not run:
            name = f"trial {trial.number}: {trial_settings(trial, varied)}"[:200]
            started = ended - int(1000 * sum(fold["seconds"] for fold in trial.folds))
            run = self._runs[trial.number] = Mirror(
                self.client, self.client.create_run(self.experiment, started, tags, name)
            )
        run.reopen()  # if we are killed before its end, the next command knows that it is not whole
        scores, series = contents.trial_scores(study, trial), contents.trial_series(study, trial, run.latest)
        run.send(scores, series, trial.values | {"seed": study.seed}, tags)
        if not is_training:
            self.attach(run.id, contents.trial_files(study, trial))
            run.end(STATUS[trial.state], ended)

    def stop_running(self, newest: Mapping[int, Trial]) -> None:
        """End every RUNNING run with what its trial has achieved: as given here, or else as saved in the study."""
        running = {number: run for number, run in self._runs.items() if run.status == "RUNNING"}
        saved = {trial.number: trial for trial in self._saved_trials()} if running.keys() - newest.keys() else {}
        for number, run in running.items():
            if trial := newest.get(number) or saved.get(number):
                self.log(trial)
            else:
                run.tag({"state": "unfinished"})
                run.end("KILLED", _now())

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

    def show(self, varied: Sequence[str]) -> None:
        """Give these settings columns in the table."""
        self.client.set_experiment_tag(self.experiment, VIEW_TAG, table_view(varied))

    def add_report(self, summary: Summary, best: Trial, report: Mapping[str, bytes]) -> None:
        self.run_of(best)
        _in_own_thread(lambda: self.describe(summary, report))

    def describe(self, summary: Summary, report: Mapping[str, bytes] | None = None) -> None:
        """Write the study's run and mark the best trial. Both get the `report`, which is a file by its name."""
        study, edition = self.study, _edition(summary)
        name = f"study: {study.name}"[:200]
        with FileLock(self.store.folder / LOCK):  # a sweep and `report` must not make one each
            run = self._study_run() or Mirror(
                self.client, self.client.create_run(self.experiment, None, {"study": study.id}, name)
            )
        best = self._mark_best(summary["best_trial"])
        if report:
            for own in filter(None, (run, best)):
                self.attach(own.id, report)
            run.tag({"report": next(iter(report)), "report_edition": edition})
        links = self._links(run, best, edition)
        note = contents.study_note(summary, links)
        run.send(contents.study_scores(summary), {}, {}, contents.study_tags(study, summary) | {NOTE: note})
        if best:
            best.tag({NOTE: f"Validation prefers this trial. {links}"})
        self.client.set_experiment_tag(self.experiment, NOTE, note)
        self.show(varied_settings([trial.values for trial in study.trials()]))
        if run.tags.get("edition") != edition:
            run.end("FINISHED" if summary["finished"] else "KILLED", _now())
            run.tag({"edition": edition})  # last, since it says that all of the above has arrived

    def _mark_best(self, number: int) -> Mirror | None:
        for run in self._search("tags.best = 'true'"):
            if run.tags.get("trial") != str(number):
                run.rename(run.name.removeprefix(BEST))
                if NOTE in run.tags:
                    self.client.delete_tag(run.id, NOTE)
                self.client.delete_tag(run.id, "best")
        best = next(self._search(f"tags.trial = '{number}'"), None)
        if best:
            best.tag({"best": "true"})
            best.rename(BEST + best.name.removeprefix(BEST))
        return best

    def _links(self, run: Mirror, best: Mirror | None, edition: str) -> str:
        """In Markdown, and relative, since the UI's port changes."""
        pages = f"#/experiments/{self.experiment}/runs"
        links = [f"[The whole study]({pages}/{run.id})."]
        if best:
            links.append(f"[The best trial, number {best.tags['trial']}]({pages}/{best.id}).")
        if run.tags.get("report_edition") == edition:
            return " ".join([f"[Open the report]({pages}/{run.id}/artifacts/{run.tags['report']}).", *links])
        return " ".join([*links, "For a report of these results, run `clusternet report STUDY`."])


class Tracker:
    """Training waits neither for MLflow nor for a server that is down."""

    def __init__(self, store: Store, varied: Sequence[str], progress: Progress) -> None:
        self.store, self.varied, self.progress = store, varied, progress
        self.error = ""
        self._runs: Runs | None = None
        self._newest: dict[int, Trial] = {}
        self._waiting: dict[int | None, Trial | Summary] = {}  # by trial; the summary is under None
        self._lock = threading.Lock()  # of those two
        self._wake, self._closing, self._abandoned = threading.Event(), threading.Event(), threading.Event()
        self._give_up_at = math.inf
        self._has_connected = self._is_delivered = False
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def submit(self, item: Trial | Summary) -> None:
        """A trial that has started, advanced or ended, or the study's summary. The caller must not change it later."""
        with self._lock:
            if isinstance(item, Trial):
                self._waiting[item.number] = self._newest[item.number] = item
            else:
                self._waiting[None] = item
        self.start()

    def start(self) -> None:
        if self._thread.ident is None:
            # Not in the thread: scikit-learn and Ray would find the pandas and polars that it loads half imported.
            import_module("mlflow")
            self._thread.start()
        self._wake.set()

    def close(self, patience: float, hard: bool = False) -> bool:
        """Wait for the deliveries, and say whether all have arrived. Trials that have not ended are shown as stopped.

        Args:
            patience: Seconds to wait while they are failing.
            hard: Stop after those seconds even if they are only slow.
        """
        self._give_up_at = time.monotonic() + patience
        self._closing.set()
        self.start()
        self._thread.join(patience if hard else None)
        self.abandon()
        if not self._is_delivered and not self.error:
            self.error = "the time was up."
        return self._is_delivered

    def abandon(self) -> None:
        """Send no more than it takes to leave no run RUNNING."""
        if self._abandoned.is_set():
            return
        for event in (self._abandoned, self._closing, self._wake):
            event.set()
        if self._thread.is_alive():
            self._thread.join(STOP_SECONDS)

    def _deliver(self) -> None:
        while not self._abandoned.is_set():
            self._wake.clear()
            is_last = self._closing.is_set()
            try:
                self._send_waiting()
                if is_last and not self._waiting:
                    self._connected().stop_running(self._newest)
                    self._is_delivered = True
                    return
            except Exception as error:
                if not self._may_retry(error):
                    return
                self._abandoned.wait(RETRY_SECONDS)
            else:
                if not self._closing.wait(GATHER_SECONDS):
                    self._wake.wait()
        if self._has_connected:
            with suppress(Exception):  # the next command ends them instead
                self._connected().stop_running(self._newest)
                self._is_delivered = not self._waiting

    def _connected(self) -> Runs:
        if not self._runs:
            runs = Runs(self.store)
            if not self._has_connected:
                runs.stop_running({})  # those of a sweep that was killed
                runs.show(self.varied)
            self._runs, self._has_connected = runs, True
        return self._runs

    def _send_waiting(self) -> None:
        runs = self._connected()
        with self._lock:
            keys = sorted(self._waiting, key=lambda key: key is None)  # the summary refers to the trials' runs
        for key in keys:
            if self._abandoned.is_set():
                return
            item = self._waiting[key]
            if isinstance(item, Trial):
                runs.log(item, self.varied, True)
            else:
                runs.describe(item)
            with self._lock:
                if self._waiting[key] is item:
                    del self._waiting[key]

    def _may_retry(self, error: Exception) -> bool:
        self._runs = None  # a request may have got through although its answer did not
        if not self.error:
            self.progress.say("MLflow cannot be written to at the moment. Training goes on; the runs will follow.")
        self.error = self.store.hide_login(" ".join(str(error).split()))[:300]
        logging.getLogger(__name__).warning(self.error)
        if re.search("error code 40[13]|UNAUTHENTICATED|PERMISSION_DENIED", self.error):
            self.error = "the server refused the login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            return False
        return time.monotonic() <= self._give_up_at

"""One MLflow run for each trial that has ended."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from clusternet_ray.study.record.lock import is_running
from clusternet_ray.study.record.study import SUMMARY
from clusternet_ray.study.record.trial import Trial, varied_settings
from clusternet_ray.study.results.verdict import verdict
from clusternet_ray.study.tracking.contents import run_files, run_metrics, run_tags
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.study.tracking.view import VIEW_TAG, table_view

if TYPE_CHECKING:
    from mlflow.entities import Run

BATCH_METRICS = 800  # a request may hold 1000 things in all
STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class Runs:
    """The study's runs in one store. A run is found by its trial's number, and is whole once it has ended."""

    def __init__(self, store: Store) -> None:
        self.store, self.study = store, store.study
        self.client, self.experiment = store.connect()
        self._runs: dict[int, tuple[str, str]] = {}
        token = None
        while True:
            page = self.client.search_runs([self.experiment], "tags.trial != ''", max_results=1000, page_token=token)
            self._runs |= {int(run.data.tags["trial"]): (run.info.run_id, _mirrored(run)) for run in page}
            if not (token := page.token):
                break

    def run_of(self, trial: Trial) -> str:
        """The id of the trial's run, which is made if need be."""
        if not self.store.server:
            self.refill()
        self.log(trial)
        return self._runs[trial.number][0]

    def refill(self) -> None:
        """Add the runs that a killed sweep, a lost database or tracking elsewhere has left out."""
        if self.store.folder == self.study.folder and is_running(self.study.folder):  # that sweep sends its own
            return
        trials, known = self.study.trials(), len(self._runs)
        varied = varied_settings([trial.values for trial in trials])
        for trial in trials:
            if trial.state != "unfinished":
                self.log(trial, varied)
        if len(self._runs) > known and (self.study.folder / SUMMARY).exists():
            self.describe(self.study.summary())

    def log(self, trial: Trial, varied: Sequence[str] = ()) -> None:
        from mlflow.entities import Metric, Param, RunTag

        client, study, ended = self.client, self.study, int(trial.ended * 1000)
        run, mirrored = self._runs.get(trial.number, ("", ""))
        if mirrored == f"{STATUS[trial.state]} {ended}":
            return
        if not run:
            name = f"trial {trial.number}: {trial.describe(varied or ['model', 'clustering', 'k', 'eps'])}"[:200]
            started = ended - int(1000 * sum(fold["seconds"] for fold in trial.folds))
            run = client.create_run(self.experiment, started, {"trial": str(trial.number)}, name).info.run_id
            self._runs[trial.number] = run, ""
        # With a fixed time, a metric that is sent twice is stored once.
        metrics = [Metric(name, value, ended, step) for name, value, step in run_metrics(study, trial)]
        params = [Param(name, str(value)) for name, value in (trial.values | {"seed": study.seed}).items()]
        tags = [RunTag(name, value) for name, value in run_tags(study, trial).items()]
        # The client's `log_batch` would credit the caller's active model, and its `set_terminated` prints links.
        store = client._tracking_client.store
        for first in range(0, len(metrics), BATCH_METRICS):
            store.log_batch(run, metrics[first : first + BATCH_METRICS], params, tags)
        for name, text in run_files(study, trial).items():
            client.log_text(run, text, name)
        store.update_run_info(run, _status(trial), ended, None)
        self._runs[trial.number] = run, f"{STATUS[trial.state]} {ended}"

    def describe(self, summary: Mapping[str, Any]) -> None:
        advice = "Compare trials by val_auroc. Choosing one by its test score would flatter it."
        self.client.set_experiment_tag(self.experiment, "mlflow.note.content", "\n\n".join([*verdict(summary), advice]))
        varied = varied_settings([trial.values for trial in self.study.trials()])
        self.client.set_experiment_tag(self.experiment, VIEW_TAG, table_view(varied))


def _status(trial: Trial) -> int:
    from mlflow.entities import RunStatus

    return RunStatus.from_string(STATUS[trial.state])


def _mirrored(run: "Run") -> str:
    return f"{run.info.status} {run.info.end_time}"

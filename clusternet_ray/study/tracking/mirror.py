"""One MLflow run and what it is known to hold, so that only what is new is sent."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from clusternet_ray.study.tracking.contents import Scores, Series

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


class Mirror:
    """After an error it no longer knows what has arrived, and must be made again from the store."""

    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.client = client
        self.id: str = run.info.run_id
        self.name: str = run.info.run_name
        self.status: str = run.info.status
        self.started: int = run.info.start_time  # milliseconds, as is the end
        self.ended: int | None = run.info.end_time
        self.tags: dict[str, str] = dict(run.data.tags)
        self.params = set(run.data.params)
        self.latest = {metric.key: (metric.step, metric.value) for metric in run.data.to_proto().metrics}

    def send(self, scores: Scores, series: Series, params: Mapping[str, object], tags: Mapping[str, str]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        points = self._continued(series) + self._changed(scores)
        new_params = {name: str(value) for name, value in params.items() if name not in self.params}
        new_tags = {name: value for name, value in tags.items() if self.tags.get(name) != value}
        if points or new_params or new_tags:
            self.client.log_batch(
                self.id,
                # With a fixed time, a point that arrives twice is stored once.
                [Metric(name, value, self.started, step) for name, step, value in points],
                [Param(*param) for param in new_params.items()],
                [RunTag(*tag) for tag in new_tags.items()],
                synchronous=True,
            )
        self.latest |= {name: (step, value) for name, step, value in points}
        self.params.update(new_params)
        self.tags |= new_tags

    def _changed(self, scores: Scores) -> list[tuple[str, int, float]]:
        """MLflow shows a metric's last step and deletes none, so a score that no longer holds is followed by NaN."""
        points = []
        for name, value in scores.items():
            step, shown = self.latest.get(name, (-1, math.nan))
            if value is None or not math.isfinite(value):
                if not math.isnan(shown):
                    points.append((name, step + 1, math.nan))
            elif value != shown:
                points.append((name, step + 1, value))
        return points

    def _continued(self, series: Series) -> list[tuple[str, int, float]]:
        points = []
        for name, values in series.items():
            last = self.latest[name][0] if name in self.latest else -1
            points += [(name, step, value) for step, value in dict(values).items() if step > last]
        return [point for point in points if math.isfinite(point[2])]

    def tag(self, tags: Mapping[str, str]) -> None:
        self.send({}, {}, {}, tags)

    def rename(self, name: str) -> None:
        if name != self.name:
            self.client.update_run(self.id, name=name)
            self.name = name

    def reopen(self) -> None:
        if self.status != "RUNNING":
            self.client.update_run(self.id, "RUNNING")
            self.status = "RUNNING"

    def end(self, status: str, ended: int) -> None:
        self.client.set_terminated(self.id, status, ended)
        self.status, self.ended = status, ended

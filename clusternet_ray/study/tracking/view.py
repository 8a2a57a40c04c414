"""How the MLflow UI shows the trials."""

import json
from collections.abc import Sequence

from clusternet_ray.stats.scores import METRICS
from clusternet_ray.study.record.trial import SPLITS

VIEW = "trials"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
# `ui` hands these to its server in the environment, which other users cannot read as they can a command line.
TOKEN_VARIABLE, PORT_VARIABLE = "CLUSTERNET_UI_TOKEN", "CLUSTERNET_UI_PORT"


def runs_page(server: str, experiment: str, token: str | None = None) -> str:
    """Left to itself, the UI opens on its view for language models, and its table shows no scores."""
    query = f"?token={token}" if token else ""
    return f"{server}/{query}#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


def table_view(settings: Sequence[str]) -> str:
    """The UI's saved view: the scores and these settings, best by validation first."""
    columns = [f"metrics.`{split}_{metric}`" for split in SPLITS for metric in METRICS]
    columns += [f"params.`{name}`" for name in settings]
    return json.dumps({"selectedColumns": columns, "orderByKey": columns[0], "orderByAsc": False})

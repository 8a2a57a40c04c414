"""The table of trials in MLflow's UI: its columns, its order and the links to it.

Left to itself, the UI opens on its view for language models, and its table shows no scores.
"""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from mlflow.entities import Experiment

VIEW = "trials"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
SCORES = ("val_auroc", "val_balanced_accuracy", "test_auroc", "test_balanced_accuracy", "so_far/val_auroc")
ORDER = f"metrics.`{SCORES[0]}`"

# The UI drops a shared view as soon as the user leaves the table, but it returns to the one in the browser's storage.
# All studies are served at one address and share that storage, so another study's view is replaced.
_REMEMBER = """<script>
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
for (const [id, name, view] of %s) {
  if (localStorage.getItem(`clusternet-view-${id}`) !== name + view) {
    localStorage.setItem(`clusternet-view-${id}`, name + view);
    localStorage.setItem(`MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`, view);
  }
}
</script>"""


def table_view(settings: Sequence[str]) -> str:
    """The UI's saved view: the scores, these settings and the progress, best by validation first."""
    columns = [f"metrics.`{name}`" for name in SCORES]
    columns += [f"params.`{name}`" for name in settings]
    columns += ["tags.`state`", "tags.`folds`"]
    return json.dumps({"selectedColumns": columns, "orderByKey": ORDER, "orderByAsc": False})


def remembering_script(experiments: Iterable[Experiment]) -> str:
    """Makes each experiment's view the user's own. Changes that they make to it later are kept."""
    views = [[own.experiment_id, own.name, own.tags[VIEW_TAG]] for own in experiments if VIEW_TAG in own.tags]
    return _REMEMBER % json.dumps(views).replace("<", "\\u003c")  # a colleague's text must not end the script


def own_table(server: str, experiment: str, token: str) -> str:
    """The link for our server, whose front page has the `remembering_script`."""
    order = f"orderByKey={quote(ORDER)}&orderByAsc=false"
    return f"{server}/?token={token}#/experiments/{experiment}/runs?workflowType=machine_learning&{order}"


def shared_table(server: str, experiment: str) -> str:
    """The link for a tracking server's own UI."""
    return f"{server}/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"

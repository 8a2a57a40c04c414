"""MLflow's UI without its assistant, for which `mlflow server` has no switch.

The assistant would hand runs and files to a language model's provider, and run commands for anyone on this machine.
"""

from pathlib import Path

from mlflow.server import app as pages
from mlflow.server.assistant.api import assistant_router
from mlflow.server.fastapi_app import create_fastapi_app

PANEL_WAS_SHOWN = '<script>localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true")</script>'


def _front_page() -> str:
    page = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
    return page.replace("</head>", f"{PANEL_WAS_SHOWN}</head>")


assistant_router.routes.clear()
pages.view_functions["serve"] = _front_page
app = create_fastapi_app()

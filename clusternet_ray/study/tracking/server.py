"""MLflow's UI behind a token and without its assistant, for neither of which `mlflow server` has a switch.

The assistant would hand runs and files to a language model's provider, and run commands on this machine.
"""

import os
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

from mlflow.server import app as pages
from mlflow.server.assistant.api import assistant_router
from mlflow.server.fastapi_app import create_fastapi_app
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from clusternet_ray.study.tracking.stores import PORT_VARIABLE, TOKEN_VARIABLE

PANEL_WAS_SHOWN = '<script>localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true")</script>'
TOKEN = os.environ[TOKEN_VARIABLE]
COOKIE = f"clusternet-{os.environ[PORT_VARIABLE]}"  # browsers share a host's cookies among its ports
# Notes and artifacts in a colleague's study could otherwise make the browser fetch from other servers.
OWN_CONTENT_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def _front_page() -> str:
    page = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
    return page.replace("</head>", f"{PANEL_WAS_SHOWN}</head>")


def _is_token(offered: str) -> bool:
    return secrets.compare_digest(offered.encode(), TOKEN.encode())


async def _require_token(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    in_link = _is_token(request.query_params.get("token", ""))
    in_header = _is_token(request.headers.get("authorization", "").partition(" ")[2])
    if not (in_link or in_header or _is_token(request.cookies.get(COOKIE, ""))):
        return PlainTextResponse("Open the whole link that `clusternet ui` printed, with its token.", 403)
    response = await answer(request)
    response.headers.update({"Content-Security-Policy": OWN_CONTENT_ONLY, "Referrer-Policy": "same-origin"})
    if in_link:
        response.set_cookie(COOKIE, TOKEN, httponly=True, samesite="strict")
    return response


assistant_router.routes.clear()
pages.view_functions["serve"] = _front_page
app = create_fastapi_app()
app.middleware("http")(_require_token)  # added last, so it sees every request first

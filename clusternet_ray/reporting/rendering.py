"""Pages that hold all they need, load nothing, and run no script but our own."""

import hashlib
import re
from base64 import b64encode
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from clusternet_ray.study.results.verdict import interval
from clusternet_ray.version import __version__

# From the root to the last separator. Folder names may hold single spaces.
_FOLDERS = re.compile(r"""(?<![^\s'"(\[=])(?:[A-Za-z]:|~|file:)?[/\\]+(?:[^\s/\\'"]+(?: [^\s/\\'"]+)*[/\\]+)+""")


def templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(template: str, **values: Any) -> bytes:
    environment = templates()
    environment.filters |= {"interval": interval, "number": _number, "without_folders": without_folders}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    style, script = ((files(__package__) / "templates" / name).read_text("utf-8") for name in ("page.css", "maps.js"))
    policy = (
        f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    page = environment.get_template(template).render(
        style=style, script=script, policy=policy, version=__version__, **values
    )
    return page.encode(errors="backslashreplace")


def without_folders(message: str) -> str:
    """Absolute paths give away user and project names."""
    return _FOLDERS.sub("…/", message)


def _number(value: float | None, style: str = ".3f") -> str:
    return "–" if value is None else format(value, style)


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

"""HTML pages that hold all their figures, load nothing, and run no script but our own."""

import hashlib
import re
from base64 import b64encode
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from matplotlib.figure import Figure

from clusternet_ray.graphs import CLUSTERINGS
from clusternet_ray.maps import TITLES
from clusternet_ray.plotting import figure_bytes
from clusternet_ray.stats.intervals import interval
from clusternet_ray.storage import write_bytes
from clusternet_ray.version import __version__

MEDIA_TYPES = {".svg": "image/svg+xml", ".png": "image/png"}
# What an earlier run wrote and this one may not. Other files in the folder are the user's.
VARYING_FILES = (
    *(f"umap-{name}.{suffix}" for name in TITLES for suffix in ("csv", "svg", "png")),
    *(f"{clustering}.svg" for clustering in CLUSTERINGS),
    *("example-[0-9][0-9].png", "settings.svg", "importance.svg", "importance.csv", "groups.csv"),
    *("roc.svg", "calibration.svg"),
    *("finding-[0-9][0-9].svg", "overview-[0-9][0-9].svg", "evidence-[0-9][0-9].png", "neighbourhoods.png"),
)

# From the root to the last separator. Folder names may hold single spaces.
_FOLDERS = re.compile(r"""(?<![^\s'"(\[=])(?:[A-Za-z]:|~|file:)?[/\\]+(?:[^\s/\\'"]+(?: [^\s/\\'"]+)*[/\\]+)+""")


class Gallery:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.images: dict[str, str] = {}  # data URLs by file name
        for pattern in VARYING_FILES:
            for stale in folder.glob(pattern):
                stale.unlink()

    def add(self, name: str, figure: Figure) -> None:
        path = self.folder / name
        content = figure_bytes(figure, path.suffix[1:])
        write_bytes(path, content)
        self.images[name] = f"data:{MEDIA_TYPES[path.suffix]};base64,{b64encode(content).decode()}"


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

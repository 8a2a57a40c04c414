"""Figures, saved as files and kept for embedding in a page."""

from base64 import b64encode
from pathlib import Path

from matplotlib.figure import Figure

from clusternet_ray.maps.feature_sets import TITLES
from clusternet_ray.plotting.saving import figure_bytes
from clusternet_ray.storage import write_bytes

MEDIA_TYPES = {".svg": "image/svg+xml", ".png": "image/png"}
# What an earlier run wrote and this one may not. Other files in the folder are the user's.
VARYING_FILES = (
    *(f"umap-{name}.{suffix}" for name in TITLES for suffix in ("csv", "svg", "png")),
    *("example-[0-9][0-9].png", "settings.svg", "dbscan.svg", "importance.svg", "importance.csv", "groups.csv"),
)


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

"""Finds the files that DATA stands for, with their names and labels, without reading localizations."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clusternet_ray.phrases import listed
from clusternet_ray.readers.failures import describe_failure
from clusternet_ray.readers.formats import family_of, reader
from clusternet_ray.readers.sources.source import Source

_MANIFESTS = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
_OUTPUT_MARKERS = {".clusternet-study", ".clusternet-model", ".clusternet-explanation", ".clusternet-maps"}
_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test"}
_OUTPUT_TABLE = re.compile(r"sample\W.*\bpredicted\b")
# Anything else is tried, so that an unreadable sample is reported rather than passed over.
_NOT_DATA = re.compile(
    r"(\.|~\$|__MACOSX$).*|(readme|licen[cs]e)([-_ .].*)?|notes?(\.txt)?|thumbs\.db|.*([-_]protocol|_drift)\.txt|.*~"
    r"|.*\.(ya?ml|json|xml|toml|ini|cfg|log|md|rst|html?|pdf|docx?|pptx?|rtf|py|ipynb|m|r|sh|ijm|lnk|bak"
    r"|png|jpe?g|gif|bmp|svg|tiff?|raw|nd2|czi|avi|mp4|roi)",
    re.IGNORECASE,
)


class _Glance(NamedTuple):
    """What a file says about itself before its rows are read."""

    label: str | None = None
    is_manifest: bool = False
    is_output: bool = False


def find_sources(data: Path) -> tuple[list[Source], list[str]]:
    """The sources of a file, folder or manifest, sorted by name, and every problem found on the way."""
    data = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100, since a link keeps its own name and folder
    try:
        if data.is_dir():
            sources, problems = _from_folder(data)
        elif not data.exists():
            return [], [f"{data} does not exist. Give a localization file, a folder of them, or a manifest."]
        elif (glance := _glance(data)).is_manifest:
            sources, problems = _from_manifest(data)
        else:
            sources, problems = [Source(data, "", glance.label)], []
    except Exception as error:
        return [], [describe_failure(data, error)]
    return _named(sources), problems


def _glance(path: Path) -> _Glance:
    with suppress(Exception):  # reading the file will report it
        family = family_of(path)
        if family == "text":
            from clusternet_ray.readers.sources.manifest import manifest_header, open_text

            with open_text(path) as text:
                is_output = bool(_OUTPUT_TABLE.match(text.head[0]))
                return _Glance(is_manifest=not is_output and bool(manifest_header(text)), is_output=is_output)
        module = reader(family)
        return _Glance(module.label(path) if hasattr(module, "label") else None)
    return _Glance()


def _from_manifest(path: Path) -> tuple[list[Source], list[str]]:
    from clusternet_ray.readers.sources.manifest import read_manifest

    try:
        sources, problems = read_manifest(path)
    except Exception as error:
        return [], [describe_failure(path, error)]
    if all(source.label is None for source in sources):
        sources = [source._replace(label=_glance(source.path).label) for source in sources]
    return sources, problems


def _from_folder(folder: Path) -> tuple[list[Source], list[str]]:
    files = dict(_walk(folder, None, set()))
    manifests = [path for path, top in files.items() if top is None and path.name.lower() in _MANIFESTS]
    if len(manifests) == 1:
        sources, problems = _from_manifest(manifests[0])
        unlisted = files.keys() - {source.path for source in sources} - {*manifests}
        glances = {path: _glance(path) for path in sorted(unlisted)} if not problems else {}
        if missed := [str(p.relative_to(folder)) for p, g in glances.items() if not (g.is_manifest or g.is_output)]:
            problems.append(
                f"{manifests[0]} does not list {listed(missed, 5)}. "
                "Add them, or give the manifest itself as DATA to leave them out."
            )
        return sources, problems

    glances = {path: _glance(path) for path in files}
    problems = [
        f"{path} is a manifest, as it lists files. Give it as DATA instead of the folder, or move it away."
        for path, glance in glances.items()
        if glance.is_manifest
    ]
    glances = {path: glance for path, glance in glances.items() if not (glance.is_manifest or glance.is_output)}
    if not glances and not problems:
        problems.append(f"{folder} holds no localization files. docs/data.md lists the formats.")
    labels, conflicts = _labels([(path, files[path], glance.label) for path, glance in glances.items()])
    sources = [
        Source(path, "", label, folder=files[path] and _group_folder(path, folder, label))
        for path, label in zip(glances, labels, strict=True)
    ]
    return sources, problems + conflicts


def _group_folder(path: Path, data: Path, label: str | None) -> str | None:
    names = (unicodedata.normalize("NFC", name) for name in path.parts[len(data.parts) : -1])
    return next((name for name in names if name != label and name.lower() not in _SPLIT_FOLDERS), None)


def _walk(folder: Path, top: str | None, ancestors: set[Path]) -> Iterator[tuple[Path, str | None]]:
    """Each possible data file, with the subfolder of DATA that it lies in."""
    if (real := folder.resolve()) in ancestors:
        return
    with os.scandir(folder) as scan:
        entries = {entry.name: entry for entry in scan}
    if _OUTPUT_MARKERS & entries.keys():
        return
    for name in sorted(entries):
        if not entries[name].is_dir():
            if not _NOT_DATA.fullmatch(name):
                yield folder / name, top
        elif not name.startswith((".", "__MACOSX")):
            yield from _walk(folder / name, top or unicodedata.normalize("NFC", name), ancestors | {real})


def _labels(files: Sequence[tuple[Path, str | None, str | None]]) -> tuple[list[str | None], list[str]]:
    """Labels from (path, subfolder, the file's own label).

    Subfolders name the classes unless they cut across the files' own labels, as train/ and test/ do.
    """
    folders_of = defaultdict(set)
    for _, folder, own in files:
        if own is not None:
            folders_of[own].add(folder)
    conflicts = [
        f"{path} is labelled {own!r} but lies in the folder of class {folder!r}. Move it, or use a manifest."
        for path, folder, own in files
        if own is not None and folder in folders_of and folder != own
    ]
    by_folder = len({folder for _, folder, _ in files}) > 1 and all(len(found) == 1 for found in folders_of.values())
    return [(folder or own) if by_folder else (own or folder) for _, folder, own in files], conflicts


def _named(sources: Sequence[Source]) -> list[Source]:
    """By stem where that is unique, else by path from the folder that they share, with the extension if need be."""
    names = [source.path.stem for source in sources]
    for keep_extension in (False, True):
        uses = Counter(names)
        if len(uses) < len(names):
            root = os.path.commonpath([source.path.parent for source in sources])
            for place, source in enumerate(sources):
                if uses[names[place]] > 1:
                    path = source.path.relative_to(root)
                    names[place] = (path if keep_extension else path.with_suffix("")).as_posix()
    named = (source._replace(name=name) for source, name in zip(sources, names, strict=True))
    return sorted(named, key=lambda source: source.name)

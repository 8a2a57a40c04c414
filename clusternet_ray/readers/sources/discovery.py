"""Finds the files that DATA stands for, with their names and labels, without reading localizations."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clusternet_ray.phrases import listed
from clusternet_ray.readers.failures import describe_failure
from clusternet_ray.readers.formats import family_of, reader
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.sources.folders import meaningful_folders
from clusternet_ray.readers.sources.side_files import reason_by_content, reason_by_name
from clusternet_ray.readers.sources.source import Source

_MANIFESTS = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
_OUR_MARK = ".clusternet-"
_MARKS_OF_DATA = {".clusternet-simulation", ".clusternet-written"}
_OUTPUT_TABLE = re.compile(r"sample\W.*\bpredicted\b")
POOLED_SPLITS = (
    "Folders like train and test name no classes, and their files are pooled. "
    "To hold files back for a final test, mark them 'reserved' in a manifest"
)


class Survey(NamedTuple):
    sources: list[Source]
    problems: list[str]
    notes: list[str]
    passed_over: list[tuple[str, str]]  # files that are not samples, relative to DATA, and why


class _Glance(NamedTuple):
    """What a file says about itself before its rows are read."""

    label: str | None = None
    is_manifest: bool = False
    is_output: bool = False


def find_sources(data: Path) -> tuple[list[Source], list[str]]:
    """The sources of a file, folder or manifest, and every problem found on the way."""
    found = survey(data, ReadOptions())
    return found.sources, found.problems


def survey(data: Path, options: ReadOptions) -> Survey:
    data = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100, since a link keeps its own name and folder
    try:
        if data.is_dir():
            found = _from_folder(data, options)
        elif not data.exists():
            problem = f"{data} does not exist. Give a localization file, a folder of them, or a manifest."
            return Survey([], [problem], [], [])
        elif (glance := _glance(data)).is_manifest:
            found = Survey(*_from_manifest(data), [], [])
        else:
            found = Survey([Source(data, "", glance.label)], [], [], [])
    except Exception as error:
        return Survey([], [describe_failure(data, error)], [], [])
    return found._replace(sources=_named(found.sources))


def _glance(path: Path) -> _Glance:
    with suppress(Exception):  # reading the file will report it
        family = family_of(path)
        if family == "text":
            from clusternet_ray.readers.sources.manifest import manifest_header, open_text
            from clusternet_ray.readers.tables.selection import has_coordinates

            with open_text(path) as text:
                is_output = bool(_OUTPUT_TABLE.match(text.head[0]))
                if is_output and text.find_header(lambda names: has_coordinates(names, ReadOptions())):
                    return _Glance()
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


def _from_folder(folder: Path, options: ReadOptions) -> Survey:
    reasons = dict(_walk(folder, set()))
    manifests = [path for path in reasons if path.name.lower() in _MANIFESTS and path.parent == folder]
    sources, problems = _from_manifest(manifests[0]) if len(manifests) == 1 else ([], [])
    for path in [source.path for source in sources] + (manifests if len(manifests) == 1 else []):
        reasons.pop(path, None)

    glances, other_manifests = {}, []
    for path in reasons:
        reasons[path] = reasons[path] or reason_by_content(path, options)
        if reasons[path]:
            continue
        glance = _glance(path)
        if glance.is_output:
            reasons[path] = "is a table of clusternet's results"
        elif glance.is_manifest:
            reasons[path] = "is a manifest that is not in use"
            other_manifests.append(path)
        else:
            glances[path] = glance
    passed_over = [(path.relative_to(folder).as_posix(), reason) for path, reason in reasons.items() if reason]

    if len(manifests) == 1:
        if glances and not problems:
            problems.append(
                f"{manifests[0]} does not list {listed([str(path.relative_to(folder)) for path in glances], 5)}. "
                "Add them, or give the manifest itself as DATA to leave them out."
            )
        return Survey(sources, problems, [], passed_over)

    problems = [
        f"{path} is a manifest, as it lists files. Give it as DATA instead of the folder, or move it away."
        for path in other_manifests
    ]
    if not glances and not problems:
        problems.append(f"{folder} holds no localization files. docs/data.md lists the formats.")
    places = {path: path.parts[len(folder.parts) : -1] for path in glances}
    folders, has_splits = meaningful_folders(set(places.values()))
    labels, conflicts = _labels([(p, next(iter(folders[places[p]]), None), g.label) for p, g in glances.items()])
    sources = [
        Source(path, "", label, folder=next((name for name in folders[places[path]] if name != label), None))
        for path, label in zip(glances, labels, strict=True)
    ]
    return Survey(sources, problems + conflicts, [POOLED_SPLITS] if has_splits else [], passed_over)


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[tuple[Path, str | None]]:
    """Each file or closed folder, and the reason if its name or place shows that it holds no sample."""
    if (real := folder.resolve()) in ancestors:
        yield folder, "is a link to a folder above it"
        return
    with os.scandir(folder) as scan:
        entries = {entry.name: entry for entry in scan}
    if any(name.startswith(_OUR_MARK) and name not in _MARKS_OF_DATA for name in entries):
        yield folder, "is a folder of clusternet's results"
        return
    for name in sorted(entries.keys() - _MARKS_OF_DATA):
        if not entries[name].is_dir():
            yield folder / name, reason_by_name(name)
        elif name.startswith((".", "__MACOSX")):
            yield folder / name, "is a hidden folder"
        else:
            yield from _walk(folder / name, ancestors | {real})


def _labels(files: Sequence[tuple[Path, str | None, str | None]]) -> tuple[list[str | None], list[str]]:
    """Labels from (path, subfolder, the file's own label).

    Subfolders name the classes unless they cut across the files' own labels, as days of imaging do.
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
    if any(source.name for source in sources):  # `write_samples` has recorded their names, and their order counts
        return [source._replace(name=source.name or source.path.stem) for source in sources]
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

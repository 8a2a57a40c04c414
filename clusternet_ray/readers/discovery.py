"""Which files DATA stands for, with their names, labels and groups, found without reading localizations.

The readers of text and manifests are slow to import, and a folder of other files needs neither.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed
from clusternet_ray.readers.columns import columns_for, dialect_of, has_coordinates, parse_header, select
from clusternet_ray.readers.companions import find_outlines, holds_outlines, join_colours
from clusternet_ray.readers.folders import meaningful_folders
from clusternet_ray.readers.foreign import foreign_format
from clusternet_ray.readers.formats import PROSE_NAME, READERS, format_of, reason_by_name, stem_of
from clusternet_ray.readers.groups import naming_doubt
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import describe_failure
from clusternet_ray.samples import Source
from clusternet_ray.storage import is_there

_MANIFESTS = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
_OUR_MARK = ".clusternet-"
_MARKS_OF_DATA = {".clusternet-simulation", ".clusternet-written"}
_OUTPUT_TABLE = re.compile(r"(sample|group)\W.*\bpredicted\b")

if TYPE_CHECKING:
    from clusternet_ray.readers.text import Header, Text

# Samples have such names too, so this and `PROSE_NAME` only call for a look at the content.
_DRIFT_NAME = re.compile(r"drift", re.IGNORECASE)
_SHIFT_COLUMN = re.compile(r"(drift|shift|d|delta)[xyz]|[xyz](drift|shift)")
_LONGEST_DRIFT_STEP = 0.35  # of the whole path's extent; successive localizations jump across the sample
_DRIFT_TABLE = "is a table of drift"
_NO_TABLE = "holds no table of localizations"


def reason_by_content(path: Path, options: ReadOptions) -> str | None:
    """Why a file that is named like a README or a drift table is one indeed."""
    is_prose, is_drift = PROSE_NAME.fullmatch(path.name), _DRIFT_NAME.search(path.name)
    if not (is_prose or is_drift):
        return None
    from clusternet_ray.readers.text import open_text

    try:
        if format_of(path) != "text":
            return None
        with open_text(path) as text:
            header = text.find_header(lambda names: has_coordinates(names, options))
            if is_prose:
                return None if _ends_as_table(text, header) else _NO_TABLE
            return _DRIFT_TABLE if _is_drift_table(text, header, options) else None
    except InputError:  # empty, or not text
        return _NO_TABLE if is_prose else None
    except Exception:  # reading the file will report it
        return None


def _ends_as_table(text: Text, header: Header | None) -> bool:
    """A README can quote a few rows of a table, but goes on in words."""
    from clusternet_ray.readers.text import NUMBER, is_row, split_cells

    if header is None and text.first_numbers() is None:
        return False
    header = header or text.likely_header()
    rows = [split_cells(line, header.separator) for line in filter(is_row, text.head[header.first_row :])]
    numeric = sum(sum(bool(NUMBER.fullmatch(cell)) for cell in row) >= 2 for row in rows)
    return numeric > 0.8 * len(rows) and (numeric > header.first_row - 1)


def _is_drift_table(text: Text, header: Header | None, options: ReadOptions) -> bool:
    """A path that changes gradually, and either has a row for every so many frames or passes through zero."""
    from clusternet_ray.readers.text import text_table

    if header is None:  # whatever the columns are called, localizations would jump about in two of them
        if not _ends_as_table(text, None):
            return True
        header = text.likely_header()
        named = [name for name in header.names if name]
        columns = text_table(text, header).load(named, [])[0].values()
        return _lists_shifts(header.names) or sum(not _is_gradual(values) for values in columns) < 2
    names, dialect = header.names, dialect_of(header.names)
    axes = select(names, dialect, ReadOptions(x=options.x, y=options.y)).axes
    frame = columns_for("frame", names, dialect)
    if len(names) > len(axes + frame) and not _shift_columns(names):
        return False
    numbers, _ = text_table(text, header).load([*axes[:2], *frame], [])
    path = np.column_stack([numbers[axis] for axis in axes[:2]])
    if len(path) < 2:
        return False
    is_gradual = all(map(_is_gradual, path.T))
    if frame:
        steps = np.diff(numbers[frame[0]])
        is_regular = steps.min() > 0 and np.mean(steps == np.median(steps)) >= 0.8
        if is_regular and (is_gradual or not path[0].any()):
            return True
    longest = np.hypot(*np.diff(path, axis=0).T).max() / (np.hypot(*np.ptp(path, axis=0)) or 1)
    passes_zero = (np.abs(path).min(axis=0) <= 0.1 * np.ptp(path, axis=0)).all()
    return bool(is_gradual and passes_zero and longest <= _LONGEST_DRIFT_STEP)


def _is_gradual(values: np.ndarray) -> bool:
    """Independent values step by 1.4 times their spread."""
    values = values[np.isfinite(values)]
    return len(values) < 2 or bool(np.mean(np.diff(values) ** 2) <= values.var())


def _lists_shifts(names: tuple[str, ...]) -> bool:
    return _shift_columns(names) >= max(2, len(names) - 1)  # besides the frame or time


def _shift_columns(names: tuple[str, ...]) -> int:
    return sum(bool(_SHIFT_COLUMN.fullmatch(parse_header(name)[0])) for name in names)


class _Glance(NamedTuple):
    """What a file says about itself before its rows are read."""

    label: str | None = None
    is_manifest: bool = False
    is_output: bool = False
    lists_shifts: bool = False
    holds_outlines: bool = False


def find_sources(data: Path, options: ReadOptions) -> tuple[list[Source], list[str], list[str], list[tuple[str, str]]]:
    """The sources of a file, folder or manifest, the problems, the notes, and each file passed over with the reason."""
    data = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100, since a link keeps its own name and folder
    try:
        if data.is_dir():
            sources, problems, notes, passed_over = _from_folder(data, options)
        else:
            (sources, problems), notes, passed_over = _from_file(data), [], []
        sources, of_outlines = find_outlines(join_colours(sources, options), options, data.is_dir())
    except Exception as error:
        return [], [describe_failure(data, error)], [], []
    in_use = {source.outlines for source in sources if source.outlines}
    passed_over = [(name, reason) for name, reason in passed_over if not in_use or data / name not in in_use]
    return _named(sources), problems + of_outlines, notes, passed_over


def _from_file(path: Path) -> tuple[list[Source], list[str]]:
    if not is_there(path):
        return [], [f"{path} does not exist. Give a localization file, a folder of them, or a manifest."]
    glance = _glance(path)
    if glance.is_manifest:
        return _from_manifest(path)
    return [Source(path, "", glance.label)], []


def _glance(path: Path) -> _Glance:
    with suppress(Exception):  # reading the file will report it
        family = format_of(path)
        if family in ("text", "archive") and holds_outlines(path):
            return _Glance(holds_outlines=True)
        if family == "text":
            from clusternet_ray.readers.manifest import manifest_header, open_text

            with open_text(path) as text:
                is_output = bool(_OUTPUT_TABLE.match(text.head[0]))
                if is_output and text.find_header(lambda names: has_coordinates(names, ReadOptions())):
                    return _Glance()
                if _lists_shifts(text.likely_header().names):
                    return _Glance(lists_shifts=True)
                return _Glance(is_manifest=not is_output and bool(manifest_header(text)), is_output=is_output)
        return _Glance(READERS[family].label(path))
    return _Glance()


def _from_manifest(path: Path) -> tuple[list[Source], list[str]]:
    from clusternet_ray.readers.manifest import read_manifest

    try:
        sources, problems = read_manifest(path)
    except Exception as error:
        return [], [describe_failure(path, error)]
    if all(source.label is None for source in sources):
        sources = [source._replace(label=_glance(source.path).label) for source in sources]
    return sources, problems


def _from_folder(
    folder: Path, options: ReadOptions
) -> tuple[list[Source], list[str], list[str], list[tuple[str, str]]]:
    reasons = dict(_walk(folder, set()))
    manifests = [path for path in reasons if path.name.lower() in _MANIFESTS and path.parent == folder]
    sources: list[Source] = []
    problems: list[str] = []
    if len(manifests) == 1:
        sources, problems = _from_manifest(manifests[0])
        for path in [*manifests, *(path for source in sources for path in source.files)]:
            reasons.pop(path, None)

    glances, other_manifests = {}, []
    for path in reasons:
        reasons[path] = reasons[path] or reason_by_content(path, options)
        if reasons[path]:
            continue
        glance = _glance(path)
        if glance.is_output:
            reasons[path] = "is a table of clusternet's results"
        elif glance.holds_outlines:
            reasons[path] = "holds outlines that are not in use"
        elif glance.lists_shifts and not options.x:
            reasons[path] = _DRIFT_TABLE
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
        return sources, problems, [], passed_over

    problems = [
        f"{path} is a manifest, as it lists files. Give it as DATA instead of the folder, or move it away."
        for path in other_manifests
    ]
    if not glances and not problems:
        foreign = (f"{path.name} {foreign_format(path)}" for path in reasons if foreign_format(path))
        problems.append(f"{folder} holds no localization files. {next(foreign, 'docs/data.md lists the formats.')}")
    places = {path: path.parts[len(folder.parts) : -1] for path in glances}
    folders, notes, doubt = meaningful_folders(set(places.values()))
    files = []
    for path, glance in glances.items():
        subfolders = folders[places[path]]
        files.append((path, subfolders[0] if subfolders and not doubt else None, glance.label))
    labels, conflicts = _labels(files)
    for path, label in zip(glances, labels, strict=True):
        others = [name for name in folders[places[path]] if name != label]
        sources.append(Source(path, "", label, folder=others[0] if others else None, doubt=None if label else doubt))
    return sources, problems + conflicts, notes, passed_over


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[tuple[Path, str | None]]:
    """Each file or closed folder, and the reason if its name or place shows that it holds no sample."""
    real = folder.resolve()
    if real in ancestors:
        yield folder, "is a link to a folder above it"
        return
    with os.scandir(folder) as scan:
        entries = {entry.name: entry for entry in scan}
    if any(name.startswith(_OUR_MARK) and name not in _MARKS_OF_DATA for name in entries):
        yield folder, "is a folder of clusternet's results"
        return
    for name in sorted(entries.keys() - _MARKS_OF_DATA):
        if not entries[name].is_dir():
            yield folder / name, reason_by_name(folder / name)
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
    if by_folder:
        return [folder or own for _, folder, own in files], conflicts
    return [own or folder for _, folder, own in files], conflicts


def _named(sources: Sequence[Source]) -> list[Source]:
    """By stem where that is unique, else by path from the folder that they share, with the extension if need be."""
    names = [source.stem or stem_of(source.path) for source in sources]
    if not any(source.group or source.folder or source.doubt for source in sources):
        doubt = naming_doubt(names, [source.label for source in sources])
        sources = [source._replace(doubt=doubt) for source in sources]
    if any(source.name for source in sources):  # `write_samples` has recorded their names, and their order counts
        return [source._replace(name=source.name or name) for source, name in zip(sources, names, strict=True)]
    for keep_extension in (False, True):
        uses = Counter(names)
        if len(uses) < len(names):
            root = os.path.commonpath([source.path.parent for source in sources])
            for place, source in enumerate(sources):
                if uses[names[place]] > 1:
                    path = source.path.relative_to(root)
                    names[place] = (path if keep_extension else path.parent / names[place]).as_posix()
    named = (source._replace(name=name) for source, name in zip(sources, names, strict=True))
    return sorted(named, key=lambda source: source.name)

"""Which files DATA stands for, with their names, labels and groups, found without reading localizations.

The readers of text and manifests are slow to import, and a folder of other files needs neither.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed
from clusternet_ray.readers.columns import columns_for, dialect_of, has_coordinates, select
from clusternet_ray.readers.formats import READERS, format_of, is_for_plugin
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import describe_failure
from clusternet_ray.samples import Source

Place = tuple[str, ...]  # the folders between DATA and a file

_TRAINING = "train|training|trainval|learn|learning"
_OTHER_SPLITS = "val|valid|validation|validate|dev|test|testing|eval|evaluation|hold ?out|held ?out|reserved"
_ENDING = "(?: ?(?:sets?|data|dataset|split|files|samples|cells))?"
_TRAINING_FOLDER = re.compile(rf"(?:\d+ ?)?(?:{_TRAINING}){_ENDING}(?: ?\d+)?")
_SPLIT_FOLDER = re.compile(rf"(?:\d+ ?)?(?:{_TRAINING}|{_OTHER_SPLITS}){_ENDING}|(?:cv ?)?(?:fold|split|cv) ?\d+")

_MANIFESTS = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
_OUR_MARK = ".clusternet-"
_MARKS_OF_DATA = {".clusternet-simulation", ".clusternet-written"}
_OUTPUT_TABLE = re.compile(r"sample\W.*\bpredicted\b")
POOLED_SPLITS = (
    "Folders like train and test name no classes, and their files are pooled. "
    "To hold files back for a final test, mark them 'reserved' in a manifest"
)


def meaningful_folders(places: Collection[Place]) -> tuple[dict[Place, Place], bool]:
    """Each place without its split and wrapper folders, and whether there were split folders."""
    below: dict[Place, set[str]] = defaultdict(set)
    for place in places:
        for depth, name in enumerate(place):
            below[place[:depth]].add(name)
    splits = {parent: _splits_in(parent, below) for parent in below}
    kept = {place: [name for depth, name in enumerate(place) if name not in splits[place[:depth]]] for place in places}

    # A folder that all files share, with further folders in it, tells none of them apart.
    for depth in (0, 1):
        while kept and all(len(names) > depth + 1 for names in kept.values()):
            if len({names[depth] for names in kept.values()}) > 1:
                break
            for names in kept.values():
                del names[depth]
    folders = {}
    for place, names in kept.items():
        names[1:] = [name for name in names[1:] if not _is(_SPLIT_FOLDER, name)]
        folders[place] = tuple(unicodedata.normalize("NFC", name) for name in names)
    return folders, any(splits.values())


def _splits_in(parent: Place, below: Mapping[Place, set[str]]) -> set[str]:
    """The neighbours decide, since `test` beside `control` is a class."""
    names = below[parent]
    named = {name for name in names if _is(_SPLIT_FOLDER, name)}
    training = {name for name in names if _is(_TRAINING_FOLDER, name)}
    classes = {inner for name in training for inner in below.get((*parent, name), ())}
    # Whatever its name, a folder with the training folder's classes in it is another split.
    alike = {name for name in names if classes & below.get((*parent, name), set())}
    splits = named | alike
    return splits if len(splits) > 1 or splits == names else set()


def _is(kind: re.Pattern[str], name: str) -> bool:
    return bool(kind.fullmatch(re.sub(r"[\W_]+", " ", name).strip().casefold()))


if TYPE_CHECKING:
    from clusternet_ray.readers.text import Header, Text

_BY_NAME = {
    re.compile(pattern, re.IGNORECASE): reason
    for pattern, reason in {
        r"(\.|~\$).*|thumbs\.db|.*\.lnk": "is a hidden or system file",
        r".*(~|\.bak)": "is a backup, by its name",
        r".*\.(ya?ml|json|xml|toml|ini|cfg|log|roi)": "is a side file, by its extension",
        r".*\.(md|rst|html?|pdf|docx?|pptx?|rtf|py|ipynb|m|r|sh|ijm)": "is a document or script, by its extension",
        r".*\.(png|jpe?g|gif|bmp|svg|tiff?|raw|nd2|czi|avi|mp4)": "is an image or movie, by its extension",
    }.items()
}
# Samples have such names too, so these only call for a look at the content.
_PROSE_NAME = re.compile(r"(readme|licen[cs]e|notes?)([-_ .].*)?|.*[-_]protocol\.txt", re.IGNORECASE)
_DRIFT_NAME = re.compile(r"drift", re.IGNORECASE)
_DRIFT_COLUMN = re.compile(r".*(drift|shift).*|\W*d[xy]\b.*", re.IGNORECASE)
_DRIFT_COLUMNS = 4  # frame, x, y and z
_LONGEST_DRIFT_STEP = 0.35  # of the whole path's extent; successive localizations jump across the sample
_NO_TABLE = "holds no table of localizations"


def reason_by_name(path: Path) -> str | None:
    reason = next((reason for pattern, reason in _BY_NAME.items() if pattern.fullmatch(path.name)), None)
    if reason and reason.endswith("by its extension") and is_for_plugin(path):
        return None
    return reason


def reason_by_content(path: Path, options: ReadOptions) -> str | None:
    """Why a file that is named like a README or a drift table is one indeed."""
    is_prose, is_drift = _PROSE_NAME.fullmatch(path.name), _DRIFT_NAME.search(path.name)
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
            return "is a table of drift" if _is_drift_table(text, header, options) else None
    except InputError:  # empty, or not text
        return _NO_TABLE if is_prose else None
    except Exception:  # reading the file will report it
        return None


def _ends_as_table(text: "Text", header: "Header | None") -> bool:
    """A README can quote a few rows of a table, but goes on in words."""
    from clusternet_ray.readers.text import NUMBER, is_row, split_cells

    if header is None and text.first_numbers() is None:
        return False
    header = header or text.likely_header()
    rows = [split_cells(line, header.separator) for line in filter(is_row, text.head[header.first_row :])]
    numeric = sum(sum(bool(NUMBER.fullmatch(cell)) for cell in row) >= 2 for row in rows)
    return numeric > 0.8 * len(rows) and (numeric > header.first_row - 1)


def _is_drift_table(text: "Text", header: "Header | None", options: ReadOptions) -> bool:
    """One row per frame, with nothing but a shift that changes gradually or passes through zero."""
    from clusternet_ray.readers.text import text_table

    is_known = header is not None
    header = header or text.likely_header()
    names, dialect = header.names, dialect_of(header.names)
    if not has_coordinates(names, options):
        is_unnamed = all(map(str.isdecimal, names)) and len(names) <= _DRIFT_COLUMNS
        return is_unnamed or any(map(_DRIFT_COLUMN.fullmatch, names)) or text.first_numbers() is None
    axes = select(names, dialect, ReadOptions(x=options.x, y=options.y)).axes
    frame = columns_for("frame", names, dialect)
    if len(names) > _DRIFT_COLUMNS or (is_known and len(names) > len(axes) + len(frame)):
        return False
    numbers, _ = text_table(text, header).load([*axes[:2], *frame], [])
    path = np.column_stack([numbers[axis] for axis in axes[:2]])
    if len(path) < 2 or (frame and not (np.diff(numbers[frame[0]]) > 0).all()):
        return False
    is_gradual = np.hypot(*np.diff(path, axis=0).T).max() <= _LONGEST_DRIFT_STEP * np.hypot(*np.ptp(path, axis=0))
    passes_zero = ((path.min(axis=0) <= 0) & (path.max(axis=0) >= 0)).all()
    return bool(is_gradual or (frame and passes_zero))


class _Glance(NamedTuple):
    """What a file says about itself before its rows are read."""

    label: str | None = None
    is_manifest: bool = False
    is_output: bool = False


def find_sources(data: Path, options: ReadOptions) -> tuple[list[Source], list[str], list[str], list[tuple[str, str]]]:
    """The sources of a file, folder or manifest, the problems, the notes, and each file passed over with the reason."""
    data = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100, since a link keeps its own name and folder
    try:
        if data.is_dir():
            return _from_folder(data, options)
        sources, problems = _from_file(data)
    except Exception as error:
        sources, problems = [], [describe_failure(data, error)]
    return _named(sources), problems, [], []


def _from_file(path: Path) -> tuple[list[Source], list[str]]:
    if not path.exists():
        return [], [f"{path} does not exist. Give a localization file, a folder of them, or a manifest."]
    glance = _glance(path)
    if glance.is_manifest:
        return _from_manifest(path)
    return [Source(path, "", glance.label)], []


def _glance(path: Path) -> _Glance:
    with suppress(Exception):  # reading the file will report it
        family = format_of(path)
        if family == "text":
            from clusternet_ray.readers.manifest import manifest_header, open_text

            with open_text(path) as text:
                is_output = bool(_OUTPUT_TABLE.match(text.head[0]))
                if is_output and text.find_header(lambda names: has_coordinates(names, ReadOptions())):
                    return _Glance()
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
        for path in [*manifests, *(source.path for source in sources)]:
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
        return _named(sources), problems, [], passed_over

    problems = [
        f"{path} is a manifest, as it lists files. Give it as DATA instead of the folder, or move it away."
        for path in other_manifests
    ]
    if not glances and not problems:
        problems.append(f"{folder} holds no localization files. docs/data.md lists the formats.")
    places = {path: path.parts[len(folder.parts) : -1] for path in glances}
    folders, has_splits = meaningful_folders(set(places.values()))
    files = []
    for path, glance in glances.items():
        subfolders = folders[places[path]]
        files.append((path, subfolders[0] if subfolders else None, glance.label))
    labels, conflicts = _labels(files)
    for path, label in zip(glances, labels, strict=True):
        others = [name for name in folders[places[path]] if name != label]
        sources.append(Source(path, "", label, folder=others[0] if others else None))
    notes = [POOLED_SPLITS] if has_splits else []
    return _named(sources), problems + conflicts, notes, passed_over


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

"""Which of the folders above a file name its class and its group, and which only sort or wrap the files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping

Place = tuple[str, ...]  # the folders between DATA and a file

_TRAINING = "train|training|trainval|learn|learning"
_OTHER_SPLITS = "val|valid|validation|validate|dev|test|testing|eval|evaluation|hold ?out|held ?out|reserved"
_ENDING = "(?: ?(?:sets?|data|dataset|split|files|samples|cells))?"
_TRAINING_FOLDER = re.compile(rf"(?:\d+ ?)?(?:{_TRAINING}){_ENDING}(?: ?\d+)?")
_SPLIT_FOLDER = re.compile(rf"(?:\d+ ?)?(?:{_TRAINING}|{_OTHER_SPLITS}){_ENDING}|(?:cv ?)?(?:fold|split|cv) ?\d+")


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

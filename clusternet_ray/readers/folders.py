"""Which subfolders of DATA name classes and groups, and which only divide or wrap the files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping

from clusternet_ray.messages import listed

Place = tuple[str, ...]  # the folders between DATA and a file

# Most of these words name conditions of an experiment too, so the folders beside and below them decide.
_WORDS = (
    "train|training|trainval|learn|learning|discovery|cv|cross ?validation|val|valid|validation|validate|dev|test"
    "|testing|eval|evaluation|hold ?out|held ?out|reserved|unseen|external|replication"
)
_SURE_SPLIT = (
    rf"(\d+ ?)?(train|trainval|hold ?out|held ?out|({_WORDS}) ?(sets?|data|dataset|split))( ?\d+)?"
    r"|(cv ?)?(fold|split) ?\d+"
)
_SPLIT = rf"{_SURE_SPLIT}|(\d+ ?)?({_WORDS})( ?(files|samples|cells|cohort))?"
_NUMBERED_SPLIT = rf"({_WORDS}) ?\d+"  # or a patient's code, like CV01
_CONTROL = r"(.* )?(controls?|ctrl|na[iï]ve|sedentary|untrained|untreated|sham|vehicle|placebo|baseline|wt)( .*)?"
_GROUP = r"(p|pt|pat|patient|s|subject|donor|m|mouse|rat|animal|cell|slide|coverslip|fov|field|rep|replicate) ?\d+"
_WRAPPER = r"((all|my|raw|data|datasets?|exports?|exported|files|samples|classes|locs|localizations|csv|parquet) ?)+"


def meaningful_folders(places: Collection[Place]) -> tuple[dict[Place, Place], list[str], str | None]:
    """Each place without its split and wrapper folders, notes on those, and a doubt if the classes cannot be told."""
    below: dict[Place, set[str]] = defaultdict(set)
    for place in places:
        for depth, name in enumerate(place):
            below[place[:depth]].add(name)
    splits: dict[Place, set[str]] = {}
    doubt = None
    for parent in sorted(below):  # each before those in it
        names = below[parent]
        if all(name in splits[parent[:depth]] or below[parent[:depth]] == {name} for depth, name in enumerate(parent)):
            found = _splits_among({name: below.get((*parent, name), set()) for name in names})
        else:  # within a class, where Val can be a patient
            found = names if _named(_SPLIT, names) == names else _named(_SURE_SPLIT, names)
        splits[parent] = found or set()
        if found is None:
            doubt = (
                f"The folders {listed(sorted(names), 5)} could be classes or splits. Give the labels in a manifest, "
                "or rename the folders: splits to 'train' and 'test', and classes to words that name no split."
            )
    kept = {place: [name for depth, name in enumerate(place) if name not in splits[place[:depth]]] for place in places}

    taken, notes = sorted(set().union(*splits.values())), []
    if taken:
        notes.append(
            f"The folders {listed(taken, 6)} are taken as splits, not classes, and their files are pooled. "
            "To hold files back for a final test, mark them 'reserved' in a manifest"
        )
    # A folder that all files share, with further folders in it, tells none of them apart.
    for depth in (0, 1):
        while kept and all(len(names) > depth + 1 for names in kept.values()):
            shared, inner = ({names[level] for names in kept.values()} for level in (depth, depth + 1))
            if len(shared) > 1 or _named(_GROUP, shared):
                break
            if depth == 0 and not _named(_WRAPPER, shared) and (not taken or _named(_GROUP, inner)):
                notes.append(f"{listed(list(shared))} is the only class. If the classes are in it, give it as DATA")
                break
            for path in kept.values():
                del path[depth]
    folders = {place: tuple(unicodedata.normalize("NFC", name) for name in names) for place, names in kept.items()}
    return folders, notes, doubt


def _splits_among(contents: Mapping[str, set[str]]) -> set[str] | None:
    """Of neighbouring folders that could be the classes, given the folders in each. None if it cannot be told."""
    names = set(contents)
    named, sure = _named(_SPLIT, names), _named(_SURE_SPLIT, names)
    if _named(_CONTROL, names):
        return set()
    inner = {folder for name in named | _named(_NUMBERED_SPLIT, names) for folder in contents[name]}
    # Whatever its name, a folder with a split's classes in it could be another split.
    alike = {name for name in names - named if contents[name] & inner}
    holds_groups = bool(inner) and _named(_GROUP, inner) == inner
    if named == names:
        return None if holds_groups and not sure and len(names) > 1 else names
    if sure or len(named) > 1:
        return names if named | alike == names and (sure or not holds_groups) else None
    return None if len(named | alike) > 1 and not holds_groups and _share_folders(contents) else set()


def _share_folders(contents: Mapping[str, set[str]]) -> bool:
    return len(set().union(*contents.values())) < sum(map(len, contents.values()))


def _named(pattern: str, names: Collection[str]) -> set[str]:
    return {name for name in names if re.fullmatch(pattern, re.sub(r"[\W_]+", " ", name).strip().casefold())}

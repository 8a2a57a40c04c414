"""Patients and slides that the data hints at but does not give as groups. Overlooking one inflates the scores."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from clusternet_ray.messages import listed
from clusternet_ray.readers.columns import parse_header

_INDIVIDUALS = ("patient", "participant", "subject", "donor", "case", "animal", "mouse")
# Largest first, since a patient's slides must stay together too.
GROUP_UNITS = ("group", *_INDIVIDUALS, "biopsy", "specimen", "slide", "coverslip", "field", "fov")
_FEWEST_GROUPS = 3  # per class; fewer could not be split into folds anyway
_INDIVIDUAL = re.compile(
    rf"(?:{'|'.join(_INDIVIDUALS)}|individual|person|volunteer)\w*|(?:mice|rat|pat|pt|subj|mrn)(?:id|no|nr)?|pid"
)
_IDENTIFIER = re.compile("id|identifier|no|nr|num|number|name|code|key")
_CODE = re.compile(r"(?P<prefix>[^\W\d_]+)[ _#-]*\d[\w-]*")  # like P07 or AB-1234
# Words for what many unrelated samples share. A trait is no patient even in a header like "patient age".
_TRAITS = (
    "age|sex|gender|weight|stage|grade|status|type|site|cohort|score|dose|treatment|drug|condition"
    "|day|date|week|time|timepoint"
)
_NOT_AN_INDIVIDUAL = re.compile(
    f"{_TRAITS}|well|plate|passage|position|pos|cell|roi|region|tile|image|img|t|batch|run|rep|replicate|round|channel"
    "|ch|dye|marker|protein|antibody|laser|microscope|scope|operator|version|v|fold|lot|buffer|alexa|af|cy|cf|atto|cd"
)

# Parts of file names. A word starts after anything but a letter, or with a capital after a small letter.
_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_NAMED_GROUP = re.compile(
    rf"(?:(?i:{'|'.join(GROUP_UNITS[1:])})(?i:[ _-]?(?:id|no|nr))?[ _#-]?(?:\d+|[A-Z](?![a-z]))"
    rf"|{_START}(?i:pt?|pat)\d+)"
)
_COUNTER = re.compile(r"\d+\D{0,12}$(?<![ _-][A-Za-z])(?<![a-z][A-Z])|(?<=[ _-])[A-Za-z]$|(?<=[a-z])[A-Z]$")
_DAY = re.compile(r"\d{4}[-_.]?\d\d[-_.]?\d\d|(?i:day|date)[ _-]?\d+")
_SETTING = re.compile(rf"{_START}(?i:{_NOT_AN_INDIVIDUAL.pattern}|pick|exp|frames?)[ _-]?\d+|\d+ ?(?:ms|nm|nM|uM|mW)")


def spellings_of(units: Sequence[str]) -> tuple[str, ...]:
    return tuple(unit + suffix for unit in units for suffix in ("", "s", "id", "no", "nr", "number", "name", "code"))


def grouping_doubt(names: Sequence[str], rows: Sequence[Sequence[str]], places: Mapping[str, int]) -> str | None:
    """`places` are those of the columns in use."""

    def column(place: int | None) -> list[str]:
        return [row[place] if place is not None and place < len(row) else "" for row in rows]

    labels = column(places.get("label"))
    used = names[places["group"]] if "group" in places else ""
    groups = column(places["group"]) if used else [str(number) for number in range(len(rows))]
    for place in sorted(set(range(len(names))) - set(places.values())):
        name, values = names[place], column(place)
        if _decides(values, groups) or not _could_be_patients(name, values, labels, used, groups):
            continue
        if not used:
            return (
                f"The manifest's column {name!r} looks like patients or slides, but is not used. "
                "Name it 'group', or pass --independent if the samples are truly independent."
            )
        return (
            f"The manifest's column {used!r} gives the groups, which would divide a {name!r} between training and "
            f"testing. Name only the column {name!r} 'group', or pass --independent if that is meant."
        )
    return None


def naming_doubt(names: Sequence[str], labels: Sequence[str | None]) -> str | None:
    """For files without groups, whose names hold a code like the p03 of p03_cell12. One running number is no code."""
    classes = [label or "" for label in labels]
    stems = [_COUNTER.sub("", name) for name in names]
    days = [" ".join(match[0] for match in _DAY.finditer(stem)) for stem in stems]
    stems = [_DAY.sub("", stem) for stem in stems]
    candidates = [
        [" ".join(match[0].casefold() for match in _NAMED_GROUP.finditer(name) if match[0] != name) for name in names],
        [_SETTING.sub("", stem).casefold() if re.search(r"\d", _SETTING.sub("", stem)) else "" for stem in stems],
        days if _decides(days, classes) else [],
    ]
    for fewest, codes in zip((2, _FEWEST_GROUPS, _FEWEST_GROUPS), candidates, strict=True):
        # Numbers often start again in each class.
        codes = [code and f"{label}/{code}" for label, code in zip(classes, codes, strict=False)]
        if codes and _is_shared(codes, fewest * len(set(classes))):
            [(commonest, _)] = Counter(filter(None, codes)).most_common(1)
            alike = [name for name, code in zip(names, codes, strict=True) if code == commonest]
            return (
                f"The names {listed(alike, 2)} seem to share a patient, slide or day, and no groups are given. "
                "List the files in a manifest with a column 'group', "
                "or pass --independent if the samples are truly independent."
            )
    return None


def _could_be_patients(
    name: str, values: Sequence[str], labels: Sequence[str], used: str, groups: Sequence[str]
) -> bool:
    """By its header or its values. The more the group column `used` says about patients, the more this takes."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    unit = parse_header(used)[0]
    is_settled = unit in spellings_of(("group", *_INDIVIDUALS))
    if any(map(_INDIVIDUAL.fullmatch, words)) and not any(re.fullmatch(_TRAITS, word) for word in words):
        says_more = not all(_INDIVIDUAL.fullmatch(word) or _IDENTIFIER.fullmatch(word) for word in words)
        # Beside a column of patients, "patient outcome" is no second one, and neither is "case" or "control".
        is_other = (says_more and unit in spellings_of(_INDIVIDUALS)) or (is_settled and _decides(labels, values))
        return not is_other and len(set(filter(None, values))) >= _FEWEST_GROUPS
    if is_settled:
        return False

    codes = [_CODE.fullmatch(value.casefold()) for value in set(values) if value]
    prefixes = {code["prefix"] for code in codes if code} if all(codes) else set()
    # Several values in each class, each shared by samples of that class alone.
    is_nested = _is_shared(values, _FEWEST_GROUPS * len(set(labels))) and _decides(values, labels)
    if any(map(_NOT_AN_INDIVIDUAL.fullmatch, words)) or (prefixes and all(map(_NOT_AN_INDIVIDUAL.fullmatch, prefixes))):
        return is_nested and not used
    if prefixes == {"p"} or any(map(_INDIVIDUAL.fullmatch, prefixes)):
        return _is_shared(values, _FEWEST_GROUPS)
    return _decides(groups, values) and (is_nested or (bool(prefixes) and _is_shared(values, 2 * _FEWEST_GROUPS)))


def _is_shared(values: Sequence[str], fewest: int) -> bool:
    """Whether nearly all rows have a value, and there are at least `fewest` values that rows tend to share."""
    filled = list(filter(None, values))
    return len(filled) >= 0.9 * len(values) and fewest <= len(set(filled)) <= 0.8 * len(filled)


def _decides(first: Sequence[str], second: Sequence[str]) -> bool:
    pairs = {(a, b) for a, b in zip(first, second, strict=True) if a}
    return len(pairs) == len({a for a, _ in pairs})

"""Which column of a manifest keeps samples together, and whether another one should. Missing one inflates scores."""

import re
from collections.abc import Mapping, Sequence

from clusternet_ray.readers.tables.vocabulary import parse_header

_INDIVIDUALS = ("patient", "participant", "subject", "donor", "case", "animal", "mouse")
# Largest first, since a patient's slides must stay together too.
GROUP_UNITS = ("group", *_INDIVIDUALS, "biopsy", "specimen", "slide", "coverslip", "field", "fov")
_FEWEST_GROUPS = 3  # per class; fewer could not be split into folds anyway
_INDIVIDUAL = re.compile(rf"{'|'.join(_INDIVIDUALS)}|mice|rat|individual|person|volunteer|pat|pt|pid|subj|mrn")
_CODE = re.compile(r"(?P<prefix>[^\W\d_]+)[ _#-]*\d[\w-]*")  # like P07 or AB-1234
# Words for what many unrelated samples share.
_NOT_AN_INDIVIDUAL = re.compile(
    "age|sex|gender|weight|stage|grade|status|type|site|cohort|score|dose|treatment|drug|condition|well|plate|passage"
    "|position|pos|cell|roi|region|tile|image|img|day|date|week|time|timepoint|t|batch|run|rep|replicate|round|channel"
    "|ch|dye|marker|protein|antibody|laser|microscope|scope|operator|version|v|fold|lot|buffer|alexa|af|cy|cf|atto|cd"
)


def spellings_of(units: Sequence[str]) -> tuple[str, ...]:
    return tuple(unit + suffix for unit in units for suffix in ("", "s", "id", "no", "nr", "number", "name", "code"))


def grouping_doubt(names: Sequence[str], rows: Sequence[Sequence[str]], places: Mapping[str, int]) -> str | None:
    """`places` are those of the columns in use."""

    def column(place: int | None) -> list[str]:
        return [row[place] if place is not None and place < len(row) else "" for row in rows]

    labels = column(places.get("label"))
    for place in sorted(set(range(len(names))) - set(places.values())):
        name, values = names[place], column(place)
        if "group" not in places:
            if _looks_like_patients(values, labels) or _is_named_like_patients(name, values):
                return (
                    f"The manifest's column {name!r} looks like patients or slides, but is not used. "
                    "Name it 'group', or pass --independent if the samples really are."
                )
        elif parse_header(name)[0] in spellings_of(_INDIVIDUALS) and len(set(values)) > max(len(set(labels)), 2):
            # With fewer values it is something like case or control.
            used, groups = names[places["group"]], column(places["group"])
            if not _decides(values, groups):
                return (
                    f"The manifest's column {used!r} gives the groups, which would divide a {name!r} between training "
                    f"and testing. Rename {used!r}, or pass --independent if that is meant."
                )
    return None


def _looks_like_patients(values: Sequence[str], labels: Sequence[str]) -> bool:
    """Several values in each class, each shared by samples of that class alone."""
    return _is_shared(values, _FEWEST_GROUPS * len(set(labels))) and _decides(values, labels)


def _is_named_like_patients(name: str, values: Sequence[str]) -> bool:
    """A patient can have samples of several classes. Then only the header or the look of the values tells."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    codes = [_CODE.fullmatch(value.casefold()) for value in set(values) if value]
    prefixes = {code["prefix"] for code in codes if code} if all(codes) else set()
    if any(map(_NOT_AN_INDIVIDUAL.fullmatch, words)) or (prefixes and all(map(_NOT_AN_INDIVIDUAL.fullmatch, prefixes))):
        return False
    if prefixes == {"p"} or any(map(_INDIVIDUAL.fullmatch, [*words, *prefixes])):
        return _is_shared(values, _FEWEST_GROUPS)
    return bool(prefixes) and _is_shared(values, 2 * _FEWEST_GROUPS)


def _is_shared(values: Sequence[str], fewest: int) -> bool:
    """Whether nearly all rows have a value, and there are at least `fewest` values that rows tend to share."""
    filled = list(filter(None, values))
    return len(filled) >= 0.9 * len(values) and fewest <= len(set(filled)) <= 0.8 * len(filled)


def _decides(first: Sequence[str], second: Sequence[str]) -> bool:
    pairs = {(a, b) for a, b in zip(first, second, strict=True) if a}
    return len(pairs) == len({a for a, _ in pairs})

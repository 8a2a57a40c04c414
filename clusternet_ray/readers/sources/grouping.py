"""Which column of a manifest keeps samples together, and whether another one should. A missed one flatters."""

from collections.abc import Mapping, Sequence

from clusternet_ray.readers.tables.vocabulary import parse_header

_INDIVIDUALS = ("patient", "participant", "subject", "donor", "case", "animal", "mouse")
# Largest first, since a patient's slides must stay together too.
GROUP_UNITS = ("group", *_INDIVIDUALS, "biopsy", "specimen", "slide", "coverslip", "field", "fov")
_FEWEST_GROUPS = 3  # per class; fewer could not be split into folds anyway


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
            if _looks_like_patients(values, labels):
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
    distinct = len(set(values))
    return (
        all(values) and _FEWEST_GROUPS * len(set(labels)) <= distinct <= 0.8 * len(values) and _decides(values, labels)
    )


def _decides(first: Sequence[str], second: Sequence[str]) -> bool:
    pairs = {(a, b) for a, b in zip(first, second, strict=True) if a}
    return len(pairs) == len({a for a, _ in pairs})

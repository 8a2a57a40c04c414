"""Decides from the headers alone which columns the options call for."""

from dataclasses import dataclass
from functools import lru_cache

from clusternet_ray.errors import InputError
from clusternet_ray.phrases import listed
from clusternet_ray.readers.options import Filter, ReadOptions
from clusternet_ray.readers.tables.vocabulary import (
    PLAIN,
    SPELLINGS,
    Dialect,
    Flag,
    column_named,
    columns_for,
    dialect_of,
)


@dataclass(frozen=True)
class Range:
    text: str  # as the user wrote it
    filter: Filter
    headers: tuple[str, ...]


@dataclass(frozen=True)
class Selection:
    axes: tuple[str, ...]
    channel: str | None
    split: str | None
    frame: str | None
    valid: str | None
    flags: tuple[tuple[str, Flag], ...]  # with their headers
    acquisition: str | None  # unless the options already say what to do with it
    ranges: tuple[Range, ...]
    notes: tuple[str, ...]

    @property
    def numbers(self) -> list[str]:
        filtered = (header for rule in self.ranges for header in rule.headers)
        return list(dict.fromkeys(filter(None, (*self.axes, self.frame, self.valid, self.acquisition, *filtered))))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.channel, self.split, *(header for header, _ in self.flags)))))


def has_coordinates(headers: tuple[str, ...], options: ReadOptions) -> bool:
    """Whether this could be the header of a table of localizations."""
    dialect = dialect_of(headers)
    return all(
        (name and column_named(name, headers)) or columns_for(axis, headers, dialect)
        for axis, name in (("x", options.x), ("y", options.y))
    )


@lru_cache(maxsize=64)
def select(headers: tuple[str, ...], dialect: Dialect, options: ReadOptions) -> Selection:
    notes = []

    def lacking(what: str, advice: str) -> InputError:
        return InputError(f"has no {what}. Its columns are {listed(headers, 30)}. {advice}")

    def resolve(name: str, own_first: bool) -> tuple[str, ...]:
        known = columns_for(name.lower(), headers, dialect) if name.lower() in SPELLINGS else ()
        own = column_named(name, headers) if own_first or not known else None
        return (own,) if own else known

    def column(option: str, quantity: str | None) -> str | None:
        name, flag = getattr(options, option), f"--{option.replace('_', '-')}"
        if name:
            if found := resolve(name, own_first=True):
                return found[0]
            if options.insists_on(option):
                raise lacking(f"column {name!r}", f"Name one of them with {flag}.")
            notes.append(f"has no column {name!r}, so the model's {flag} does not apply")
        return next(iter(columns_for(quantity, headers, dialect)), None) if quantity else None

    x, y = column("x", "x"), column("y", "y")
    if not (x and y):
        advice = "Name the coordinates with --x and --y. If this is a manifest, it needs a column 'file'."
        raise lacking(f"column for {'y' if x else 'x' if y else 'x and y'}", advice)
    axes = tuple(filter(None, (x, y, None if options.flatten else column("z", "z"))))
    if len(set(axes)) < len(axes):
        raise InputError(f"would have one column on two axes: {listed(axes)}. Check --x, --y and --z.")
    # Known programs are documented. In any other table, the user should see which of two positions was taken.
    if not (dialect.name or options.x) and (raw := columns_for("x", headers, PLAIN)) and raw != (x,):
        notes.append(f"has the corrected {x!r} and {y!r}, which are used. Name other columns with --x and --y")

    frame = next(iter(columns_for("frame", headers, dialect)), None) if options.merge_blinks else None
    if options.merge_blinks and not frame:
        raise lacking("frame column, which --merge-blinks needs", "Export it with the frame numbers.")

    ranges = []
    for text in options.filters:
        rule = Filter.parse(text)
        if not rule.is_open:
            axis = dict(zip("xyz", axes, strict=False)).get(rule.column.lower())
            if not (found := (axis,) if axis else resolve(rule.column, own_first=False)):
                advice = f"Filter on one of them, or on {', '.join(SPELLINGS)}."
                if not options.insists_on("filters"):
                    advice = f"To lift the model's filter, pass --filter '{rule.column}=..'."
                raise lacking(f"column for --filter {text!r}", advice)
            ranges.append(Range(text, rule, found))

    valid = column_named(dialect.valid_column, headers) if dialect.valid_column else None
    flags = tuple((header, flag) for flag in dialect.flags if (header := column_named(flag.column, headers)))
    channel, split = column("channel_column", "channel"), column("split_by", None)
    acquisition = column_named(dialect.acquisition_column, headers) if dialect.acquisition_column else None
    if acquisition in (split, *(header for rule in ranges for header in rule.headers)):
        acquisition = None
    return Selection(axes, channel, split, frame, valid, flags, acquisition, tuple(ranges), tuple(notes))

"""The names and units of the columns that different programs write, and which of them the options call for."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed
from clusternet_ray.readers.options import Filter, ReadOptions

NM_PER_UNIT = {"nm": 1.0, "um": 1e3, "mm": 1e6, "m": 1e9}
AXES = ("x", "y", "z")

_CHANNEL_WORDS = (
    "channel",
    "ch",
    "chan",
    "probe",
    "colour",
    "color",
    "dye",
    "fluo",
    "fluor",
    "fluorophore",
    "labelset",
    "cas",
)
LIGHT_WORDS = ("laser", "wavelength", "excitation", "emission")  # channels, unless they are measured for each row
_CHANNEL_ENDINGS = (
    *("", "s", "index", "ind", "idx", "name", "id", "number", "num", "no", "nr"),
    *("label", "channel", "line", "wavelength"),
)

# Spellings, best first, as `parse_header` reduces them. "a+b" is a quantity that is given per axis.
SPELLINGS = {
    **{axis: f"{axis} position{axis} {axis}position pos{axis} {axis}pos {axis}coordinate {axis}coord" for axis in AXES},
    "frame": "frame frameindex frameix framenumber firstframe imagenumber",
    "channel": " ".join(word + ending for word in _CHANNEL_WORDS + LIGHT_WORDS for ending in _CHANNEL_ENDINGS),
    "photons": "photons photon phot numberphotons photoncount intensity intensitymean",
    "psf_width": "psfwidth psfhalfwidth psfsigma psfsigmax+psfsigmay sigmaxmean+sigmaymean sigmax+sigmay sx+sy "
    "psfwidthx+psfwidthy",
    "precision": "precision uncertainty uncertaintyxy locprec localizationprecision laterallocalizationaccuracy "
    "xprecision+yprecision precisionx+precisiony lpx+lpy variancex+variancey",
    "precision_z": "precisionz zprecision uncertaintyz locprecz lpz",
    "p_value": "pvalue",
}
LENGTHS = (*AXES, "psf_width", "precision", "precision_z")

_UNIT_SPELLINGS = {
    "nm": "nm|nanomet(?:er|re)s?",
    "um": "[uμ]m|micromet(?:er|re)s?|microns?",
    "mm": "mm",
    "m": "m|met(?:er|re)s?",
    "px": "px|pix|pixels?",
}
_BRACKETED = re.compile(r"(.*?)[\[({]\s*(?:in )?(.*?)\s*[\])}]")
_CAMERA_COUNTS = re.compile(r"[\[(]\s*adu\s*[\])]", re.IGNORECASE)
_SUFFIXED = re.compile(rf"(.+?)(?:in)?({'|'.join(_UNIT_SPELLINGS[unit] for unit in ('nm', 'um', 'px'))})")


# Programs that keep the raw position write the corrected one beside it. The most corrected comes first.
_CORRECTIONS = ("driftcorrected", "driftcorr", "driftcor", "undrifted", "dedrifted", "corrected", "corr", "cor")
_CORRECTED = ("{}wc", "{}c", *(form for word in _CORRECTIONS for form in ("{}" + word, word + "{}")), "{}dc")
ROW_NUMBER = re.compile(r"|n|no|nr|row|molecule|unnamed\d*|.*(id|idx|index|number)")
_INSIGHT3_CATEGORY = re.compile(r"cas\d*")  # followed by the number of rows


class Flag(NamedTuple):
    """A column by which a program marks the rows that are no localizations."""

    column: str
    rejected: tuple[str, ...]  # in lower case
    accepted: tuple[str, ...] | None = None  # if given, a column with any further value means something else


_YES, _NO = ("1", "true", "yes"), ("0", "false", "no")
_Z_REJECTED = tuple(Flag(column, ("z rejected", "zrejected", "z_rejected")) for column in ("channelname", "channel"))
_COMMON_FLAGS = (
    *_Z_REJECTED,
    *(Flag(column, _NO, (*_YES, "")) for column in ("valid", "isvalid", "vld", "accepted", "fnl")),
    *(Flag(column, _YES, (*_NO, "")) for column in ("invalid", "rejected", "isrejected", "discarded", "excluded")),
)


@dataclass(frozen=True)
class Dialect:
    """What a program's tables mean without saying so."""

    name: str
    marks: tuple[str, ...] = ()  # columns that together identify it, with their unit as "x:nm" where that matters
    unit: str | None = None  # of lengths that give none
    z_unit: str | None = None
    spellings: Mapping[str, str] = field(default_factory=dict, hash=False)  # tried before the common ones
    valid_column: str | None = None  # only rows with 1 here are localizations
    flags: tuple[Flag, ...] = _COMMON_FLAGS
    iteration_column: str | None = None  # only rows with its highest value are final
    acquisition_column: str | None = None  # where the program saves all that is open in it as one file
    uncorrected: Dialect | None = None  # the one to fall back on, where only headers suggest corrected positions


PLAIN = Dialect("")
PICASSO = Dialect("Picasso", ("x:", "y:", "lpx", "lpy"), unit="px", z_unit="nm")
SMAP = Dialect(
    "SMAP", ("x:nm", "locprec:nm"), spellings={"psf_width": "psfx+psfy psfx"}, acquisition_column="filenumber"
)
DECODE = Dialect("DECODE", spellings={"precision": "xsig+ysig", "precision_z": "zsig"})
MINFLUX = Dialect("Abberior MINFLUX", spellings={"channel": "fluo"})
PYME = Dialect(
    "PYME",
    unit="nm",
    spellings={
        "x": "x fitresultsx0",
        "y": "y fitresultsy0",
        "z": "z fitresultsz0",
        "frame": "tindex t",
        "photons": "nphotons",
        "psf_width": "sig fitresultssigma",
        "precision": "errorx+errory fiterrorx0+fiterrory0",
        "precision_z": "errorz fiterrorz0",
    },
)
STORM_ANALYSIS = Dialect(
    "storm-analysis",
    unit="px",
    z_unit="um",
    spellings={"channel": "category", "photons": "sum", "psf_width": "xsigma+ysigma xsigma"},
)
_LEICA_SPELLINGS = {axis: f"{axis}0" for axis in AXES} | {
    "frame": "frameid",
    "photons": "photoncount0",
    "psf_width": "sigmax0+sigmay0 sigma0",
}
RAPIDSTORM = Dialect(
    "rapidSTORM",
    spellings={
        "x": "position0",
        "y": "position1",
        "z": "position2",
        "channel": "fluorophore",
        "precision": "position0uncertainty+position1uncertainty",
        "precision_z": "position2uncertainty",
    },
)
_VUTARA_SPELLINGS = {"frame": "imageid", "channel": "probe visprobe"}  # its "frame" starts again in each cycle
_THUNDERSTORM_WIDTHS = {"psf_width": "sigma sigma1+sigma2"}
_NSTORM_AXES = {axis: f"{axis}wc {axis}c {axis}w" for axis in AXES}
_NSTORM_MARKS = (
    ("xwc", "ywc"),
    ("xw", "yw", "channelname"),
    ("xw", "yw", "xc", "yc"),
    ("xc", "yc", "channelname"),
    ("laterallocalizationaccuracy",),
)
# In Insight3 and N-STORM, "Valid" is no verdict on the row. Insight3's category 9 holds the failed z fits.
INSIGHT3 = Dialect(
    "Insight3", ("cas", "xc:", "yc:"), "px", "nm", _NSTORM_AXES | {"channel": "cas"}, flags=(Flag("cas", ("9",)),)
)
DIALECTS = (
    INSIGHT3,
    *(
        Dialect("Nikon N-STORM", marks, "nm", spellings=_NSTORM_AXES | {"channel": "channelname"}, flags=_Z_REJECTED)
        for marks in _NSTORM_MARKS
    ),
    *(
        Dialect(
            "pyMINFLUX", ("tid", mark), spellings={"channel": "fluo"}, iteration_column="itr" if mark == "itr" else None
        )
        for mark in ("fnl", "itr", "fluo", "efo")  # where "fnl" marks the final rows, "itr" is not needed
    ),
    *(
        Dialect("PeakSelector", ("xposition", mark), spellings={"photons": "6nphotons"}, flags=(Flag("fitok", ("0",)),))
        for mark in ("fitok", "labelset")
    ),
    *(
        Dialect("Bruker Vutara", marks, unit="nm", spellings=_VUTARA_SPELLINGS, valid_column="valid", flags=())
        for marks in (("probe", "valid"), ("probe", "psfx"), ("imageid", "photoncount"))
    ),
    *(
        Dialect("Leica GSD", ("x0", "y0", mark), "px", spellings=_LEICA_SPELLINGS)
        for mark in ("eventid", "photoncount0")
    ),
    PICASSO,
    SMAP,
    Dialect("Zeiss Elyra", ("positionx", "firstframe")),
    Dialect("ONI CODI", ("frameindex", "channelindex")),
    *(
        Dialect("ThunderSTORM", (f"x:{unit}", mark), spellings=_THUNDERSTORM_WIDTHS)
        for unit in ("nm", "um", "px")
        for mark in ("sigma", "sigma1", "uncertainty", "uncertaintyxy")
    ),
    Dialect("ONI NimOS", ("channel", "frame", "x:nm", "z:nm", "photons", "background")),
)


def parse_unit(text: str) -> str | None:
    """Our name for a unit of length, or None if it is not one."""
    folded = unicodedata.normalize("NFKC", text).casefold().strip()
    return next((unit for unit, spelling in _UNIT_SPELLINGS.items() if re.fullmatch(spelling, folded)), None)


@lru_cache(maxsize=4096)
def parse_header(header: str) -> tuple[str, str | None]:
    """A header's letters and digits, and its unit of length: 'Position X [µm]' gives ('positionx', 'um')."""
    text = unicodedata.normalize("NFKC", header).casefold().strip()
    bracketed = _BRACKETED.fullmatch(text)
    if bracketed:
        key = re.sub(r"[\W_]", "", bracketed[1])
        # A variance is read as its square root.
        return key, parse_unit(re.sub(r"\^?2$", "", bracketed[2]) if is_variance(key) else bracketed[2])
    key = re.sub(r"[\W_]", "", text)
    if _INSIGHT3_CATEGORY.fullmatch(key):
        return "cas", None
    suffixed = _SUFFIXED.fullmatch(key)
    if suffixed and (suffixed[1] in _SPELLED or not text.isalnum()):
        return suffixed[1], parse_unit(suffixed[2])
    return key, None


def is_variance(key: str) -> bool:
    return key.startswith("variance")


_SPELLED = {
    key
    for vocabulary in (SPELLINGS, *(dialect.spellings for dialect in DIALECTS))
    for spellings in vocabulary.values()
    for key in re.split("[ +]", spellings)
} | {pattern.format(axis) for pattern in _CORRECTED for axis in AXES}


@lru_cache(maxsize=256)
def dialect_of(headers: tuple[str, ...]) -> Dialect:
    parsed = [parse_header(header) for header in headers]
    present = {key for key, _ in parsed} | {f"{key}:{unit or ''}" for key, unit in parsed}
    dialect = next((dialect for dialect in DIALECTS if present.issuperset(dialect.marks)), PLAIN)
    if dialect is PLAIN and present >= {"xc:", "yc:", "phi", "link"}:
        return _like_insight3([key for key, _ in parsed])
    corrections = [pattern for pattern in _CORRECTED if {pattern.format("x"), pattern.format("y")} <= present]
    if "x" in dialect.spellings or not corrections:
        return dialect
    corrected = {axis: " ".join(pattern.format(axis) for pattern in corrections) for axis in AXES}
    return replace(dialect, spellings={**dialect.spellings, **corrected}, uncorrected=dialect)


def _like_insight3(keys: list[str]) -> Dialect:
    """Its columns under another first header. N-STORM has them too, in nm, and may call that one "Channel"."""
    first = keys[0]
    if keys[1] != "x" or first.startswith("channel") or ROW_NUMBER.fullmatch(first):
        return Dialect("Insight3 or N-STORM", spellings=_NSTORM_AXES, flags=_Z_REJECTED)
    return replace(INSIGHT3, spellings=_NSTORM_AXES | {"channel": first}, flags=(Flag(first, ("9",)),))


@lru_cache(maxsize=1024)
def columns_for(quantity: str, headers: tuple[str, ...], dialect: Dialect) -> tuple[str, ...]:
    """The header of a quantity in the vocabulary: one, one per axis, or none."""
    if quantity == "photons":  # ThunderSTORM can give its intensity in camera counts instead
        headers = tuple(header for header in headers if not _CAMERA_COUNTS.search(header))
    for spelling in f"{dialect.spellings.get(quantity, '')} {SPELLINGS[quantity]}".split():
        found = [_with_key(key, headers) for key in spelling.split("+")]
        if all(found):
            return tuple(header for header in found if header)
    return ()


def column_named(name: str, headers: Sequence[str]) -> str | None:
    """The header that a user means, whatever its letter case and spacing, with or without its unit."""
    if name in headers:
        return _only([header for header in headers if header == name])
    key, unit = parse_header(name)
    return _with_key(key, [header for header in headers if unit in (None, parse_header(header)[1])])


def _with_key(key: str, headers: Sequence[str]) -> str | None:
    matches = [header for header in headers if key and parse_header(header)[0] == key]
    for preferred in (["nm"], NM_PER_UNIT, ["px"]):
        in_unit = [header for header in matches if parse_header(header)[1] in preferred]
        if in_unit:
            return _only(in_unit)
    return _only(matches) if matches else None


def _only(headers: Sequence[str]) -> str:
    if len(headers) > 1:
        raise InputError(f"has columns that cannot be told apart: {listed(headers)}. Rename or remove all but one.")
    return headers[0]


@dataclass(frozen=True)
class Range:
    text: str  # as the user wrote it
    filter: Filter
    headers: tuple[str, ...]


@dataclass(frozen=True)
class Selection:
    axes: tuple[str, ...]
    raw: tuple[str, ...]  # the x and y beside corrected ones that are yet to be checked
    iteration: str | None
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
        singles = (self.iteration, self.frame, self.valid, self.acquisition)
        filtered = (header for rule in self.ranges for header in rule.headers)
        return list(dict.fromkeys(filter(None, (*self.axes, *self.raw, *singles, *filtered))))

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
            found = resolve(name, own_first=True)
            if found:
                return found[0]
            if options.insists_on(option):
                raise lacking(f"column {name!r}", f"Name one of them with {flag}.")
            notes.append(f"has no column {name!r}, so the model's {flag} does not apply")
        return next(iter(columns_for(quantity, headers, dialect)), None) if quantity else None

    x, y = column("x", "x"), column("y", "y")
    if not (x and y):
        advice = "Name the coordinates with --x and --y. If this is a manifest, it needs a column 'file'."
        absent = [axis for axis, header in (("x", x), ("y", y)) if not header]
        raise lacking(f"column for {' and '.join(absent)}", advice)
    z = None if options.flatten else column("z", "z")
    axes = (x, y, z) if z else (x, y)
    if len(set(axes)) < len(axes):
        raise InputError(f"would have one column on two axes: {listed(axes)}. Check --x, --y and --z.")
    # Known programs are documented. In any other table, the user should see which of two positions was taken.
    raw = columns_for("x", headers, PLAIN) + columns_for("y", headers, PLAIN) if dialect.uncorrected else ()
    if len(raw) < 2 or any(name and column_named(name, headers) for name in (options.x, options.y)):
        raw = ()
    else:
        notes.append(f"has the corrected {x!r} and {y!r}, which are used. Name other columns with --x and --y")

    frame = next(iter(columns_for("frame", headers, dialect)), None) if options.merge_blinks else None
    if options.merge_blinks and not frame:
        raise lacking("frame column, which --merge-blinks needs", "Export it with the frame numbers.")

    ranges = []
    for text in options.filters:
        rule = Filter.parse(text)
        if not rule.is_open:
            axis = dict(zip("xyz", axes, strict=False)).get(rule.column.lower())
            found = (axis,) if axis else resolve(rule.column, own_first=False)
            if not found:
                advice = f"Filter on one of them, or on {', '.join(SPELLINGS)}."
                if not options.insists_on("filters"):
                    advice = f"To lift the model's filter, pass --filter '{rule.column}=..'."
                raise lacking(f"column for --filter {text!r}", advice)
            ranges.append(Range(text, rule, found))

    valid = column_named(dialect.valid_column, headers) if dialect.valid_column else None
    flags = []
    for flag in dialect.flags:
        marked = column_named(flag.column, headers)
        if marked:
            flags.append((marked, flag))
    channel, split = column("channel_column", "channel"), column("split_by", None)
    acquisition = column_named(dialect.acquisition_column, headers) if dialect.acquisition_column else None
    if acquisition in (split, *(header for rule in ranges for header in rule.headers)):
        acquisition = None
    iteration = column_named(dialect.iteration_column, headers) if dialect.iteration_column else None
    return Selection(
        axes, raw, iteration, channel, split, frame, valid, tuple(flags), acquisition, tuple(ranges), tuple(notes)
    )

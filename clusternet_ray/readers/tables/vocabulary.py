"""One set of names and units for the columns that different programs write."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from clusternet_ray.errors import InputError
from clusternet_ray.phrases import listed

NM_PER_UNIT = {"nm": 1.0, "um": 1e3, "mm": 1e6, "m": 1e9}
AXES = ("x", "y", "z")

# Spellings, best first, as `parse_header` reduces them. "a+b" is a quantity that is given per axis.
SPELLINGS = {
    **{axis: f"{axis} position{axis} {axis}position pos{axis} {axis}pos {axis}coordinate {axis}coord" for axis in AXES},
    "frame": "frame frameindex frameix framenumber firstframe imagenumber",
    "channel": "channel channelindex channelname channelid channelnumber ch probe colour color",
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


@dataclass(frozen=True)
class Dialect:
    """What a program's tables mean without saying so."""

    name: str
    marks: tuple[str, ...] = ()  # columns that together identify it, with their unit as "x:nm" where that matters
    unit: str | None = None  # of lengths that give none
    z_unit: str | None = None
    spellings: Mapping[str, str] = field(default_factory=dict, hash=False)  # tried before the common ones
    valid_column: str | None = None  # only rows with 1 here are localizations
    rejected_channel: str | None = None  # failed fits, which the program lists as a channel
    acquisition_column: str | None = None  # where the program saves all that is open in it as one file


PLAIN = Dialect("")
PICASSO = Dialect("Picasso", ("x:", "y:", "lpx", "lpy"), unit="px", z_unit="nm")
SMAP = Dialect(
    "SMAP", ("x:nm", "locprec:nm"), spellings={"psf_width": "psfx+psfy psfx"}, acquisition_column="filenumber"
)
_VUTARA_SPELLINGS = {"frame": "imageid", "channel": "probe visprobe"}  # its "frame" starts again in each cycle
_THUNDERSTORM_WIDTHS = {"psf_width": "sigma sigma1+sigma2"}
DIALECTS = (
    Dialect(
        "Nikon N-STORM",
        ("channelname", "xc", "yc"),
        unit="nm",
        spellings={axis: f"{axis}wc {axis}c" for axis in AXES} | {"channel": "channelname"},
        rejected_channel="z rejected",
    ),
    *(
        Dialect("Bruker Vutara", marks, unit="nm", spellings=_VUTARA_SPELLINGS, valid_column="valid")
        for marks in (("probe", "valid"), ("probe", "psfx"), ("imageid", "photoncount"))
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
    if bracketed := _BRACKETED.fullmatch(text):
        key = re.sub(r"[\W_]", "", bracketed[1])
        # A variance is read as its square root.
        return key, parse_unit(re.sub(r"\^?2$", "", bracketed[2]) if is_variance(key) else bracketed[2])
    key = re.sub(r"[\W_]", "", text)
    if (suffixed := _SUFFIXED.fullmatch(key)) and (suffixed[1] in _SPELLED or not text.isalnum()):
        return suffixed[1], parse_unit(suffixed[2])
    return key, None


def is_variance(key: str) -> bool:
    return key.startswith("variance")


_SPELLED = {
    key
    for vocabulary in (SPELLINGS, *(dialect.spellings for dialect in DIALECTS))
    for spellings in vocabulary.values()
    for key in re.split("[ +]", spellings)
}


@lru_cache(maxsize=256)
def dialect_of(headers: tuple[str, ...]) -> Dialect:
    parsed = [parse_header(header) for header in headers]
    present = {key for key, _ in parsed} | {f"{key}:{unit or ''}" for key, unit in parsed}
    return next((dialect for dialect in DIALECTS if present.issuperset(dialect.marks)), PLAIN)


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
        if in_unit := [header for header in matches if parse_header(header)[1] in preferred]:
            return _only(in_unit)
    return _only(matches) if matches else None


def _only(headers: Sequence[str]) -> str:
    if len(headers) > 1:
        raise InputError(f"has columns that cannot be told apart: {listed(headers)}. Rename or remove all but one.")
    return headers[0]

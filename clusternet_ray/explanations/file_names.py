"""File names made from samples' names, which can hold anything."""

import itertools
import re
import unicodedata

NAME_BYTES = 100
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def safe_file_name(name: str, taken: set[str]) -> str:
    """A readable file name without suffix that is harmless on any system and not yet in `taken`, which it joins."""
    letters = (c if unicodedata.category(c)[0] in "LMN" or c in "+-." else "_" for c in name)
    stem = unicodedata.normalize("NFC", "".join(letters)).encode()[:NAME_BYTES].decode(errors="ignore")
    stem = stem.lstrip("+-.").rstrip(".") or "_"
    stem = f"_{stem}" if _WINDOWS_DEVICES.match(stem) else stem
    variants = itertools.chain([stem], (f"{stem}~{number}" for number in itertools.count(2)))
    # Most laptops' file systems ignore case.
    unique = next(variant for variant in variants if variant.casefold() not in taken)
    taken.add(unique.casefold())
    return unique

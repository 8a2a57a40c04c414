"""Formats that we can recognise but do not read, and how to get a table out of each."""

from pathlib import Path

_AS_CSV = "Save the localizations as a CSV table"
_IMAGE = "It holds pictures, not localizations. Analyse it in a program like ThunderSTORM, and export its table"
_UNPACK = "Unpack it, and give its folder as DATA"
_NSTORM = "In NIS-Elements, export the molecule list as a text file"

# Name, bytes that such a file starts with, extensions by which it is known otherwise, and the way out.
_FORMATS: tuple[tuple[str, tuple[bytes, ...], tuple[str, ...], str], ...] = (
    ("an Insight3 or N-STORM molecule list", (b"M425",), (), f"{_NSTORM}, or do so in Insight3"),
    ("a Nikon ND2 file", (b"\xda\xce\xbe\x0a",), (".nd2",), _NSTORM),
    ("a Zeiss CZI file", (b"ZISRAWFILE",), (".czi",), "In ZEN, convert the PALM image to a table and save it as text"),
    ("a Leica LIF file", (), (".lif",), "In LAS X, export the GSD event list as ASCII"),
    ("one of ONI's own files", (), (".locb", ".nimb", ".nim"), "In NimOS or CODI, export the localizations as CSV"),
    ("an Abberior measurement", (b"OMAS_BF",), (".msr", ".obf"), "In Imspector, export the MINFLUX data as .npy"),
    ("a Bruker Vutara project", (), (".srx", ".srf"), "In SRX, export the particles as CSV"),
    ("a Tagged Spot File", (), (".tsf",), "Import it in ThunderSTORM, and export it as CSV"),
    ("a TIFF image", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), (), _IMAGE),
    ("a PNG or JPEG picture", (b"\x89PNG", b"\xff\xd8\xff"), (), _IMAGE),
    ("an ImageJ outline", (b"Iout",), (), "Give the field's localizations as DATA, and keep this file beside them"),
    ("a 7-Zip or RAR archive", (b"7z\xbc\xaf", b"Rar!"), (), _UNPACK),
    ("a Zstandard archive", (b"\x28\xb5\x2f\xfd",), (), _UNPACK),
    ("a Python pickle, which could run code", (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), (), _AS_CSV),
    ("an R data file", (b"RDX", b"X\n\0\0\0"), (), "Save the localizations with write.csv"),
    ("an Arrow or Feather file", (b"ARROW1", b"FEA1"), (), f"{_AS_CSV} or as parquet"),
    ("an SQLite database", (b"SQLite format 3",), (), _AS_CSV),
)


def foreign_format(path: Path, start: bytes = b"") -> str | None:
    """The rest of a sentence about a file that is no text, from its extension and its first bytes."""
    if start[257:262] == b"ustar":
        return f"is a tar archive. {_UNPACK}."
    for name, starts, extensions, advice in _FORMATS:
        if start.startswith(starts) or path.suffix.lower() in extensions:
            return f"is {name}, which clusternet does not read. {advice}."
    return None

"""Files that belong together: one for each colour of a sample, and a field's outlines. Only their names are read."""

import os
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from clusternet_ray.messages import listed
from clusternet_ray.readers.formats import stem_of
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import channels_in
from clusternet_ray.samples import Source

_WAVELENGTHS = "405|488|514|520|532|546|550|555|561|565|568|594|633|635|638|639|640|642|643|647|650|655|660|680|700|750"
_CHANNEL = re.compile(
    r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(?:far[ _-]?red|red|green|blue|yellow|orange|magenta|cyan|dapi|e?gfp|[cry]fp|mcherry|cy[3-7](?:b|\.5)?"
    r"|^(?-i:C)\d(?=-)"  # as Fiji names the channels that it splits
    rf"|(?:ch|chan|channel|colou?r)[ _-]?(?:\d\d?|{_WAVELENGTHS})|(?:af|alexa|alexafluor|atto|cf|jf)[ _-]?\d{{3}}n?"
    rf"|(?P<number>(?<![a-z\d])(?:{_WAVELENGTHS})(?: ?nm)?))"
    r"(?!(?-i:[a-z])|(?<=\d)\d)",
    re.IGNORECASE,
)
_NUMBERED_SHARE = 0.8  # of all files must have one, before 561 and 647 are lasers and not running numbers

_ENDING = re.compile(r"[-_. ]?(roi ?set|rois?|outlines?|shapes?|cp_masks|masks?|labels?|seg)$|^roi ?set[-_. ]")
_DATA_EXTENSION = re.compile(r"\.(csv|txt|hdf5|h5|parquet|mat|tiff?|ome)$")  # which Fiji leaves in a name
_OUTLINE_KINDS = ("roi", "zip", "geojson", "csv", "png", "tif", "tiff")
_IMAGES = ("png", "tif", "tiff")

_Key = tuple[str, Path, str | None]  # a sample's name, folder and label
_Readings = list[tuple[Source, list[tuple[_Key, str]]]]  # each source's possible samples and channels


def join_colours(sources: Sequence[Source], options: ReadOptions) -> list[Source]:
    """Files whose names differ only by a channel are one sample, if channels are asked for. Else they are in doubt."""
    if options.independent or any(source.colours or source.name for source in sources):
        return list(sources)
    sets = _colour_sets(sources, {name.casefold() for name in options.channels} if len(options.channels) > 1 else set())
    if not sets or len(channels_in(next(iter(sets[0][1].values())), options)) > 1:  # the files have their own
        return list(sources)
    members = {source.path for _, files in sets for source in files.values()}
    result = [source for source in sources if source.path not in members]
    for name, files in sets:
        first, groups = next(iter(files.values())), {source.group or source.folder for source in files.values()}
        if (
            options.channels
            and len({(own.group, own.reserved, own.batch, own.outlines) for own in files.values()}) == 1
        ):
            colours = tuple((channel, source.path) for channel, source in files.items())
            folder = first.folder if len(groups) == 1 and not _CHANNEL.fullmatch(first.folder or "") else None
            result.append(first._replace(colours=colours, folder=folder, stem=name))
        elif len(files) > 1 and (len(groups) > 1 or None in groups):
            result += [source._replace(doubt=source.doubt or _doubt(files)) for source in files.values()]
        else:
            result += files.values()
    return result


def _doubt(files: dict[str, Source]) -> str:
    return (
        f"Files whose names differ only by {listed(sorted(files))} seem to be the colours of one cell. Join them with "
        "--channel all, or with a manifest's columns 'sample' and 'channel'. Pass --independent if they really are "
        "separate samples."
    )


def _colour_sets(sources: Sequence[Source], named: set[str]) -> list[tuple[str, dict[str, Source]]]:
    """Each sample's name and its files by channel, for the files that name a channel.

    A word is a channel if files differ by it alone, or if it is among several that are `named`, as by a model.
    """
    for with_numbers in (True, False):
        readings = [(source, [*_readings(source, with_numbers)]) for source in sources]
        readings = _with_proteins(readings)
        channels = defaultdict(set)
        for _, own in readings:
            for key, channel in own:
                channels[key].add(channel)
        # A name can hold several such words, as in gfp_cell1_red. The channel is the one by which files differ.
        telling = {channel for found in channels.values() if len(found) > 1 for channel in found}
        telling |= named
        sets: dict[_Key, dict[str, Source]] = defaultdict(dict)
        for source, own in readings:
            own = [(key, channel) for key, channel in own if channel in telling]
            if own:
                key, channel = max(own, key=lambda reading: len(channels[reading[0]]))
                sets[key].setdefault(channel, source)
        if sum(map(len, sets.values())) >= _NUMBERED_SHARE * len(sources):
            break
    return [(name, files) for (name, *_), files in sets.items()]


def _with_proteins(readings: _Readings) -> _Readings:
    """Also as in cell1_647_EGFR beside cell1_561_HER2, where each channel has one word of its own after it."""
    endings = {}
    for source, _ in readings:
        stem = stem_of(source.path)
        last = [*_CHANNEL.finditer(stem)][-1:]
        if last and last[0].start() and re.fullmatch(r"[-_ ][^\W_]+", stem[last[0].end() :]):
            endings[source.path] = last[0], stem[last[0].end() :]
    pairs = {(match[0].casefold(), word) for match, word in endings.values()}
    if len(endings) == len(readings) and len(dict(pairs)) == len({word for _, word in pairs}) == len(pairs):
        for source, own in readings:
            match, word = endings[source.path]
            name = match.string[: match.start()].strip("-_. ")
            own.append(((name, source.path.parent, source.label), (match[0] + word).casefold()))
    return readings


def _readings(source: Source, with_numbers: bool) -> Iterator[tuple[_Key, str]]:
    """Each way to read a file's path as a sample and a channel."""
    stem, folder = stem_of(source.path), source.path.parent
    found = [match for match in _CHANNEL.finditer(stem) if with_numbers or not match["number"]]

    def without(matches: Sequence[re.Match[str]]) -> str:
        name = stem
        for match in reversed(matches):
            name = name[: match.start()] + name[match.end() :]
        return re.sub(r"([-_. ])[-_. ]+", r"\1", name).strip("-_. ") or folder.name

    for matches in [*([match] for match in found), *[found] * (len(found) > 1)]:  # the last as in cell1_red_647
        yield (without(matches), folder, source.label), "_".join(match[0].casefold() for match in matches)
    if folder.name != source.label and _CHANNEL.fullmatch(folder.name):
        yield (without(found), folder.parent, source.label), folder.name.casefold()


def find_outlines(sources: Sequence[Source], options: ReadOptions, is_folder: bool) -> tuple[list[Source], list[str]]:
    """The sources with the outlines that lie beside them, and the problems. A manifest's own word stands.

    Where DATA `is_folder`, a field that is alone in its folder also takes outlines without a name, like RoiSet.zip.
    """
    if options.ignore_outlines:
        return [source._replace(outlines=None) for source in sources], []
    in_folder, fields = cache(_outline_files), Counter(source.path.parent for source in sources)
    found, problems = [], []
    images_are_labels = True if options.outline_pixel_size else None
    for source in sources:
        names = [source.stem, *map(stem_of, source.files), *[""] * (is_folder and fields[source.path.parent] == 1)]
        own = [] if source.outlines else [*dict.fromkeys(_beside(in_folder(source.path.parent), names, source.files))]
        drawn = [path for path in own if path.suffix[1:].lower() not in _IMAGES]
        if own and not drawn:
            from clusternet_ray.readers.outline_files import is_label_image  # slow to import

            if len(own) > 1:  # the field's picture can lie beside its masks
                own = [path for path in own if is_label_image(path)]
            elif images_are_labels is None:  # one look settles it, since previews come by the thousand
                images_are_labels = is_label_image(own[0])
            drawn = own * (images_are_labels is not False)
        if len(drawn) > 1:
            problems.append(
                f"{source.path} has several files of outlines beside it: {listed([path.name for path in drawn])}. "
                "Keep one there, or name it in a manifest's column 'outlines'."
            )
        found.append(source._replace(outlines=drawn[0]) if drawn else source)
    outlined = next((source for source in found if source.outlines), None)
    if outlined and not options.outline_pixel_size:
        problems.append(
            f"{outlined.path} has the outlines {outlined.files[-1].name}. Give the size in nm of a pixel of the image "
            "that they were drawn on, like --outline-pixel-size 100. To use whole files, give --ignore-outlines."
        )
    return found, problems


def _outline_files(folder: Path) -> dict[str, list[Path]]:
    """By the name of the field that each could belong to, in lower case. RoiSet.zip alone has the name ""."""
    found = defaultdict(list)
    for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else ():  # noqa: PTH208, for its speed
        stem, _, kind = name.casefold().rpartition(".")
        if kind in _OUTLINE_KINDS and not name.startswith("."):
            fields = {stem, _ENDING.sub("", stem)}
            for field in fields | {_DATA_EXTENSION.sub("", field) for field in fields}:
                found[field].append(folder / name)
    return found


def _beside(files: dict[str, list[Path]], names: Sequence[str | None], own: Sequence[Path]) -> Iterator[Path]:
    for name in names:
        for path in files.get(name.casefold(), ()) if name is not None else ():
            if path not in own and (path.suffix.lower() not in (".csv", ".zip") or holds_outlines(path)):
                yield path


def holds_outlines(path: Path) -> bool:
    """For the kinds of file that could hold localizations instead: ImageJ's archives and napari's tables."""
    with suppress(OSError, zipfile.BadZipFile):
        with path.open("rb") as file:
            start = file.read(400)
        if not start.startswith(b"PK"):
            return b"vertex-index" in start.replace(b"\0", b"").lower()
        with zipfile.ZipFile(path) as archive:
            names = [name.lower() for name in archive.namelist() if not name.endswith(("/", ".DS_Store"))]
            return bool(names) and all(name.endswith(".roi") for name in names)
    return False

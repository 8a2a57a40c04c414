"""Which of a table's channels are used, and under which names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.messages import listed
from clusternet_ray.readers.columns import LIGHT_WORDS, parse_header
from clusternet_ray.readers.options import ALL_CHANNELS, ReadOptions
from clusternet_ray.readers.table import Categories, category_name, natural_order

MAX_CHANNELS = 64
MAX_LASERS = 8


class Choice(NamedTuple):
    names: tuple[str, ...]  # empty unless several channels are used together
    codes: np.ndarray  # (rows,): an index into names, 0 if there are none, and -1 for a row that is left out
    notes: list[str]


def choose_channels(column: Categories, kept: np.ndarray, labels: Mapping[str, str], options: ReadOptions) -> Choice:
    """Channels answer to their number and, where the file has `labels`, to their name."""
    wanted = options.channels
    if len(column.names) == 1 and not wanted:
        return unnamed_channel(len(kept), options)
    occurring = np.flatnonzero(np.bincount(column.codes[kept])).tolist()
    present = {}
    for code in occurring:
        name = column.names[code]
        if name:
            present[code] = labels.get(name, name)
    if len(present) > MAX_CHANNELS:
        raise InputError(f"has {len(present):,} different channels. Name the right column with --channel-column.")
    if not present:
        return unnamed_channel(len(kept), options)
    if len(present) > 1 and not wanted:
        raise InputError(advice_to_choose(list(present.values())))

    chosen, absent = chosen_names({code: (name, column.names[code]) for code, name in present.items()}, wanted)
    names = sorted({*chosen.values(), *absent}, key=natural_order)
    places = np.full(len(column.names), -1, dtype=np.int8)
    places[list(chosen)] = [names.index(name) for name in chosen.values()]
    notes = [f"has no localizations in channel {listed(absent)}"] if absent else []
    return Choice(tuple(names) if len(names) > 1 else (), places[column.codes], notes)


def chosen_names(present: Mapping[int, Sequence[str]], wanted: tuple[str, ...]) -> tuple[dict[int, str], list[str]]:
    """The name of each present channel that is wanted, and the wanted ones that are absent.

    A channel answers to any of its names, of which the first is the usual one.
    """
    usual = {code: names[0] for code, names in present.items()}
    if wanted in ((), ALL_CHANNELS):
        return usual, []
    spelled = {category_name(name).casefold(): category_name(name) for name in wanted}
    answers = ((code, name.casefold()) for code, names in present.items() for name in reversed(names))
    chosen = {code: spelled[name] for code, name in answers if name in spelled}
    absent = [name for name in spelled.values() if name not in chosen.values()]
    if absent and len(chosen) < len(present):
        raise InputError(f"has no channel {listed(absent)}. Give --channel one of {listed(list(usual.values()))}.")
    return chosen, absent


def declared_channels(column: Categories, options: ReadOptions) -> Choice:
    """All of a Sample's channels in its own order, those without localizations too."""
    if len(column.names) > 1 and not options.channels:
        raise InputError(advice_to_choose(column.names))
    return Choice(tuple(column.names), column.codes, [])


def unnamed_channel(rows: int, options: ReadOptions) -> Choice:
    wanted = options.channels
    if len(wanted) > 1:
        raise InputError(f"has no channels, so {listed(wanted)} cannot be told apart. Give --channel-column.")
    if wanted not in ((), ALL_CHANNELS) and options.insists_on("channels"):
        raise InputError(
            f"has no channels, so --channel {wanted[0]} cannot apply. "
            "Leave that option out, or name the column that holds the channel with --channel-column."
        )
    notes = [] if wanted in ((), ALL_CHANNELS) else [f"has no channels, so all of it is taken for {listed(wanted)}"]
    return Choice((), np.zeros(rows, dtype=np.int8), notes)


def advice_to_choose(names: list[str]) -> str:
    return f"has the channels {listed(names)}. Choose one with --channel, or use them together with --channel all."


def is_spectrum(header: str, column: Categories, options: ReadOptions) -> bool:
    is_light = parse_header(header)[0].startswith(LIGHT_WORDS)
    return is_light and len(column.names) > MAX_LASERS and not options.channel_column

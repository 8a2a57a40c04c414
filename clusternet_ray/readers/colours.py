"""Channels across files: joining a sample's files, one for each colour, and channels that some samples lack."""

from collections.abc import Collection, Mapping
from itertools import combinations

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.readers.channels import MAX_CHANNELS, advice_to_choose, chosen_names
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.steps import Cloud
from clusternet_ray.readers.table import Categories, category_name, natural_order
from clusternet_ray.samples import look_alikes


def join_clouds(files: Mapping[str, Cloud], options: ReadOptions) -> Cloud:
    """One sample's files by channel. A file without localizations is an empty channel."""
    clouds = {category_name(channel): cloud for channel, cloud in files.items()}
    if len(clouds) > 1 and not options.channels:
        raise InputError(f"is one of several files of a sample, which {advice_to_choose(list(clouds))}")
    chosen, absent = chosen_names({place: (name,) for place, name in enumerate(clouds)}, options.channels)
    names = sorted({*chosen.values(), *absent}, key=natural_order)
    used = {chosen[place]: cloud for place, cloud in enumerate(clouds.values()) if place in chosen}
    filled = {name: cloud for name, cloud in used.items() if len(cloud.points)} or dict([next(iter(used.items()))])
    first = next(iter(filled.values()))
    if len({cloud.unit for cloud in filled.values()}) > 1:
        raise InputError("differs in its unit from the other colours of its sample. Give --unit or --pixel-size.")
    if len({cloud.points.shape[1] for cloud in filled.values()}) > 1:
        raise InputError("is a colour of a sample whose files are partly 2D and partly 3D. Drop z with --flatten.")
    notes = [f"channel {name} {note}" for name, cloud in used.items() for note in cloud.notes]
    notes += [f"has no localizations in channel {name!r}" for name in names if name not in filled]
    sizes = [len(cloud.points) for cloud in filled.values()]
    return Cloud(
        np.concatenate([cloud.points for cloud in filled.values()]),
        first.unit,
        first.file_scale,
        np.repeat([names.index(name) for name in filled], sizes).astype(np.int8),
        tuple(names) if len(names) > 1 else (),
        _joined_parts([cloud.parts for cloud in filled.values()]),
        notes,
        {
            quantity: np.concatenate([cloud.imaging[quantity] for cloud in filled.values()])
            for quantity in first.imaging
            if all(quantity in cloud.imaging for cloud in filled.values())
        },
    )


def _joined_parts(parts: list[Categories | None]) -> Categories | None:
    known = [own for own in parts if own]
    if not known:
        return None
    if len(known) < len(parts):
        raise InputError("is a colour of a sample whose files do not all have the column of --split-by.")
    offsets = np.cumsum([0, *(len(own.names) for own in known)])
    codes = np.concatenate([own.codes + offset for own, offset in zip(known, offsets, strict=False)])
    return Categories.of([name for own in known for name in own.names], codes)


def united_channels(found: Collection[frozenset[str]]) -> tuple[str, ...] | None:
    """All channels of samples that have these sets, if some sample lacks one and none is another's second name.

    Two spellings of one channel never meet in a sample, so each pair of channels must do so in some.
    """
    sets = [own for own in found if own]
    names = sorted(frozenset().union(*sets), key=natural_order)
    if len(sets) < 2 or len(names) > MAX_CHANNELS or look_alikes(names, pads_numbers=True):
        return None
    all_meet = all(any(own.issuperset(pair) for own in sets) for pair in combinations(names, 2))
    return tuple(names) if all_meet else None

"""Graphs and the samples' profiles are computed once, for all trials and folds. They are unscaled, so nothing leaks."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clusternet_ray.cohort import Runner
from clusternet_ray.errors import Damaged, InputError
from clusternet_ray.graphs import CLUSTERINGS, GraphSet, GraphSettings, build_graphs
from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.messages import Progress
from clusternet_ray.samples import Row, samples_of
from clusternet_ray.settings import values_of
from clusternet_ray.stats.profiles import PARTS, measure_profiles, profile_probes
from clusternet_ray.storage import Arrays, fingerprint, is_whole, read_arrays, read_notes, read_stored, write_arrays

if TYPE_CHECKING:  # Ray Data's workers import this module, and need no torch
    from clusternet_ray.study.folder import Study

ONE_SHARD = 0  # as the size at which a batch is full
CACHE_VERSION = 1  # raising it has every study build its graphs again
AMOUNTS = ("neighbours", "views", "with_spacing", "with_points")  # the settings that say how much a file holds

Builder = Callable[[list[Row]], Arrays]


def cache_path(study: Study, settings: GraphSettings) -> Path:
    """Settings that share a file differ only in how much they need of it."""
    clustering = {"clustering": CLUSTERINGS.name_of(type(settings.clustering)), **values_of(settings.clustering)}
    key: list[object] = [study.fingerprint, clustering, study.seed, CACHE_VERSION]
    if settings.probes:
        key += [astuple(settings.probes), settings.degraded, settings.most_clustered]
    return study.folder / "cache" / f"graphs-{fingerprint(key)}.safetensors"


def load_graphs(study: Study, settings: GraphSettings) -> GraphSet:
    """From the cache, or built in this process if that is missing, damaged or holds too little."""
    with suppress(Damaged):
        arrays, notes = read_stored(cache_path(study, settings))
        held = replace(settings, **notes)
        if held.union(settings) == held:
            return settings.narrow(GraphSet(held.views, **arrays))
    return GraphSet(settings.views, **_build_here(study, partial(_graphs, settings, study.seed)))


def load_profiles(study: Study) -> Arrays:
    """By part. From the cache, or measured in this process."""
    with suppress(Damaged):
        return read_arrays(_profiles_path(study))
    return _build_here(study, _profiles_builder(study))


def prepare_graphs(
    study: Study, wanted: Sequence[GraphSettings], runner: Runner, progress: Progress, deadline: float = math.inf
) -> dict[Path, str]:
    """Cache these graphs and the samples' profiles, and return the reason for each file that could not be made."""
    needed = _to_build(study, wanted)
    builders: dict[Path, Builder] = {path: partial(_graphs, own, study.seed) for path, own in needed.items()}
    if not is_whole(_profiles_path(study)):
        builders[_profiles_path(study)] = _profiles_builder(study)
    results = study.cohort.map(
        *(partial(_or_refusal, builder) for builder in builders.values()),
        runner=runner,
        progress=progress,
        stage="Building graphs",
        batch_bytes=ONE_SHARD,
        deadline=deadline,
    )
    refusals = {}
    try:
        for path in builders:
            joined, parts = _Joined(), 0
            for _, result in islice(results, len(study.shards)):  # the deadline can end the results early
                if isinstance(result, str):
                    refusals[path] = result
                else:
                    joined.add(result)
                    parts += 1
            if parts == len(study.shards):
                notes = {name: getattr(needed[path], name) for name in AMOUNTS} if path in needed else {}
                write_arrays(path, joined.arrays(), notes)
        next(results, None)  # which lets it report its end and free the workers
    except Damaged as error:  # no fault of the clustering
        raise Damaged(f"{error} Run the same command again, which copies the localizations anew.") from error
    return refusals


def _to_build(study: Study, wanted: Sequence[GraphSettings]) -> dict[Path, GraphSettings]:
    """A file holds as much as the most demanding of its users needs."""
    unions: dict[Path, GraphSettings] = {}
    for settings in wanted:
        path = cache_path(study, settings)
        unions[path] = settings.union(unions.get(path, settings))
    held = {path: replace(unions[path], **read_notes(path)) for path in unions if is_whole(path)}
    unions = {path: settings.union(held.get(path, settings)) for path, settings in unions.items()}
    return {path: settings for path, settings in unions.items() if settings != held.get(path)}


def _graphs(settings: GraphSettings, seed: int, rows: list[Row]) -> Arrays:
    return build_graphs(samples_of(rows), settings, seed).arrays()


def _profiles_path(study: Study) -> Path:
    key = fingerprint([study.fingerprint, PARTS, CACHE_VERSION])
    return study.folder / "cache" / f"profiles-{key}.safetensors"


def _profiles_builder(study: Study) -> Builder:
    return partial(_profiles, study.rings, profile_probes(len(study.cohort.names)))


def _profiles(rings: Rings, probes: int, rows: list[Row]) -> Arrays:
    return measure_profiles(samples_of(rows), rings, probes)


def _or_refusal(builder: Builder, rows: list[Row]) -> Arrays | str:
    """The arrays, or why this clustering cannot make them."""
    try:
        return builder(rows)
    except InputError as error:
        return str(error)


def _build_here(study: Study, builder: Builder) -> Arrays:
    joined = _Joined()
    for _, arrays in study.cohort.map(builder, runner=map, batch_bytes=ONE_SHARD):
        joined.add(arrays)
    return joined.arrays()


class _Joined:
    """Arrays that grow in place. Joining their parts at the end would take twice the memory."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[np.ndarray, bytearray]] = {}  # an empty example, and all so far

    def add(self, part: Arrays) -> None:
        for name, array in part.items():
            example, content = self._rows.setdefault(name, (array[:0], bytearray()))
            content += array.astype(example.dtype, copy=False).tobytes()

    def arrays(self) -> Arrays:
        return {
            name: np.frombuffer(content, example.dtype).reshape(-1, *example.shape[1:])
            for name, (example, content) in self._rows.items()
        }

"""Each clustering is computed once, for all trials and folds. The graphs are unscaled, so nothing leaks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from clusternet_ray.cohort import Runner
from clusternet_ray.errors import Damaged, InputError
from clusternet_ray.graphs import GraphSet, GraphSettings, build_graphs
from clusternet_ray.messages import Progress
from clusternet_ray.samples import Row, samples_of
from clusternet_ray.storage import fingerprint, is_whole, read_notes, read_stored, write_arrays

if TYPE_CHECKING:  # Ray Data's workers import this module, and need no torch
    from clusternet_ray.study.folder import Study
    from clusternet_ray.training.recipe import Recipe

ONE_SHARD = 0  # as the size at which a batch is full
CACHE_VERSION = 1  # raising it has every study build its graphs again


def cache_path(study: Study, recipe: Recipe) -> Path:
    key = fingerprint([study.fingerprint, recipe.clustering_values(), study.seed, CACHE_VERSION])
    return study.folder / "cache" / f"graphs-{key}.safetensors"


def load_graphs(study: Study, recipe: Recipe) -> GraphSet:
    """From the cache, or built in this process if that is missing, damaged or holds too little."""
    with suppress(Damaged):
        arrays, notes = read_stored(cache_path(study, recipe))
        held = replace(recipe.graphs, **notes)
        if held.union(recipe.graphs) == held:
            return recipe.graphs.narrow(GraphSet(held.views, **arrays))
    build = partial(_build, recipe.graphs, study.seed)
    return GraphSet.concatenate([graphs for _, graphs in study.cohort.map(build, runner=map, batch_bytes=ONE_SHARD)])


def prepare_graphs(
    study: Study, recipes: Sequence[Recipe], runner: Runner, progress: Progress, deadline: float = math.inf
) -> dict[Path, str]:
    """Cache what these recipes need, and return the reason for each cache file that could not be made."""
    needed = _to_build(study, recipes)
    builders = [partial(_build_or_refuse, settings, study.seed) for settings in needed.values()]
    results = study.cohort.map(
        *builders, runner=runner, progress=progress, stage="Building graphs", batch_bytes=ONE_SHARD, deadline=deadline
    )
    paths = [path for path in needed for _ in study.shards]
    parts: dict[Path, list[GraphSet]] = {path: [] for path in needed}
    refusals = {}
    try:
        for (_, result), path in zip(results, paths, strict=False):  # the deadline can end the results early
            if isinstance(result, str):
                refusals[path] = result
                continue
            parts[path].append(result)
            if len(parts[path]) == len(study.shards):
                notes = {name: value for name, value in vars(needed[path]).items() if name != "clustering"}
                write_arrays(path, GraphSet.concatenate(parts.pop(path)).arrays(), notes)
    except Damaged as error:  # no fault of the clustering
        raise Damaged(f"{error} Run the same command again, which copies the localizations anew.") from error
    return refusals


def _build(settings: GraphSettings, seed: int, rows: list[Row]) -> GraphSet:
    return build_graphs(samples_of(rows), settings, seed)


def _build_or_refuse(settings: GraphSettings, seed: int, rows: list[Row]) -> GraphSet | str:
    """The graphs, or why this clustering cannot make them."""
    try:
        return _build(settings, seed, rows)
    except InputError as error:
        return str(error)


def _to_build(study: Study, recipes: Sequence[Recipe]) -> dict[Path, GraphSettings]:
    """Recipes that share a clustering share a file, which holds as much as the most demanding of them needs."""
    wanted: dict[Path, GraphSettings] = {}
    for recipe in recipes:
        path = cache_path(study, recipe)
        wanted[path] = recipe.graphs.union(wanted.get(path, recipe.graphs))
    held = {path: replace(wanted[path], **read_notes(path)) for path in wanted if is_whole(path)}
    unions = {path: settings.union(held.get(path, settings)) for path, settings in wanted.items()}
    return {path: settings for path, settings in unions.items() if settings != held.get(path)}

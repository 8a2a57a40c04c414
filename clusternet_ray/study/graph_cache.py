"""Each clustering is computed once, for all trials and folds. The graphs are unscaled, so nothing leaks."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from clusternet_ray.errors import Damaged, InputError
from clusternet_ray.graphs import GraphSet, GraphSettings
from clusternet_ray.messages import Progress
from clusternet_ray.storage import fingerprint, is_whole, read_notes, read_stored, write_arrays
from clusternet_ray.study.folder import Study
from clusternet_ray.study.localizations import Spread, build_shard
from clusternet_ray.training.recipe import Recipe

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
    return GraphSet.concatenate([build_shard(path, recipe.graphs, study.seed) for path in study.shard_paths()])


def prepare_graphs(
    study: Study, recipes: Sequence[Recipe], spread: Spread, progress: Progress, deadline: float = math.inf
) -> dict[Path, str]:
    """Cache what these recipes need, and return the reason for each cache file that could not be made."""
    needed, shards = _to_build(study, recipes), study.shard_paths()
    jobs = [(path, shard) for path in needed for shard in shards]
    parts: dict[Path, dict[Path, GraphSet]] = {path: {} for path in needed}
    failures = {}
    results = spread(build_shard, [(shard, needed[path], study.seed) for path, shard in jobs]) if jobs else ()
    for done, (number, result) in enumerate(results, 1):
        path, shard = jobs[number]
        if isinstance(result, Damaged):  # no fault of the clustering
            raise Damaged(f"{result} Run the same command again, which copies the localizations anew.")
        if isinstance(result, InputError):
            failures[path] = str(result)
        else:
            parts[path][shard] = result
        if len(parts[path]) == len(shards):
            found = parts.pop(path)
            notes = {name: value for name, value in vars(needed[path]).items() if name != "clustering"}
            write_arrays(path, GraphSet.concatenate([found.pop(shard) for shard in shards]).arrays(), notes)
        progress.count("Building graphs", done, len(jobs))
        if time.monotonic() > deadline:
            break
    return failures


def _to_build(study: Study, recipes: Sequence[Recipe]) -> dict[Path, GraphSettings]:
    """Recipes that share a clustering share a file, which holds as much as the most demanding of them needs."""
    wanted: dict[Path, GraphSettings] = {}
    for recipe in recipes:
        path = cache_path(study, recipe)
        wanted[path] = recipe.graphs.union(wanted.get(path, recipe.graphs))
    held = {path: replace(wanted[path], **read_notes(path)) for path in wanted if is_whole(path)}
    unions = {path: settings.union(held.get(path, settings)) for path, settings in wanted.items()}
    return {path: settings for path, settings in unions.items() if settings != held.get(path)}

"""A study's folder. Everything in it is found by relative paths, so it can be moved."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.samples import Layout, Sample
from clusternet_ray.storage import local_path, read_json, read_stored, write_arrays, write_json
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.training.splits import RESERVED, Fold

DESCRIPTION, SAMPLES, SHARDS, SUMMARY = "study.json", "samples.safetensors", "localizations", "summary.json"
RESERVED_OUTPUTS = "reserved.safetensors"


@dataclass(frozen=True)
class SampleTable:
    """One entry per sample, in the order that all of the study's arrays follow."""

    names: list[str]
    groups: list[str | None]
    contents: list[str]
    labels: np.ndarray  # class numbers
    blocks: np.ndarray  # samples with the same number stay in one split
    roles: np.ndarray  # (folds + 1, samples), see `assign_roles`
    localizations: np.ndarray
    radius: np.ndarray

    @property
    def reserved(self) -> np.ndarray:
        return self.roles[0] == RESERVED

    def fold(self, number: int) -> Fold:
        return Fold.from_roles(number, self.roles[number])

    def save(self, path: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        write_arrays(path, arrays, {name: value for name, value in vars(self).items() if name not in arrays})


@dataclass
class Search:
    """The latest sweep."""

    space: str = ""
    trials: int = 0  # in that space, once it has finished
    adaptive: bool = False  # stays set, since every finished trial of the study competes
    incumbent: int | None = None  # the trial that others must clearly beat
    started: float = 0.0
    tracking_uri: str | None = None  # a record only, without credentials: it is never contacted unasked
    folds_to_fit: int = 0  # of the trials that had not ended when it started
    samplers: list[str] = field(default_factory=list)  # each kind of search that has proposed trials, in any sweep
    pruning: bool = False  # whether any sweep could prune trials


@dataclass
class Study:
    folder: Path
    id: str
    name: str
    seed: int
    folds: int
    reserved_per_class: int
    classes: list[str]
    layout: Layout
    reading: dict[str, Any]
    fingerprint: str  # of the samples' names, localizations, labels and groups
    simulated: bool
    notes: list[str]
    shards: list[tuple[str, int]]  # file and number of samples
    search: Search = field(default_factory=Search)
    reserved_scored_for: list[int] = field(default_factory=list)  # trials

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        folder = local_path(folder, "STUDY").absolute()
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a study. Start one with: clusternet sweep DATA --out STUDY")
        document = read_json(folder / DESCRIPTION)
        document.update(layout=Layout.from_json(document["layout"]), search=Search(**document["search"]))
        return cls(folder, **document)

    def save(self) -> None:
        write_json(self.folder / DESCRIPTION, {key: value for key, value in asdict(self).items() if key != "folder"})

    @cached_property
    def samples(self) -> SampleTable:
        arrays, notes = read_stored(self.folder / SAMPLES)
        columns: dict[str, Any] = arrays | notes
        return SampleTable(**columns)

    def trials(self) -> list[Trial]:
        found = (Trial.open(path.parent) for path in (self.folder / "trials").glob("*/trial.json"))
        return sorted(found, key=lambda trial: trial.number)

    def last_trial_number(self) -> int:
        """Counts a folder that lost its trial.json too, so that no other trial takes over its folds."""
        return max((int(path.parent.name) for path in self.folder.glob("trials/[0-9]*/[!.]*")), default=0)

    def trial_folder(self, number: int) -> Path:
        return self.folder / "trials" / str(number)

    def summary(self) -> dict[str, Any]:
        if not (self.folder / SUMMARY).exists():
            raise InputError(f"{self.folder} has no finished trial yet. Let its sweep finish, or run it again.")
        return read_json(self.folder / SUMMARY)

    def shard_paths(self) -> list[Path]:
        return [self.folder / SHARDS / Path(name).name for name, _ in self.shards]

    def load_samples(self, numbers: Iterable[int]) -> list[Sample]:
        """These samples with their localizations, labels and groups."""
        from clusternet_ray.study.record.shards import load_shard  # brings numba, which `trials` need not wait for

        numbers, table = list(map(int, numbers)), self.samples
        found: dict[int, Sample] = {}
        wanted, first = set(numbers), 0
        for path, (_, count) in zip(self.shard_paths(), self.shards, strict=True):
            if held := wanted.intersection(range(first, first + count)):
                samples = load_shard(path)
                found |= {number: samples[number - first] for number in held}
            first += count
        return [
            replace(found[n], label=self.classes[table.labels[n]], group=table.groups[n], simulated=self.simulated)
            for n in numbers
        ]

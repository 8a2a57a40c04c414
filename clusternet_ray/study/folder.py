"""A study's folder, which is its only state: its samples, its trials and its lock. It can be moved."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, cast

import numpy as np
from filelock import FileLock, Timeout

from clusternet_ray.cohort import Cohort
from clusternet_ray.errors import InputError
from clusternet_ray.plugins import package_of
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Layout, Row, Source
from clusternet_ray.settings import Values
from clusternet_ray.stats.scores import Metric, mean_of_known, merit
from clusternet_ray.storage import (
    Arrays,
    Stored,
    is_there,
    is_whole,
    local_path,
    read_arrays,
    read_json,
    read_notes,
    read_stored,
    write_arrays,
    write_json,
)
from clusternet_ray.study.localizations import SHARDS, read_shard
from clusternet_ray.study.summary import MeanScores, Summary
from clusternet_ray.training.splits import RESERVED, Fold

if TYPE_CHECKING:
    from clusternet_ray.graphs.neighbourhoods import Rings

# What commands make again when it is missing.
REPLACEABLE = ("mlflow.db*", "artifacts", "figures", "cache", "tune", "*.log", ".lock", ".mlflow.lock")

State = Literal["unfinished", "complete", "pruned", "failed"]
Split = Literal["val", "test"]
SPLITS: tuple[Split, ...] = ("val", "test")

DESCRIPTION, SAMPLES, SUMMARY = "study.json", "samples.safetensors", "summary.json"
RESERVED_OUTPUTS = "reserved.safetensors"


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Hold the study's lock. The system frees it when its holder dies, however that happens."""
    cut_outward_links(folder)
    lock = FileLock(folder / ".lock", timeout=1.0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"A sweep is already running on {folder}. Watch it: clusternet trials {folder}") from None
    try:
        yield
    finally:
        lock.release()


def is_running(folder: Path) -> bool:
    try:
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that we may only read
        return False


def is_writable(folder: Path) -> bool:
    """Whether we may add a report and MLflow runs. A colleague's folder can be open to us while its files are not."""
    parts = [path for pattern in REPLACEABLE for path in folder.glob(pattern) if not path.is_symlink()]
    return all(os.access(path, os.W_OK) for path in (folder, *parts))


def cut_outward_links(folder: Path) -> None:
    """Links in a colleague's study must not make us write to, or serve, files elsewhere."""
    inside = folder.resolve()
    paths = [Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files]
    for link in filter(Path.is_symlink, paths):
        top = Path(link.relative_to(folder).parts[0])
        if any(top.match(pattern) for pattern in REPLACEABLE):
            link.unlink()
        # A linked file is safe, since writing replaces the link itself.
        elif top.name in (SHARDS, "trials") and link.is_dir() and not link.resolve().is_relative_to(inside):
            raise InputError(
                f"{link} is a link to a folder outside the study, and clusternet does not write through it. "
                "Replace the link with a copy of that folder."
            )


class FoldScores(TypedDict):
    """`Scores`, as they are stored."""

    auroc: float | None
    balanced_accuracy: float | None
    loss: float
    classified: float
    class_auroc: list[float | None]
    class_recall: list[float | None]


class FoldRecord(TypedDict):
    fold: int
    val: FoldScores
    test: FoldScores  # None in the file of the final fit, which is not among a trial's folds
    seconds: float
    device: str
    without_clusters: int  # test samples
    versions: dict[str, str]  # by library


@dataclass
class Trial:
    folder: Path
    number: int
    values: Values
    state: State = "unfinished"
    error: str = ""
    retry: bool = False  # the failure was the machine's, so the next sweep tries again
    ended: float = 0.0
    folds: list[FoldRecord] = field(default_factory=list)  # those that are fitted

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, **read_json(folder / "trial.json"))

    def save(self) -> None:
        write_json(self.folder / "trial.json", {key: value for key, value in asdict(self).items() if key != "folder"})

    def fold_path(self, fold: int) -> Path:
        return self.folder / f"fold-{fold}.safetensors"

    def checkpoint_path(self, fold: int) -> Path:
        return self.folder / f"resume-{fold}.safetensors"

    def store_fold(self, fold: int, file: Stored) -> None:
        write_arrays(self.fold_path(fold), *file)
        self.checkpoint_path(fold).unlink(missing_ok=True)

    def store_checkpoint(self, fold: int, file: Stored) -> None:
        write_arrays(self.checkpoint_path(fold), *file)

    def collect(self, folds: int) -> list[int]:
        """Take in the folds that are saved, and return those that are missing or damaged."""
        missing = [fold for fold in range(folds) if not is_whole(self.fold_path(fold))]
        self.folds = [cast(FoldRecord, read_notes(self.fold_path(n))) for n in range(folds) if n not in missing]
        return missing

    def outputs(self, fold: int) -> Arrays:
        """The fold's `validation` and `test` probabilities, and its `curve`; see `FittedFold`."""
        return read_arrays(self.fold_path(fold), "outputs/")

    def weights(self, fold: int) -> Arrays:
        return read_arrays(self.fold_path(fold), "weights/")

    def mean(
        self, split: Split, metric: Literal[Metric, "loss", "classified"], folds: slice = slice(None)
    ) -> float | None:
        return mean_of_known([fold[split][metric] for fold in self.folds[folds]])

    def mean_scores(self) -> MeanScores:
        """Those of a trial that lacks a fold would not be comparable, and are None."""
        folds = slice(None) if self.state == "complete" else slice(0)
        return {
            "val_auroc": self.mean("val", "auroc", folds),
            "val_balanced_accuracy": self.mean("val", "balanced_accuracy", folds),
            "val_loss": self.mean("val", "loss", folds),
            "test_auroc": self.mean("test", "auroc", folds),
            "test_balanced_accuracy": self.mean("test", "balanced_accuracy", folds),
            "test_loss": self.mean("test", "loss", folds),
        }

    def merit(self, folds: slice = slice(None)) -> tuple[float, float]:
        auroc, loss = self.mean("val", "auroc", folds), self.mean("val", "loss", folds)
        return merit(auroc, loss or 0.0, self.mean("val", "classified", folds) or 0.0)

    def plugin_packages(self) -> dict[str, str]:
        return plugin_packages(self.values)

    def describe(self, names: Sequence[str]) -> str:
        """Those of these settings that it has, as in "k=12 width=48"."""
        parts = []
        for name in names:
            if name in self.values:
                value = self.values[name]
                parts.append(f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}")
        return " ".join(parts)


def plugin_packages(values: Values) -> dict[str, str]:
    """The versions of the packages that bring a trial's clustering and model, once those are loaded."""
    return package_of("clustering", str(values["clustering"])) | package_of("model", str(values["model"]))


def varied_settings(configurations: Sequence[Values]) -> list[str]:
    """The settings that tell these configurations apart."""
    names = dict.fromkeys(name for values in configurations for name in values)
    return [name for name in names if len({values[name] for values in configurations if name in values}) > 1]


@dataclass(frozen=True)
class Splits:
    """One entry per sample, in the order of the study's cohort, which all of its arrays follow."""

    labels: np.ndarray  # class numbers
    blocks: np.ndarray  # samples with the same number stay in one split
    roles: np.ndarray  # (all folds + 1, samples), see `assign_roles`

    @property
    def reserved(self) -> np.ndarray:
        return self.roles[0] == RESERVED

    def fold(self, number: int) -> Fold:
        return Fold.from_roles(number, self.roles[number])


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
    folds: int  # in each split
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
    repeats: int = 1  # splits; the scores use them all, and the exported model and the figures the first

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        folder = local_path(folder, "STUDY").absolute()
        if not is_there(folder / DESCRIPTION):
            raise InputError(f"{folder} is not a study. Start one with: clusternet sweep DATA --out STUDY")
        document = read_json(folder / DESCRIPTION)
        document.update(layout=Layout.from_json(document["layout"]), search=Search(**document["search"]))
        return cls(folder, **document)

    def save(self) -> None:
        write_json(self.folder / DESCRIPTION, {key: value for key, value in asdict(self).items() if key != "folder"})

    @property
    def all_folds(self) -> int:
        """Those of all splits, which are numbered through. The final fit has the next number."""
        return self.folds * self.repeats

    @cached_property
    def splits(self) -> Splits:
        arrays = read_arrays(self.folder / SAMPLES)
        return Splits(arrays["labels"], arrays["blocks"], arrays["roles"])

    @cached_property
    def cohort(self) -> Cohort:
        """The study's samples. Its sources are the shards."""
        arrays, notes = read_stored(self.folder / SAMPLES)
        reserved = self.splits.reserved
        places = [place for place, (_, count) in enumerate(self.shards) for _ in range(count)]
        rows = [
            Row(
                name,
                self.classes[self.splits.labels[number]],
                notes["groups"][number],
                bool(reserved[number]),
                notes["batches"][number] if "batches" in notes else None,
                source=places[number],
                layout=self.layout,
                simulated=self.simulated,
                localizations=int(arrays["localizations"][number]),
                radius=float(arrays["radius"][number]),
                imaging=notes["imaging"][number] if "imaging" in notes else {},
                digest=notes["digests"][number] if "digests" in notes else "",
                checksum=notes["contents"][number],
            )
            for number, name in enumerate(notes["names"])
        ]
        sources = [Source(path, path.name) for path in self.shard_paths()]
        options = ReadOptions.from_json(self.reading)
        return Cohort(sources, options, layout=self.layout, rows=rows, is_read=True, reader=read_shard)

    @cached_property
    def rings(self) -> Rings:
        """The scales that suit the samples outside the reserved set."""
        from clusternet_ray.graphs.neighbourhoods import automatic_rings, measured_samples  # `trials` needs no numba

        known = np.flatnonzero(~self.splits.reserved)
        return automatic_rings(self.cohort.load(known[measured_samples(len(known))]))

    def save_samples(self, cohort: Cohort, splits: Splits) -> None:
        arrays = vars(splits) | {"localizations": cohort.localizations, "radius": cohort.radius}
        checksums = [row.checksum for row in cohort.usable]
        notes: dict[str, Any] = {
            "names": cohort.names,
            "groups": cohort.groups,
            "batches": cohort.batches,
            "contents": checksums,
        }
        notes["digests"] = [row.digest for row in cohort.usable]
        if any(row.imaging for row in cohort.usable):
            notes["imaging"] = [dict(row.imaging) for row in cohort.usable]
        write_arrays(self.folder / SAMPLES, arrays, notes)

    def trials(self) -> list[Trial]:
        found = (Trial.open(path.parent) for path in (self.folder / "trials").glob("*/trial.json"))
        return sorted(found, key=lambda trial: trial.number)

    def last_trial_number(self) -> int:
        """Counts a folder that lost its trial.json too, so that no other trial takes over its folds."""
        return max((int(path.parent.name) for path in self.folder.glob("trials/[0-9]*/[!.]*")), default=0)

    def trial_folder(self, number: int) -> Path:
        return self.folder / "trials" / str(number)

    def summary(self) -> Summary:
        if not (self.folder / SUMMARY).exists():
            raise InputError(f"{self.folder} has no finished trial yet. Let its sweep finish, or run it again.")
        return cast(Summary, read_json(self.folder / SUMMARY))

    def shard_paths(self) -> list[Path]:
        return [self.folder / SHARDS / Path(name).name for name, _ in self.shards]

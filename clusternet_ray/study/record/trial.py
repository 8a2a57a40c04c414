"""One configuration's folder: its settings, its state, and a file for each fitted fold."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from clusternet_ray.settings import Values
from clusternet_ray.stats.scores import METRICS, mean_of_known
from clusternet_ray.stats.selection import merit
from clusternet_ray.storage import Arrays, is_whole, read_arrays, read_json, read_notes, write_json

State = Literal["unfinished", "complete", "pruned", "failed"]
SPLITS = ("val", "test")


@dataclass
class Trial:
    folder: Path
    number: int
    values: Values
    state: State = "unfinished"
    error: str = ""
    retry: bool = False  # the failure was the machine's, so the next sweep tries again
    ended: float = 0.0
    # For each fitted fold: `fold`, `val` and `test` (see `Scores`), `seconds`, `device`, `without_clusters`, `versions`
    folds: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, **read_json(folder / "trial.json"))

    def save(self) -> None:
        write_json(self.folder / "trial.json", {key: value for key, value in asdict(self).items() if key != "folder"})

    def fold_path(self, fold: int) -> Path:
        return self.folder / f"fold-{fold}.safetensors"

    def collect(self, folds: int) -> list[int]:
        """Take in the folds that workers have saved, and return those that are missing or damaged."""
        missing = [fold for fold in range(folds) if not is_whole(self.fold_path(fold))]
        self.folds = [read_notes(self.fold_path(fold)) for fold in range(folds) if fold not in missing]
        return missing

    def outputs(self, fold: int) -> Arrays:
        """The fold's `validation` and `test` probabilities, and its `curve`; see `FittedFold`."""
        return read_arrays(self.fold_path(fold), "outputs/")

    def weights(self, fold: int) -> Arrays:
        return read_arrays(self.fold_path(fold), "weights/")

    def mean(self, split: str, metric: str, folds: slice = slice(None)) -> float | None:
        return mean_of_known([fold[split][metric] for fold in self.folds[folds]])

    def mean_scores(self) -> dict[str, float | None]:
        """Those of a trial that lacks a fold would not be comparable, and are None."""
        return {
            f"{split}_{metric}": self.mean(split, metric) if self.state == "complete" else None
            for split in SPLITS
            for metric in (*METRICS, "loss")
        }

    def merit(self, folds: slice = slice(None)) -> tuple[float, float]:
        return merit(*(self.mean("val", name, folds) or 0.0 for name in ("auroc", "loss", "classified")))

    def describe(self, names: Sequence[str]) -> str:
        """Those of these settings that it has, as in "k=12 width=48"."""
        values = {name: self.values[name] for name in names if name in self.values}
        return " ".join(f"{name}={v:.3g}" if isinstance(v, float) else f"{name}={v}" for name, v in values.items())


def varied_settings(configurations: Sequence[Values]) -> list[str]:
    """The settings that tell these configurations apart."""
    names = dict.fromkeys(name for values in configurations for name in values)
    return [name for name in names if len({values[name] for values in configurations if name in values}) > 1]

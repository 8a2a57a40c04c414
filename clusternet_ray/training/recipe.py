"""Everything that defines a trial: how graphs are built, which network reads them, and how it is trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import CLUSTERINGS, GraphSettings
from clusternet_ray.models import MODELS, Architecture
from clusternet_ray.phrases import suggest
from clusternet_ray.settings import Setting, Values, declared, from_values, setting, values_of

CHOICES = {
    "clustering": Setting("kmeans", "How localizations are grouped into clusters.", choices=tuple(CLUSTERINGS)),
    "model": Setting("invariant", "Our default network, or one of the paper's two.", choices=tuple(MODELS)),
}
OPTIONS: dict[str, Mapping[str, type]] = {"clustering": CLUSTERINGS, "model": MODELS}


@dataclass(frozen=True)
class Training:
    optimizer: str = setting("adamw", "`adam` adds weight decay to the gradient.", choices=("adamw", "adam"))
    learning_rate: float = setting(0.002, "Step size; its peak under `one_cycle`.", 1e-8, 1e30)
    weight_decay: float = setting(0.05, "Pull of the weights towards zero.", 0, 10)
    schedule: str = setting("one_cycle", "Course of the learning rate.", choices=("one_cycle", "constant"))
    epochs: int = setting(100, "An epoch draws as many samples as there are to train on.", 1, 100_000)
    batch_size: int = setting(32, "Samples per step.", 2, 65_536)
    full_batches: bool = setting(True, "Draw extra samples to fill an epoch's last batch.")
    label_smoothing: float = setting(0.05, "Share of each label that is spread over all classes.", 0, 0.9)
    keep: str = setting("last", "The last weights, or those of the lowest validation loss.", choices=("last", "best"))
    calibrate: bool = setting(True, "Fit the probabilities' temperature to the validation set.")


@dataclass(frozen=True)
class Recipe:
    graphs: GraphSettings
    architecture: Architecture
    training: Training

    @classmethod
    def from_values(cls, values: Mapping[str, object]) -> Self:
        """Settings that are left out take their defaults; those of other clusterings and models are ignored."""
        chosen = chosen_options(values)
        architecture = from_values(chosen["model"], values)
        graphs = from_values(
            GraphSettings,
            values,
            clustering=from_values(chosen["clustering"], values),
            with_spacing=architecture.with_spacing,
            with_points=architecture.with_points,
        )
        return cls(graphs, architecture, from_values(Training, values))

    def values(self) -> Values:
        return {
            **self.clustering_values(),
            **values_of(self.graphs),
            **_option_values("model", self.architecture),
            **values_of(self.training),
        }

    def clustering_values(self) -> Values:
        return _option_values("clustering", self.graphs.clustering)


def chosen_options(values: Mapping[str, object]) -> dict[str, Any]:
    """The dataclasses of the clustering and the model that these values name."""
    return {
        name: OPTIONS[name][str(rule.check(name, values.get(name, rule.default)))] for name, rule in CHOICES.items()
    }


def applicable_settings(values: Mapping[str, object]) -> dict[str, Setting]:
    """The settings that matter for the clustering and the model that these values name."""
    owners = [*chosen_options(values).values(), GraphSettings, Training]
    return CHOICES | {name: rule for owner in owners for name, rule in declared(owner).items()}


def refuse_unknown(values: Mapping[str, object]) -> None:
    known = list(applicable_settings(values))
    for name in values.keys() - known:
        raise InputError(f"'{name}' is no setting of this clustering and model. {suggest(name, known)}")


def _option_values(choice: str, option: object) -> Values:
    name = next(name for name, owner in OPTIONS[choice].items() if owner is type(option))
    return {choice: name, **values_of(option)}

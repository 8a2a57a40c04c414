"""Everything that defines a trial: its graphs, network and training, and the settings that follow from the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import CLUSTERINGS, GraphSettings
from clusternet_ray.graphs.build import AMPLE_POINTS
from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.graphs.probes import probe_width
from clusternet_ray.messages import suggest
from clusternet_ray.models import MODELS, Architecture
from clusternet_ray.plugins import Registry
from clusternet_ray.samples import Layout
from clusternet_ray.settings import Setting, Values, declared, from_values, setting, values_of

CHOICES = {
    "clustering": Setting("kmeans", "How localizations are grouped into clusters.", choices=tuple(CLUSTERINGS)),
    "model": Setting(
        "multiscale",
        "Our default network, its graph alone, one of the paper's two, or a plug-in's.",
        choices=tuple(MODELS),
    ),
}
OPTIONS: dict[str, Registry[Any]] = {"clustering": CLUSTERINGS, "model": MODELS}

AUTOMATIC = ("k", "views", "probes", "inner_radius", "outer_radius", "batch_size", "epochs")
TRAINING_SHARE = 0.64
MOST_CLUSTERS = 48  # twice as many take twice as long, and were no more accurate
AMPLE_SAMPLES = 50_000  # so many need no second view of each to learn from
FEWEST_PER_CLUSTER = 8  # localizations, on average
MOST_PROBE_INPUTS = 250_000_000  # of two bytes each, in a study's graphs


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
            probes=architecture.probing,
            most_clustered=architecture.most_clustered,
        )
        return cls(graphs, architecture, from_values(Training, values))

    @property
    def degraded_graphs(self) -> GraphSettings | None:
        """The further views that training alone sees."""
        if not self.architecture.degraded_share:
            return None
        return replace(self.graphs, views=math.ceil(self.graphs.views / 2), degraded=True)

    @property
    def graph_sets(self) -> list[GraphSettings]:
        """All that training needs."""
        return [self.graphs] if self.degraded_graphs is None else [self.graphs, self.degraded_graphs]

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
    return {choice: OPTIONS[choice][str(values.get(choice, rule.default))] for choice, rule in CHOICES.items()}


def applicable_settings(values: Mapping[str, object]) -> dict[str, Setting]:
    """The settings that matter for the clustering and the model that these values name."""
    rules = dict(CHOICES)
    for owner in (*chosen_options(values).values(), GraphSettings, Training):
        for name, rule in declared(owner).items():
            if name in rules:
                raise InputError(f"A plug-in has a setting '{name}', and that name is taken. Rename it in the plug-in.")
            rules[name] = rule
    return rules


def refuse_unknown(values: Mapping[str, object]) -> None:
    known = list(applicable_settings(values))
    for name in values.keys() - known:
        raise InputError(f"'{name}' is no setting of this clustering and model. {suggest(name, known)}")


def _option_values(choice: str, option: object) -> Values:
    return {choice: OPTIONS[choice].name_of(type(option)), **values_of(option)}


def automatic_values(
    localizations: np.ndarray, layout: Layout, rings: Rings, training_share: float = TRAINING_SHARE
) -> dict[str, float]:
    """`localizations` holds each sample's count. Labels play no part."""
    samples, typical = len(localizations), float(np.median(localizations))
    # A large cell gives much the same graph in every view, so its budget goes to probes instead.
    is_large = typical > AMPLE_POINTS
    views = 1 if samples > AMPLE_SAMPLES else int(np.clip(round(16_000 / samples), 2, 8 if is_large else 16))
    batch_size = 16 if is_large else 32 if samples < 5000 else 64
    steps = 400 * max(1, samples / 250) ** 0.55
    probes = max(32, typical / 2 / views)  # the views together need no more than half of the localizations
    affordable = MOST_PROBE_INPUTS / (samples * views * probe_width(layout))
    return {
        "k": automatic_clusters(localizations),
        "views": views,
        "probes": int(np.clip(min(probes, affordable), 16, 256 if is_large else 128)),
        "inner_radius": rings.inner,
        "outer_radius": rings.outer,
        "batch_size": batch_size,
        "epochs": max(5, round(steps / math.ceil(training_share * samples / batch_size))),
    }


def automatic_clusters(localizations: np.ndarray) -> int:
    typical = float(np.median(localizations))
    clusters = max(16, round(math.sqrt(typical / 8) / 4) * 4)
    return max(2, min(clusters, MOST_CLUSTERS, int(typical / FEWEST_PER_CLUSTER)))

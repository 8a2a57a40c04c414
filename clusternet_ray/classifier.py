"""The exported model: networks with everything needed to go from localizations to classes."""

import copy
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from clusternet_ray.errors import Damaged, InputError
from clusternet_ray.familiarity import Familiarity
from clusternet_ray.graphs import GraphSet, build_graphs
from clusternet_ray.model_card import CARD, model_card
from clusternet_ray.models import Network
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Layout, Sample, conform
from clusternet_ray.stats.group_calls import GroupCalibration
from clusternet_ray.storage import (
    Arrays,
    claim_folder,
    is_there,
    local_path,
    read_json,
    read_stored,
    with_prefix,
    write_arrays,
    write_bytes,
    write_json,
)
from clusternet_ray.training.fit import load_network, torch_threads
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.workers import granted_cpus

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"


class Outputs(NamedTuple):
    probabilities: np.ndarray
    features: Arrays  # by network, pooled over each sample's first view; NaN where that has no clusters


@dataclass(frozen=True, eq=False)
class Classifier:
    """An ensemble that averages its networks' probabilities."""

    recipe: Recipe
    layout: Layout
    classes: list[str]
    seed: int
    weights: dict[str, Arrays]  # by network name, such as "fold-0"
    reading: ReadOptions = field(default_factory=ReadOptions)
    familiar: dict[str, list[float]] = field(default_factory=dict)  # the training samples' ranges of plain measures
    provenance: dict[str, Any] = field(default_factory=dict)  # the study, the trial and their scores
    # A model of format 1 lacks these; see `with_trust`.
    familiarity: Familiarity | None = None
    calibration: GroupCalibration | None = None
    digests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # of the training samples

    @cached_property
    def networks(self) -> dict[str, Network]:
        return {name: load_network(self.recipe, self.layout, len(self.classes), w) for name, w in self.weights.items()}

    @cached_property
    def _exact_networks(self) -> list[Network]:
        """In single precision, the other graphs of a batch would show in a probability's last digits."""
        return [copy.deepcopy(network).double() for network in self.networks.values()]

    def graphs(self, samples: Sequence[Sample]) -> GraphSet:
        """Raises InputError for a sample whose unit, dimensions or channels are not the model's."""
        return build_graphs([conform(sample, self.layout) for sample in samples], self.recipe.graphs, self.seed)

    def with_views(self, views: int) -> Self:
        """The same networks, which are not loaded again, on so many views of each sample."""
        changed = replace(self, recipe=replace(self.recipe, graphs=replace(self.recipe.graphs, views=views)))
        vars(changed).update(networks=self.networks, _exact_networks=self._exact_networks)
        return changed

    def probabilities(self, graphs: GraphSet) -> np.ndarray:
        """(samples, classes). All classes are equally likely for a sample without clusters."""
        return self.outputs(graphs).probabilities

    def outputs(self, graphs: GraphSet) -> Outputs:
        """From one pass through each network."""
        packed = self._exact_networks[0].pack(graphs)
        views = graphs.graphs_of(np.arange(len(graphs) // graphs.views))
        with torch_threads(1), ThreadPoolExecutor(granted_cpus()) as pool:  # the batches are too small to share out
            found = list(pool.map(lambda network: network.outputs(packed, views), self._exact_networks))
        features = {name: own.features for name, own in zip(self.networks, found, strict=True) if own.features.size}
        return Outputs(np.mean([own.probabilities for own in found], axis=0), features)

    @torch.no_grad()
    def embed(self, graphs: GraphSet, network: str) -> Arrays:
        """One network's `inputs` and `clusters` for each node, and `graphs` for each graph; see `Embedding`."""
        member = self.networks[network]
        parts = [member.embed(batch)._asdict() for batch in member.pack(graphs).batches(np.flatnonzero(graphs.sizes))]
        found = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
        pooled = np.full((len(graphs), found["graphs"].shape[1]), np.nan, np.float32)
        pooled[graphs.sizes > 0] = found["graphs"]
        return found | {"graphs": pooled}

    def save(self, folder: Path | str) -> None:
        folder = local_path(folder, "The model's folder")
        claim_folder(folder, "model", private=False)
        description = {
            "classes": self.classes,
            "layout": asdict(self.layout),
            "settings": self.recipe.values(),
            "seed": self.seed,
            "networks": list(self.weights),
            "reading": self.reading.to_json(),
            "familiar": self.familiar,
            "provenance": self.provenance,
            "calibration": asdict(self.calibration) if self.calibration else None,
        }
        arrays = {f"{network}/{name}": array for network, w in self.weights.items() for name, array in w.items()}
        if self.familiarity:
            arrays |= {f"familiarity/{name}": array for name, array in self.familiarity.arrays.items()}
            arrays["digests"] = self.digests
        # The weights' header is the description that counts, so no interruption can pair it with other weights.
        write_arrays(folder / WEIGHTS, arrays, description)
        write_json(folder / DESCRIPTION, description)
        write_bytes(folder / CARD, model_card(description, bool(self.familiarity)).encode(errors="backslashreplace"))

    @classmethod
    def of(cls, model: Classifier | Path | str) -> Classifier:
        if not isinstance(model, Classifier | str | os.PathLike):
            raise InputError(f"The model comes first, as a Classifier or its folder, not a {type(model).__name__}.")
        return model if isinstance(model, Classifier) else cls.load(model)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        """Reads numbers and text only, so a model from anyone is safe to load."""
        folder = local_path(folder, "MODEL")
        if not is_there(folder / DESCRIPTION):
            if not (folder / "study.json").exists():
                raise InputError(f"{folder} is not a model. Give the folder that `clusternet export` wrote, then DATA.")
            raise InputError(f"{folder} is a study. Make a model of it: clusternet export {folder} --out MODEL")
        description = read_json(folder / DESCRIPTION)
        try:
            weights, notes = read_stored(folder / WEIGHTS)
            if not all(np.isfinite(array).all() for array in weights.values()):  # format 1 has no checksum to tell
                raise Damaged(f"{folder / WEIGHTS} is damaged: some of its numbers are not finite.")
        except Damaged as error:
            raise Damaged(f"{error} Copy or export the model again.") from error
        if description != notes:
            raise InputError(f"{folder / DESCRIPTION} does not describe {WEIGHTS}. Export the model again.")
        try:
            classifier = cls(
                Recipe.from_values(description["settings"]),
                Layout.from_json(description["layout"]),
                description["classes"],
                description["seed"],
                {name: with_prefix(weights, f"{name}/") for name in description["networks"]},
                ReadOptions.from_json(description["reading"]),
                description["familiar"],
                description["provenance"],
                Familiarity(check) if (check := with_prefix(weights, "familiarity/")) else None,
                GroupCalibration(**description["calibration"]) if description.get("calibration") else None,
                weights.get("digests", np.zeros(0, np.uint64)),
            )
            classifier.networks  # noqa: B018  (fails here if the weights do not fit)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{folder} is damaged ({error!r:.200}). Export the model again.") from error
        return classifier

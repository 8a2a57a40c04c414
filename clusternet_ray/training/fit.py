"""Fit one network per fold, and calibrate its probabilities."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from clusternet_ray.errors import InputError
from clusternet_ray.graphs import GraphSet, build_graphs
from clusternet_ray.models import Network
from clusternet_ray.models.batches import Batcher, Streamed
from clusternet_ray.samples import Layout, Sample
from clusternet_ray.stats.scores import balanced_loss, balanced_weights, log_softmax
from clusternet_ray.storage import Arrays, Stored, with_prefix
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import Fold
from clusternet_ray.training.steps import Stepper, step_rates

TEMPERATURES = np.geomspace(0.2, 20, 201)
PRIOR_SPREAD = 0.5  # of the temperature's logarithm, around 1

MOST_PACKED_BYTES = 200_000_000  # of graphs that a worker copies into its own tables, which makes its steps faster
PREPARED_ROWS = 30_000  # clusters, points and probes that are packed at a time where there are more graphs
SCALING_SAMPLES = 20_000  # ample for the inputs' ranges

CHECKPOINT_SECONDS = 30.0
CURVE_POINTS = 8  # validation losses to record where they choose nothing


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The most probable temperature, given these (samples, classes) logits with every class weighted equally."""
    weights = balanced_weights(labels) * len(labels)
    likelihood = [weights @ log_softmax(logits / t)[np.arange(len(labels)), labels] for t in TEMPERATURES]
    return float(TEMPERATURES[np.argmax(likelihood - np.log(TEMPERATURES) ** 2 / (2 * PRIOR_SPREAD**2))])


class Diverged(InputError):
    """Training gave numbers that are not finite."""


class OutOfTime(Exception):
    """The deadline has passed, and the progress is saved."""


@dataclass(frozen=True)
class Task:
    """What all folds of a trial share."""

    recipe: Recipe
    graphs: GraphSet
    labels: np.ndarray  # (samples,) class numbers
    layout: Layout
    seed: int
    degraded: GraphSet | None = None  # see `Recipe.degraded_graphs`

    @classmethod
    def build(cls, recipe: Recipe, samples: Sequence[Sample], labels: np.ndarray, seed: int) -> Self:
        graphs = build_graphs(samples, recipe.graphs, seed)
        degraded = build_graphs(samples, recipe.degraded_graphs, seed) if recipe.degraded_graphs else None
        return cls(recipe, graphs, labels, samples[0].layout, seed, degraded)

    @property
    def graph_sets(self) -> list[GraphSet]:
        """Training numbers the graphs through these in turn."""
        return [self.graphs] if self.degraded is None else [self.graphs, self.degraded]

    def draws(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The graphs of these samples that have clusters, their labels, and their chances of being drawn.

        All classes are equally likely among the degraded graphs too, so that being degraded says nothing of the class.
        """
        degraded_share = self.recipe.architecture.degraded_share
        numbers, labels, chances, first = [], [], [], 0
        for graphs, share in zip(self.graph_sets, (1 - degraded_share, degraded_share), strict=False):
            own = graphs.graphs_of(samples).ravel()
            own = own[graphs.sizes[own] > 0]
            numbers.append(first + own)
            labels.append(self.labels[own // graphs.views])
            chances.append(share * balanced_weights(labels[-1]))
            first += len(graphs)
        return np.concatenate(numbers), np.concatenate(labels), np.concatenate(chances)


@dataclass(frozen=True)
class FittedFold:
    weights: Arrays
    validation: np.ndarray  # (validation samples, classes) probabilities
    test: np.ndarray
    curve: np.ndarray  # (points, 3) epoch, training loss, validation loss
    seconds: float


@dataclass(frozen=True)
class Checkpoints:
    """The progress of unfinished folds, by their numbers."""

    earlier: Mapping[int, Stored]
    save: Callable[[int, Stored], None]


def load_network(recipe: Recipe, layout: Layout, classes: int, weights: Mapping[str, np.ndarray]) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = recipe.architecture.build(layout, classes)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    return network.eval()


def fit_folds(
    task: Task,
    folds: Sequence[Fold],
    device: str = "cpu",
    checkpoints: Checkpoints | None = None,
    deadline: float = math.inf,
) -> Iterator[tuple[Fold, FittedFold]]:
    """Yield each fold as it finishes.

    With `checkpoints`, a fold resumes from its earlier progress and saves the new. Once `time.monotonic()` passes
    `deadline`, it saves after the current step and raises OutOfTime.
    """
    networks = [_new_network(task, fold).to(device) for fold in folds]
    is_streamed = device == "cpu" and sum(graphs.nbytes for graphs in task.graph_sets) > MOST_PACKED_BYTES
    packed = Streamed(networks[0].pack, task.graph_sets) if is_streamed else networks[0].pack(*task.graph_sets)
    if packed.device.type == "cuda":
        torch.cuda.synchronize(packed.device)
    fits = [
        _Fit(task, fold, network, packed, checkpoints, deadline) for fold, network in zip(folds, networks, strict=True)
    ]
    try:
        yield from _take_turns(list(fits))
    finally:
        for fit in fits:
            fit.steps.close()  # it refers to its fit, which would keep the packed graphs until a garbage collection
        if packed.device.type == "cuda":
            torch.cuda.synchronize(packed.device)
            for fit in fits:
                fit.stepper.release()
            torch.cuda.empty_cache()  # torch caches memory by stream, and other trials share the GPU


def _take_turns(fits: list["_Fit"]) -> Iterator[tuple[Fold, FittedFold]]:
    """One fold cannot fill a GPU, so there all folds advance together, each on its own stream."""
    side_by_side, out_of_time = fits[0].stepper.replays, False
    while fits:
        turn = list(fits) if side_by_side else fits[:1]
        for fit in turn:
            try:
                finished = fit.advance()
            except OutOfTime:
                if not side_by_side:
                    raise
                out_of_time = True  # the other folds have progress to save too
                fits.remove(fit)
                continue
            if finished:
                fits.remove(fit)
                yield fit.fold, finished
    if out_of_time:
        raise OutOfTime


def _new_network(task: Task, fold: Fold) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(np.random.default_rng([task.seed, fold.number]).integers(2**63)))
        network = task.recipe.architecture.build(task.layout, int(task.labels.max()) + 1)
    training = task.graphs.select(fold.training[:: math.ceil(len(fold.training) / SCALING_SAMPLES)], views=1)
    task.recipe.graphs.clustering.check_result(training)
    network.fit_scaling(training)
    return network


class _Fit:
    def __init__(
        self,
        task: Task,
        fold: Fold,
        network: Network,
        packed: Batcher,
        checkpoints: Checkpoints | None,
        deadline: float,
    ) -> None:
        self.task, self.fold, self.network, self.packed, self.checkpoints = task, fold, network, packed, checkpoints
        self.training, self.deadline = task.recipe.training, deadline
        self._stream = torch.cuda.Stream(packed.device) if packed.device.type == "cuda" else None
        with self.stream():
            self.stepper = Stepper(network, packed, self.training)
        self.curve: list[tuple[float, float, float]] = []
        self.best: Arrays = {}
        self.seconds = 0.0
        self.steps = self._run()

    def stream(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()

    def advance(self) -> FittedFold | None:
        """Take one step. After the last, give the result."""
        started = time.perf_counter()
        with self.stream():
            finished = next(self.steps)
        self.seconds += time.perf_counter() - started
        return finished

    def _run(self) -> Generator[FittedFold | None, None, None]:
        """Yields None after each step, and the result at the end."""
        training = self.training
        candidates, labels, chances = self.task.draws(self.fold.training)
        chances = chances.cumsum()
        size = training.batch_size
        steps = math.ceil(len(self.fold.training) / size)
        draws = steps * size if training.full_batches else len(self.fold.training)
        interval = 1 if training.keep == "best" else math.ceil(training.epochs / CURVE_POINTS)
        ahead = math.ceil(PREPARED_ROWS / (size * self.packed.sizes.sum(axis=1)[candidates].mean()))  # steps

        saved_at = time.monotonic()
        epochs_done, first_step = self._resume()
        for epoch in range(epochs_done + 1, training.epochs + 1):
            # Seeding by epoch makes a resumed fold continue exactly as an undisturbed one.
            random = np.random.default_rng([self.task.seed, self.fold.number, epoch])
            drawn = chances.searchsorted(random.random(draws) * chances[-1])
            batches = np.split(drawn, range(size, draws, size))
            rates = step_rates(training, (epoch - 1) * steps + np.arange(1, steps + 1), training.epochs * steps)
            integers = self._upload([np.append(candidates[batch], labels[batch]) for batch in batches])
            numbers = self._upload(
                [
                    np.append(rate, random.random(len(batch)) * math.tau).astype(np.float32)
                    for rate, batch in zip(rates, batches, strict=True)
                ]
            )
            if not self.network.training:
                self.network.train()
            for step in range(first_step, steps):
                if step % ahead == 0:
                    self.packed.prepare(candidates[drawn[step * size : (step + ahead) * size]])
                self.stepper(integers[step], numbers[step], candidates[batches[step]])
                if self.checkpoints and time.monotonic() > min(saved_at + CHECKPOINT_SECONDS, self.deadline):
                    self.checkpoints.save(self.fold.number, self._progress(epoch - 1, step + 1))
                    saved_at = time.monotonic()
                    if saved_at > self.deadline:
                        raise OutOfTime
                yield None
            if epoch % interval == 0 or epoch == training.epochs:
                self._validate(epoch, self.stepper.loss_sum.item() / draws)
            self.stepper.loss_sum.zero_()
            first_step = 0
        yield self._finish()

    def _upload(self, arrays: list[np.ndarray]) -> Sequence[torch.Tensor]:
        """One transfer for a whole epoch, which does not wait for the steps still queued."""
        tensor = torch.from_numpy(np.concatenate(arrays))
        if self._stream:
            tensor = tensor.pin_memory().to(self.packed.device, non_blocking=True)
        return tensor.split([len(array) for array in arrays])

    def _validate(self, epoch: int, training_loss: float) -> None:
        views = None if self.training.keep == "best" else 1
        logits = self.network.logits(self.packed, self.task.graphs.graphs_of(self.fold.validation, views))
        if not np.isfinite(logits).all():
            raise Diverged(f"The network's output became NaN in epoch {epoch}. Lower learning_rate.")
        loss = balanced_loss(np.exp(log_softmax(logits)), self.task.labels[self.fold.validation])
        if self.training.keep == "best" and all(loss < earlier for *_, earlier in self.curve):
            self.best = self._weights()
        self.curve.append((epoch, training_loss, loss))

    def _finish(self) -> FittedFold:
        network, graphs, fold = self.network, self.task.graphs, self.fold
        if self.best:
            self._load(self.best)
        logits = network.logits(self.packed, graphs.graphs_of(fold.validation))
        if self.training.calibrate:
            network.temperature.fill_(fit_temperature(logits, self.task.labels[fold.validation]))
        validation = np.exp(log_softmax(logits / network.temperature.item()))
        test = network.probabilities(self.packed, graphs.graphs_of(fold.test))
        if not (np.isfinite(validation).all() and np.isfinite(test).all()):
            raise Diverged("The network's output is NaN for some samples. Lower learning_rate.")
        return FittedFold(self._weights(), validation, test, np.array(self.curve), self.seconds)

    def _weights(self) -> Arrays:
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self.network.state_dict().items()}

    def _load(self, weights: Arrays) -> None:
        self.network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})

    def _progress(self, epochs: int, steps: int) -> Stored:
        arrays = {f"now.{name}": array for name, array in self._weights().items()}
        arrays |= {f"best.{name}": array for name, array in self.best.items()}
        arrays["moments"] = self.stepper.optimizer.moments.to("cpu", copy=True).numpy()
        position = {"epoch": epochs, "steps": steps, "loss_sum": self.stepper.loss_sum.item()}
        return arrays, position | {"curve": list(self.curve), "seconds": self.seconds}

    def _resume(self) -> tuple[int, int]:
        """The epochs already done, and the steps of the next one."""
        if not self.checkpoints or self.fold.number not in self.checkpoints.earlier:
            return 0, 0
        arrays, notes = self.checkpoints.earlier[self.fold.number]
        self._load(with_prefix(arrays, "now."))
        self.best = with_prefix(arrays, "best.")
        self.stepper.optimizer.moments.copy_(torch.from_numpy(arrays["moments"]))
        self.curve, self.seconds = list(notes["curve"]), notes["seconds"]
        self.stepper.loss_sum.fill_(notes.get("loss_sum", 0))  # format 1 saved only between epochs
        return notes["epoch"], notes.get("steps", 0)

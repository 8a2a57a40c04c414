"""One training step, run directly or replayed as a CUDA graph, and its optimiser.

These networks have a hundred tiny tensors, and torch.optim spends longer visiting them than the step takes. It also
imports the compiler, which costs each worker seconds.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from clusternet_ray.models import Network
from clusternet_ray.models.batches import Batcher, parts_within
from clusternet_ray.training.recipe import Training

BETAS = (0.9, 0.999)
EPSILON = 1e-8
WARM_UP = 0.15  # share of the steps in which `one_cycle` rises

MOST_NODES = 50_000  # clusters that go through a network at once
SPARE_ROWS = 1.03  # padding that lets later, slightly larger batches share a captured step


class FlatAdam:
    def __init__(self, network: nn.Module, training: Training, factor: Callable[[str], float] = lambda _: 1.0) -> None:
        """`factor` gives, by a parameter's name, the number by which its learning rate is multiplied."""
        self.training = training
        self.parameters = list(network.parameters())
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)  # they become views of the vector
        self.factors = torch.cat([p.new_full((p.numel(),), factor(name)) for name, p in network.named_parameters()])
        self.moments = self.weights.new_zeros(2, len(self.weights))

    def gradient(self, loss: Tensor) -> Tensor:
        return torch.cat([own.flatten() for own in torch.autograd.grad(loss, self.parameters, materialize_grads=True)])

    def step(self, gradient: Tensor, rates: Tensor) -> None:
        """`rates` is this step's row of `step_rates`, a tensor so that a CUDA graph can replay the step."""
        shrink, step_size, correction = rates
        if self.training.optimizer == "adam":
            gradient.add_(self.weights, alpha=self.training.weight_decay)
        else:
            self.weights.mul_(shrink)
        mean, square = self.moments
        mean.lerp_(gradient, 1 - BETAS[0])
        square.lerp_(gradient.square_(), 1 - BETAS[1])
        self.weights.addcdiv_(
            (mean * step_size).mul_(self.factors), square.sqrt().mul_(correction).add_(EPSILON), value=-1
        )


def step_rates(training: Training, steps: np.ndarray, total: int) -> np.ndarray:
    """For steps counted from one: AdamW's shrinkage, and the bias-corrected step size and second-moment factor."""
    rate = np.full(len(steps), training.learning_rate)
    if training.schedule == "one_cycle":
        progress = (steps - 0.5) / total
        rate *= np.minimum(progress / WARM_UP, (1 + np.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2)
    columns = [1 - rate * training.weight_decay, rate / (1 - BETAS[0] ** steps), (1 - BETAS[1] ** steps) ** -0.5]
    return np.stack(columns, axis=1)


class Stepper:
    """A step's `draws` are its graphs followed by their labels; its `numbers` the rates followed by the angles."""

    def __init__(self, network: Network, packed: Batcher, training: Training) -> None:
        self.network, self.packed, self.training = network, packed, training
        self.optimizer = FlatAdam(network, training, network.learning_factor)
        self.loss_sum = torch.zeros((), device=packed.device)
        # On a GPU a step is hundreds of tiny kernels, and launching them one by one is nearly all of its cost.
        self.replays = packed.device.type == "cuda" and network.accepts_padding
        self._captured: dict[int, tuple[tuple[int, ...], torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        # From torch 2.13, destroying a graph frees the cuBLAS workspace that newer graphs on its stream still use.
        # So outgrown graphs stay, and share their memory with the newer ones.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def __call__(self, draws: Tensor, numbers: Tensor, graphs: np.ndarray) -> None:
        """`graphs` are those of `draws`, on the host."""
        rows = self.packed.rows(graphs)
        if rows[0] > MOST_NODES:
            self._step_in_parts(draws, numbers, graphs)
            return
        if not self.replays:
            self._step(draws, numbers, rows, padded=False)
            return
        room = self._captured[len(draws)][0] if len(draws) in self._captured else rows
        if any(needed >= held for needed, held in zip(rows, room, strict=True)):
            self._capture(draws, numbers, tuple((np.maximum(rows, room) * SPARE_ROWS + 1).astype(int).tolist()))
            return
        _, graph, held_draws, held_numbers = self._captured[len(draws)]
        held_draws.copy_(draws)
        held_numbers.copy_(numbers)
        graph.replay()

    def release(self) -> None:
        """Destroy the graphs now. Garbage collection could do it while a later fold's are in use on the same stream."""
        self._captured.clear()
        self._graphs.clear()

    def _capture(self, draws: Tensor, numbers: Tensor, room: tuple[int, ...]) -> None:
        """Take this step directly, which also warms the libraries up, and record it for the next ones."""
        draws, numbers, graph = draws.clone(), numbers.clone(), torch.cuda.CUDAGraph()
        self._step(draws, numbers, room, padded=True)
        torch.cuda.current_stream().synchronize()
        graph.capture_begin(self._graphs[0].pool() if self._graphs else None, capture_error_mode="thread_local")
        self._graphs.append(graph)
        try:
            self._step(draws, numbers, room, padded=True)
        finally:
            graph.capture_end()
        self._captured[len(draws)] = (room, graph, draws, numbers)

    def _step(self, draws: Tensor, numbers: Tensor, rows: tuple[int, ...], padded: bool) -> None:
        graphs, labels = draws.chunk(2)
        self.optimizer.step(self._gradient(graphs, labels, numbers[3:], rows, padded), numbers[:3])

    def _step_in_parts(self, draws: Tensor, numbers: Tensor, graphs: np.ndarray) -> None:
        """In bounded memory, since DBSCAN can give any number of clusters. Only batch norm notices the parts."""
        gradient = torch.zeros_like(self.optimizer.weights)
        for part in parts_within(self.packed.sizes[graphs, 0], MOST_NODES):
            drawn, labels = (half[part] for half in draws.chunk(2))
            own = self._gradient(drawn, labels, numbers[3:][part], self.packed.rows(graphs[part]), padded=False)
            gradient.add_(own, alpha=len(drawn) / len(graphs))
        self.optimizer.step(gradient, numbers[:3])

    def _gradient(self, graphs: Tensor, labels: Tensor, angles: Tensor, rows: tuple[int, ...], padded: bool) -> Tensor:
        branches = self.network.branches(self.packed.gather(graphs, rows, angles, padded))
        logits, labels = torch.cat(branches), labels.repeat(len(branches))
        loss = nn.functional.cross_entropy(logits, labels, label_smoothing=self.training.label_smoothing)
        self.loss_sum.add_(loss.detach(), alpha=len(graphs))
        return self.optimizer.gradient(loss)

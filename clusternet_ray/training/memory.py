"""How much of a GPU's memory a job will take, estimated from a few graphs on the CPU."""

import numpy as np
import torch
from torch import Tensor

from clusternet_ray.models.batches import GPU_ROWS
from clusternet_ray.training.fit import Task

EXAMPLES = 4  # the largest graphs
CONTEXT_BYTES = 1_000_000_000  # CUDA's and cuBLAS's own, for each process
STEP_FACTOR = 3  # a step holds the activations, their gradients and some temporary tensors
WEIGHT_COPIES = 6  # the weights, their gradient twice, Adam's two moments and the learning factors


def gpu_bytes(task: Task, folds: int) -> float:
    """For this many folds side by side. It errs high, since it takes every graph to be as large as the largest."""
    graphs = task.graphs
    largest = np.argsort(graphs.sizes[:: graphs.views])[-EXAMPLES:]
    examples = graphs.select(largest, views=1)
    with torch.random.fork_rng(devices=[]):
        network = task.recipe.architecture.build(task.layout, int(task.labels.max()) + 1)
    network.fit_scaling(examples)
    packed, numbers = network.pack(examples), np.arange(len(largest))
    batch = packed.gather(torch.from_numpy(numbers), packed.rows(numbers), torch.zeros(len(numbers)))
    weights = {weight.untyped_storage().data_ptr(): weight.nbytes for weight in network.parameters()}
    kept: dict[int, int] = {}  # what the backward pass would need, by address

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network.branches(batch)
    activations = sum(size for address, size in kept.items() if address not in weights) / len(numbers)
    inputs = sum(column.nbytes for rows in batch.tables.values() for column in rows.columns.values()) / len(numbers)
    predicted_at_once = min(len(graphs), GPU_ROWS * len(numbers) / sum(packed.rows(numbers)))
    step = STEP_FACTOR * task.recipe.training.batch_size * activations
    per_fold = step + predicted_at_once * activations + WEIGHT_COPIES * sum(weights.values())
    return CONTEXT_BYTES + inputs * sum(map(len, task.graph_sets)) + folds * per_fold

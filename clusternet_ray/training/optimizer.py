"""Adam and AdamW over one flat vector of all weights.

These networks have a hundred tiny tensors, and torch.optim spends longer visiting them than the step takes. It also
imports the compiler, which costs each worker seconds.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from clusternet_ray.training.recipe import Training

BETAS = (0.9, 0.999)
EPSILON = 1e-8
WARM_UP = 0.15  # share of the steps in which `one_cycle` rises


class FlatAdam:
    def __init__(self, network: nn.Module, training: Training) -> None:
        self.training = training
        self.parameters = list(network.parameters())
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)  # they become views of the vector
        self.moments = self.weights.new_zeros(2, len(self.weights))

    def step(self, loss: Tensor, rates: Tensor) -> None:
        """`rates` is this step's row of `step_rates`, a tensor so that a CUDA graph can replay the step."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([gradient.flatten() for gradient in gradients])
        shrink, step_size, correction = rates
        if self.training.optimizer == "adam":
            gradient.add_(self.weights, alpha=self.training.weight_decay)
        else:
            self.weights.mul_(shrink)
        mean, square = self.moments
        mean.lerp_(gradient, 1 - BETAS[0])
        square.lerp_(gradient.square_(), 1 - BETAS[1])
        self.weights.addcdiv_(mean * step_size, square.sqrt().mul_(correction).add_(EPSILON), value=-1)


def step_rates(training: Training, steps: np.ndarray, total: int) -> np.ndarray:
    """For steps counted from one: AdamW's shrinkage, and the bias-corrected step size and second-moment factor."""
    rate = np.full(len(steps), training.learning_rate)
    if training.schedule == "one_cycle":
        progress = (steps - 0.5) / total
        rate *= np.minimum(progress / WARM_UP, (1 + np.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2)
    columns = [1 - rate * training.weight_decay, rate / (1 - BETAS[0] ** steps), (1 - BETAS[1] ** steps) ** -0.5]
    return np.stack(columns, axis=1)

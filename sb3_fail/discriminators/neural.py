"""A small network as the discriminator. Its best response is approximate."""

from dataclasses import dataclass

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_fail.discriminators.base import Discriminator, Oracle, median_distance
from sb3_fail.nn.mlp import Mlp

# The first response starts from random weights, and later ones from the response before.
FIRST_STEPS = 30


@dataclass
class Neural(Discriminator):
    """F holds one-hidden-layer ReLU networks that are Lipschitz by construction and squashed into (-1, 1).

    :param n_steps: gradient steps for each response.
    """

    width: int = 64
    n_steps: int = 2
    learning_rate: float = 0.03

    def __post_init__(self) -> None:
        if min(self.width, self.n_steps, self.learning_rate) <= 0:
            raise ValueError("width, n_steps and learning_rate must be positive.")

    def oracle(self, points: Tensor, expert: Tensor, rng: np.random.Generator) -> Oracle:
        inputs = (points - expert[:, None] @ points) / median_distance(points)[:, None, None]
        network = Mlp([points.shape[-1], self.width, 1], rng, nn.ReLU, copies=len(points)).to(points)
        optimiser = th.optim.Adam(network.weights, self.learning_rate, fused=True)

        def witness(weights: Tensor) -> Tensor:
            for _ in range(self.n_steps if optimiser.state else FIRST_STEPS):
                optimiser.zero_grad()
                with th.enable_grad():
                    (-weights * network(inputs)[..., 0].tanh()).sum().backward()
                optimiser.step()
                _constrain(network)
            with th.no_grad():
                return network(inputs)[..., 0].tanh()

        return witness


@th.no_grad()
def _constrain(network: Mlp) -> None:
    """Unit-length hidden units, mixed with a total weight of at most 2. A free network separates any two samples."""
    hidden, _, output, _ = network.weights
    hidden /= hidden.norm(dim=1, keepdim=True).clamp_min(1)
    output /= (output.abs().sum(1, keepdim=True) / 2).clamp_min(1)

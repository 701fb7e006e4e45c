"""A small network as the discriminator. Its best response is exact in the last layer, and approximate in the first."""

from dataclasses import dataclass

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.discriminators.base import Discriminator, Oracle

# The weight of the last layer's squared length, with points at a mean distance of 1 from the expert's mean.
RIDGE = 0.005
# A squared value below this is rounding error, and has no direction.
ROUNDING = 1e-9


@dataclass
class Neural(Discriminator):
    """F holds networks a . |W x + b| with unit rows in W, and (variance over the expert) + RIDGE |a|^2 at most 1.

    So f is Lipschitz, and steepest in what the experts agree on. A free network would separate any two samples.

    :param n_steps: gradient steps of the hidden layer for each response.
    """

    exact = False

    width: int = 64
    n_steps: int = 1
    learning_rate: float = 0.003

    def __post_init__(self) -> None:
        if min(self.width, self.n_steps, self.learning_rate) <= 0:
            raise ValueError("width, n_steps and learning_rate must be positive.")

    def oracle(self, points: Tensor, expert: Tensor, rng: np.random.Generator) -> Oracle:
        inputs = points - expert[:, None] @ points
        inputs = inputs / inputs.norm(dim=-1).mean(1).clamp_min(ROUNDING)[:, None, None]
        matrix, bias = self._first_layer(inputs, rng)
        optimiser = th.optim.Adam([matrix.requires_grad_(), bias.requires_grad_()], self.learning_rate, fused=True)

        def witness(weights: Tensor) -> Tensor:
            for _ in range(self.n_steps):
                with th.enable_grad():
                    f = _best_mixture(th.baddbmm(bias, inputs, F.normalize(matrix, dim=1)).abs(), weights, expert)
                    value = (weights * f).sum(1)
                    optimiser.zero_grad()
                    # The Lagrangian of the limit on the variance.
                    (value.detach() * (expert * f.square()).sum(1) / 2 - value).sum().backward()
                optimiser.step()
            return f.detach()

        return witness

    def _first_layer(self, inputs: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A unit begins as the distance from the expert's mean along one coordinate or, past those, between points."""
        ends = inputs[:, th.as_tensor(rng.integers(inputs.shape[1], size=(2, self.width)))]
        rows = F.normalize(ends[:, 0] - ends[:, 1], dim=-1)
        bias = -(ends.mean(1) * rows).sum(-1)
        axes = th.as_tensor(rng.permutation(inputs.shape[-1]))[: self.width - self.width // 8]
        rows[:, : len(axes)], bias[:, : len(axes)] = th.eye(inputs.shape[-1]).to(inputs)[axes], 0
        return rows.mT.contiguous(), bias[:, None]


def _best_mixture(units: Tensor, weights: Tensor, expert: Tensor) -> Tensor:
    """(G, N): f for the best last layer on these units (G, N, width), by one linear solve.

    A constant unit makes the weights' total count, so that importance weights cannot win by vanishing.
    """
    units = F.pad(units - expert[:, None] @ units, (0, 1), value=RIDGE**0.5)
    with th.no_grad():
        limit = (units * expert[..., None]).mT @ units + RIDGE * th.eye(units.shape[-1]).to(units)
        excess = (weights[:, None] @ units).mT
        mixture = th.linalg.solve(limit, excess)
        squared = (mixture * excess).sum(1, keepdim=True)
        mixture = th.where(squared > ROUNDING, mixture * squared.rsqrt(), 0)
    return (units @ mixture)[..., 0]

"""Fitting one network to given actions: the expert's as the model infers them, or those of the per-step policies."""

from collections.abc import Callable

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_fail.nn.heads import StochasticHead
from sb3_fail.nn.mlp import Mlp
from sb3_fail.nn.soap import Soap, decaying

LEARNING_RATE, BATCH_SIZE = 1e-2, 256
HELD_OUT_SHARE = 0.2


class Student(nn.Module):
    """A network with its optimiser."""

    def __init__(self, network: Mlp) -> None:
        super().__init__()
        self.network, self.optimiser = network, Soap(network.weights, max_norm=1.0)

    def fit(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        states: Tensor,
        targets: Tensor,
        n_updates: int,
        pace: float,
        rng: np.random.Generator,
    ) -> None:
        """Minimise ``loss(outputs, targets)`` over random batches."""
        for rate in decaying(pace * LEARNING_RATE, n_updates):
            rows = th.as_tensor(rng.integers(len(states), size=BATCH_SIZE))
            self.optimiser.descend(loss(self.network(states[rows]), targets[rows]), rate)


def distil(
    network: Mlp,
    head: StochasticHead,
    states: Tensor,
    outputs: Tensor,
    steps: Tensor,
    n_updates: int,
    rng: np.random.Generator,
) -> float:
    """Train the network to act as ``outputs`` do in the states, which come in random order from these steps.

    Returns the share of the variation in those actions that it misses: on held-out states or, if that is more, at
    the worst step. One step is enough to spoil an episode, as when the expert waits and then goes.
    """
    held_out = int(HELD_OUT_SHARE * len(states))
    Student(network).fit(head.distilling_loss, states[held_out:], outputs[held_out:], n_updates, 0.5, rng)
    if held_out < 2:
        return 0.0
    with th.no_grad():
        wanted = head.typical(outputs)
        missed = (head.typical(network(states)) - wanted).square().mean(1)
        by_step = th.bincount(steps, missed) / th.bincount(steps).clamp_min(1)
        return float(th.maximum(missed[:held_out].mean(), by_step.max()) / wanted.var(0).mean().clamp_min(1e-4))

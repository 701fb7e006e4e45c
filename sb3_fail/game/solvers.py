"""The two ways to solve a step's game, for G independent games at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch as th
from torch import Tensor

from sb3_fail.discriminators.base import Oracle
from sb3_fail.game.estimators import Importance

# Algorithm 1 minimises exactly in each round. This many gradient steps from the last minimiser come close.
LEADER_STEPS = 4
# The weight of the entropy in round t is this, over the root of t, in units of the stakes.
ENTROPY = 0.3


@dataclass
class Game:
    """min over the policy, max over f, of u(pi, f) + anchor * stakes * KL(pi || prior).

    :param policy: from stacked network weights to outputs (G, n, n_outputs) in the sampled states.
    :param prior: outputs of that shape. Zeros make the divergence an entropy regulariser.
    """

    estimator: Importance
    oracle: Oracle
    policy: Callable[[list[Tensor]], Tensor]
    prior: Tensor
    anchor: float = 0.0

    def utility(self, outputs: Tensor, witness: Tensor) -> Tensor:
        return (self.estimator.weights(outputs) * witness).sum(1)

    def divergence(self, outputs: Tensor) -> Tensor:
        return (self.estimator.mass * self.estimator.head.divergence(outputs, self.prior)).sum(1)


class Solution(NamedTuple):
    weights: list[Tensor]
    value: Tensor
    """(G,): the game's value at those weights."""
    regret: Tensor | None = None
    """(G,): the policy player's average regret against the best action for each sample."""


class _Iterates:
    """Network weights that Adam moves, and for each game the lowest-valued ones so far."""

    def __init__(self, game: Game, start: list[Tensor], rate: float) -> None:
        self.game = game
        self.weights = [weight.clone().requires_grad_() for weight in start]
        self.best = [weight.clone() for weight in start]
        self.optimiser = th.optim.Adam(self.weights, rate, fused=True)
        self.value = self.lowest = th.full_like(start[0][:, 0, 0], math.inf)
        self.stakes: Tensor | None = None

    def play(self) -> tuple[Tensor, Tensor, Tensor]:
        """The discriminator best-responds. Returns its witness, the utility, and that with the anchor's cost."""
        outputs = self.game.policy(self.weights)
        signed = self.game.estimator.weights(outputs)
        witness = self.game.oracle(signed.detach())
        objective = utility = (signed * witness).sum(1)
        if self.stakes is None:
            self.stakes = self.game.estimator.stakes(witness)
        if self.game.anchor:
            objective = utility + self.game.anchor * self.stakes * self.game.divergence(outputs)
        self._keep_if_lowest(objective.detach(), utility.detach())
        return witness, utility.detach(), objective

    def _keep_if_lowest(self, objective: Tensor, utility: Tensor) -> None:
        lower = objective < self.lowest
        if lower.any():
            self.lowest, self.value = objective.where(lower, self.lowest), utility.where(lower, self.value)
            for best, weight in zip(self.best, self.weights, strict=True):
                th.where(lower[:, None, None], weight.detach(), best, out=best)

    def descend(self, losses: Tensor) -> None:
        self.optimiser.zero_grad()
        losses.sum().backward()
        self.optimiser.step()


def gradient_game(game: Game, start: list[Tensor], n_iterations: int, rate: float) -> Solution:
    """Algorithm 4: the policy takes one gradient step against each best response."""
    iterates = _Iterates(game, start, rate)
    for _ in range(n_iterations):
        _, _, objective = iterates.play()
        iterates.descend(objective)
    return Solution(iterates.best, iterates.value)


def follow_the_regularised_leader(game: Game, start: list[Tensor], n_iterations: int, rate: float) -> Solution:
    """Algorithm 1: the policy minimises its regularised utility against all past best responses.

    The utility is linear in f, so those are one running sum.
    """
    iterates = _Iterates(game, start, rate)
    witnesses, suffered = th.zeros_like(game.estimator.points[..., 0]), th.zeros_like(iterates.value)
    for t in range(1, n_iterations + 1):
        witness, utility, _ = iterates.play()
        witnesses, suffered = witnesses + witness, suffered + utility
        assert iterates.stakes is not None
        regularisation = (game.anchor + ENTROPY / math.sqrt(t)) * iterates.stakes
        for _ in range(LEADER_STEPS):
            outputs = game.policy(iterates.weights)
            iterates.descend(game.utility(outputs, witnesses / t) + regularisation * game.divergence(outputs))
    finite = game.estimator.head.n_actions < math.inf
    regret = (suffered - game.estimator.lowest(witnesses)) / n_iterations if finite else None
    return Solution(iterates.best, iterates.value, regret)


SOLVERS = {"gradient": gradient_game, "ftrl": follow_the_regularised_leader}

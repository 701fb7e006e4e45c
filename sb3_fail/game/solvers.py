"""The two ways to solve a step's game, for S independent stages at once. A stage plays the sum of its games."""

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
# Adam's first steps move every weight by the whole rate, which can throw actions to where they have no gradient.
WARM_UP = 15


@dataclass
class Game:
    """min over the policy, max over f, of u(pi, f), in G games.

    :param policy: from stacked network weights to outputs (G, n, n_outputs) in the sampled states.
    :param playable: (S, G / S), which of each stage's games count.
    :param redraw: gives the game on fresh samples, where those that were drawn for one policy say little of another.
    :param exact: whether the oracle's responses are the best ones.
    """

    estimator: Importance
    oracle: Oracle
    policy: Callable[[list[Tensor]], Tensor]
    playable: Tensor
    redraw: Callable[[list[Tensor]], Game] | None = None
    exact: bool = True

    @property
    def comparable(self) -> bool:
        """Whether a lower value means a better policy, and not luckier samples or a discriminator that lags."""
        return self.exact and self.redraw is None

    def by_stage(self, values: Tensor) -> Tensor:
        """(G,) to (S,): the mean over each stage's games."""
        return values.view(self.playable.shape).where(self.playable, 0).sum(1) / self.playable.sum(1).clamp_min(1)

    def utility(self, outputs: Tensor, witness: Tensor) -> Tensor:
        return (self.estimator.weights(outputs) * witness).sum(1)

    def divergence(self, outputs: Tensor) -> Tensor:
        """From the widest policy, which is minus the entropy up to a constant."""
        return (self.estimator.mass * self.estimator.head.divergence(outputs, th.zeros_like(outputs))).sum(1)


class Solution(NamedTuple):
    weights: list[Tensor]
    value: Tensor
    """(S,): the game's value at those weights."""
    regret: Tensor | None = None
    """(S,): the policy player's average regret against the best action for each sample."""


class _Iterates:
    """Network weights that Adam moves, and for each stage the lowest-valued ones so far, if values are comparable."""

    def __init__(self, game: Game, start: list[Tensor], rate: float) -> None:
        self.game, self.comparable = game, game.comparable
        self.weights = [weight.contiguous().clone().requires_grad_() for weight in start]
        self.best = [weight.detach().clone() for weight in self.weights]
        self.optimiser = th.optim.Adam(self.weights, rate, fused=True)
        self.value = start[0].new_full(game.playable.shape[:1], math.inf)

    def play(self) -> tuple[Tensor, Tensor]:
        """The discriminator best-responds. Returns its witness, and the utility (S,)."""
        signed = self.game.estimator.weights(self.game.policy(self.weights))
        witness = self.game.oracle(signed.detach())
        utility = self.game.by_stage((signed * witness).sum(1))
        self._keep_if_lowest(utility.detach())
        return witness, utility

    def _keep_if_lowest(self, utility: Tensor) -> None:
        lower = utility < (self.value if self.comparable else math.inf)
        if lower.any():
            self.value = utility.where(lower, self.value)
            for best, weight in zip(self.best, self.weights, strict=True):
                th.where(lower.view(-1, *[1] * (best.dim() - 1)), weight.detach(), best, out=best)

    def descend(self, losses: Tensor) -> None:
        self.optimiser.zero_grad()
        losses.sum().backward()
        self.optimiser.step()


def gradient_game(game: Game, start: list[Tensor], n_iterations: int, rate: float) -> Solution:
    """Algorithm 4: the policy takes one gradient step against each best response.

    Where values are not comparable, the rate falls to zero and the last iterate is returned.
    """
    iterates = _Iterates(game, start, rate)
    for t in range(n_iterations):
        if game.redraw is not None and t:
            iterates.game = game.redraw(iterates.weights)
        if not game.comparable:
            iterates.optimiser.param_groups[0]["lr"] = rate * min((t + 1) / WARM_UP, 1 - t / n_iterations)
        _, utility = iterates.play()
        iterates.descend(utility)
    return Solution(iterates.best, iterates.value)


def follow_the_regularised_leader(game: Game, start: list[Tensor], n_iterations: int, rate: float) -> Solution:
    """Algorithm 1: the policy minimises its regularised utility against all past best responses.

    The utility is linear in f, so those are one running sum.
    """
    iterates = _Iterates(game, start, rate)
    witnesses, suffered = th.zeros_like(game.estimator.points[..., 0]), th.zeros_like(iterates.value)
    for t in range(1, n_iterations + 1):
        witness, utility = iterates.play()
        witnesses, suffered = witnesses + witness, suffered + utility.detach()
        if t == 1:
            stakes = game.estimator.stakes(witness)
        regularisation = ENTROPY / math.sqrt(t) * stakes
        for _ in range(LEADER_STEPS):
            outputs = game.policy(iterates.weights)
            objective = game.utility(outputs, witnesses / t) + regularisation * game.divergence(outputs)
            iterates.descend(game.by_stage(objective))
    finite = game.estimator.head.n_actions < math.inf
    regret = (suffered - game.by_stage(game.estimator.lowest(witnesses))) / n_iterations if finite else None
    return Solution(iterates.best, iterates.value, regret)


SOLVERS = {"gradient": gradient_game, "ftrl": follow_the_regularised_leader}

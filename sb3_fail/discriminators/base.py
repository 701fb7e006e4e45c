"""The interface that every discriminator, a user's included, has."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch as th
from torch import Tensor

Oracle = Callable[[Tensor], Tensor]
"""From signed weights (G, N) to the witness (G, N): the best f, evaluated at the points."""

# Enough points to estimate a median distance.
MEDIAN_SAMPLE = 1024


class Discriminator:
    """A class F of functions, with a way to find the f in it that maximises sum(weights * f(points)).

    The learner's points have positive weights on balance and the expert's negative ones; they need not sum to zero.
    A subclass overrides ``witness``, or ``oracle`` if it can share work between calls or games.
    """

    #: Whether its responses are the best ones. Otherwise a game's last iterate is returned, and not its lowest.
    exact: ClassVar[bool] = True

    def witness(self, points: Tensor, weights: Tensor) -> Tensor:
        """The best f at the points: (N, D) and (N,) to (N,)."""
        raise NotImplementedError(f"{type(self).__name__} must override witness() or oracle().")

    def oracle(self, points: Tensor, expert: Tensor, rng: np.random.Generator) -> Oracle:
        """Prepare G games on fixed points (G, N, D), where ``expert`` (G, N) is the expert's distribution."""
        return lambda weights: th.stack([self.witness(*game) for game in zip(points, weights, strict=True)])

    def for_task(self, continuous: bool, has_features: bool) -> Discriminator:
        """The discriminator that one model should own, or an error if it cannot compare that model's observations."""
        return self

    def encoding(self) -> tuple[Callable[[Any], np.ndarray], int] | None:
        """A function from an observation to so many numbers, if points are to be just those and the "done" flag."""
        return None

    def check_expert(self) -> None:
        """Called when the demonstrations have been encoded, and nothing else has. May refuse them."""

    def respond(self, points: Tensor, weights: Tensor, rng: np.random.Generator | None = None) -> tuple[float, Tensor]:
        """The value and the witness (N,) for one sample, whose negative weights are the expert's."""
        expert = (-weights).clamp_min(0)
        oracle = self.oracle(points[None], expert[None] / expert.sum().clamp_min(1e-12), np.random.default_rng(rng))
        witness = oracle(weights[None])[0]
        return float(weights @ witness), witness


def median_distance(points: Tensor) -> Tensor:
    """(G,): the median distance between distinct points of each game, or 1 if they all coincide."""
    sample = points[:, :: -(-points.shape[1] // MEDIAN_SAMPLE)]
    distances = (th.pdist(game) for game in sample)
    return th.stack([pairs[pairs > 0].median() for pairs in distances]).nan_to_num(1.0)

"""Whether a discriminator can tell the learner's samples from the expert's, by a bootstrap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.discriminators import Discriminator

# Only the mean of the resampled values is needed.
N_RESAMPLES = 6


class Comparison(NamedTuple):
    """For each of S stages, the discriminator's mean value over its steps."""

    value: Tensor
    chance: Tensor
    """The value that samples of these sizes have when they both come from the expert's."""


def compare(
    discriminator: Discriminator,
    points: Sequence[Tensor],
    masses: Sequence[Tensor],
    n_stages: int,
    rng: np.random.Generator,
) -> Comparison:
    """From the learner's and the expert's points (G, n, D), and their masses (G, n), at G steps."""
    learner, expert = masses
    signed = th.cat([learner, -expert], 1) * (learner.any(1) & expert.any(1))[:, None]
    oracle = discriminator.oracle(th.cat(list(points), 1), (-signed).clamp_min(0), rng)

    def value(weights: Tensor) -> Tensor:
        return (weights * oracle(weights)).sum(1).view(n_stages, -1).mean(1)

    def by_chance() -> Tensor:
        difference = _resampled(expert, learner.shape[1], rng) - _resampled(expert, expert.shape[1], rng)
        return value(th.cat([th.zeros_like(learner), difference], 1))

    return Comparison(value(signed), th.stack([by_chance() for _ in range(N_RESAMPLES)]).mean(0))


def _resampled(mass: Tensor, n: int, rng: np.random.Generator) -> Tensor:
    """The masses (G, m) of n episodes that are drawn with replacement, the same ones at every step."""
    drawn = mass * mass.new_tensor(np.bincount(rng.integers(mass.shape[1], size=n), minlength=mass.shape[1]))
    return drawn / drawn.sum(1, keepdim=True).clamp_min(1e-12)

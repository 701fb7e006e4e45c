"""The direction in which the learner's play as a whole falls short of the expert's: FAIL's linear witness.

Distances alone cannot tell a body that stands still to get going, since every way out leads further away at first.
"""

from typing import NamedTuple

from torch import Tensor

# Keeps a coordinate that neither side varies from deciding the direction.
LEAST_VARIANCE = 0.01
# The shortfall has half of its weight where the means are the root of this many deviations apart.
HALF_WEIGHT = 2.0


class Shortfall(NamedTuple):
    """Along ``direction`` (d,), the learner's mean, ``origin``, is at 0 and the expert's at 1."""

    origin: Tensor
    direction: Tensor
    weight: Tensor
    """From 0, where the two sides overlap, to 1, where they lie apart."""

    @classmethod
    def between(cls, own: Tensor, expert: Tensor) -> Shortfall:
        """Fisher's discriminant of two sets of points (n, d), with each coordinate taken on its own."""
        shift = expert.mean(0) - own.mean(0)
        direction = shift / (own.var(0, correction=0) + expert.var(0, correction=0) + LEAST_VARIANCE)
        direction /= (direction @ shift).clamp_min(1e-8)
        spread = (own @ direction).var(correction=0) + (expert @ direction).var(correction=0)
        return cls(own.mean(0), direction, (direction @ shift) / (1 + HALF_WEIGHT * spread))

    def __call__(self, points: Tensor) -> Tensor:
        """For points (..., d): near the weight at the learner's mean and behind it, and near 0 from the expert's on."""
        return self.weight * (2 - 4 * (points - self.origin) @ self.direction).sigmoid()

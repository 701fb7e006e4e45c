"""Prices on the parts of the demonstrations that would leave the rest uncovered if the learner kept to them."""

import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Episodes

# The best response is evaluated at this many rows at a time.
ROWS_AT_ONCE = 20_000
# A demonstration rests where it moves, over this many steps, less than this share of what it does in a brisk stretch:
# one that is faster than this share of the others.
REST_STEPS, STILL, BRISK = 5, 0.2, 0.9


def excess(points: Tensor, expert: Tensor, learner: Tensor) -> Tensor:
    """How much more often the learner is near each point than the expert is, from a sample of each.

    It is the energy kernel's best response, E|y - expert| - E|y - learner|, where that is above its mean.
    """
    values = th.cat([th.cdist(y, expert).mean(1) - th.cdist(y, learner).mean(1) for y in points.split(ROWS_AT_ONCE)])
    return (values - values.mean()).clamp_min(0)


def resting(starts: Tensor, arrivals: Tensor, episodes: Episodes) -> Tensor:
    """Which rows a learner could keep to for ever. Following any other row leads it on to the rest of the episode."""
    rows = th.arange(len(starts), device=starts.device)
    moved = th.stack([(starts - arrivals[episodes.later(rows, k)]).norm(dim=1) for k in range(REST_STEPS)]).amax(0)
    # Near its end, an episode has fewer steps in which to move.
    moved *= REST_STEPS / (episodes.later(rows, REST_STEPS - 1) - rows + 1)
    return moved < STILL * moved.kthvalue(int(BRISK * len(moved)) + 1).values


def settled(is_resting: Tensor, episodes: Episodes) -> float:
    """The share of the episodes that end at rest."""
    return float(is_resting[episodes.first + (episodes.lengths - REST_STEPS).clamp_min(0)].float().mean())


def outlook(values: Tensor, episodes: Episodes, discount: float) -> Tensor:
    """For each row, the discounted mean of the values from it to the end of its episode."""
    rows, sums = th.arange(len(values), device=values.device), th.stack([values, th.ones_like(values)])
    # Each pass doubles the number of rows that a sum covers.
    for ahead in (2**power for power in range(int(episodes.lengths.max()).bit_length())):
        later = episodes.later(rows, ahead)
        sums = sums + discount**ahead * sums[:, later] * (later == rows + ahead)
    return sums[0] / sums[1]

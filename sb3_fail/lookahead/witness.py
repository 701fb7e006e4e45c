"""The witness: what it costs the learner to be in a state, given the demonstrations and its own play so far.

It looks both ways. A state costs its distance to a piece of a demonstration, plus the price of that piece. Pieces are
dear where the learner spends more of its time than the expert does, so no part of a recording can stand for the whole.
"""

from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from scipy.signal import lfilter
from torch import Tensor

from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead.view import View

N_NEIGHBOURS = 8
# A search looks at no more of the expert's states than this, however many demonstrations there are.
MAX_CANDIDATES, MAX_ENDINGS = 4096, 256
# Queries are ranked this many at a time, which keeps their distances in the processor's cache.
QUERIES_AT_ONCE = 128
# The distance, in radii of the view, at which being alive is half as bad as falling.
HALF_COST = 0.5
# At this cost a path has strayed.
STRAYED = 0.75
# An episode that terminates within this many steps before the expert's do is on time.
EARLINESS = 100
# Prices compare samples of this size, and are set for no more rows than this, the others taking their neighbour's.
N_SAMPLED, MAX_PRICED = 256, 20_000
# Prices count never leaving the start as this share of the learner's play, so that they outlast the habit.
IDLE_SHARE = 1 / 3
# This share of the expert's rows is free.
FREE_SHARE = 0.25


class Segments(NamedTuple):
    """What followed some of the expert's states: points (K, ..., d), and which of them exist (K, ...)."""

    points: Tensor
    recorded: Tensor


class Witness:
    """Distances to the expert in a view, and a price for following each of the expert's rows."""

    def __init__(self, expert: Episodes, view: View, horizon: int) -> None:
        self.expert, self.view, self.horizon = expert, view, horizon
        self.starts, self.arrivals = view(expert.rows.states), view(expert.rows.next_states)
        self.half_cost = HALF_COST * view.radius
        self.last_rows = (expert.first + expert.lengths - 1).repeat_interleave(expert.lengths)
        self.endings = self.arrivals[expert.rows.terminated][:MAX_ENDINGS]
        ended_at = th.bincount(expert.lengths[expert.terminated], minlength=horizon + 1)
        self.share_ended = ended_at.cumsum(0) / len(expert)
        self.prices = th.zeros_like(self.starts[:, 0])

    def reprice(self, played: Transitions, weight: float, discount: float, rng: np.random.Generator) -> None:
        """Set the prices from all that the learner has played, which averages over the rounds as Algorithm 1 does.

        The best response of the energy kernel, f(y) = E|y - expert| - E|y - learner|, is high where the learner is too
        often. A row's price is the discounted mean of f over what follows it in its demonstration.
        """
        n_idle = round(IDLE_SHARE * N_SAMPLED)
        idle = self.starts[self.expert.first[rng.integers(len(self.expert), size=n_idle)]]
        learner = th.cat([idle, self.view(played.next_states[played.draw(N_SAMPLED - n_idle, rng)])])
        expert = self.arrivals[self.expert.rows.draw(N_SAMPLED, rng)]
        excess = th.cat(
            [th.cdist(y, expert).mean(1) - th.cdist(y, learner).mean(1) for y in self.arrivals.split(MAX_PRICED)]
        )
        ahead = excess.new_tensor(np.concatenate([_mean_ahead(each, discount) for each in self._by_episode(excess)]))
        self.prices = weight * (ahead - ahead.kthvalue(int(FREE_SHARE * len(ahead)) + 1).values).clamp_min(0)

    def _by_episode(self, values: Tensor) -> list[np.ndarray]:
        return np.split(values.cpu().numpy(), self.expert.first[1:].tolist())

    def nearest(self, states: Tensor, rng: np.random.Generator) -> Tensor:
        """(n, N_NEIGHBOURS): the expert's rows that are cheapest to follow from the states, by distance plus price.

        Each is the best of a random group of rows, which is several times quicker than ranking them all.
        """
        n_candidates = min(-(-len(self.starts) // N_NEIGHBOURS) * N_NEIGHBOURS, MAX_CANDIDATES)
        rows = self.last_rows.new_tensor(np.resize(rng.permutation(len(self.starts)), n_candidates))
        candidates, prices, found = self.starts[rows], self.prices[rows], []
        for queries in self.view(states).split(QUERIES_AT_ONCE):
            costs = th.cdist(queries, candidates).add_(prices).view(len(queries), N_NEIGHBOURS, -1)
            found.append(costs.cpu().numpy().argmin(2))
        return rows.view(N_NEIGHBOURS, -1).T.gather(0, rows.new_tensor(np.concatenate(found)))

    def surcharge(self, states: Tensor, rows: Tensor) -> Tensor:
        """What it costs to follow rows (n, m) from states (n, d), before a step is taken."""
        return (self.starts[rows] - self.view(states)[:, None]).norm(dim=-1) + self.prices[rows]

    def share_strayed(self, states: Tensor, rng: np.random.Generator) -> float:
        """The share of the states that are too far from the expert's, or too dear, to be worth going on from."""
        return float((self.cost(self.surcharge(states, self.nearest(states, rng)).amin(1)) > STRAYED).float().mean())

    def later(self, rows: Tensor, ahead: Tensor) -> Tensor:
        """The rows that come so many steps after these, or the last of their episodes."""
        return th.minimum(rows + ahead, self.last_rows[rows])

    def segments(self, rows: Tensor, ahead: Tensor) -> Segments:
        """Where the expert arrived these numbers of steps (K,) after the rows."""
        ahead = ahead.view(-1, *[1] * rows.dim())
        following = self.later(rows, ahead)
        return Segments(F.embedding(following, self.arrivals), following == rows + ahead)

    def choose(self, points: Tensor, neighbours: Tensor) -> Tensor:
        """(n,): for each path of points (K, n, d), the cheapest to follow of its candidate rows (n, m)."""
        # Choosing by two points of each segment is nearly as good as by all, and far quicker.
        checked = neighbours.new_tensor([(len(points) - 1) // 2, len(points) - 1])
        misses = (self.segments(neighbours, checked).points - points[checked, :, None]).norm(dim=-1).mean(0)
        return neighbours.gather(1, (misses + self.prices[neighbours]).argmin(1, True))[:, 0]

    def cost(self, distances: Tensor) -> Tensor:
        """From 0 to 1, the cost of falling, so that falling is never better than being far away."""
        return distances / (distances + self.half_cost)

    def ending_cost(self, points: Tensor, steps: Tensor) -> Tensor:
        """The cost, for each step that remains, of terminating at points (..., d) at about these steps.

        It is 1 against the experts who go on, and the distance to their last state against those who have finished.
        """
        if not len(self.endings):
            return points.new_ones(())
        distances = th.cdist(points.flatten(0, -2), self.endings).amin(-1).view(points.shape[:-1])
        return 1 - self.share_ended[(steps + EARLINESS).clamp_max(self.horizon)] * (1 - self.cost(distances))


def _mean_ahead(values: np.ndarray, discount: float) -> np.ndarray:
    """For each of an episode's values, the discounted mean of those from it to the end."""
    total, weight = lfilter([1.0], [1.0, -discount], [values[::-1], np.ones(len(values))])
    return (total / weight)[::-1]

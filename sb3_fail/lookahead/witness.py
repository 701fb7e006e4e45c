"""The witness: what it costs the learner to be in a state, given the demonstrations and its own play so far.

It looks both ways. A state costs its distance to a piece of a demonstration, plus the price of that piece. Pieces are
dear where the learner spends more of its time than the expert does, so no part of a recording can stand for the whole.
"""

from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead import prices
from sb3_fail.lookahead.search import cheapest
from sb3_fail.lookahead.shortfall import Shortfall
from sb3_fail.lookahead.view import View

N_NEIGHBOURS = 8
# A search looks at no more of the expert's states than this, however many demonstrations there are.
MAX_CANDIDATES, MAX_ENDINGS = 4096, 256
# The distance, in radii of the view, at which being alive is half as bad as falling.
HALF_COST = 0.5
# At this cost a path has strayed.
STRAYED = 0.75
# An episode that terminates within this many steps before the expert's do is on time.
EARLINESS = 100
# Prices compare samples of the first size, and the shortfall those of the second.
N_SAMPLED, N_AIMED = 256, 2048
# So many rows at the end of a clip are dear.
LAST_STEPS = 5


class Segments(NamedTuple):
    """What followed some of the expert's states: points (K, ..., d), and which of them exist (K, ...)."""

    points: Tensor
    recorded: Tensor


class Witness:
    """Distances to the expert in a view, and a price for following each of the expert's rows."""

    def __init__(self, expert: Episodes, view: View, horizon: int, timed: bool = True) -> None:
        """:param timed: whether the demonstrations are whole episodes, and not clips."""
        self.expert, self.view, self.horizon, self.timed = expert, view, horizon, timed
        self.starts, self.arrivals = view(expert.rows.states), view(expert.rows.next_states)
        self.half_cost = HALF_COST * view.radius
        self.endings = self.arrivals[expert.rows.terminated][:MAX_ENDINGS]
        apart = th.cdist(self.endings, self.endings).fill_diagonal_(th.inf)
        self.ending_slack = apart.amin(1).median() if len(apart) > 1 else 0.0
        ended_at = th.bincount(expert.lengths[expert.terminated], minlength=horizon + 1)
        self.share_ended = ended_at.cumsum(0) / len(expert)
        self.resting = prices.resting(self.starts, self.arrivals, expert)
        self.prices = th.zeros_like(self.starts[:, 0])
        self.shortfall, self.widening = Shortfall.between(self.starts[:1], self.starts[:1]), 1.0

    def reprice(self, played: Transitions, weight: float, discount: float, rng: np.random.Generator) -> None:
        """Set the prices from all that the learner has played, which averages over the rounds as Algorithm 1 does.

        A row is dear if it leads to a rest at which the learner already spends more of its time than the expert does.
        """
        learner = self.view(played.states[played.draw(N_SAMPLED, rng)])
        excess = prices.excess(self.starts, self.starts[self.expert.rows.draw(N_SAMPLED, rng)], learner)
        self.prices = weight * prices.outlook(excess * self.resting, self.expert, discount)
        if not self.timed:
            # The end of a clip would pass for a place to stand still.
            rows = th.arange(len(self.starts), device=self.starts.device)
            self.prices += self.half_cost * (self.expert.later(rows, LAST_STEPS) < rows + LAST_STEPS)

    def aim(self, played: Transitions, rng: np.random.Generator) -> None:
        """Adapt the cost of living to the learner's recent play, which is compared with the expert at the same steps.

        A learner that is far away would find every state nearly as bad as falling, so distances are scaled to it.
        """
        own = played.take(played.draw(N_AIMED, rng))
        rows = self.expert.rows.draw(N_AIMED, rng)
        if self.timed:
            rows = self.expert.later(rows - self.expert.rows.steps[rows], own.steps)
        self.shortfall = Shortfall.between(self.view(own.states), self.starts[rows])
        self.widening = max(float(self.closest(own.states[:N_SAMPLED], rng)[1].median()) / self.half_cost, 1)

    def foresight(self, played: Transitions, can_terminate: bool) -> float:
        """From 0 to 1, the need for a cost-to-go, which keeps a learner going where the experts go on.

        Where they come to rest, or their episodes end and the learner's end no sooner, there is no fall to foresee. It
        would only point the way to a goal through whatever stands between.
        """
        if not can_terminate and not len(self.endings):
            return 1 - self.timed * prices.settled(self.resting, self.expert)
        theirs, own = self.expert.rows.hazard, played.hazard
        return 1 - float(self.share_ended[-1]) * (theirs / own if own > theirs else 1)

    def nearest(self, states: Tensor, rng: np.random.Generator) -> Tensor:
        """(n, N_NEIGHBOURS): the expert's rows that are cheapest to follow from the states, by distance plus price."""
        n_candidates = min(-(-len(self.starts) // N_NEIGHBOURS) * N_NEIGHBOURS, MAX_CANDIDATES)
        rows = self.expert.first.new_tensor(np.resize(rng.permutation(len(self.starts)), n_candidates))
        charges = self.prices[rows]
        return rows[cheapest(self.view(states), self.starts[rows], lambda _: charges, N_NEIGHBOURS)]

    def closest(self, states: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """For each state, the one row that is cheapest to follow, and its distance plus its price."""
        rows = self.nearest(states, rng)
        distances, best = ((self.starts[rows] - self.view(states)[:, None]).norm(dim=-1) + self.prices[rows]).min(1)
        return rows.gather(1, best[:, None])[:, 0], distances

    def has_strayed(self, distances: Tensor) -> Tensor:
        """Which distances are too great to be worth going on from."""
        return self.cost(distances) > STRAYED

    def segments(self, rows: Tensor, ahead: Tensor) -> Segments:
        """Where the expert arrived these numbers of steps (K,) after the rows."""
        ahead = ahead.view(-1, *[1] * rows.dim())
        following = self.expert.later(rows, ahead)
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

    def living_cost(self, points: Tensor, distances: Tensor, shortfall_weight: float) -> Tensor:
        """The cost of a step at points (..., d), at these distances from the expert. It too is below 1."""
        return 1 - (1 - self.cost(distances / self.widening)) * (1 - shortfall_weight * self.shortfall(points))

    def clock(self, steps: Tensor) -> Tensor:
        """What the cost-to-go is told of the time: a root, since things change fastest at the start of an episode.

        It is told nothing unless the experts' episodes end. Late steps, which only they reach, would pass for cheap.
        """
        return (4 * (steps / self.horizon).sqrt() - 2) * bool(len(self.endings))

    def ending_cost(self, points: Tensor, steps: Tensor) -> Tensor:
        """The cost, for each step that remains, of terminating at points (..., d) at about these steps.

        It is 1 against the experts who go on, and the distance to their last state against those who have finished,
        less what those states are usually apart.
        """
        if not len(self.endings):
            return points.new_ones(())
        distances = th.cdist(points.flatten(0, -2), self.endings).amin(-1).view(points.shape[:-1])
        distances = (distances - self.ending_slack).clamp_min(0)
        return 1 - self.share_ended[(steps + EARLINESS).clamp_max(self.horizon)] * (1 - self.cost(distances))

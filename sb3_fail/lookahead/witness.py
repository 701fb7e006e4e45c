"""The witness of LookaheadFAIL: the distance to the nearest piece of a demonstration at about the same step."""

from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.experience.transitions import Episodes, Transitions

# The learner may be this many steps ahead of or behind the expert. Training gains from more states to aim for.
# Judging allows fewer, or waiting at the start would pass for imitation.
TRAINING_WINDOW, WINDOW = 400, 100
# Queries are searched together with those whose step lies in the same block.
BLOCK = 50
N_NEIGHBOURS = 8
# A search looks at no more of the expert's states than this, however many demonstrations there are.
MAX_CANDIDATES, MAX_ENDINGS = 4096, 256
# The distance, per root of a varying coordinate, at which being alive is half as bad as falling.
HALF_COST = 0.5
# Training needs a gradient at every distance. Judging is sharper, or standing still would beat running and falling.
JUDGING_POWER = 3


class Segments(NamedTuple):
    """What followed some of the expert's states: points (..., K, d), and which of them exist (..., K)."""

    points: Tensor
    recorded: Tensor


class Tracker:
    """Distances to the expert, over the last ``len(metric)`` coordinates of a state."""

    def __init__(self, expert: Episodes, metric: Tensor, horizon: int) -> None:
        self.expert, self.metric, self.horizon = expert, metric, horizon
        self.starts, self.arrivals = self.points(expert.rows.states), self.points(expert.rows.next_states)
        self.half_cost = HALF_COST * max(int(expert.rows.varying()[-len(metric) :].sum()), 1) ** 0.5
        self.last_rows = (expert.first + expert.lengths - 1).repeat_interleave(expert.lengths)
        self.endings = self.arrivals[expert.rows.terminated][:MAX_ENDINGS]
        self.by_step = expert.rows.steps.argsort(stable=True)
        self.sorted_steps = expert.rows.steps[self.by_step]
        ended_at = th.bincount(expert.lengths[expert.terminated], minlength=horizon + 1)
        self.share_ended = ended_at.cumsum(0) / len(expert)

    def points(self, states: Tensor) -> Tensor:
        return states[..., -len(self.metric) :] * self.metric

    def _rows_near(self, step: int, window: int) -> Tensor:
        """The expert's rows within the window, which is moved back if the demonstrations end before it."""
        first = min(step, int(self.sorted_steps[-1])) - window
        low, high = th.searchsorted(self.sorted_steps, self.sorted_steps.new_tensor([first, step + window + 1]))
        return self.by_step[low:high]

    def nearest(self, rows: Transitions, window: int, rng: np.random.Generator) -> Tensor:
        """(n, N_NEIGHBOURS): the expert's rows that start closest to where these do, the closest first."""
        points, found = self.points(rows.states), rows.steps.new_empty(rows.size, N_NEIGHBOURS)
        blocks = rows.steps // BLOCK
        for block in blocks.unique().tolist():
            queries, near = blocks == block, self._rows_near(block * BLOCK + BLOCK // 2, window)
            if len(near) > MAX_CANDIDATES:
                near = near[rng.choice(len(near), MAX_CANDIDATES, replace=False)]
            near = near.repeat(-(-N_NEIGHBOURS // len(near)))
            candidates = self.starts[near]
            ranking = th.addmm(candidates.square().sum(1), points[queries], candidates.T, alpha=-2)
            found[queries] = near[ranking.topk(N_NEIGHBOURS, largest=False).indices]
        return found

    def later(self, rows: Tensor, ahead: Tensor) -> Tensor:
        """The rows that come so many steps after these, or the last of their episodes."""
        return th.minimum(rows + ahead, self.last_rows[rows])

    def segments(self, rows: Tensor, ahead: Tensor) -> Segments:
        """Where the expert arrived these numbers of steps (K,) after the rows."""
        following = self.later(rows[..., None], ahead)
        return Segments(F.embedding(following, self.arrivals), following == rows[..., None] + ahead)

    def cost(self, distances: Tensor, power: int = 1) -> Tensor:
        """From 0 to 1, the cost of falling, so that falling is never better than being far away."""
        scaled = (distances / self.half_cost) ** power
        return scaled / (scaled + 1)

    def ending_cost(self, states: Tensor, steps: Tensor) -> Tensor | float:
        """The cost, for each step that remains, of terminating in states (..., d) at about these steps.

        It is 1 against the experts who go on, and the distance to their last state against those who have finished.
        """
        if not len(self.endings):
            return 1.0
        distances = th.cdist(self.points(states).flatten(0, -2), self.endings).amin(-1).view(states.shape[:-1])
        return 1 - self.share_ended[(steps + WINDOW).clamp_max(self.horizon)] * (1 - self.cost(distances))

    def average_cost(self, rows: Transitions, rng: np.random.Generator) -> float:
        """The cost per step of real play, where an episode that terminates stays in place until the horizon."""
        ended, played = rows.take(rows.terminated), rows.at_most(MAX_CANDIDATES, rng)
        closest = self.starts[self.nearest(played, WINDOW, rng)[:, 0]]
        living = self.cost((self.points(played.states) - closest).norm(dim=-1), JUDGING_POWER).mean() * rows.size
        remaining = self.horizon - 1 - ended.steps
        absorbed = (remaining * self.ending_cost(ended.next_states, ended.steps)).sum()
        return float((living + absorbed) / (rows.size + remaining.sum()))

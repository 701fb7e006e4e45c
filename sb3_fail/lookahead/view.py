"""From states to the points in which learner and expert are compared. Training, judging and evaluation share it."""

from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Episodes
from sb3_fail.lookahead import prices

# Coordinates that barely move, such as a goal, count as if they moved by this many deviations a step.
SLOWEST_CHANGE = 0.03
# No coordinate counts as having settled more tightly than this many deviations.
TIGHTEST_SPREAD = 0.05
# No coordinate weighs more than the first of these times the median, or an arm that hangs still would drown the legs.
# Where the expert heads for a goal, the still coordinates are that goal, and the limit is the second.
HEAVIEST, HEAVIEST_AT_GOAL = 2.0, 6.0
# Episodes begin scattered if their first states differ by this many deviations.
SCATTERED = 0.5
# The unit of a coordinate that is read off a recording is at least this share of the learner's distance from it.
REACH = 0.5
# Keeps a view from vanishing while nothing can be read yet.
LEAST_RELIABILITY = 0.02


@dataclass(frozen=True)
class View:
    """A state is the policy's input, followed by any features. A point is its last ``len(metric)`` numbers, weighted.

    :param radius: the root mean square distance of the expert's points from their mean, in round terms.
    """

    metric: Tensor
    radius: float

    @classmethod
    def of(cls, expert: Episodes, n_features: int, weighted: bool = True) -> View:
        """The view of the features if there are any, and otherwise of the whole state."""
        compared = slice(-n_features, None)
        metric = importance_of_coordinates(expert, compared)
        n_varying = max(int(expert.rows.varying()[compared].sum()), 1)
        return cls(metric if weighted else th.ones_like(metric), n_varying**0.5)

    @classmethod
    def of_reading(cls, expert: Episodes, n_features: int, own: Tensor, as_read: Tensor) -> View:
        """For states that were read off a recording, given some of the learner's ``own`` and how those were read.

        They are standardised afresh, since the reading changes, and widely enough that the learner is not out of reach.
        """
        rows = expert.rows
        std = rows.states.std(0, correction=0).clamp_min(TIGHTEST_SPREAD)
        view = cls.of(Episodes(rows._replace(states=rows.states / std, next_states=rows.next_states / std)), n_features)
        scale = th.maximum(std, REACH * (own - rows.states.mean(0)).square().mean(0).sqrt())
        compared = slice(-n_features, None)
        weights = view.metric * reliability(rows.states, own, as_read)[compared].clamp_min(LEAST_RELIABILITY)
        return cls(weights * (view.metric.norm() / weights.norm()) / scale[compared], view.radius)

    def __call__(self, states: Tensor) -> Tensor:
        return states[..., -len(self.metric) :] * self.metric


def reliability(expert: Tensor, own: Tensor, as_read: Tensor) -> Tensor:
    """(d,), from 0 to 1: the square of the share of each coordinate's variation that a reading explains.

    The variation is over the learner's ``own`` rows and the expert's, and the errors are those on the learner's.
    """
    variance = (own.var(0) + expert.var(0)) / 2 + (own.mean(0) - expert.mean(0)).square() / 4
    errors = (own - as_read).square().mean(0)
    return (1 - errors / variance).clamp_min(0).square().where(own.amax(0) > own.amin(0), 1)


def importance_of_coordinates(episodes: Episodes, compared: slice) -> Tensor:
    """Weights for comparing standardised states, with mean square 1 over the coordinates that vary.

    Slow coordinates (poses) count for more than jittery ones (velocities). So do those that settle in the second
    half of the episodes (the distance to a goal), against those that stay spread out (the goal). One that is nearly
    always the same (a rare contact) counts for 1 over its whole range.
    """
    rows = episodes.rows
    states, varies = rows.next_states[:, compared], rows.varying()[compared]
    late = 2 * (rows.steps + 1) >= episodes.lengths.repeat_interleave(episodes.lengths)
    spread = states[late].std(0, correction=0).clamp(TIGHTEST_SPREAD, 1)
    spread = spread.where(states.std(0, correction=0) > TIGHTEST_SPREAD, 1)
    weights = rows.change()[compared].clamp_min(SLOWEST_CHANGE).rsqrt() / spread
    if varies.any():
        limit = HEAVIEST_AT_GOAL if _heads_for_a_goal(episodes, compared, varies) else HEAVIEST
        weights = weights.minimum(limit * weights[varies].quantile(0.5))
    ranges = (states.amax(0) - states.amin(0)).clamp_min(1)
    return th.where(varies, weights / weights[varies].square().mean().sqrt(), 1 / ranges)


def _heads_for_a_goal(episodes: Episodes, compared: slice, varies: Tensor) -> bool:
    """Whether most episodes end or come to rest, or they begin scattered, as when a body first has to get up."""
    starts, arrivals = episodes.rows.states[:, compared], episodes.rows.next_states[:, compared]
    is_over = prices.resting(starts, arrivals, episodes) | episodes.terminated.repeat_interleave(episodes.lengths)
    scatter = starts[episodes.first][:, varies].var(0, correction=0).mean().sqrt()
    return prices.settled(is_over, episodes) >= 0.5 or bool(scatter > SCATTERED)

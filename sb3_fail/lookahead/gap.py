"""How far some play is from the demonstrations, as distributions. It judges policies, in training and afterwards."""

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead.view import View

# The horizon is cut into this many periods, within each of which timing is free, with this many samples in each.
N_PERIODS, N_SAMPLED = 4, 384
# The distance between an episode that has terminated and one that has not, in radii of the view.
ENDED = 3.0
# From this score on, the expert counts as imitated.
IMITATED = 0.7


def gap(played: Transitions, expert: Episodes, view: View, horizon: int, rng: np.random.Generator) -> float:
    own, own_episodes, steps = _sample_play(played, horizon, rng)
    theirs, their_episodes = _sample_expert(expert, steps, rng)
    x, y = (
        th.cat([view(rows.next_states) / view.radius, ENDED * rows.terminated[:, None]], 1).unflatten(
            0, (N_PERIODS, -1)
        )
        for rows in (own, theirs)
    )
    energy = 2 * th.cdist(x, y).mean((1, 2)) - _spread(x, own_episodes) - _spread(y, their_episodes)
    return float(energy.clamp_min(0).sqrt().mean())


def idle(expert: Episodes, horizon: int) -> Transitions:
    """Play that never leaves the demonstrations' first states, at N_SAMPLED steps spread over the horizon."""
    rows = expert.rows.take(expert.first[th.arange(N_SAMPLED) % len(expert)])
    steps = th.arange(N_SAMPLED, device=rows.steps.device) * horizon // N_SAMPLED
    return rows._replace(next_states=rows.states, steps=steps, terminated=th.zeros_like(rows.terminated))


def _sample_play(rows: Transitions, horizon: int, rng: np.random.Generator) -> tuple[Transitions, Tensor, Tensor]:
    """Rows, their episodes and their steps, in order of the steps. A terminated episode stays where it ended."""
    numbers = th.arange(rows.size, device=rows.steps.device)
    durations = th.where(rows.terminated, horizon - rows.steps, 1).clamp_min(1)
    ends, n = durations.cumsum(0), N_PERIODS * N_SAMPLED
    moments = numbers.new_tensor((np.arange(n) + rng.random(n)) * (int(ends[-1]) / n))
    chosen = th.searchsorted(ends, moments, right=True)
    steps, order = (rows.steps[chosen] + moments - (ends - durations)[chosen]).sort(stable=True)
    return rows.take(chosen[order]), (~rows.continues(numbers)).cumsum(0)[chosen[order]], steps


def _sample_expert(expert: Episodes, steps: Tensor, rng: np.random.Generator) -> tuple[Transitions, Tensor]:
    """A demonstration's row at each of the steps, and its episode. A step that it lacks is taken at random."""
    episodes = steps.new_tensor(np.resize(rng.permutation(len(expert)), len(steps)))
    lengths = expert.lengths[episodes]
    known = (steps < lengths) | expert.terminated[episodes]
    within = th.minimum(steps, lengths - 1).where(known, steps.new_tensor(rng.integers(lengths.cpu().numpy())))
    return expert.rows.take(expert.first[episodes] + within), episodes


def _spread(points: Tensor, episodes: Tensor) -> Tensor:
    """For each period, the mean distance between points of different episodes, or of the same if there is only one."""
    episodes = episodes.view(N_PERIODS, -1)
    apart = episodes[:, :, None] != episodes[:, None]
    pairs = apart | ~apart.any((1, 2), keepdim=True)
    return (th.cdist(points, points) * pairs).sum((1, 2)) / pairs.sum((1, 2))

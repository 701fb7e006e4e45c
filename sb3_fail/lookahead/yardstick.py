"""How far some play is from the demonstrations, as distributions. It scores policies, in training and afterwards.

The gap is the root of the energy distance 2 E|x - y| - E|x - x'| - E|y - y'| between the learner's points x and the
expert's y, averaged over a few periods of the horizon. Doing something else widens it, and so does doing only a part.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead.view import View

# Play is cut into this many periods, within each of which timing is free, with this many samples in each.
N_PERIODS, N_SAMPLED = 4, 384
# The distance between an episode that has terminated and one that has not, in radii of the view.
ENDED = 4.0
# From this score on, the expert counts as imitated.
IMITATED = 0.75
# Gaps below this cannot be told from sampling noise.
SMALLEST_GAP = 0.05
# The demonstrations are split so many times into those that are held out and the others.
N_SPLITS = 4
# However much the demonstrations differ among themselves, a score of 1 takes this share of the way from the floor.
LEAST_WAY = 0.7
# A coordinate sets the expert apart from the floor if their means differ by so many of its deviations, and radii.
PLAIN_SPREADS, PLAIN_SHIFT = 2.0, 0.15
# A policy may fall short in those by this share of the way, at no loss.
SHIFT_SLACK = 0.15


class Gap(NamedTuple):
    size: float
    doubt: float
    """The gap that the expert's own variety would open in so few episodes, were it not allowed for."""
    shifts: Tensor
    """(d,): how far the mean of each coordinate is from the expert's, after the first period."""
    spreads: Tensor
    """(d,): the expert's deviations then."""


@dataclass(frozen=True)
class Floor:
    """What unskilled play gets."""

    size: float
    """The smallest gap."""
    shifts: tuple[float, ...] = ()
    """For the coordinates that plainly set the expert apart from it, the smallest shift. The others have 0."""

    @classmethod
    def of(cls, gaps: Sequence[Gap]) -> Floor:
        shifts = th.stack([gap.shifts for gap in gaps]).amin(0)
        plain = shifts > (PLAIN_SPREADS * gaps[0].spreads).clamp_min(PLAIN_SHIFT)
        return cls(max(min(gap.size for gap in gaps), SMALLEST_GAP), tuple((shifts * plain).tolist()))

    def score(self, gap: Gap, expert: float = 0.0) -> float:
        """0 at this gap or beyond, and 1 at the ``expert``'s or within.

        Among many coordinates, one that is wrong hardly widens a gap: a body may make all the motions and go nowhere.
        So the score is also held near the share of the way that the plain coordinates have come.
        """
        found = (1 - gap.size / self.size) / max(1 - expert / self.size, LEAST_WAY)
        left = [own / floor for own, floor in zip(gap.shifts.tolist(), self.shifts, strict=False) if floor]
        if left:
            found = min(found, 1 + SHIFT_SLACK - float(np.sqrt(np.mean(np.square(left)))))
        return float(np.clip(found, 0, 1))


class _Sample(NamedTuple):
    """Points (N_PERIODS, N_SAMPLED, d), and which pairs of them come from the same episode."""

    points: Tensor
    together: Tensor


@dataclass(frozen=True)
class Yardstick:
    """:param timed: whether the demonstrations' steps are those of an episode, as those of clips are not."""

    expert: Episodes
    view: View
    horizon: int
    timed: bool = True

    def gap(self, played: Transitions, rng: np.random.Generator, abandoned: Tensor | None = None) -> Gap:
        """For whole episodes or pieces of them, which are compared with the expert at the same steps.

        :param abandoned: the numbers of rows at which an episode was left, and would have stayed.
        """
        stays = played.terminated if abandoned is None else played.terminated.index_fill(0, abandoned, True)
        own, steps = self._sample_play(played, stays, rng)
        theirs = self._sample_expert(steps, rng)
        spreads = th.cdist(theirs.points, theirs.points)
        within, across = _mean(spreads, theirs.together), _mean(spreads, ~theirs.together)
        # A few episodes are less varied than the policy that played them, by what the expert's own episodes show.
        missing = (across - within).nan_to_num().clamp_min(0)
        own_share, their_share = (side.together.float().mean((1, 2)) for side in (own, theirs))
        energy = 2 * th.cdist(own.points, theirs.points) - th.cdist(own.points, own.points) - spreads
        allowed = missing * (own_share + their_share)
        size, doubt = (each.clamp_min(0).sqrt().mean() for each in (energy.mean((1, 2)) - allowed, missing * own_share))
        x, y = (side.points[1:, :, :-1].flatten(0, 1) for side in (own, theirs))
        return Gap(float(size), float(doubt), (x.mean(0) - y.mean(0)).abs(), y.std(0))

    def held_out(self, n_episodes: int, rng: np.random.Generator) -> float:
        """The mean gap of so many demonstrations, or of half of them, from the others. 0 if there is only one."""
        if len(self.expert) < 2:
            return 0.0
        gaps, numbers = [], th.arange(len(self.expert)).repeat_interleave(self.expert.lengths.cpu())
        for _ in range(N_SPLITS):
            out = th.as_tensor(rng.permutation(len(self.expert)) < min(n_episodes, len(self.expert) // 2))[numbers]
            others = replace(self, expert=Episodes(self.expert.rows.take(~out)))
            gaps.append(others.gap(self.expert.rows.take(out), rng).size)
        return float(np.mean(gaps))

    def floor(self, plays: Sequence[Transitions], rng: np.random.Generator) -> Floor:
        """From some unskilled play. Play in which no episode ends is taken to go on as it began."""
        stretched = [
            rows if rows.terminated.any() else rows._replace(steps=rows.steps * self.horizon // (rows.steps.max() + 1))
            for rows in plays
        ]
        return Floor.of([self.gap(rows, rng) for rows in stretched])

    def _sample_play(self, rows: Transitions, stays: Tensor, rng: np.random.Generator) -> tuple[_Sample, Tensor]:
        """Rows and their steps, in order of the steps. Where an episode ``stays``, it does so until the horizon."""
        numbers = th.arange(rows.size, device=rows.steps.device)
        durations = th.where(stays, self.horizon - rows.steps, 1).clamp_min(1)
        ends, n = durations.cumsum(0), N_PERIODS * N_SAMPLED
        moments = numbers.new_tensor((np.arange(n) + rng.random(n)) * (int(ends[-1]) / n))
        chosen = th.searchsorted(ends, moments, right=True)
        steps, order = (rows.steps[chosen] + moments - (ends - durations)[chosen]).sort(stable=True)
        return self._sample(rows.take(chosen[order]), (~rows.continues(numbers)).cumsum(0)[chosen[order]]), steps

    def _sample_expert(self, steps: Tensor, rng: np.random.Generator) -> _Sample:
        """A demonstration's row at each of the steps. For a step that it lacks, one from its second half stands in."""
        expert = self.expert
        episodes = steps.new_tensor(np.resize(rng.permutation(len(expert)), len(steps)))
        lengths = expert.lengths[episodes]
        known = ((steps < lengths) | expert.terminated[episodes]) & self.timed
        stand_ins = rng.integers((lengths // 2 * self.timed).cpu().numpy(), lengths.cpu().numpy())
        within = th.minimum(steps, lengths - 1).where(known, steps.new_tensor(stand_ins))
        return self._sample(expert.rows.take(expert.first[episodes] + within), episodes)

    def _sample(self, rows: Transitions, episodes: Tensor) -> _Sample:
        points = th.cat([self.view(rows.next_states) / self.view.radius, ENDED * rows.terminated[:, None]], 1)
        episodes = episodes.view(N_PERIODS, -1)
        return _Sample(points.unflatten(0, (N_PERIODS, -1)), episodes[:, :, None] == episodes[:, None])


def _mean(distances: Tensor, pairs: Tensor) -> Tensor:
    return (distances * pairs).sum((1, 2)) / pairs.sum((1, 2))

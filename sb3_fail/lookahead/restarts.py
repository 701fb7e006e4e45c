"""Which episodes are not worth playing on. A body that has flipped or stalled would spend most of its steps that way.

An episode is **stuck** if it has long been far from all the expert's states, or still where the expert moves on.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.prices import STILL
from sb3_fail.lookahead.witness import Witness

# An episode is watched for this many steps at first, and later for this factor times the root of the steps so far, so
# that a learner that is further on has time to recover.
FIRST_SPAN, SPAN_GROWTH = 25, 0.7
# A horizon holds at least this many spans. A shorter one ends soon enough by itself.
FEWEST_SPANS = 5
# So many states of a span are looked at, and this share of them have to be astray.
N_LOOKS, MOSTLY = 7, 0.7
# An episode is past the trouble once it has lasted this many times as long as this share of those that got stuck.
PAST, USUAL = 1.4, 0.75


@dataclass(frozen=True)
class Restarts:
    """:param n_steps: those of training so far."""

    witness: Witness
    n_steps: int
    rng: np.random.Generator

    @property
    def span(self) -> int:
        """The steps from one check to the next. With a short horizon there are no checks."""
        longest, wanted = self.witness.horizon // FEWEST_SPANS, int(SPAN_GROWTH * math.sqrt(self.n_steps))
        return min(max(wanted, FIRST_SPAN), longest) if longest >= FIRST_SPAN else self.witness.horizon + 1

    @property
    def looks(self) -> Tensor:
        """(N_LOOKS,): the steps of a span that are looked at."""
        return th.linspace(0, self.span - 1, N_LOOKS, device=self.witness.prices.device).long()

    def are_stuck(self, states: Tensor) -> Tensor:
        """(n,): for the states (N_LOOKS, n, d) of n spans."""
        witness = self.witness
        rows, distances = (each.view(states.shape[:2]) for each in witness.closest(states.flatten(0, 1), self.rng))
        paths = witness.view(states), witness.segments(rows[0], self.looks).points
        own, expected = ((path - path.mean(0)).norm(dim=-1).mean(0) for path in paths)
        stalled = (own < STILL * expected) & ~witness.resting[rows[0]]
        return stalled | (witness.has_strayed(distances).float().mean(0) > MOSTLY)

    def abandoned(self, rows: Transitions) -> Tensor:
        """The numbers of the rows after which an episode was left, stuck."""
        numbers = th.arange(rows.size, device=rows.steps.device)
        is_last = ~rows.continues((numbers + 1) % rows.size) & ~rows.terminated
        ends = numbers[is_last & (th.minimum(rows.steps, numbers) + 1 >= self.span)]
        if not len(ends):
            return ends
        return ends[self.are_stuck(rows.next_states[ends + 1 - self.span + self.looks[:, None]])]

    def worth_playing(self, recent: Transitions) -> float:
        """The steps after which an episode is past the part in which recent ones got stuck, such as getting up."""
        steps = recent.steps[self.abandoned(recent)]
        return PAST * float(steps.float().quantile(USUAL)) if len(steps) else math.inf

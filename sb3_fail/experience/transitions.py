"""Transitions, and where whole episodes of them stand at a given step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from torch import Tensor

# In deviations: the mean distance from its mean of a coordinate that leaves one value in 2% of steps, and the change
# per step below which that is a smooth approach to the value, not a jump.
RARE, SMOOTH = 0.28, 0.3
# Two encodings of one observation differ by less than this.
ROUNDING = 1e-4


class Transitions(NamedTuple):
    """One row per environment step. There are no rewards, and an expert's rows have no actions."""

    states: Tensor
    actions: Tensor
    propensities: Tensor
    next_states: Tensor
    steps: Tensor
    terminated: Tensor

    @property
    def size(self) -> int:
        return len(self.steps)

    @property
    def hazard(self) -> float:
        """The share of the steps that end their episode."""
        return float(self.terminated.float().mean())

    def take(self, rows: Tensor | slice | int) -> Transitions:
        return Transitions(*(column[rows] for column in self))

    def draw(self, shape: int | tuple[int, ...], rng: np.random.Generator) -> Tensor:
        """Random row numbers."""
        return th.as_tensor(rng.integers(self.size, size=shape), device=self.steps.device)

    def at_most(self, n: int, rng: np.random.Generator) -> Transitions:
        return self if self.size <= n else self.take(th.as_tensor(rng.choice(self.size, n, replace=False)))

    def continues(self, rows: Tensor) -> Tensor:
        """Whether each of these rows goes on from the one before it. Steps alone could match across environments."""
        gap = (self.states[rows] - self.next_states[rows - 1]).abs().amax(-1)
        return (self.steps[rows] == self.steps[rows - 1] + 1) & (gap < ROUNDING)

    def change(self) -> Tensor:
        """How far each coordinate typically moves in one step."""
        return (self.next_states - self.states).square().mean(0).sqrt()

    def varying(self) -> Tensor:
        """Which coordinates are neither constant, nor constant but for rare jumps. They set the scale of distances."""
        deviations = self.next_states - self.next_states.mean(0)
        std = deviations.square().mean(0).sqrt()
        return (std > ROUNDING) & ((deviations.abs().mean(0) > RARE * std) | (self.change() < SMOOTH * std))


def join(parts: Sequence[Transitions], dim: int = 0) -> Transitions:
    return Transitions(*(th.cat(columns, dim) for columns in zip(*parts, strict=True)))


class Snapshot(NamedTuple):
    """n episodes at each of G steps. An episode that has terminated repeats its last transition."""

    rows: Transitions
    """(G, n, ...)"""
    live: Tensor
    """(G, n): whether the episode really took this step."""
    mass: Tensor
    """(G, n): an equal share of 1 for the episodes that are live or terminated; 0 for those cut short before."""


class Episodes:
    """Transitions that are laid out episode after episode, each from its step 0."""

    def __init__(self, rows: Transitions) -> None:
        self.rows = rows
        self.first = (rows.steps == 0).nonzero()[:, 0]
        self.lengths = self.first.diff(append=self.first.new_tensor([rows.size]))
        self.terminated = rows.terminated[self.first + self.lengths - 1]
        self._last_rows = (self.first + self.lengths - 1).repeat_interleave(self.lengths)

    def __len__(self) -> int:
        return len(self.first)

    def later(self, rows: Tensor, ahead: Tensor | int) -> Tensor:
        """The rows that come so many steps after these, or the last of their episodes."""
        return th.minimum(rows + ahead, self._last_rows[rows])

    def at(self, steps: Tensor, limit: int, rng: np.random.Generator) -> Snapshot:
        """Where up to ``limit`` of the episodes stand at each of the steps (G,)."""
        live = steps[:, None] < self.lengths
        present = live | self.terminated
        rows = self.first + th.minimum(steps[:, None], self.lengths - 1)
        if len(self) > limit:
            chosen = (present + th.as_tensor(rng.random(len(self)), device=rows.device)).topk(limit).indices
            live, present, rows = (table.gather(1, chosen) for table in (live, present, rows))
        return Snapshot(self.rows.take(rows), live, present / present.sum(1, keepdim=True).clamp_min(1))

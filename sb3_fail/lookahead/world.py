"""What the learner finds out about the environment from its own transitions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_fail.experience.transitions import Transitions, join
from sb3_fail.nn.heads import HUBER_WIDTH, Head
from sb3_fail.nn.mlp import Mlp
from sb3_fail.nn.soap import Soap, decaying

LEARNING_RATE = 8e-3
TERMINAL_WIDTH = 32
# The unit of a coordinate's change is the expert's typical one, but no less than this share of the learner's.
LEARNER_SHARE, SMALLEST_UNIT = 0.25, 1e-3
# Actions span a narrower range than standardised states do.
ACTION_GAIN = 2.0
# Networks see changes up to this many units; beyond lie collisions, which say little about what comes next.
LARGEST_CHANGE = 8.0
# Gathering batches together is quicker, and gathering all at once would take too much memory for wide states.
BATCHES_AT_ONCE = 32


class ModelShape(NamedTuple):
    """The hidden layers of a model, and how it treats time."""

    width: int
    depth: int
    inverse_width: int
    remembers: bool
    """Whether it sees the change that led to a state, which reveals velocities that are clipped or left out."""
    span: int
    """It is trained to predict this many steps, each from its own last prediction, as it will be used."""


class Stretches(NamedTuple):
    """n runs of K transitions: the rows (K, n, ...), which of them belong to the run (K, n), and the first memory."""

    rows: Transitions
    unbroken: Tensor
    memory: Tensor


class WorldModel(nn.Module):
    """Three networks: the state that follows an action, the action between two states, and which states are final."""

    unit: Tensor
    can_terminate: Tensor

    def __init__(self, n_states: int, head: Head, shape: ModelShape, rng: np.random.Generator) -> None:
        super().__init__()
        self.head, self.span, self.n_remembered = head.deterministic(), shape.span, n_states * shape.remembers
        self.dynamics = Mlp(
            [n_states + head.n_features + self.n_remembered, *[shape.width] * shape.depth, n_states], rng
        )
        self.inverse = Mlp([2 * n_states, shape.inverse_width, shape.inverse_width, head.n_features], rng)
        self.terminal = Mlp([n_states, TERMINAL_WIDTH, TERMINAL_WIDTH, 1], rng)
        self.optimiser = Soap(self.dynamics.weights + self.inverse.weights)
        self.terminal_optimiser = Soap(self.terminal.weights)
        self.register_buffer("unit", th.zeros(n_states))
        self.register_buffer("can_terminate", th.tensor(False))

    def forward(self, states: Tensor, features: Tensor) -> Tensor:
        """The states that follow actions with these features, with nothing remembered."""
        return self.step(states, states.new_zeros(*states.shape[:-1], self.n_remembered), features)[0]

    def step(
        self, states: Tensor, memory: Tensor, features: Tensor, shock: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The next states and the next memory. The shock is in units of change."""
        change = self.dynamics(th.cat([states, ACTION_GAIN * features, memory], -1))
        change = change if shock is None else change + shock
        return th.addcmul(states, self.unit, change), _bounded(change) if self.n_remembered else memory

    def recall(self, source: Transitions, rows: Tensor) -> Tensor:
        """The memory with which these rows begin. It is zero where the step before is unknown."""
        if not self.n_remembered:
            return self.unit.new_zeros(*rows.shape, 0)
        return _bounded(self._change(source.take(rows - 1)) * source.continues(rows)[..., None])

    def _change(self, rows: Transitions) -> Tensor:
        return (rows.next_states - rows.states) / self.unit

    def _explain(self, rows: Transitions) -> Tensor:
        return self.inverse(th.cat([rows.states, _bounded(self._change(rows))], -1))

    @th.no_grad()
    def infer_actions(self, rows: Transitions) -> Tensor:
        """The features of the actions that would explain these transitions."""
        return self.head.typical(self._explain(rows))

    @th.no_grad()
    def error(self, rows: Transitions, memory: Tensor) -> Tensor:
        """(d,): the mean absolute error of the predictions, in units of change."""
        predicted, _ = self.step(rows.states, memory, self.head.features(rows.actions))
        return (predicted - rows.next_states).abs().mean(0) / self.unit

    def termination(self, states: Tensor) -> Tensor:
        """The probability that arriving in each state ends the episode."""
        return self.terminal(states)[..., 0].sigmoid() if self.can_terminate else th.zeros_like(states[..., 0])

    def calibrate(self, expert: Transitions, learner: Transitions) -> None:
        """Fix the units of change, the first time only. What the expert never changes may later move by any amount."""
        if not self.unit.any():
            typical = th.maximum(expert.change(), LEARNER_SHARE * learner.change()).clamp_min(SMALLEST_UNIT)
            self.unit.copy_(typical.where((expert.next_states != expert.states[0]).any(0), 1))

    def fit(
        self, sources: Sequence[Transitions], n_updates: int, batch_size: int, pace: float, rng: np.random.Generator
    ) -> float:
        """Train on batches that draw equally from the sources. Returns the last error, in units of change.

        :param batch_size: the number of stretches in a batch.
        :param pace: a factor on the learning rate.
        """
        batches = self._batches(sources, n_updates, batch_size, rng)
        for rate, (rows, unbroken, memory) in zip(decaying(pace * LEARNING_RATE, n_updates), batches, strict=True):
            features = self.head.features(rows.actions)
            misses = (self._follow(rows.states[0], memory, features) - rows.next_states) / self.unit
            error = F.smooth_l1_loss(misses * unbroken[..., None], th.zeros_like(misses), beta=HUBER_WIDTH)
            self.optimiser.descend(error + self.head.cloning_loss(self._explain(rows.take(0)), features[0]), rate)
            if self.can_terminate:
                loss = F.binary_cross_entropy_with_logits(
                    self.terminal(rows.next_states)[..., 0], rows.terminated.float()
                )
                self.terminal_optimiser.descend(loss, rate)
        return error.item()

    def _follow(self, states: Tensor, memory: Tensor, features: Tensor) -> Tensor:
        """The paths (K, n, d) that actions with features (K, n, f) lead along."""
        path = []
        for step_features in features:
            states, memory = self.step(states, memory, step_features)
            path.append(states)
        return th.stack(path)

    def _batches(
        self, sources: Sequence[Transitions], n_batches: int, size: int, rng: np.random.Generator
    ) -> Iterator[Stretches]:
        for first in range(0, n_batches, BATCHES_AT_ONCE):
            shape = min(BATCHES_AT_ONCE, n_batches - first), 1, size // len(sources)
            parts = [self._stretches(source, source.draw(shape, rng)) for source in sources]
            rows = join([part.rows for part in parts], dim=2)
            unbroken, memory = th.cat([part.unbroken for part in parts], 2), th.cat([part.memory for part in parts], 1)
            yield from (Stretches(rows.take(i), unbroken[i], memory[i]) for i in range(len(memory)))

    def _stretches(self, source: Transitions, firsts: Tensor) -> Stretches:
        """From first rows (B, 1, n), with B as a further first axis of everything."""
        rows = (firsts + th.arange(self.span, device=firsts.device)[:, None]) % source.size
        unbroken = F.pad(source.continues(rows[:, 1:]).float(), (0, 0, 1, 0), value=1.0).cumprod(1)
        return Stretches(source.take(rows), unbroken, self.recall(source, firsts[:, 0]))


def _bounded(change: Tensor) -> Tensor:
    return change.clamp(-LARGEST_CHANGE, LARGEST_CHANGE)

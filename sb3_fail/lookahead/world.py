"""What the learner finds out about the environment from its own transitions."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_fail.experience.transitions import Transitions, join
from sb3_fail.lookahead.settings import LearnerSettings
from sb3_fail.nn.heads import Head
from sb3_fail.nn.mlp import Mlp, WithShortcut
from sb3_fail.nn.tape import Tape

# The unit of a coordinate's change is the expert's typical one, but no less than this share of the learner's.
LEARNER_SHARE, SMALLEST_UNIT = 0.25, 1e-3
# Gathering batches together is quicker, and gathering all at once would take too much memory for wide states.
BATCHES_AT_ONCE = 32


class Stretches(NamedTuple):
    """n runs of K transitions: the rows (K, n, ...), which of them belong to the run (K, n), and the first memory."""

    rows: Transitions
    unbroken: Tensor
    memory: Tensor


class WorldModel(nn.Module):
    """Three networks: the state that follows an action, the action between two states, and which states are final."""

    unit: Tensor
    can_terminate: Tensor

    def __init__(self, n_states: int, head: Head, settings: LearnerSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.head, self.settings = head.deterministic(), settings
        self.n_remembered = n_states * settings.model_memory
        self.input_widths = [n_states, head.n_features, self.n_remembered]
        assert settings.model_width
        hidden = [settings.model_width] * settings.model_depth
        self.dynamics = WithShortcut([sum(self.input_widths), *hidden, n_states], rng)
        self.inverse = WithShortcut([2 * n_states, *[settings.inverse_width] * 2, head.n_features], rng)
        self.terminal = Mlp([n_states, *[settings.terminal_width] * 2, 1], rng)
        self.register_buffer("unit", th.zeros(n_states))
        self.register_buffer("can_terminate", th.tensor(False))

    def forward(self, states: Tensor, features: Tensor) -> Tensor:
        """The states that follow actions with these features, with nothing remembered."""
        return self.step(states, states.new_zeros(*states.shape[:-1], self.n_remembered), features)[0]

    def step(
        self, states: Tensor, memory: Tensor, features: Tensor, dynamics: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The next states and the next memory. ``dynamics`` stands in for the network of that name."""
        change = (dynamics or self.dynamics)(th.cat([states, self.settings.action_gain * features, memory], -1))
        return th.addcmul(states, self.unit, change), self._bounded(change) if self.n_remembered else memory

    def step_back(self, tape: Tape, memory: Tensor, at_states: Tensor, at_memory: Tensor) -> tuple[Tensor, ...]:
        """From the gradients at the states and ``memory`` that ``step`` gave, to those at its three inputs."""
        at_change = at_states * self.unit
        if self.n_remembered:
            limit = self.settings.largest_change
            at_change += th.ops.aten.hardtanh_backward.default(at_memory, memory, -limit, limit)
        through_change, at_features, at_memory = tape.back(at_change).split_with_sizes(self.input_widths, 1)
        return at_states + through_change, at_memory, self.settings.action_gain * at_features

    def recall(self, source: Transitions, rows: Tensor) -> Tensor:
        """The memory with which these rows begin. It is zero where the step before is unknown."""
        if not self.n_remembered:
            return self.unit.new_zeros(*rows.shape, 0)
        return self._bounded(self._change(source.take(rows - 1)) * source.continues(rows)[..., None])

    def _change(self, rows: Transitions) -> Tensor:
        return (rows.next_states - rows.states) / self.unit

    def _bounded(self, change: Tensor) -> Tensor:
        return change.clamp(-self.settings.largest_change, self.settings.largest_change)

    def seen_change(self, rows: Transitions) -> Tensor:
        """The change in each transition as the networks see it, which is also the memory that it leaves."""
        return self._bounded(self._change(rows))

    def explain(self, rows: Transitions) -> Tensor:
        """The head's outputs for the actions that would explain these transitions."""
        return self.inverse(th.cat([rows.states, self.seen_change(rows)], -1))

    @th.no_grad()
    def infer_actions(self, rows: Transitions) -> Tensor:
        """The features of those actions."""
        return self.head.typical(self.explain(rows))

    @th.no_grad()
    def error(self, source: Transitions, rows: Tensor | None = None) -> Tensor:
        """(d,): the mean absolute error of the predictions for some rows, or all, in units of change."""
        rows = th.arange(source.size, device=self.unit.device) if rows is None else rows
        chosen = source.take(rows)
        predicted, _ = self.step(chosen.states, self.recall(source, rows), self.head.features(chosen.actions))
        return (predicted - chosen.next_states).abs().mean(0) / self.unit

    def termination(self, states: Tensor) -> Tensor:
        """The probability that arriving in each state ends the episode."""
        return self.terminal(states)[..., 0].sigmoid() if self.can_terminate else th.zeros_like(states[..., 0])

    def calibrate(self, expert: Transitions, learner: Transitions) -> None:
        """Fix the units of change, the first time only. What the expert never changes may later move by any amount."""
        if not self.unit.any():
            typical = th.maximum(expert.change(), LEARNER_SHARE * learner.change()).clamp_min(SMALLEST_UNIT)
            self.unit.copy_(typical.where((expert.next_states != expert.states[0]).any(0), 1))

    def batches(self, sources: Sequence[Transitions], n_batches: int, rng: np.random.Generator) -> Iterator[Stretches]:
        """Batches to train on, which draw equally from the sources."""
        for first in range(0, n_batches, BATCHES_AT_ONCE):
            shape = min(BATCHES_AT_ONCE, n_batches - first), 1, self.settings.model_batch // len(sources)
            parts = [self._stretches(source, source.draw(shape, rng)) for source in sources]
            rows = join([part.rows for part in parts], dim=2)
            unbroken, memory = th.cat([part.unbroken for part in parts], 2), th.cat([part.memory for part in parts], 1)
            yield from (Stretches(rows.take(i), unbroken[i], memory[i]) for i in range(len(memory)))

    def _stretches(self, source: Transitions, firsts: Tensor) -> Stretches:
        """From first rows (B, 1, n), with B as a further first axis of everything."""
        rows = (firsts + th.arange(self.settings.model_span, device=firsts.device)[:, None]) % source.size
        unbroken = F.pad(source.continues(rows[:, 1:]).float(), (0, 0, 1, 0), value=1.0).cumprod(1)
        return Stretches(source.take(rows), unbroken, self.recall(source, firsts[:, 0]))

"""What the learner finds out about the environment from its own transitions."""

from collections.abc import Sequence

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_fail.game.soap import Soap, decaying
from sb3_fail.game.transitions import Transitions, join
from sb3_fail.heads import HUBER_WIDTH, Head
from sb3_fail.networks import Mlp

LEARNING_RATE = 8e-3
TERMINAL_WIDTH = 32
# The unit of a coordinate's change is the expert's typical one, but no less than this share of the learner's.
LEARNER_SHARE, SMALLEST_UNIT = 0.25, 1e-3
# Actions span a narrower range than standardised states do.
ACTION_GAIN = 2.0
# The inverse model sees changes up to this many units; beyond lie collisions, which say little about the action.
LARGEST_CHANGE = 8.0


class WorldModel(nn.Module):
    """Three networks: the state that follows an action, the action between two states, and which states are final."""

    unit: Tensor
    can_terminate: Tensor

    def __init__(self, n_states: int, head: Head, width: int, inverse_width: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.head = head.deterministic()
        self.dynamics = Mlp([n_states + head.n_features, width, width, n_states], rng)
        self.inverse = Mlp([2 * n_states, inverse_width, inverse_width, head.n_features], rng)
        self.terminal = Mlp([n_states, TERMINAL_WIDTH, TERMINAL_WIDTH, 1], rng)
        self.optimiser = Soap(self.dynamics.weights + self.inverse.weights)
        self.terminal_optimiser = Soap(self.terminal.weights)
        self.register_buffer("unit", th.zeros(n_states))
        self.register_buffer("can_terminate", th.tensor(False))

    def forward(self, states: Tensor, features: Tensor) -> Tensor:
        """The states that follow actions with these features."""
        return th.addcmul(states, self.unit, self._change(states, features))

    def _change(self, states: Tensor, features: Tensor) -> Tensor:
        return self.dynamics(th.cat([states, ACTION_GAIN * features], -1))

    def _explain(self, states: Tensor, change: Tensor) -> Tensor:
        return self.inverse(th.cat([states, change.clamp(-LARGEST_CHANGE, LARGEST_CHANGE)], -1))

    @th.no_grad()
    def infer_actions(self, rows: Transitions) -> Tensor:
        """The features of the actions that would explain these transitions."""
        return self.head.typical(self._explain(rows.states, (rows.next_states - rows.states) / self.unit))

    @th.no_grad()
    def error(self, rows: Transitions) -> Tensor:
        """(d,): the mean absolute error of the predictions."""
        return (self(rows.states, self.head.features(rows.actions)) - rows.next_states).abs().mean(0)

    def termination(self, states: Tensor) -> Tensor:
        """The probability that arriving in each state ends the episode."""
        return self.terminal(states)[..., 0].sigmoid() if self.can_terminate else th.zeros_like(states[..., 0])

    def calibrate(self, expert: Transitions, learner: Transitions) -> None:
        """Fix the units of change, the first time only."""
        if not self.unit.any():
            self.unit.copy_(th.maximum(expert.change(), LEARNER_SHARE * learner.change()).clamp_min(SMALLEST_UNIT))

    def fit(
        self, sources: Sequence[Transitions], n_updates: int, batch_size: int, pace: float, rng: np.random.Generator
    ) -> float:
        """Train on batches that draw equally from the sources. Returns the last error, in units of change.

        :param pace: a factor on the learning rate.
        """
        self.can_terminate |= any(bool(source.terminated.any()) for source in sources)
        rows = join([source.sample((n_updates, batch_size // len(sources)), rng) for source in sources], dim=1)
        changes, features = (rows.next_states - rows.states) / self.unit, self.head.features(rows.actions)
        for i, rate in enumerate(decaying(pace * LEARNING_RATE, n_updates)):
            error = F.smooth_l1_loss(self._change(rows.states[i], features[i]), changes[i], beta=HUBER_WIDTH)
            inverse_loss = self.head.cloning_loss(self._explain(rows.states[i], changes[i]), features[i])
            self.optimiser.descend(error + inverse_loss, rate)
            if self.can_terminate:
                logits = self.terminal(rows.next_states[i])[:, 0]
                loss = F.binary_cross_entropy_with_logits(logits, rows.terminated[i].float())
                self.terminal_optimiser.descend(loss, rate)
        return error.item()

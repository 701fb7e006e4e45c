"""The world model as a function of single vectors, which is how the paper's games ask it."""

from dataclasses import dataclass

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.world import WorldModel


@dataclass(frozen=True)
class Remembering:
    """Each state has the model's memory in front of it, so that its last coordinates are still the compared ones."""

    world: WorldModel

    def __call__(self, states: Tensor, features: Tensor) -> Tensor:
        following, memory = self.world.step(self.plain(states), states[..., : self.world.n_remembered], features)
        return th.cat([memory, following], -1)

    def termination(self, states: Tensor) -> Tensor:
        return self.world.termination(self.plain(states))

    def plain(self, states: Tensor) -> Tensor:
        return states[..., self.world.n_remembered :]

    def jittered(self, states: Tensor, size: float, rng: np.random.Generator) -> Tensor:
        """Moved at random by so many typical changes. A coordinate that the states agree on exactly stays."""
        plain = self.plain(states)
        moves = (
            plain.new_tensor(rng.normal(0, size, plain.shape)) * self.world.unit * (plain != plain[:, :1]).any(1, True)
        )
        return states + F.pad(moves, (self.world.n_remembered, 0))

    def before(self, rows: Transitions) -> Transitions:
        """Rows that are laid out in episodes, with the memory in front of their states."""
        memory = self.world.recall(rows, th.arange(rows.size, device=rows.steps.device))
        return rows._replace(states=th.cat([memory, rows.states], -1))

    def after(self, rows: Transitions) -> Transitions:
        """Rows of any shape, with the memory in front of their next states."""
        change = self.world.seen_change(rows._replace(states=rows.states[..., -rows.next_states.shape[-1] :]))
        return rows._replace(next_states=th.cat([change[..., : self.world.n_remembered], rows.next_states], -1))

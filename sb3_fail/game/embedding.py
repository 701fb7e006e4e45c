"""The space in which discriminators compare states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Snapshot


class Model(Protocol):
    """What an embedding asks of a model of the environment."""

    def __call__(self, states: Tensor, features: Tensor) -> Tensor: ...

    def termination(self, states: Tensor) -> Tensor: ...


@dataclass
class Embedding:
    """A state's last d coordinates, those of the states that it drifts to, and a "done" flag.

    Two states that look alike may be heading for very different places, and a one-step game cannot see that: it is
    the paper's inherent Bellman error. Following the model for a few steps brings the difference into view.

    :param metric: their weights, (d,), or (G, d) for states (G, ...).
    :param drift: from states to the features of the actions under which they drift.
    :param done: the size of the flag.
    """

    metric: Tensor
    done: float
    model: Model | None
    drift: Callable[[Tensor], Tensor]
    n_steps: int

    @th.no_grad()
    def __call__(self, states: Tensor, terminated: Tensor | None) -> Tensor:
        if terminated is None:
            assert self.model is not None
            terminated = self.model.termination(states)
        flag = terminated.float()[..., None]
        path = [states]
        for _ in range(self.n_steps):
            assert self.model is not None
            path.append(self.model(path[-1], self.drift(path[-1])).lerp_(path[-1], flag))
        metric = self.metric if self.metric.dim() == 1 else self.metric.view(len(states), *[1] * (states.dim() - 2), -1)
        return th.cat([*(point[..., -metric.shape[-1] :] * metric for point in path), self.done * flag], -1)


def sharpened(metric: Tensor, expert: Snapshot, tightest: float) -> Tensor:
    """(G, d): a metric (d,) for each step, in which a coordinate counts for more the more the experts agree on it.

    Over whole episodes, a position that follows a timetable varies as much as one that is only noise.
    """
    states, mass = expert.rows.next_states[..., -len(metric) :], expert.mass[:, None]
    spread = (mass @ (states - mass @ states).square())[:, 0].sqrt()
    weights = metric / spread.clamp(tightest, 1)
    return weights * (metric.norm() / weights.norm(dim=1, keepdim=True))

"""The space in which discriminators compare states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch as th
from torch import Tensor


class Model(Protocol):
    """What an embedding asks of a model of the environment."""

    def __call__(self, states: Tensor, features: Tensor) -> Tensor: ...

    def termination(self, states: Tensor) -> Tensor: ...


@dataclass
class Embedding:
    """A state's last ``len(metric)`` coordinates, those of the states that it drifts to, and a "done" flag.

    Two states that look alike may be heading for very different places, and a one-step game cannot see that: it is
    the paper's inherent Bellman error. Following the model for a few steps brings the difference into view.

    :param drift: from states to the features of the actions under which they drift.
    :param done: the size of the flag.
    """

    metric: Tensor
    done: float
    model: Model
    drift: Callable[[Tensor], Tensor]
    n_steps: int

    @th.no_grad()
    def __call__(self, states: Tensor, terminated: Tensor | None) -> Tensor:
        if terminated is None:
            terminated = self.model.termination(states)
        flag = terminated.float()[..., None]
        path = [states]
        for _ in range(self.n_steps):
            path.append(self.model(path[-1], self.drift(path[-1])).lerp_(path[-1], flag))
        return th.cat([*(point[..., -len(self.metric) :] * self.metric for point in path), self.done * flag], -1)

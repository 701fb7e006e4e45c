"""From a Gymnasium action space to a head, and from the head's actions back to that space."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fail.nn.heads import Bounded, Choices, Head, SquashedGaussian
from sb3_fail.policies.design import Design


def make_head(space: spaces.Space, stochastic: bool, design: Design) -> Head:
    if isinstance(space, spaces.Discrete):
        return Choices([int(space.n)])
    if isinstance(space, spaces.MultiDiscrete):
        return Choices(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return Choices([2] * spaces.flatdim(space))
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        size = spaces.flatdim(space)
        return SquashedGaussian(size, design.log_std_limits) if stochastic else Bounded(size, design.overshoot)
    raise ValueError(
        f"Actions in {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or a Box of floats."
    )


class Decoder:
    """From a head's actions (n, n_dimensions) to a batch in ``space``. Calling it does so in NumPy."""

    def __init__(self, space: Any) -> None:
        self.shape, self.dtype = (-1, *map(int, space.shape)), space.dtype
        self.torch_dtype = th.from_numpy(np.zeros(0, space.dtype)).dtype
        #: The first choice of each dimension, unless they are all zero.
        self.start = np.array(space.start, np.int64) if np.any(getattr(space, "start", 0)) else None
        #: A Box's centre, radius, low and high, unless it is from -1 to 1.
        self.box = None
        if isinstance(space, spaces.Box) and not ((space.low == -1) & (space.high == 1)).all():
            low, high = space.low[None], space.high[None]
            self.box = low / 2 + high / 2, high / 2 - low / 2, low, high

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        actions = actions.reshape(self.shape)
        if self.box is not None:
            centre, radius, low, high = self.box
            # Rounding could otherwise put the extreme actions just outside.
            actions = np.minimum(np.maximum(centre + radius * actions, low), high)
        elif self.start is not None:
            actions = actions + self.start
        return actions.astype(self.dtype)

    def undo(self, actions: np.ndarray) -> np.ndarray:
        """From a batch in the space to a head's actions. A dimension with no range becomes 0."""
        actions = actions.reshape(self.shape).astype(float)
        if self.box is not None:
            centre, radius, *_ = self.box
            actions = (actions - centre) / np.where(radius > 0, radius, 1)
        elif self.start is not None:
            actions = actions - self.start
        return actions.reshape(len(actions), -1).astype(np.float32)

    def in_torch(self, actions: th.Tensor) -> th.Tensor:
        actions = actions.reshape(self.shape)
        if self.box is not None:
            centre, radius, low, high = (constant(values, actions) for values in self.box)
            actions = th.minimum(th.maximum(centre + radius * actions.to(radius.dtype), low), high)
        elif self.start is not None:
            actions = actions + constant(self.start, actions)
        return actions.to(self.torch_dtype)


def constant(values: np.ndarray, beside: th.Tensor) -> th.Tensor:
    """A copy of an array, with its own dtype, on a tensor's device."""
    return th.from_numpy(np.array(values)).to(beside.device)

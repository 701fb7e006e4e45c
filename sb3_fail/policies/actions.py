"""From a Gymnasium action space to a head, and from the head's actions back to that space."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_fail.nn.heads import Bounded, Choices, Head, SquashedGaussian


def make_head(space: spaces.Space, stochastic: bool) -> Head:
    if isinstance(space, spaces.Discrete):
        return Choices([int(space.n)])
    if isinstance(space, spaces.MultiDiscrete):
        return Choices(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return Choices([2] * spaces.flatdim(space))
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return (SquashedGaussian if stochastic else Bounded)(spaces.flatdim(space))
    raise ValueError(
        f"Actions in {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or a Box of floats."
    )


def make_decoder(space: spaces.Space) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a head's actions (n, n_dimensions) to a batch in ``space``."""
    shape, dtype = (-1, *space.shape), space.dtype  # type: ignore[misc]
    start = getattr(space, "start", 0)
    if np.any(start):
        return lambda actions: (actions.reshape(shape) + start).astype(dtype)
    if not isinstance(space, spaces.Box) or ((space.low == -1) & (space.high == 1)).all():
        return lambda actions: actions.astype(dtype).reshape(shape)
    low, high = space.low[None], space.high[None]
    centre, radius = low / 2 + high / 2, high / 2 - low / 2
    # Rounding could otherwise put the extreme actions just outside.
    return lambda actions: np.minimum(np.maximum(centre + radius * actions.reshape(shape), low), high).astype(dtype)

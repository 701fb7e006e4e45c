"""Observations as flat float64 vectors, and back."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_fail.demonstrations.conforming import recorded_spaces
from sb3_fail.experience.batches import Episode, parts

# Recovering wider observations than this would take too long, and they are pictures anyway.
MAX_WIDTH = 1024


class Vectors:
    """The parts of a Dict come in the order of their keys."""

    def __init__(self, space: spaces.Space) -> None:
        self.spaces: dict[Any, Any] = dict(sorted(recorded_spaces(space).items()))
        widths = [math.prod(each.shape or ()) for each in self.spaces.values()]
        self.edges, self.width = np.cumsum([0, *widths]), sum(widths)
        if not all(isinstance(each, spaces.Box) for each in self.spaces.values()) or self.width > MAX_WIDTH:
            raise ValueError(
                "A video, or a recording of only some coordinates, needs a learner whose observations are a Box, or a "
                f"Dict of them, of at most {MAX_WIDTH:,} numbers."
            )

    def __call__(self, observations: Episode) -> np.ndarray:
        """(n, d), from all the parts that are there."""
        arrays = parts(observations)
        return np.hstack(
            [arrays[key].reshape(len(arrays[key]), -1) for key in self.spaces if key in arrays], dtype=float
        )

    def columns(self, coordinates: tuple[Any, ...] | None) -> np.ndarray:
        """Where the ``coordinates`` of some demonstrations lie in a vector."""
        if coordinates is not None and None in self.spaces:
            return np.array(coordinates)
        ranges = zip(self.spaces, self.edges, self.edges[1:], strict=False)
        return np.concatenate([np.arange(*ends) for key, *ends in ranges if coordinates is None or key in coordinates])

    def observations(self, vectors: np.ndarray) -> Episode:
        """As float64, whatever the space's type, since they are estimates."""
        arrays = np.split(vectors, self.edges[1:-1], 1)
        found = {key: each.reshape(-1, *self.spaces[key].shape) for key, each in zip(self.spaces, arrays, strict=True)}
        return found.get(None, found)

"""What all ways of recovering observations share: learning from new play, and testing on it first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.alignment import steps_per_row
from sb3_fail.demonstrations.conforming import recorded_spaces
from sb3_fail.experience.batches import Episode
from sb3_fail.recovery.vectors import Vectors

Examples = tuple[np.ndarray, np.ndarray]
"""What was recorded around some moments, and the observations at them as vectors."""

# New examples are studied once there are this many, and this share of those before.
FEWEST_NEW, NEW_SHARE = 40, 0.05
# The first examples have none before them to be tested by, so this share of them is held out for a moment.
HELD_OUT = 0.25
# This many of the latest tests are kept.
N_TESTS = 1000


class Recovery(ABC):
    """Reads observations off ``recording``, as well as the learner's own play has taught it to."""

    #: The steps of random play that it needs before a first reading.
    n_warm_up = 500

    def __init__(self, recording: Demonstrations, space: spaces.Space, dt: float | None) -> None:
        self.recording, self.vectors, self.dt = recording, Vectors(space), dt
        self.spacing = max(steps_per_row(recording, dt), 1)
        self.n_studied = 0
        self._waiting: list[Examples] = []
        self._tests = np.zeros((2, 0, self.vectors.width))

    @staticmethod
    def suits(space: spaces.Space) -> bool:
        """Whether the observations are vectors of floats, between which one can interpolate."""
        subspaces = recorded_spaces(space).values()
        return all(isinstance(each, spaces.Box) and each.dtype.kind == "f" for each in subspaces)

    def watch(self, env: Any, observations: Episode, dones: np.ndarray) -> None:  # noqa: B027
        """Called after each step of a VecEnv, for what its observations do not hold."""

    def study(self, pieces: Sequence[Episode], rng: np.random.Generator) -> bool:
        """Learn from unbroken pieces of the learner's play. Returns whether the reading has changed."""
        self._waiting += self._examples(pieces, rng)
        if sum(len(wanted) for _, wanted in self._waiting) < max(FEWEST_NEW, NEW_SHARE * self.n_studied):
            return False
        (recorded, wanted), self._waiting = map(np.concatenate, zip(*self._waiting, strict=True)), []
        first = 0 if self.n_studied else int((1 - HELD_OUT) * len(wanted))
        if first:
            self._fit(recorded[:first], wanted[:first], rng)
        tests = np.stack([wanted[first:], self._predict(recorded[first:])])
        self._tests = np.concatenate([self._tests, tests], 1)[:, -N_TESTS:]
        self._fit(recorded[first:], wanted[first:], rng)
        self.n_studied += len(wanted)
        return True

    @property
    def tests(self) -> tuple[Episode, Episode]:
        """Some of the learner's observations, and how they were read before they had been studied."""
        return self.vectors.observations(self._tests[0]), self.vectors.observations(self._tests[1])

    @abstractmethod
    def read(self) -> Demonstrations:
        """The recording as whole observations, one for each step."""

    @abstractmethod
    def _examples(self, pieces: Sequence[Episode], rng: np.random.Generator) -> list[Examples]:
        """The new play, recorded as the expert was."""

    @abstractmethod
    def _fit(self, recorded: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> None:
        """Learn from these examples, as well as from those before."""

    @abstractmethod
    def _predict(self, recorded: np.ndarray) -> np.ndarray:
        """Observations, as vectors."""

    def _as_demonstrations(self, source: Demonstrations, vectors: Sequence[np.ndarray]) -> Demonstrations:
        episodes = [self.vectors.observations(each) for each in vectors]
        metadata = {name: value for name, value in source.metadata.items() if name != "columns"}
        return source.replace(episodes=episodes, metadata=metadata, coordinates=None, video=False)

    def state_dict(self) -> dict[str, Any]:
        """Only what came from the learner's own play, and nothing of the recording."""
        return {"n_studied": self.n_studied, "tests": th.as_tensor(self._tests)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.n_studied, self._tests = state["n_studied"], state["tests"].cpu().numpy()

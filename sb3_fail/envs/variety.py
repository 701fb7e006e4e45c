"""Two tasks on which the expert's distribution has to be matched, step by step: a fork and a timetable.

Each has an ``expert`` method for ``Demonstrations.record``. It reads the environment, so it serves that one only.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

# The spread of the first position, and of the expert's actions.
START_NOISE, EXPERT_NOISE = 0.01, 0.03
# The expert corrects only misses that its own noise would hardly cause, as when it takes over from a learner.
SLACK = 0.04


class Plane(gym.Env):
    """A point that starts near the origin, and moves by up to ``STRIDE`` along each axis.

    :param discrete: whether each axis has the three actions back, stay and forward, and not a Box from -1 to 1.
    """

    STRIDE = 0.1

    def __init__(self, discrete: bool = False, render_mode: None = None):
        self.discrete = discrete
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = gym.spaces.MultiDiscrete([3, 3]) if discrete else gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.n_steps = self.np_random.normal(0, START_NOISE, 2), 0
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.position = self.position + self.STRIDE * np.clip(np.asarray(action) - self.discrete, -1, 1)
        self.n_steps += 1
        misses = np.linalg.norm(self.targets() - self.position, axis=1)
        return self.position.astype(np.float32), -float(misses.min()), False, False, {}

    def targets(self) -> np.ndarray:
        """(n, 2): where the expert may be now. The reward is minus the distance to the nearest."""
        raise NotImplementedError

    @property
    def speed(self) -> float:
        """The expert's, which leaves room to catch up where actions allow."""
        return 1.0 if self.discrete else 0.8

    def _action(self, direction: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Go on in a direction, and make up for any miss of the present target that is beyond the slack."""
        miss = target - self.position
        wanted = self.speed * direction + (miss - miss.clip(-SLACK, SLACK)) / self.STRIDE
        if self.discrete:
            return wanted.clip(-1, 1).round().astype(int) + 1
        return np.clip(wanted + self.np_random.normal(0, EXPERT_NOISE, 2), -1, 1).astype(np.float32)


class Fork(Plane):
    """The expert goes forward along one of two or three branches, which it draws at each first step.

    :param shares: how often it takes each branch, from left to right.
    """

    def __init__(self, shares: Sequence[float] = (0.3, 0.7), discrete: bool = False, render_mode: None = None):
        if len(shares) not in (2, 3) or min(shares) < 0 or not np.isclose(sum(shares), 1):
            raise ValueError(f"shares must be two or three probabilities that sum to 1, not {shares}.")
        super().__init__(discrete)
        self.shares = np.array(shares) / sum(shares)
        self.directions = np.stack([np.linspace(-1, 1, len(shares)), np.ones(len(shares))], 1)

    def targets(self) -> np.ndarray:
        return self.n_steps * self.STRIDE * self.speed * self.directions

    def expert(self, _: np.ndarray) -> np.ndarray:
        branch = np.abs(self.targets()[:, 0] - self.position[0]).argmin()
        if not self.n_steps:
            branch = self.np_random.choice(len(self.shares), p=self.shares)
        return self._action(self.directions[branch], self.targets()[branch])

    def branches(self, observations: np.ndarray, step: int) -> np.ndarray:
        """The branch of each observation (n, 2) at a step, or -1 if it is over a quarter of the way to the next."""
        ends = np.linspace(-1, 1, len(self.shares))
        misses = np.abs(observations[:, :1] / (step * self.STRIDE * self.speed) - ends)
        return np.where(misses.min(1) < (ends[1] - ends[0]) / 4, misses.argmin(1), -1)


class Timetable(Plane):
    """The expert goes right, waits, and comes back. Nothing in an observation says which is due.

    :param leg: the steps that each of the three takes. Pass ``max_episode_steps=3 * leg`` with it.
    """

    def __init__(self, leg: int = 10, discrete: bool = False, render_mode: None = None):
        if leg < 1:
            raise ValueError(f"leg must be at least 1, not {leg}.")
        super().__init__(discrete)
        self.leg = leg

    def targets(self) -> np.ndarray:
        n_strides = np.interp(self.n_steps, self.leg * np.arange(4), [0, self.leg, self.leg, 0])
        return np.array([[self.STRIDE * self.speed * n_strides, 0]])

    def expert(self, _: np.ndarray) -> np.ndarray:
        return self._action(np.array([[1, 0, -1, 0][min(self.n_steps // self.leg, 3)], 0]), self.targets()[0])

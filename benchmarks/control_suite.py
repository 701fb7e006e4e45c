"""The tasks of dm_control as Gymnasium environments. It needs ``pip install dm_control``."""

from typing import Any

import gymnasium as gym
import numpy as np

HORIZON = 1000


class ControlSuite(gym.Env):
    """The parts of an observation are joined in the task's own order."""

    def __init__(self, domain: str, task: str) -> None:
        from dm_control import suite

        self.inner = suite.load(domain, task)
        actions, self.dt = self.inner.action_spec(), self.inner.control_timestep()
        self.action_space = gym.spaces.Box(actions.minimum, actions.maximum, dtype=np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.reset()[0].shape, np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self.inner.task.random.seed(seed)
        return _joined(self.inner.reset()), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcome = self.inner.step(action)
        return _joined(outcome), outcome.reward, False, False, {}


def make(domain: str, task: str) -> gym.Env:
    return gym.wrappers.TimeLimit(ControlSuite(domain, task), HORIZON)


def _joined(outcome: Any) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in outcome.observation.values()])

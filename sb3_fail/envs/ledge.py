"""A task on which the errors of behaviour cloning compound: demonstrations never show the way back."""

from typing import Any

import gymnasium as gym
import numpy as np

LEFT, RIGHT, CLIMB = range(3)
# The phase turns by the golden angle, so that it never repeats.
TURN = np.pi * (3 - np.sqrt(5))


class Ledge(gym.Env):
    """Lean left or right, as a turning phase demands. Any other action is a fall, and each step below costs 1.

    The observation is the phase's cosine and sine, and 1 while below. Climbing gets back in one step, but the expert
    never falls, so no demonstration climbs. A clone that errs with probability e loses about e H^2 / 2, and a learner
    that climbs about e H.
    """

    def __init__(self, render_mode: None = None):
        self.observation_space = gym.spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.phase, self.below = self.np_random.uniform(0, 2 * np.pi), False
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.below = bool(action != self.expert(self._observe()))
        self.phase += TURN
        return self._observe(), -float(self.below), False, False, {}

    def _observe(self) -> np.ndarray:
        return np.array([np.cos(self.phase), np.sin(self.phase), self.below], np.float32)

    @staticmethod
    def expert(observation: np.ndarray) -> int:
        cosine, sine, below = observation
        return CLIMB if below else RIGHT if cosine * sine > 0 else LEFT

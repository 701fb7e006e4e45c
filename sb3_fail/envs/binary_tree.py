"""The tree of Proposition 4.1: exponentially many episodes to solve from rewards, linearly many from an expert."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec


class BinaryTree(gym.Env):
    """Go left (action 0) or right (action 1) from the root to a leaf. One leaf pays 1, and nothing else pays.

    The observation has one entry per level: -1 for left, +1 for right, and 0 for a level not yet reached.

    :param depth: The number of actions in an episode. There are ``2 ** depth`` leaves.
    :param leaf: The leaf that pays, counted from the left, so that its binary digits are the actions that reach it.
        By default these are the Thue-Morse sequence, which no constant or periodic policy follows.
    """

    def __init__(self, depth: int = 20, leaf: int | None = None, render_mode: None = None):
        if depth < 1:
            raise ValueError(f"depth must be at least 1, not {depth}.")
        if leaf is not None and not 0 <= leaf < 2**depth:
            raise ValueError(f"A tree of depth {depth} has the leaves 0 to {2**depth - 1}, so leaf cannot be {leaf}.")
        self.horizon = depth
        self.paying_actions = _thue_morse(depth) if leaf is None else [int(bit) for bit in f"{leaf:0{depth}b}"]
        self.observation_space = gym.spaces.Box(-1, 1, (depth,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self._actions: list[int] = []
        self._spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """The spec that ``gym.make`` assigns, with the depth as its time limit, which registration cannot know."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = None if spec is None else replace(spec, max_episode_steps=self.horizon)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._actions = []
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._actions.append(int(action))
        paid = self._actions == self.paying_actions
        return self._observe(), float(paid), len(self._actions) == self.horizon, False, {"is_success": paid}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self.horizon, np.float32)
        observation[: len(self._actions)] = [2 * action - 1 for action in self._actions]
        return observation


def _thue_morse(length: int) -> list[int]:
    return [index.bit_count() % 2 for index in range(length)]

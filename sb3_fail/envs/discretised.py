"""The paper's three control tasks: five levels per action dimension, and no control cost."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import find_highest_version

LEVELS = np.linspace(-1, 1, 5)
# The authors count an episode as a success once it has come this close to the goal, in metres.
SUCCESS_DISTANCE = 0.05

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def nearest_levels(action: np.ndarray) -> np.ndarray:
    """The discrete action closest to a continuous one."""
    return np.abs(np.asarray(action)[..., None] - LEVELS).argmin(-1)


class DiscretisedTask(gym.Env):
    """The newest installed version of the task ``name``, driven through ``LEVELS``."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["human", "rgb_array"]}  # type: ignore[misc]

    def __init__(self, name: str, n_observed: int, n_controlled: int, render_mode: str | None, **options: Any):
        self.base_id = f"{name}-v{find_highest_version(None, name)}"
        self.base = gym.make(self.base_id, render_mode=render_mode, **options).unwrapped
        self.metadata = {**self.metadata, "render_fps": self.base.metadata["render_fps"]}  # type: ignore[misc]
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (n_observed,), np.float32)
        self.action_space = gym.spaces.MultiDiscrete([len(LEVELS)] * n_controlled)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observation, info = self.base.reset(seed=seed, options=options)
        return self._observe(observation), info

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.base.step(self._control(action))
        return self._observe(observation), float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.base.render()

    def close(self) -> None:
        self.base.close()

    def _observe(self, observation: Any) -> np.ndarray:
        return observation.astype(np.float32)

    def _control(self, action: np.ndarray) -> np.ndarray:
        return LEVELS[np.asarray(action)]


class SwimmerDiscrete(DiscretisedTask):
    """Swim to the right. The reward is the forward velocity."""

    def __init__(self, render_mode: str | None = None):
        super().__init__("Swimmer", n_observed=8, n_controlled=2, render_mode=render_mode, ctrl_cost_weight=0.0)


class ReachingTask(DiscretisedTask):
    """A task whose ``info["is_success"]`` turns true on coming near the goal, and stays true until the reset."""

    #: Where the observation holds the vector from the goal to the tip of the arm.
    offset: slice
    _reached = False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._reached = False
        return super().reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        self._reached = self._reached or bool(np.linalg.norm(observation[self.offset]) < SUCCESS_DISTANCE)
        return observation, reward, terminated, truncated, {**info, "is_success": self._reached}


class ReacherDiscrete(ReachingTask):
    """Bring a two-joint arm's fingertip to a target. The reward is minus the distance between them."""

    offset = slice(8, 10)

    def __init__(self, render_mode: str | None = None):
        super().__init__("Reacher", n_observed=10, n_controlled=2, render_mode=render_mode)

    def step(self, action: np.ndarray) -> Step:
        observation, _, terminated, truncated, info = super().step(action)
        return observation, -float(np.linalg.norm(observation[self.offset])), terminated, truncated, info

    def _observe(self, observation: np.ndarray) -> np.ndarray:
        # Reacher-v4 ends with a coordinate that is always zero. Without it, both versions share their demonstrations.
        return super()._observe(observation[: self.offset.stop])


class FetchReachDiscrete(ReachingTask):
    """Move the Fetch robot's gripper to a goal, by up to 5 cm a step. The reward is -1 while it is away."""

    offset = slice(0, 3)

    def __init__(self, render_mode: str | None = None):
        try:
            import gymnasium_robotics  # noqa: F401  (registers FetchReach)
        except ModuleNotFoundError as error:
            raise gym.error.DependencyNotInstalled(
                'FetchReachDiscrete needs Gymnasium-Robotics: pip install "sb3_fail[robotics]"'
            ) from error
        super().__init__("FetchReach", n_observed=10, n_controlled=3, render_mode=render_mode)

    def _observe(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        flat = super()._observe(observation["observation"])
        flat[self.offset] = observation["achieved_goal"] - observation["desired_goal"]
        return flat

    def _control(self, action: np.ndarray) -> np.ndarray:
        # The fourth control works the fingers, which this task keeps locked.
        return np.append(super()._control(action), 0.0)

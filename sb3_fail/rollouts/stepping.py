"""Stepping a VecEnv so that each episode's last observation is the real one, and no observation is NaN."""

import math
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_fail.experience.batches import Episode, map_parts, parts, take
from sb3_fail.rollouts.vec_envs import in_process, innermost

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


class _CopyingLast:
    """Stands for an environment, which may reuse its array: a VecEnv resets it before handing that array on."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def step(self, action: Any) -> tuple[Any, ...]:
        result = self._env.step(action)
        return (deepcopy(result[0]), *result[1:]) if result[2] or result[3] else result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class Stepper:
    """Steps a VecEnv, and leaves it as it was between steps."""

    def __init__(self, env: VecEnv) -> None:
        self.env = env
        self._inner: Any = innermost(env)
        self._copying = [_CopyingLast(each) for each in in_process(env)]
        # The parts of an observation that some episode has shown to outlast the reset.
        self._outlasting: set[Any] = set()

    def step(self, actions: np.ndarray) -> Any:
        if not self._copying:
            return self.env.step(actions)
        originals, self._inner.envs = self._inner.envs, self._copying
        try:
            return self.env.step(actions)
        finally:
            self._inner.envs = originals

    def last_observation(self, observations: Episode, infos: list[dict[str, Any]], index: int) -> Episode | None:
        """Where the episode that has just ended in this environment really led, or None if that is lost."""
        last = infos[index].get("terminal_observation")
        if last is None or (not self._copying and self._overwritten(last, take(observations, index))):
            return None
        return last

    def _overwritten(self, last: Episode, first: Episode) -> bool:
        """Out of our reach, a reused array shows as floats that in every episode end as the next one begins."""
        pairs = {key: (np.asarray(values), parts(first)[key]) for key, values in parts(last).items()}
        floats = {key for key, (values, _) in pairs.items() if values.dtype.kind == "f"}
        self._outlasting |= {key for key in floats if not np.array_equal(*pairs[key])}
        return bool(floats) and not self._outlasting


def is_finite(observations: Episode) -> bool:
    if type(observations) is not np.ndarray:
        return all(is_finite(np.asarray(values)) for values in parts(observations).values())
    # The sum of squares is the quickest test, but it can overflow.
    return (
        observations.dtype.kind != "f"
        or math.isfinite(np.vdot(observations, observations))
        or bool(np.isfinite(observations).all())
    )


def not_finite(observations: Episode, when: str) -> ValueError:
    """The error for a batch that fails ``is_finite``."""
    wrong = map_parts(lambda values: np.argwhere(~np.isfinite(values)), observations)
    key, (index, *entry) = next((key, found[0].tolist()) for key, found in parts(wrong).items() if len(found))
    return ValueError(
        f"Environment {index} returned an observation with NaN or infinity {when}, at "
        f"{'' if key is None else key}{entry}. Nothing was learned from it or acted on it."
    )

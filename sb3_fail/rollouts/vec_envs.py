"""What we assume of a VecEnv."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import gymnasium as gym

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize


@contextmanager
def as_vec_env(env: Any) -> Iterator["VecEnv"]:
    """The environment as a VecEnv, closed afterwards only if it was made here."""
    from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

    if isinstance(env, str):
        with closing(DummyVecEnv([lambda: gym.make(env)])) as made:
            yield made
    else:
        yield env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])


def find_normalizer(env: "VecEnv") -> "VecNormalize | None":
    from stable_baselines3.common.vec_env import unwrap_vec_normalize

    normalizer = unwrap_vec_normalize(env)
    if normalizer is not None and normalizer.norm_obs and _widths(normalizer) != _widths(env):
        raise ValueError("A wrapper reshapes observations after VecNormalize. Make VecNormalize the outermost one.")
    return normalizer


def _widths(env: "VecEnv") -> int:
    return gym.spaces.flatdim(env.observation_space)


@contextmanager
def switched_off(normalizer: "VecNormalize | None", *settings: str) -> Iterator[None]:
    """Bypass VecNormalize for a while: it clips, so raw observations could not be recovered."""
    attributes = vars(normalizer) if normalizer else dict.fromkeys(settings)
    before = {name: attributes[name] for name in settings}
    attributes.update(dict.fromkeys(settings, False))
    try:
        yield
    finally:
        attributes.update(before)


def env_spec(env: "VecEnv") -> Any:
    return env.get_attr("spec", 0)[0]

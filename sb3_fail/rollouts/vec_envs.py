"""What we read off a VecEnv. Only its public interface is required: anything else is used where it is there."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize


@contextmanager
def as_vec_env(env: Any) -> Iterator[VecEnv]:
    """The environment as a VecEnv, closed afterwards only if it was made here."""
    from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

    if isinstance(env, str):
        with closing(DummyVecEnv([lambda: gym.make(env)])) as made:
            yield made
    else:
        yield env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])


def find_normalizer(env: VecEnv) -> VecNormalize | None:
    from stable_baselines3.common.vec_env import unwrap_vec_normalize

    normalizer = unwrap_vec_normalize(env)
    if normalizer is not None and normalizer.norm_obs and _widths(normalizer) != _widths(env):
        raise ValueError("A wrapper reshapes observations after VecNormalize. Make VecNormalize the outermost one.")
    return normalizer


def _widths(env: VecEnv) -> int:
    return gym.spaces.flatdim(env.observation_space)


@contextmanager
def switched_off(normalizer: VecNormalize | None, *settings: str) -> Iterator[None]:
    """Bypass VecNormalize for a while: it clips, so raw observations could not be recovered."""
    attributes = vars(normalizer) if normalizer else dict.fromkeys(settings)
    before = {name: attributes[name] for name in settings}
    attributes.update(dict.fromkeys(settings, False))
    try:
        yield
    finally:
        attributes.update(before)


def layers(env: VecEnv) -> Iterator[VecEnv]:
    """The wrappers from the outside in, and last the VecEnv itself, which an adapter's ``unwrapped`` may not be."""
    from stable_baselines3.common.vec_env import VecEnvWrapper

    yield env
    if isinstance(env, VecEnvWrapper):
        yield from layers(env.venv)


def innermost(env: VecEnv) -> VecEnv:
    return list(layers(env))[-1]


def in_process(env: VecEnv) -> list[gym.Env]:
    """The Gymnasium environments of a ``DummyVecEnv``. Those of any other VecEnv are out of reach."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    inner = innermost(env)
    return inner.envs if isinstance(inner, DummyVecEnv) else []


def attribute(env: VecEnv, name: str) -> Any:
    """An attribute of the first environment, or None if the VecEnv cannot give it."""
    from stable_baselines3.common.vec_env import SubprocVecEnv

    inner: Any = innermost(env)
    # Asking a worker for an attribute that it lacks ends the worker, and has_attr came with SB3 2.6.
    certain = hasattr(gym.Env, name) or not isinstance(inner, SubprocVecEnv)
    # Adapters refuse in many ways, and PPO never asks them.
    with warnings.catch_warnings(), suppress(Exception):
        warnings.simplefilter("ignore")  # Gymnasium 0.29 warns of every attribute that is read through a wrapper.
        if certain or inner.has_attr(name):
            return env.get_attr(name, [0])[0]
    return None


def env_spec(env: VecEnv) -> EnvSpec | None:
    spec = attribute(env, "spec")
    return spec if isinstance(spec, EnvSpec) else None


def time_limit(env: VecEnv) -> int | None:
    """The shortest of the limits in the environment's spec and in any TimeLimit wrappers that are within reach."""
    limits = [getattr(env_spec(env), "max_episode_steps", None)]
    limits += [wrapper["_max_episode_steps"] for wrapper in time_limit_wrappers(env)]
    return min((int(limit) for limit in limits if limit), default=None)


def time_limit_wrappers(env: VecEnv) -> Iterator[dict[str, Any]]:
    """The attributes of the TimeLimit wrappers around the first environment, if that is in this process."""
    wrapper = next(iter(in_process(env)), None)
    while wrapper is not None:
        if "_max_episode_steps" in vars(wrapper):
            yield vars(wrapper)
        wrapper = vars(wrapper).get("env")

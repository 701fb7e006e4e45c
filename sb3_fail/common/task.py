"""What an algorithm reads off its environment and its demonstrations before it trains."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from sb3_fail.demonstrations import Demonstrations, checks
from sb3_fail.experience.batches import Episode, concatenate, take
from sb3_fail.experience.transitions import Transitions
from sb3_fail.rollouts.collector import Collector, time_limit_wrappers
from sb3_fail.rollouts.vec_envs import env_spec

# Real first observations that the demonstrations' are compared with.
N_RESETS = 64


def check_count(name: str, value: Any, smallest: int = 1) -> int:
    """Accept whole numbers, 1e5 included."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < smallest:
        raise ValueError(f"{name} must be a whole number of at least {smallest}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def time_limit(env: VecEnv) -> int | None:
    """The shortest of the limits in the environment's spec and in any TimeLimit wrappers that are within reach."""
    limits = [getattr(env_spec(env), "max_episode_steps", None)]
    limits += [wrapper["_max_episode_steps"] for wrapper in time_limit_wrappers(env)]
    return min((int(limit) for limit in limits if limit), default=None)


def choose_horizon(given: Any, env: VecEnv | None, demos: Demonstrations | None) -> int | None:
    """The one that is given, or the environment's time limit, or the length of the longest demonstration."""
    if given is not None:
        return check_count("horizon", given)
    limit = None if env is None else time_limit(env)
    return limit or (None if demos is None else int(demos.lengths.max()))


def check_fit(demos: Demonstrations, env: VecEnv, horizon: int | None, check_resets: bool) -> None:
    """Refuse conformed demonstrations that stop short of the horizon, or begin where the environment does not."""
    if horizon is not None:
        checks.check_horizon(demos, horizon)
    if check_resets:
        collector = Collector(env, 1)
        resets = [collector.reset() for _ in range(0, N_RESETS, env.num_envs)]
        checks.check_resets(demos, concatenate(resets), env.observation_space)


def within_horizon(demos: Demonstrations, horizon: int) -> Episode:
    """Every observation up to the horizon, in one batch."""
    return concatenate([take(episode, slice(horizon + 1)) for episode in demos.episodes])


def expert_transitions(
    demos: Demonstrations, horizon: int, encode: Callable[[Episode], th.Tensor], can_terminate: bool
) -> Transitions:
    """The demonstrations as transitions without actions."""
    lengths = np.minimum(demos.lengths, horizon)
    if demos.terminated is None:
        ended = checks.presumed_terminated(lengths, horizon, can_terminate)
    else:
        ended = demos.terminated & (lengths < horizon)
    states = encode(within_horizon(demos, horizon))
    episode = np.repeat(np.arange(len(demos)), lengths)
    rows = np.arange(len(episode)) + episode
    steps = rows - (np.cumsum(lengths + 1) - lengths - 1)[episode]
    terminated = ended[episode] & (steps == lengths[episode] - 1)
    nothing = states.new_empty(len(rows), 0)
    flags = (th.as_tensor(column, device=states.device) for column in (steps, terminated))
    return Transitions(states[rows], nothing, nothing, states[rows + 1], *flags)

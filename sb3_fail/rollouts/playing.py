"""Playing whole episodes with an expert or a trained policy."""

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sb3_fail.experience.batches import Episode, map_parts, stack, take
from sb3_fail.rollouts.actors import Actor, as_actor
from sb3_fail.rollouts.stepping import Stepper, is_finite, not_finite
from sb3_fail.rollouts.vec_envs import as_vec_env, find_normalizer, switched_off, time_limit
from sb3_fail.settings import check_count

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

# A hundred times the longest common time limit: an episode that gets here would never end.
MAX_EPISODE_STEPS = 100_000
SUCCESS_KEYS = "is_success", "success"


class Played(NamedTuple):
    """Whole episodes of raw observations, and one value each of the rest."""

    episodes: list[Episode]
    terminated: np.ndarray
    returns: np.ndarray
    successes: np.ndarray | None
    """Whether ``info["is_success"]`` or ``info["success"]`` held at any step; None if neither is ever reported."""


class _Run:
    """One episode as it is played."""

    def __init__(self, first_observation: Episode) -> None:
        self.observations = [map_parts(np.array, first_observation)]
        self.total_reward = 0.0
        self.success: bool | None = None
        self.terminated = False

    @property
    def n_steps(self) -> int:
        return len(self.observations) - 1

    def add(self, observation: Episode, reward: float, info: dict[str, Any]) -> None:
        self.observations.append(map_parts(np.array, observation))
        self.total_reward += float(reward)
        for key in info.keys() & SUCCESS_KEYS:
            self.success = self.success or bool(np.all(info[key]))

    def end(self, last: Episode | None, reward: float, info: dict[str, Any], limit: int | None) -> None:
        """An episode whose last observation is lost is a row short. Without a flag, its length tells how it ended."""
        self.add(self.observations[-1] if last is None else last, reward, info)
        self.terminated = not info.get("TimeLimit.truncated", self.n_steps == limit)
        if last is None and self.n_steps > 1:
            self.observations.pop()


def play(
    expert: Any,
    env: Any,
    n_episodes: int = 10,
    seed: int | None = None,
    deterministic: bool = True,
    horizon: int | None = None,
) -> Played:
    """Play whole episodes with an expert or an ``Actor``, on an environment id, an environment or a VecEnv.

    :param horizon: episodes are cut after this many steps. Where the environment states no time limit, the default
        is the horizon of a model of this package.
    """
    n_episodes = check_count("n_episodes", n_episodes)
    horizon = None if horizon is None else check_count("horizon", horizon)
    actor = copy.copy(as_actor(expert, deterministic))
    with as_vec_env(env) as vec_env:
        normalizer, limit = find_normalizer(vec_env), time_limit(vec_env)
        actor.fix_normalizer(normalizer)
        if seed is not None:
            vec_env.seed(seed)
        with switched_off(normalizer, "training", "norm_obs", "norm_reward"):
            runs = _run_episodes(actor, vec_env, n_episodes, horizon or (None if limit else actor.horizon), limit)
    reported = any(run.success is not None for run in runs)
    return Played(
        [stack(run.observations) for run in runs],
        np.array([run.terminated for run in runs]),
        np.array([run.total_reward for run in runs]),
        np.array([bool(run.success) for run in runs]) if reported else None,
    )


def _run_episodes(actor: Actor, env: VecEnv, n_episodes: int, horizon: int | None, limit: int | None) -> list[_Run]:
    """Each environment owes a fixed share: taking the first episodes to finish would favour short ones.

    A VecEnv resets all its environments or none, so one that was cut at the horizon waits for the others.
    """
    owed = np.bincount(np.arange(n_episodes) % env.num_envs, minlength=env.num_envs)
    stepper, observations, starts = Stepper(env), None, np.zeros(env.num_envs, bool)
    runs: list[_Run] = []
    current: dict[int, _Run] = {}
    while current or owed.any():
        if not current and not owed[starts].any():
            observations, starts = env.reset(), np.ones(env.num_envs, bool)
        if not is_finite(observations):
            raise not_finite(observations, "during play")
        for index in np.flatnonzero(starts & (owed > 0)).tolist():
            current[index] = _Run(take(observations, index))
            runs.append(current[index])
            owed[index] -= 1
        observations, rewards, dones, infos = stepper.step(actor(observations, starts))
        starts = np.array(dones, bool)
        for index, run in list(current.items()):
            if starts[index]:
                last = stepper.last_observation(observations, infos, index)
                run.end(last, rewards[index], infos[index], limit or horizon)
            else:
                run.add(take(observations, index), rewards[index], infos[index])
            if starts[index] or run.n_steps == horizon:
                del current[index]
            elif horizon is None and run.n_steps >= max(MAX_EPISODE_STEPS, limit or 0):
                raise ValueError(
                    f"An episode has not ended after {run.n_steps:,} steps. Pass horizon=, or wrap the environment in "
                    "gymnasium.wrappers.TimeLimit."
                )
    return runs

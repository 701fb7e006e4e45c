"""Playing whole episodes with an expert or a trained policy."""

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sb3_fail.experience.batches import Episode, count_rows, map_parts, stack, take
from sb3_fail.rollouts.vec_envs import as_vec_env, find_normalizer, switched_off

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

# A hundred times the longest common time limit: an episode that gets here would never end.
MAX_EPISODE_STEPS = 100_000


class Actor:
    """An expert as a function from a batch of raw observations to a batch of actions.

    A model that holds a ``VecNormalize`` is shown observations normalised by it.
    """

    def __init__(self, expert: Any, deterministic: bool = True) -> None:
        if not hasattr(expert, "predict") and not callable(expert):
            raise TypeError(
                "The expert must be an SB3 model or policy, or a function from one observation to one action, "
                f"not {type(expert).__name__}."
            )
        self.expert = expert
        self.deterministic = deterministic
        self.normalizer = expert.get_vec_normalize_env() if hasattr(expert, "get_vec_normalize_env") else None
        self.state = None

    def __call__(self, observations: Episode, episode_start: np.ndarray | None = None) -> np.ndarray:
        """Act. The expert's state is carried from call to call only while ``episode_start`` is given."""
        if self.normalizer is not None:
            observations = self.normalizer.normalize_obs(observations)
        if not hasattr(self.expert, "predict"):
            return np.array([self.expert(take(observations, row)) for row in range(count_rows(observations))])
        state = None if episode_start is None or episode_start.all() else self.state
        actions, self.state = self.expert.predict(
            observations, state=state, episode_start=episode_start, deterministic=self.deterministic
        )
        return actions


def as_actor(expert: Any, deterministic: bool = True) -> Actor:
    """Wrap an SB3 model or policy, or a function from one observation to one action. An ``Actor`` is kept."""
    return expert if isinstance(expert, Actor) else Actor(expert, deterministic)


class Played(NamedTuple):
    """Whole episodes of raw observations, and one value each of the rest."""

    episodes: list[Episode]
    terminated: np.ndarray
    returns: np.ndarray
    successes: np.ndarray | None
    """Whether ``info["is_success"]`` held at any step; None if the environment never reports it."""


class _Run:
    """One episode as it is played."""

    def __init__(self, first_observation: Episode) -> None:
        self.observations = [map_parts(np.array, first_observation)]
        self.total_reward = 0.0
        self.success: bool | None = None
        self.terminated = False

    def add(self, observation: Episode, reward: float, done: bool, info: dict[str, Any]) -> None:
        self.observations.append(map_parts(np.array, info["terminal_observation"] if done else observation))
        self.total_reward += float(reward)
        self.terminated = done and not info.get("TimeLimit.truncated", False)
        if "is_success" in info:
            self.success = self.success or bool(info["is_success"])
        if len(self.observations) > MAX_EPISODE_STEPS + 1:
            raise ValueError(
                f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps. "
                "Wrap the environment in gymnasium.wrappers.TimeLimit."
            )


def play(expert: Any, env: Any, n_episodes: int = 10, seed: int | None = None, deterministic: bool = True) -> Played:
    """Play whole episodes with an expert or an ``Actor``, on an environment id, an environment or a VecEnv."""
    if n_episodes < 1:
        raise ValueError(f"n_episodes must be at least 1, not {n_episodes}.")
    actor = copy.copy(as_actor(expert, deterministic))
    with as_vec_env(env) as vec_env:
        # Copied, because the model's own may be the very wrapper that is about to be switched off.
        actor.normalizer = copy.copy(actor.normalizer or find_normalizer(vec_env))
        if seed is not None:
            vec_env.seed(seed)
        with switched_off(find_normalizer(vec_env), "training", "norm_obs", "norm_reward"):
            runs = _run_episodes(actor, vec_env, n_episodes)
    reported = any(run.success is not None for run in runs)
    return Played(
        [stack(run.observations) for run in runs],
        np.array([run.terminated for run in runs]),
        np.array([run.total_reward for run in runs]),
        np.array([bool(run.success) for run in runs]) if reported else None,
    )


def _run_episodes(actor: Actor, env: "VecEnv", n_episodes: int) -> list[_Run]:
    """Each environment owes a fixed share: taking the first episodes to finish would favour short ones."""
    owed = np.bincount(np.arange(n_episodes) % env.num_envs, minlength=env.num_envs)
    observations, dones = env.reset(), np.ones(env.num_envs, dtype=bool)
    runs: list[_Run] = []
    current: dict[int, _Run] = {}
    while owed.any():
        for index in np.flatnonzero(dones & (owed > 0)).tolist():
            current[index] = _Run(take(observations, index))
            runs.append(current[index])
        observations, rewards, dones, infos = env.step(actor(observations, dones))
        for index in np.flatnonzero(owed).tolist():
            current[index].add(take(observations, index), rewards[index], bool(dones[index]), infos[index])
        owed -= dones & (owed > 0)
    return runs

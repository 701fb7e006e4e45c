"""Judging a policy with no reward: how far its episodes are from the expert's, step by step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.checks import conform, presumed_terminated
from sb3_fail.experience.batches import concatenate, take
from sb3_fail.policies.encoders import Encoder
from sb3_fail.rollouts.playing import Played, play
from sb3_fail.rollouts.vec_envs import as_vec_env

# Timing may differ from the expert's by this share of the horizon, so that a gait may be out of phase.
SLACK = 0.05
# More demonstrations than this would only slow the comparison.
MAX_DEMONSTRATIONS = 50
# The distance between an episode that has terminated and one that has not: that of two unrelated states.
ENDED = 2**0.5


@dataclass
class Evaluation:
    """Distances are to the nearest demonstration at about that step, in deviations per coordinate."""

    played: Played
    """The policy's episodes, with their returns, which the distances do not use."""
    demonstrations: Demonstrations
    learner: np.ndarray
    """The mean distance of the policy's episodes at each step."""
    expert: np.ndarray | None
    """The same for each demonstration, held out from the others. None if there is only one."""


def evaluate(model: Any, env: Any, demonstrations: Any = None, n_episodes: int = 10, seed: int = 0) -> Evaluation:
    """Play greedy episodes with anything that has SB3's ``predict``, and compare them with demonstrations.

    :param demonstrations: by default, those that the model learned from.
    """
    source = getattr(model, "demonstrations", None) if demonstrations is None else demonstrations
    if source is None:
        raise ValueError("The model holds no demonstrations to compare with. Pass demonstrations=.")
    with as_vec_env(env) as vec_env:
        space, played = vec_env.observation_space, play(model, vec_env, n_episodes, seed)
    demos = conform(Demonstrations.load(source)[:MAX_DEMONSTRATIONS], space)
    encoder = Encoder(space, True, None, {})
    encoder.fit(concatenate(demos.episodes))
    own = Demonstrations(played.episodes, played.terminated)
    horizon = getattr(model, "horizon", None) or int(demos.lengths.max())
    if demos.terminated is None:
        demos.terminated = presumed_terminated(demos.lengths, horizon, bool(played.terminated.any()))
    learner, expert = (_tabulate(episodes, encoder, horizon) for episodes in (own, demos))
    held_out = _distances(expert, expert) if len(demos) > 1 else None
    return Evaluation(played, demos, _distances(learner, expert), held_out)


def _tabulate(demos: Demonstrations, encoder: Encoder, horizon: int) -> th.Tensor:
    """(horizon + 1, n, d + 1): states and a "done" flag. Terminated episodes stay in place; the others turn NaN."""
    assert demos.terminated is not None
    table = np.full((horizon + 1, len(demos), encoder.width + 1), np.nan, np.float32)
    for column, episode, terminated in zip(table.swapaxes(0, 1), demos.episodes, demos.terminated, strict=True):
        states = encoder.in_numpy()(take(episode, slice(horizon + 1))) / encoder.width**0.5
        column[: len(states)] = np.pad(states, ((0, 0), (0, 1)))
        if terminated and len(states) <= horizon:
            column[len(states) - 1 :] = np.append(states[-1], ENDED)
    return th.as_tensor(table)


def _distances(episodes: th.Tensor, expert: th.Tensor) -> np.ndarray:
    """Episode i is never compared with demonstration i, so learner and held-out expert face equally many."""
    n_steps, n_demos, slack = len(expert), expert.shape[1], round(SLACK * len(expert))
    rows = th.arange(episodes.shape[1])
    means = np.empty(n_steps)
    for step in range(n_steps):
        window = expert[max(step - slack, 0) : step + slack + 1]
        distances = th.cdist(episodes[step], window.flatten(0, 1)).view(len(rows), -1, n_demos).nan_to_num(np.inf)
        if n_demos > 1:
            distances[rows, :, rows % n_demos] = np.inf
        nearest = distances.amin((1, 2))
        means[step] = nearest[nearest < np.inf].mean()
    return means


def play_floor(env: Any, n_episodes: int = 10, seed: int = 0, action_seed: int = 0) -> Played:
    """The episodes of the better of a uniformly random policy and, where actions have a middle, an idle one."""
    with as_vec_env(env) as vec_env:
        space = vec_env.action_space
        space.seed(action_seed)
        policies = [lambda _: space.sample()]
        if isinstance(space, spaces.Box):
            policies.append(lambda _: (space.low + space.high) / 2)
        if isinstance(space, spaces.MultiDiscrete):
            policies.append(lambda _: space.start + space.nvec // 2)
        return max((play(policy, vec_env, n_episodes, seed) for policy in policies), key=lambda p: p.returns.mean())

"""The one place where training steps a VecEnv: clocks, terminal observations, callbacks."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_fail.experience.batches import Episode, concatenate, map_parts, parts, take
from sb3_fail.rollouts.stepping import Stepper, is_finite, not_finite
from sb3_fail.rollouts.vec_envs import find_normalizer, in_process, innermost, switched_off, time_limit_wrappers

Behaviour = Callable[[Episode, int], tuple[np.ndarray, np.ndarray]]
"""From observations and the vector steps since the last ``drain``, to actions: as the head has them, and decoded."""
OnStep = Callable[[dict[str, Any], bool], bool]
"""From the locals that callbacks see, and whether any episode ended, to whether to go on."""


class Collected(NamedTuple):
    """Raw transitions, one environment's after another's."""

    observations: Episode
    actions: np.ndarray
    next_observations: Episode
    steps: np.ndarray
    terminated: np.ndarray
    first_episode: np.ndarray
    """Whether the row is from the episode that its environment began at the last reset of them all."""

    def pieces(self) -> list[Episode]:
        """The unbroken runs of observations, each with the one that its last step led to."""
        breaks = np.diff(self.steps) != 1
        for key, array in parts(self.observations).items():
            # Steps alone could match across environments.
            breaks |= (array[1:] != parts(self.next_observations)[key][:-1]).any(tuple(range(1, array.ndim)))
        edges = pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(self.steps)])
        return [
            concatenate([take(self.observations, slice(first, end)), take(self.next_observations, [end - 1])])
            for first, end in edges
        ]


class Collector:
    """Steps the environments, and holds the transitions until they are drained. It can stop after any step.

    An observation with NaN or infinity raises a ValueError. Its step is counted but not kept, and the next run resets.
    """

    def __init__(self, env: VecEnv, horizon: int) -> None:
        self.env, self.horizon = env, horizon
        self.normalizer = find_normalizer(env)
        self.on_step: OnStep = lambda *_: True
        self.stopped = False
        self.pending: list[tuple[Any, ...]] = []
        self._observations: Episode | None = None
        self._stepper = Stepper(env)
        self._watched = _showing_resets([env])
        self._reset_infos: list[tuple[VecEnv, Any]] = []
        self._timer = next(iter(time_limit_wrappers(env)), {})
        self._mark()
        self._none_ended = np.zeros(env.num_envs, bool)

    def attach(self, on_step: OnStep, callback: BaseCallback) -> None:
        """Call ``on_step`` after each vector step, and stop when it returns False."""
        self.on_step, self.stopped = on_step, False
        evaluated = (each.eval_env for each in _descendants(callback) if hasattr(each, "eval_env"))
        ours = _inner_environments(self.env)
        self._watched = _showing_resets([self.env, *(env for env in evaluated if ours & _inner_environments(env))])
        # What was noted of our own VecEnv stays, so that a reset since the last call still shows.
        own = [(env, info) for env, info in self._reset_infos if env is innermost(self.env)]
        self._reset_infos = own + [(env, env.reset_infos[0]) for env in self._watched[len(own) :]]

    @property
    def observations(self) -> Episode | None:
        """Where the environments stand, unless they have yet to be reset."""
        return self._observations

    @property
    def steps(self) -> np.ndarray:
        """The steps that each environment has taken in its episode."""
        return self._time - self._began

    @property
    def disturbed(self) -> bool:
        """Whether someone else has reset the environments since our last step, as an evaluation on them does."""
        for env, info in self._reset_infos:
            if env.reset_infos[0] is not info:
                return True
        return self._elapsed != self._timer.get("_elapsed_steps")

    def _mark(self) -> None:
        """Every reset replaces a VecEnv's info. The time limit's count also shows resets that bypass the VecEnv."""
        self._elapsed = self._timer.get("_elapsed_steps")
        self._reset_infos = [(env, env.reset_infos[0]) for env in self._watched]

    def reset(self) -> Episode:
        """Begin new episodes in all the environments, and return their first observations."""
        self._observations = None
        observations = map_parts(np.array, self._raw(self.env.reset))
        if not is_finite(observations):
            raise not_finite(observations, "at a reset")
        self._observations = observations
        self._time, self._began, self._deadline = 0, np.zeros(self.env.num_envs, int), self.horizon
        self._n_first_episodes = self.env.num_envs
        self._mark()
        return self._observations

    def run_episodes(self, n_steps: int, behaviour: Behaviour) -> bool:
        """Play the first ``n_steps`` of one new episode in each environment. Returns whether they are complete.

        Stopped episodes go on at the next call. Disturbed ones cannot, and end where they are.
        """
        if not self.pending and not self.stopped:
            self.reset()
        while not self.pending or (len(self.pending) < n_steps and self._n_first_episodes):
            if self.stopped:
                return False
            if self._observations is None:
                break
            if self.disturbed:
                warnings.warn(
                    "The training environment was reset by a callback or between calls to learn(), which wastes the "
                    "episodes under way. Evaluate on an environment of its own.",
                    stacklevel=1,
                )
                break
            self._step(behaviour)
        return True

    def run_steps(self, n_steps: int, behaviour: Behaviour) -> bool:
        """Go on until ``n_steps`` vector steps are pending, through whole episodes. Returns whether they are."""
        while len(self.pending) < n_steps and not self.stopped:
            if self._observations is None or self._time >= self._deadline or self.disturbed:
                self.reset()
            self._step(behaviour)
        return len(self.pending) >= n_steps

    def _step(self, behaviour: Behaviour) -> None:
        observations = self._observations
        actions, decoded = behaviour(observations, len(self.pending))
        new_obs, rewards, dones, infos = (
            self._raw(self._stepper.step, decoded) if self.normalizer else self._stepper.step(decoded)
        )
        self._observations = arrived = new_obs.copy() if type(new_obs) is np.ndarray else map_parts(np.array, new_obs)
        began, time, terminated = self._began, self._time, self._none_ended
        self._time += 1
        if any_done := True in dones.tolist():
            arrived, terminated = self._end_episodes(observations, new_obs, dones, infos)
        step = {"new_obs": new_obs, "actions": decoded, "rewards": rewards, "dones": dones, "infos": infos}
        if not is_finite(arrived) or (any_done and not is_finite(new_obs)):
            self._observations = None
            self.on_step(step, any_done)
            raise not_finite(new_obs, "at a reset") if is_finite(arrived) else not_finite(arrived, "after a step")
        self.pending.append((observations, arrived, actions, terminated, began, time))
        self._elapsed = self._timer.get("_elapsed_steps")
        if self._watched and self._watched[0].reset_infos[0] is not self._reset_infos[0][1]:
            self._mark()
        self.stopped = not self.on_step(step, any_done)

    def _end_episodes(
        self, observations: Episode, new_obs: Episode, dones: np.ndarray, infos: list[dict]
    ) -> tuple[Episode, np.ndarray]:
        """Restart the clocks. Returns where the step really led, and where the task ended it before the horizon.

        Where the VecEnv has lost an episode's last observation, the one before stands in, and never the next reset.
        """
        arrived, terminated = map_parts(np.array, new_obs), np.zeros_like(self._none_ended)
        for index in np.flatnonzero(dones).tolist():
            last = self._stepper.last_observation(new_obs, infos, index)
            for key, values in parts(take(observations, index) if last is None else last).items():
                parts(arrived)[key][index] = values
            terminated[index] = not infos[index].get("TimeLimit.truncated", False)
        terminated &= self._time - self._began < self.horizon
        self._began = np.where(dones, self._time, self._began)
        self._deadline, self._n_first_episodes = int(self._began.min()) + self.horizon, int((self._began == 0).sum())
        return arrived, terminated

    def _raw(self, method: Callable[..., Any], *args: Any) -> Any:
        """Step or reset past VecNormalize, but keep its statistics current."""
        wrapper = self.normalizer
        with switched_off(wrapper, "norm_obs"):
            result = method(*args)
        if wrapper is not None and wrapper.norm_obs and wrapper.training and is_finite(wrapper.old_obs):
            for key, statistics in parts(wrapper.obs_rms).items():
                statistics.update(parts(wrapper.old_obs)[key])
        return result

    def arrivals(self, steps: Sequence[int]) -> Episode:
        """The observations that these of the pending vector steps led to, one step's after another's."""
        return concatenate([self.pending[step][1] for step in steps])

    def drain(self) -> Collected:
        observations, arrived, actions, terminated, began, times = zip(*self.pending, strict=True)
        self.pending = []

        def by_environment(batches: Any) -> Any:
            return map_parts(lambda *rows: np.array(rows).swapaxes(0, 1).reshape(-1, *rows[0].shape[1:]), *batches)

        starts = by_environment(began)
        steps = (np.array(times) - starts.reshape(-1, len(times))).ravel()
        return Collected(
            by_environment(observations),
            by_environment(actions),
            by_environment(arrived),
            steps,
            by_environment(terminated),
            starts == 0,
        )


def _showing_resets(envs: list[VecEnv]) -> list[VecEnv]:
    """The innermost VecEnvs that keep ``reset_infos`` as SB3's own do."""
    return [inner for inner in map(innermost, envs) if vars(inner).get("reset_infos")]


def _descendants(callback: Any) -> Iterator[Any]:
    yield callback
    for child in getattr(callback, "callbacks", None) or [getattr(callback, "callback", None)]:
        if isinstance(child, BaseCallback):
            yield from _descendants(child)


def _inner_environments(env: Any) -> set[int]:
    return {id(inner.unwrapped) for inner in in_process(env)}

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import benchmarks.toys  # noqa: F401
from sb3_fail import FAIL, IFAIL, Demonstrations, FAILStar, LookaheadFAIL
from sb3_fail.evaluation import play_floor
from sb3_fail.rollouts.playing import play

POINT, WHEEL = "toys/Point-v0", "toys/Wheel-v0"
BUDGET = 300
# Most tests are about plumbing, for which a few updates of small networks do.
LITTLE_LEARNER = {"round_steps": 40, "model_updates": 3, "policy_updates": 2, "model_width": 16, "n_paths": 8}
LITTLE_GAMES = {"n_iterations": 3, "steady_updates": 2, "fading_updates": 2, "distilling_updates": 3}
LITTLE_EFFORT = {LookaheadFAIL: LITTLE_LEARNER} | dict.fromkeys([FAIL, FAILStar, IFAIL], LITTLE_LEARNER | LITTLE_GAMES)
# Enough for LookaheadFAIL to learn the toys.
QUICK = {"model_width": 48, "model_depth": 2, "model_updates": 40, "policy_updates": 25, "n_paths": 32}
every_algorithm = pytest.mark.parametrize("algorithm", [FAIL, FAILStar, IFAIL, LookaheadFAIL])
forward_algorithms = pytest.mark.parametrize("algorithm", [FAIL, FAILStar, IFAIL])


def record(env_id=POINT, n_episodes=8, **options):
    env = gym.make(env_id, **options)
    return Demonstrations.record(env.unwrapped.expert, env, n_episodes, seed=1000)


def vec_env(n_envs=1, vec_env_cls=None, **options):
    return make_vec_env(lambda: gym.make(f"benchmarks.toys:{POINT}", **options), n_envs, vec_env_cls=vec_env_cls)


def point_expert(observation):
    return np.float32(np.clip(-4 * observation[-2:], -1, 1) * [5, 1] + [5, -2])


def build(algorithm, env=None, task=None, policy="MlpPolicy", full_effort=False, **kwargs):
    """A model on the point task with these options. Unless they are the default ones, IFAIL's expert acts at random."""
    kwargs = kwargs if full_effort else LITTLE_EFFORT.get(algorithm, {}) | kwargs
    env = vec_env(**task or {}) if env is None else env
    if algorithm is IFAIL:
        kwargs.setdefault("expert", (lambda _: env.action_space.sample()) if task else point_expert)
    elif "demonstrations" not in kwargs:
        kwargs["demonstrations"] = record(**task or {})
    return algorithm(policy, env, **{"seed": 0} | kwargs)


def reload(model, path, env=None, **kwargs):
    if isinstance(model, IFAIL):
        kwargs["expert"] = model.expert
    return type(model).load(path, env=env, **kwargs)


def weights(model):
    return {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}


def same(first, second):
    return first.keys() == second.keys() and all(th.equal(first[name], second[name]) for name in first)


def score(model, env_id=POINT, n_episodes=50, deterministic=True, **options):
    env = gym.make(env_id, **options)
    learner, expert = (
        play(actor, env, n_episodes, 2000, deterministic).returns.mean() for actor in (model, env.unwrapped.expert)
    )
    floor = play_floor(env, n_episodes, 2000).returns.mean()
    return (learner - floor) / (expert - floor)


class Each(BaseCallback):
    """Calls a function of itself at every step, and stops if that returns False."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False


class Counted(gym.Wrapper):
    n_steps = 0

    def step(self, action):
        self.n_steps += 1
        return super().step(action)

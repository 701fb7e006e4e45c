"""Recording keeps raw, whole and fairly chosen episodes."""

import dataclasses
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_fail import LookaheadFAIL
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.rollouts import playing
from sb3_fail.rollouts.actors import Actor, as_actor, trained_under_vec_normalize


class Counter(gym.Env):
    """Counts in hundreds up to its length, and succeeds on its first step only."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.float32([100 * self.count]), 2.0, self.count == self.length, False, {"is_success": self.count == 1}


class Spy:
    """An expert whose state counts the steps of its episode."""

    def __init__(self):
        self.seen, self.clocks = [], []

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        clock = np.where(episode_start, 0, -1 if state is None else state)
        self.seen.append(observation.copy())
        self.clocks.append(clock[0])
        return np.zeros(len(observation), dtype=int), clock + 1


def test_short_episodes_are_not_favoured():
    played = playing.play(lambda _: 0, DummyVecEnv([lambda: Counter(1), lambda: Counter(9)]), 4)
    assert sorted(played.returns) == [2, 2, 18, 18]
    assert played.terminated.all() and played.successes.all()


def test_the_experts_state_is_carried_and_restarted():
    spy = Spy()
    playing.play(spy, DummyVecEnv([Counter, lambda: Counter(6)]), 4)
    assert spy.clocks[:6] == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize("held_by_expert", [False, True])
def test_under_vec_normalize_only_the_expert_sees_normalised_observations(held_by_expert):
    env, spy = VecNormalize(DummyVecEnv([Counter]), clip_obs=5), Spy()
    if held_by_expert:
        spy.get_vec_normalize_env = lambda: env
    for target in [env, Counter()] if held_by_expert else [env]:
        demos = Demonstrations.record(spy, target, 1)
        assert (demos.episodes[0].ravel().tolist(), demos.metadata["expert_return"]) == ([0, 100, 200, 300], 6)
        assert np.ravel(spy.seen[-3:]).tolist() == [0, 5, 5]
    assert env.training and env.norm_obs and env.norm_reward and env.obs_rms.mean == 0


def test_a_model_is_recorded_reproducibly_with_its_provenance():
    env = gym.make("Pendulum-v1", g=3.0, max_episode_steps=4)
    model = PPO("MlpPolicy", env, device="cpu")
    first, again = (Demonstrations.record(expert, env, 2, seed=1) for expert in (model, model.policy))
    np.testing.assert_equal(first.episodes, again.episodes)
    assert (first.lengths.tolist(), first.terminated.tolist()) == ([4, 4], [False, False])
    assert (first.metadata["env_id"], first.metadata["env_kwargs"]) == ("Pendulum-v1", {"g": 3.0})
    assert first.metadata["versions"]["gymnasium"] == gym.__version__


def test_a_function_acts_on_one_observation_at_a_time():
    actor = as_actor(lambda observation: observation["a"] + observation["b"].sum())
    assert actor({"a": np.array([1, 2]), "b": np.ones((2, 3))}).tolist() == [4, 5]
    assert playing.play(lambda _: 0, "CartPole-v1", 1).successes is None


def test_an_endless_episode_is_refused():
    with pytest.raises(ValueError, match=r"horizon=.*TimeLimit"):
        playing.play(lambda _: 0, Counter(-1), 1)


def test_a_horizon_cuts_episodes_and_each_begins_with_a_reset():
    env = DummyVecEnv([lambda: Counter(-1), lambda: Counter(2), lambda: Counter(4)])
    demos = Demonstrations.record(spy := Spy(), env, 7, horizon=4)
    assert sorted(zip(demos.lengths, demos.terminated, strict=True)) == (
        [(2, True)] * 2 + [(4, False)] * 3 + [(4, True)] * 2
    )
    assert all(episode.ravel().tolist() == list(range(0, 100 * len(episode), 100)) for episode in demos.episodes)
    assert spy.clocks.count(0) == 3


def test_only_our_own_models_horizon_is_the_default_and_only_without_a_time_limit():
    model = LookaheadFAIL("MlpPolicy", Counter(-1), horizon=4)
    assert playing.play(model, Counter(-1), 2).returns.tolist() == [8, 8]
    assert playing.play(model, gym.wrappers.TimeLimit(Counter(-1), 6), 1).returns.tolist() == [12]
    planner = Spy()
    planner.horizon = 2
    assert playing.play(planner, Counter(5), 1).returns.tolist() == [10]


def test_either_name_for_success_is_seen():
    class Renamed(Counter):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {"success": float(info["is_success"])}

    assert playing.play(lambda _: 0, Renamed(), 2).successes.tolist() == [True, True]


def test_an_expert_trained_under_vec_normalize_needs_its_statistics(tmp_path):
    env = VecNormalize(make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=5)))
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, device="cpu").learn(8)
    model.save(tmp_path / "ppo")
    loaded, statistics = PPO.load(tmp_path / "ppo", device="cpu"), pickle.loads(pickle.dumps(env))
    expected = playing.play(model, env.venv, 1, seed=0).episodes
    for expert, where in (Actor(loaded, normalizer=statistics), env.venv), (loaded, env):
        np.testing.assert_equal(playing.play(expert, where, 1, seed=0).episodes, expected)
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        playing.play(loaded, env.venv, 1)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize("options", [None, {"norm_obs": False}, {}])
def test_a_checkpoint_shows_whether_observations_were_normalised(algorithm, options):
    env = make_vec_env(lambda: gym.make("Pendulum-v1"))
    env.observation_space = gym.spaces.Box(-9, 9, (3,), np.float64)
    env.buf_obs[None] = env.buf_obs[None].astype(float)
    small = {"n_steps": 4, "batch_size": 4, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 9}
    model = algorithm("MlpPolicy", env if options is None else VecNormalize(env, **options), device="cpu", **small)
    assert trained_under_vec_normalize(vars(model.learn(4))) == (options == {})


def test_no_option_that_could_be_a_secret_is_recorded():
    env = gym.make("Pendulum-v1", max_episode_steps=2).unwrapped
    plain = {"gear": -1, "sizes": [1.5, None, True], "reward_type": "dense", "keyframe": 2}
    private = {"password": "made-up", "host": "user:made-up@robot", "door_pin": 4711, "client": {"login": ["made-up"]}}
    env.spec = dataclasses.replace(env.spec, kwargs=plain | private | {"path": Path("made-up")})
    recorded = Demonstrations.record(lambda _: [0.0], env, 1, horizon=2).metadata["env_kwargs"]
    assert plain.items() <= recorded.items() and private.keys() <= recorded.keys()
    assert "made-up" not in str(recorded) and "4711" not in str(recorded)

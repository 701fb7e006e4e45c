"""Recording keeps raw, whole and fairly chosen episodes."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.rollouts import playing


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
    actor = playing.as_actor(lambda observation: observation["a"] + observation["b"].sum())
    assert actor({"a": np.array([1, 2]), "b": np.ones((2, 3))}).tolist() == [4, 5]
    assert playing.play(lambda _: 0, "CartPole-v1", 1).successes is None


def test_an_endless_episode_is_refused(monkeypatch):
    monkeypatch.setattr("sb3_fail.rollouts.playing.MAX_EPISODE_STEPS", 10)
    with pytest.raises(ValueError, match="TimeLimit"):
        playing.play(lambda _: 0, Counter(-1), 1)

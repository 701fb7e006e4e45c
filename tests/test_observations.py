"""Observations arrive as they are, from any VecEnv."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from sb3_fail import FAIL, IFAIL, Demonstrations, LookaheadFAIL
from sb3_fail.demonstrations.bundled import bundled_for
from sb3_fail.policies.encoders import Encoder, Scaler, apply_features
from sb3_fail.rollouts.collector import Collector
from sb3_fail.rollouts.playing import play
from tests.support import BUDGET, POINT, Counted, build, point_expert, record, same, vec_env, weights

RAMP = np.linspace(-1, 1, 50)[:, None]


@pytest.mark.parametrize(("offset", "scale"), [(48.137, 1e-6), (1.7e9, 1e-2), (0, 1e-15), (-3e-20, 1e-26)])
def test_units_change_no_encoding(offset, scale):
    def encodings(values):
        box = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        batch = {"achieved_goal": values, "desired_goal": values[::-1], "speed": RAMP**2}
        encoder, scaler = Encoder(gym.spaces.Dict(dict.fromkeys(batch, box)), True, None, {}), Scaler(1)
        encoder.fit(batch)
        scaler.fit(features := apply_features(lambda observation: observation["achieved_goal"], batch))
        return np.hstack([encoder.in_numpy()(batch), scaler.in_numpy()(features)])

    np.testing.assert_allclose(encodings(offset + scale * RAMP), encodings(RAMP), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_not_mistaken_for_a_signal(dtype):
    angles = np.linspace(0, 9, 5000, dtype=dtype)
    one = np.sin(angles) ** 2 + np.cos(angles) ** 2
    columns = [angles, one, np.full_like(one, 0.1), *([one - 1] if dtype is np.float64 else [])]
    (scaler := Scaler(len(columns))).fit(np.stack(columns, 1))
    assert one.std() > 0 and scaler.std[0, 0] != 1 and (scaler.std[0, 1:] == 1).all()


class Reusing(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.array = np.zeros(2, np.float32)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


class Adapter(VecEnv):
    """Has only what PPO needs, with the quirks of other libraries' adapters."""

    unwrapped = object()

    def __init__(self, inner, dropped=()):
        self.inner, self.dropped, self.num_envs, self.render_mode = inner, dropped, inner.num_envs, None
        self.observation_space, self.action_space = inner.observation_space, inner.action_space

    def seed(self, seed=None):
        return self.inner.seed(seed)

    def reset(self):
        return self.inner.reset()

    def step_async(self, actions):
        self.inner.step_async(actions)

    def step_wait(self):
        observations, rewards, dones, infos = self.inner.step_wait()
        infos = [{key: value for key, value in info.items() if key not in self.dropped} for info in infos]
        return observations, rewards, dones.astype(np.uint8), infos

    def get_attr(self, *_):
        raise NotImplementedError

    close = set_attr = env_method = env_is_wrapped = get_attr


def reusing():
    return make_vec_env(lambda: Reusing(gym.make(POINT)), 2)


def collect(env):
    env.seed(0)
    collector = Collector(env, 6)
    collector.run_steps(18, lambda *_: (np.zeros((2, 2)), np.float32([[10, -1]] * 2)))
    return collector.drain()


def test_a_reused_array_changes_nothing_and_the_vec_env_is_left_as_it_was():
    env = reusing()
    before = list(env.envs)
    np.testing.assert_equal(collect(env), collect(vec_env(2)))
    np.testing.assert_equal(*(play(point_expert, each, 4, seed=0).episodes for each in (env, vec_env(2))))
    assert env.envs == before


@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
def test_a_vec_env_with_the_public_interface_alone_gives_the_same_model(algorithm):
    envs = Adapter(vec_env(2), ["TimeLimit.truncated"]), vec_env(2)
    assert same(*(weights(build(algorithm, env, horizon=6).learn(BUDGET)) for env in envs))


@pytest.mark.parametrize("make", [lambda: Adapter(vec_env(2), ["terminal_observation"]), lambda: Adapter(reusing())])
def test_the_next_reset_never_stands_in_for_a_lost_last_observation(make):
    rows, whole = collect(make()), collect(vec_env(2))
    last = rows.steps[:, None] == 5
    np.testing.assert_array_equal(rows.next_observations, np.where(last, whole.observations, whole.next_observations))
    short, full = (play(point_expert, env, 4, seed=0).episodes for env in (make(), vec_env(2)))
    np.testing.assert_equal(short, [episode[:-1] for episode in full])


def test_without_a_flag_an_episode_that_reaches_the_horizon_has_not_terminated():
    assert not play(point_expert, Adapter(vec_env(2), ["TimeLimit.truncated"]), 2, horizon=6).terminated.any()


class Glitch(Counted):
    """Once armed, returns infinity from one reset or NaN from one step."""

    armed = None

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return self.spoil(observation, "reset", np.inf), info

    def step(self, action):
        assert np.isfinite(action).all()
        observation, *rest = super().step(action)
        return self.spoil(observation, "step", np.nan), *rest

    def spoil(self, observation, when, value):
        if self.armed != when or self.n_steps < 100:
            return observation
        self.armed = None
        return np.float32([0, value])


@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
@pytest.mark.parametrize("when", ["reset", "step"])
@pytest.mark.filterwarnings("ignore:A budget")
def test_nan_stops_training_before_it_is_kept_and_training_can_go_on(algorithm, when):
    glitch = Glitch(gym.make(POINT))
    model, glitch.armed = build(algorithm, env := VecNormalize(DummyVecEnv([lambda: glitch]))), when
    with pytest.raises(ValueError, match=rf"NaN or infinity .* {when}, at \[1\]"):
        model.learn(BUDGET)
    stopped_at = model.num_timesteps
    assert stopped_at == glitch.n_steps
    assert model.learn(BUDGET - stopped_at, reset_num_timesteps=False).num_timesteps > stopped_at + 100
    assert all(th.isfinite(tensor).all() for tensor in weights(model).values()) and np.isfinite(env.obs_rms.mean).all()


def test_a_model_plays_alike_however_it_was_normalised_or_loaded(tmp_path):
    env = VecNormalize(vec_env(), clip_obs=0.1)
    normalised, plain = (build(LookaheadFAIL, each).learn(BUDGET) for each in (env, vec_env()))
    normalised.save(path := tmp_path / "model")
    expected, loaded = play(plain, POINT, 2, seed=0).episodes, LookaheadFAIL.load(path)
    for model in plain, normalised, loaded, loaded.policy, LookaheadFAIL.load(path, POINT):
        for where in POINT, env:
            np.testing.assert_equal(Demonstrations.record(model, where, 2, seed=0).episodes, expected)
    assert loaded.policy.normalisation is not None


class Doubled(gym.Wrapper):
    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return 2 * observation, info


class VecScaled(VecEnvWrapper):
    factor = 2

    def reset(self):
        return self.factor * self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def test_bundled_demonstrations_are_refused_under_just_the_wrappers_that_change_observations():
    def pendulum(wrapper=lambda env: env):
        return make_vec_env(lambda: wrapper(gym.make("Pendulum-v1")), 2, seed=0)

    for env in pendulum(gym.wrappers.NormalizeObservation), pendulum(Doubled), VecScaled(pendulum()):
        with pytest.raises(ValueError, match=r"bare observations.*demonstrations="):
            LookaheadFAIL("MlpPolicy", env).learn(0)
    idle = VecScaled(pendulum())
    idle.factor = 1
    for env in VecNormalize(pendulum(Counted)), VecMonitor(DummyVecEnv([lambda: gym.make("Pendulum-v1")])), idle:
        assert bundled_for(env).metadata["env_id"] == "Pendulum-v1"


@pytest.mark.filterwarnings("ignore:A budget")
@pytest.mark.parametrize("stateful", [False, True])
def test_ifail_shows_a_stateful_expert_the_whole_roll_in_and_counts_it(stateful):
    clocks = []

    class Expert:
        def predict(self, observations, state=None, episode_start=None, deterministic=True):
            clocks.append(0 if episode_start[0] or not stateful else state)
            return point_expert(observations[0])[None], clocks[-1] + 1 if stateful else None

    model = build(IFAIL, expert=Expert(), demonstrations=record(), n_rollouts=2)
    for _ in range(2 * 6 * 7 // 4):
        model.learn(4, reset_num_timesteps=False)
    assert model.n_queries == len(clocks)
    assert clocks == [clock for step in range(6) for clock in 2 * (list(range(step + 1)) if stateful else [0])]

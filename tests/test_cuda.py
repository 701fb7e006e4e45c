"""Every path that holds tensors runs on a GPU, and checkpoints move between devices."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_fail import FAIL, FAILStar, LookaheadFAIL
from sb3_fail.discriminators import Tabular
from sb3_fail.evaluation import evaluate
from tests.support import BUDGET, WHEEL, build, every_algorithm, record, reload, score, vec_env
from tests.test_experience import logged
from tests.test_recovery import captured, filmed
from tests.test_restarts import JAMS_AT, on_wheel

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


@every_algorithm
@pytest.mark.parametrize(
    ("policy", "task"),
    [
        ("MlpPolicy", {"ends_at_goal": True}),
        ("MultiInputPolicy", {"observations": "dict", "actions": "multi_discrete"}),
        ("CnnPolicy", {"observations": "image", "actions": "discrete"}),
    ],
)
def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(algorithm, policy, task):
    model = build(algorithm, vec_env(2, **task), task, policy, device="cuda").learn(2 * BUDGET)
    observations = model.get_env().reset()
    for device in "cpu", "cuda":
        model.save(file := io.BytesIO())
        expected, _ = model.predict(observations, episode_start=np.ones(2), deterministic=True)
        model = reload(model, file, vec_env(2, **task), device=device)
        assert model.policy.device.type == device
        actions, _ = model.predict(observations, episode_start=np.ones(2), deterministic=True)
        np.testing.assert_allclose(actions, expected, atol=1e-3)
        model.learn(2 * BUDGET, reset_num_timesteps=False)


@pytest.mark.parametrize("algorithm", [FAIL, FAILStar])
@pytest.mark.parametrize(
    "options",
    [
        {"discriminator": "lipschitz"},
        {"discriminator": "neural"},
        {"discriminator": Tabular(lambda x: x[0] > 0)},
        {"solver": "ftrl", "task": {"actions": "discrete"}},
        {"estimator": "importance"},
        {"features": lambda x: x[-2:]},
    ],
)
def test_every_option_trains_and_is_evaluated(algorithm, options):
    model = build(algorithm, device="cuda", **options).learn(BUDGET)
    assert np.isfinite(model.history[-1]["game_value"])
    assert np.isfinite(evaluate(model, model.get_env(), n_episodes=2).learner).all()


@pytest.mark.filterwarnings("ignore:The observation.s coordinates")
@pytest.mark.parametrize("recording", [captured, filmed, lambda: record(WHEEL).replace(clips=True)])
def test_a_recording_from_elsewhere_is_learned_with_a_log_and_resumed(recording):
    env = gym.make(WHEEL, render_mode="rgb_array")
    model = build(LookaheadFAIL, env, demonstrations=recording(), device="cuda")
    model.add_experience(logged(WHEEL, 1000)).learn(1100).save(file := io.BytesIO())
    model = LookaheadFAIL.load(file, env, device="cuda").learn(100, reset_num_timesteps=False)
    assert np.isfinite(evaluate(model, WHEEL, n_episodes=2).score)


def test_stuck_episodes_are_left():
    env, model = on_wheel(JAMS_AT, device="cuda")
    model.learn(1600)
    assert len(env.lengths) > 15


@pytest.mark.full_effort
@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
def test_defaults_learn(algorithm):
    assert score(build(algorithm, demonstrations=record(n_episodes=25), device="cuda").learn(4000)) > 0.9

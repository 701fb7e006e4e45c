"""Every path that holds tensors runs on a GPU, and checkpoints move between devices."""

import io

import numpy as np
import pytest
import torch as th

from sb3_fail import FAIL, FAILStar, LookaheadFAIL
from sb3_fail.discriminators import Tabular
from sb3_fail.evaluation import evaluate
from tests.support import BUDGET, build, every_algorithm, record, reload, score, vec_env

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


@pytest.mark.full_effort
@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
def test_defaults_learn(algorithm):
    assert score(build(algorithm, demonstrations=record(n_episodes=25), device="cuda").learn(4000)) > 0.9

"""An exported policy acts as ``predict`` does."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import sb3_fail
from sb3_fail import FAIL, LookaheadFAIL
from sb3_fail.experience.batches import parts, take
from sb3_fail.export import to_onnx, to_ppo
from sb3_fail.policies import SharedPolicy, StepwisePolicy
from tests.policies_support import CASES, HORIZON, UNEVEN, VECTOR, greedy, make_policy, observations
from tests.support import BUDGET, POINT, build, same, vec_env, weights

ALONE = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sb3_fail", "stable_baselines3", "gymnasium", "onnx"]))
import numpy as np, onnxruntime
np.save("actions.npy", onnxruntime.InferenceSession("policy.onnx").run(["action"], dict(np.load("inputs.npz")))[0])
"""


@pytest.fixture
def export(tmp_path):
    """Exports a model, and returns the file as a function."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

    def exported(model):
        to_onnx(model, path := tmp_path / "policy.onnx")
        onnx.checker.check_model(path, full_check=True)
        assert list(tmp_path.iterdir()) == [path] and sb3_fail.__path__[0].encode() not in path.read_bytes()
        session = runtime.InferenceSession(path)
        return lambda batch, **more: session.run(
            ["action"], {key or "observation": values for key, values in parts(batch).items()} | more
        )[0]

    return exported


def assert_equal_actions(actions, expected):
    np.testing.assert_allclose(actions, expected, atol=1e-5, rtol=0, strict=True)


@pytest.mark.parametrize(("kind", "case"), [(SharedPolicy, "box"), *((StepwisePolicy, case) for case in CASES)])
def test_onnx_gives_the_greedy_action_for_any_batch_with_or_without_the_clock(kind, case, export):
    policy = make_policy(kind, case)
    run, batch, clock = export(policy), observations(policy.observation_space), np.arange(16) % (HORIZON + 2)
    with policy.taking_raw_observations():
        for rows in slice(1), slice(None):
            assert_equal_actions(run(take(batch, rows)), greedy(policy, take(batch, rows)))
        if kind is StepwisePolicy:
            assert_equal_actions(run(batch, clock=clock), greedy(policy, batch, clock))
            assert_equal_actions(run(batch, clock=clock[1:2]), greedy(policy, batch, np.ones(16, int)))


def test_onnx_takes_images_as_the_environment_gives_them(export):
    model = build(LookaheadFAIL, task={"observations": "image"}, policy="CnnPolicy").learn(BUDGET)
    frames = vec_env(3, observations="image").reset()
    assert frames.shape[1:] != model.observation_space.shape
    assert_equal_actions(export(model)(frames), greedy(model, frames))


def test_onnx_keeps_any_key_apart_from_its_own_names(export):
    policy = SharedPolicy(gym.spaces.Dict(action=VECTOR, tanh=VECTOR), UNEVEN)
    batch = observations(policy.observation_space)
    actions = export(policy)({"observation.action": batch["action"], "tanh": batch["tanh"]})
    assert_equal_actions(actions, greedy(policy, batch))


def test_onnx_runs_alone_on_raw_observations_of_a_model_trained_under_vec_normalize(export, tmp_path):
    model, raw = build(FAIL, env := VecNormalize(vec_env())).learn(BUDGET), vec_env(4).reset()
    export(model)
    np.savez(tmp_path / "inputs.npz", observation=raw, clock=np.arange(4))
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, check=True)
    assert_equal_actions(np.load(tmp_path / "actions.npy"), greedy(model, env.normalize_obs(raw), np.arange(4)))


@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
@pytest.mark.parametrize(
    ("actions", "seen"),
    [("box", "dict_with_image"), ("discrete", "image"), ("multi_discrete", "box"), ("multi_binary", "multi_binary")],
)
@pytest.mark.filterwarnings("ignore:This policy depends on the time step")
def test_ppo_starts_as_the_policy_then_trains_saves_and_loads(algorithm, actions, seen, tmp_path):
    def from_zero(env):
        if not np.any(start := getattr(space := env.action_space, "start", 0)):
            return env
        wrapper = gym.ActionWrapper(env)
        wrapper.action = lambda action: action + start
        wrapper.action_space = type(space)(space.n if actions == "discrete" else space.nvec)
        return wrapper

    task = {"actions": actions, "observations": seen}
    env = from_zero(gym.make(POINT, **task))
    model = build(algorithm, env, task, "MultiInputPolicy" if "dict" in seen else "MlpPolicy").learn(BUDGET)
    before, batch = weights(model), vec_env(20, **task).reset()
    ppo = to_ppo(model, env, n_steps=32, batch_size=16, learning_rate=0.1, seed=0)
    assert type(ppo) is PPO
    np.testing.assert_allclose(greedy(ppo, batch), greedy(model, batch), atol=1e-5)
    ppo.learn(64).save(tmp_path / "ppo")
    moved = {name for name, value in ppo.policy.actor.state_dict().items() if not th.equal(value, before[name])}
    assert moved and all(name.startswith("network.") for name in moved) and same(weights(model), before)
    loaded = PPO.load(tmp_path / "ppo", env, device="cpu")
    np.testing.assert_array_equal(greedy(loaded, batch), greedy(ppo, batch))
    warmed = loaded.policy.optimizer.param_groups[0]["n_steps"]
    assert loaded.learn(32).policy.optimizer.param_groups[0]["n_steps"] > warmed > 0


def test_ppo_takes_observations_as_its_own_environment_gives_them():
    model, raw = build(LookaheadFAIL, VecNormalize(vec_env())).learn(BUDGET), vec_env(4).reset()
    with model.policy.taking_raw_observations():
        expected = greedy(model, raw)
    env = VecNormalize(vec_env(8))
    normalised = to_ppo(model, env)
    env.reset()
    np.testing.assert_allclose(greedy(normalised, env.normalize_obs(raw)), expected, atol=1e-4)
    np.testing.assert_allclose(greedy(to_ppo(model, POINT), raw), expected, atol=1e-5)


def test_what_cannot_be_exported_is_refused(tmp_path):
    model = build(LookaheadFAIL)
    with pytest.raises(TypeError, match="not PPO"):
        to_onnx(to_ppo(model, POINT), tmp_path / "policy.onnx")
    with pytest.raises(ValueError, match="spaces do not match"):
        to_ppo(model, "Pendulum-v1")
    with pytest.raises(ValueError, match="net_arch, use_sde cannot be chosen"):
        to_ppo(model, POINT, use_sde=True, policy_kwargs={"net_arch": [8]})
    with pytest.raises(ValueError, match="begin at 0"):
        to_ppo(make_policy(SharedPolicy, "discrete"), POINT)

"""A policy is a PyTorch module like any other, and its file is safe to open."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_fail import FAIL, Demonstrations, LookaheadFAIL
from sb3_fail.policies import SharedPolicy, StepwisePolicy
from sb3_fail.policies.design import Design, Encoding
from tests.policies_support import HORIZON, UNEVEN, VECTOR, both_policies, every_case, greedy, make_policy, observations
from tests.support import build

FIXTURES = Path(__file__).parent / "fixtures" / "policies"


class Wiggle(th.nn.Module):
    def forward(self, x):
        return x.sin()


@both_policies
@every_case
def test_forward_agrees_with_predict(kind, case):
    policy = make_policy(kind, case)
    batch, clock = observations(policy.observation_space), np.arange(16) % (HORIZON + 2)
    tensors, _ = policy.obs_to_tensor(batch)
    for actions, expected in [
        (policy(tensors, deterministic=True), greedy(policy, batch)),
        (policy(tensors, deterministic=True, clock=1), greedy(policy, batch, np.ones(16, int))),
        (policy(tensors, deterministic=True, clock=th.as_tensor(clock)), greedy(policy, batch, clock)),
    ]:
        assert actions.detach().numpy().dtype == expected.dtype and len(np.unique(expected, axis=0)) > 1
        np.testing.assert_allclose(actions.detach(), expected, atol=1e-5)


@pytest.mark.parametrize("case", ["box", "multi_discrete"])
def test_forward_samples_as_predict_does(case):
    policy = make_policy(StepwisePolicy, case)
    batch = np.repeat(observations(policy.observation_space, 1), 4000, axis=0)
    ours, theirs = policy(th.as_tensor(batch)).detach().numpy(), policy.predict(batch)[0]
    assert all(policy.action_space.contains(action) for action in ours[:100]) and theirs.std(0).min() > 0.1
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.08)


@both_policies
def test_gradients_reach_the_weights_and_the_observation(kind):
    policy = make_policy(kind, "box")
    point = (policy.encoder.scaler.mean + th.tensor([0, 0.1, -0.1])).requires_grad_()
    policy(point, deterministic=True, clock=0).sum().backward()
    trained = policy.steps if kind is StepwisePolicy else policy.network
    assert all(weight.grad.any() for weight in trained.parameters())
    nudges = 1e-3 * th.eye(3)
    higher, lower = (policy(point + side * nudges, True, 0).sum(1).detach() for side in (1, -1))
    np.testing.assert_allclose(point.grad[0], (higher - lower) / 2e-3, atol=5e-3)


def through_torch(policy):
    th.save(policy, file := io.BytesIO())
    return th.load(io.BytesIO(file.getvalue()), weights_only=False)


@both_policies
@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_torch, lambda p: pickle.loads(ForkingPickler.dumps(p))])
def test_a_copy_acts_alike_and_with_its_own_parameters(kind, duplicate):
    policy = make_policy(kind, "normalised")
    twin, batch = duplicate(policy), observations(policy.observation_space)
    np.testing.assert_array_equal(greedy(twin, batch), greedy(policy, batch))
    for weight in twin.parameters():
        weight.detach().zero_()
    assert (greedy(twin, batch) == [1, -2]).all()


@both_policies
@every_case
def test_a_policy_of_known_classes_loads_without_permission(kind, case, tmp_path):
    policy = make_policy(kind, case)
    batch = observations(policy.observation_space)
    policy.save(tmp_path / "policy.pt")
    np.testing.assert_array_equal(greedy(kind.load(tmp_path / "policy.pt"), batch), greedy(policy, batch))


def test_a_policy_with_the_users_own_class_needs_permission(tmp_path):
    SharedPolicy(VECTOR, UNEVEN, activation_fn=Wiggle).save(tmp_path / "policy.pt")
    with pytest.raises(ValueError, match="allow_pickle=True"):
        SharedPolicy.load(tmp_path / "policy.pt")
    assert SharedPolicy.load(tmp_path / "policy.pt", allow_pickle=True).activation_fn is Wiggle


@both_policies
def test_policy_files_of_the_first_release_act_as_they_did(kind):
    """They hold an image, a vector and VecNormalize's statistics, and must never be rewritten."""
    policy = kind.load(FIXTURES / f"{kind.__name__}.pt")
    with np.load(FIXTURES / f"{kind.__name__}.npz") as saved:
        actions = greedy(policy, {key: saved[key] for key in ("x", "camera")}, saved["clock"])
        np.testing.assert_allclose(actions, saved["actions"], atol=1e-5)


@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
def test_a_saved_model_keeps_the_defaults_that_it_was_built_with(algorithm, tmp_path):
    task = {"observations": "dict_with_image"}
    model = build(algorithm, task=task, policy="MultiInputPolicy", _init_setup_model=False)
    model._policy_design = design = Design((5,), th.nn.Tanh, Encoding(0.1, (3, 6), 7), 2.0, (-2.0, -1.0))
    model._setup_model()
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy.pt")
    batch = model.env.reset()
    for loaded in algorithm.load(tmp_path / "model").policy, type(model.policy).load(tmp_path / "policy.pt"):
        assert loaded.design == design and loaded.encoder.scaler.linear_range == 0.1
        np.testing.assert_array_equal(greedy(loaded, batch), greedy(model.policy, batch))


def test_the_recurrent_loop_has_the_clock_from_its_second_call():
    policy, state = make_policy(StepwisePolicy, "box"), None
    batch = observations(VECTOR, 2)
    for step in range(HORIZON):
        actions, state = policy.predict(batch, state=state, deterministic=True)
        np.testing.assert_array_equal(actions, greedy(policy, batch, np.full(2, step) if step else None))


class Line(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.x = 0
        return np.float32([0]), {}

    def step(self, action):
        self.x += int(action) - 1
        return np.float32([self.x]), 0.0, False, False, {}


@pytest.mark.full_effort
@pytest.mark.parametrize(("path", "warns"), [([0, 0, 0, 0, 1, 2], True), ([0, 1, 2, 3, 3, 3], False)])
def test_predict_warns_if_even_one_step_needs_the_clock(path, warns, recwarn):
    demos = Demonstrations([np.float32(path)[:, None]] * 3)
    model = FAIL("MlpPolicy", Line(), demos, seed=0, estimator="importance", n_rollouts=200).learn()
    model.predict(np.float32([0]))
    assert any("no clock" in str(warning.message) for warning in recwarn) == warns

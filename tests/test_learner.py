"""The learner's update: its losses against values worked out by hand, and its gradients against autograd's."""

import math

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_fail.lookahead import losses, paths
from sb3_fail.lookahead.exploration import noise_at
from sb3_fail.lookahead.settings import LearnerSettings, Settings
from sb3_fail.lookahead.shortfall import Shortfall
from sb3_fail.lookahead.world import WorldModel
from sb3_fail.nn.heads import Bounded, Choices, SquashedGaussian
from sb3_fail.nn.mlp import Mlp

N_STEPS, N_PATHS, N_STATES, N_INPUTS = 4, 6, 5, 3


def make_world(head, **settings):
    """With changes large enough that some of the memory is clipped."""
    settings = LearnerSettings(model_width=16, largest_change=0.03, **settings)
    world = WorldModel(N_STATES, head, settings, np.random.default_rng(0)).double()
    world.unit.copy_(th.linspace(1, 9, N_STATES))
    world.dynamics.shortcut.detach().copy_(0.01 * noise(*world.dynamics.shortcut.shape))
    return world


def noise(*shape):
    return th.as_tensor(np.random.default_rng(shape).normal(size=shape))


def assert_same_gradients(ours, expected, weights):
    th.testing.assert_close(ours, expected)
    th.testing.assert_close(*(th.autograd.grad(values.sin().sum(), weights) for values in (ours, expected)))


@pytest.mark.parametrize("memory", [True, False])
def test_replaying_has_the_gradients_of_the_model_applied_in_a_loop(memory):
    world = make_world(Bounded(2), model_memory=memory)
    states, memory, features = noise(N_PATHS, N_STATES), noise(N_PATHS, world.n_remembered), noise(N_STEPS, N_PATHS, 2)
    replayed, expected = paths.replay(world, states, memory, features), []
    for step_features in features:
        states, memory = world.step(states, memory, step_features)
        expected.append(states)
    assert_same_gradients(replayed, th.stack(expected), list(world.dynamics.parameters()))


@pytest.mark.parametrize("limit", [1e6, 1.0])
@pytest.mark.parametrize(
    ("head", "activation"), [(Bounded(2), nn.SiLU), (SquashedGaussian(2), nn.ReLU), (Choices([2, 3]), nn.Tanh)]
)
def test_imagining_has_the_gradients_of_the_policy_and_the_model_applied_in_a_loop(head, activation, limit):
    def shorten(gradients):
        norms = gradients.norm(dim=1, keepdim=True)
        return gradients * (limit * norms.mean() / norms).clamp_max(1)

    world = make_world(head, gradient_limit=limit)
    policy = Mlp([N_INPUTS, 8, 8, head.n_outputs], np.random.default_rng(1), activation).double()
    states, memory = noise(2, N_PATHS, N_STATES)
    shocks, blurs = 0.01 * noise(N_STEPS, N_PATHS, N_STATES), noise(N_STEPS, N_PATHS, N_INPUTS)
    imagined, expected = paths.imagine(world, policy, head, states, memory, shocks, blurs), []
    for shock, blur in zip(shocks, blurs, strict=True):
        outputs = policy(states[:, :N_INPUTS] + blur)
        features = head.imagined(outputs)
        states, memory = world.step(states, memory, features, lambda x, shock=shock: world.dynamics(x) + shock)
        states.register_hook(shorten), memory.register_hook(shorten)
        expected.append(th.cat([states, outputs], 1))
    assert_same_gradients(th.cat([imagined.states, imagined.outputs], 2), th.stack(expected), policy.weights)


def test_prediction_counts_in_units_and_ignores_steps_past_a_break():
    predicted, unbroken = th.tensor([[[4.0]], [[99.0]]]), th.tensor([[1.0], [0.0]])
    # A miss of 2 units costs 2 - 0.1 / 2, averaged over two steps.
    assert losses.prediction(predicted, th.zeros(2, 1, 1), th.tensor([2.0]), unbroken) == pytest.approx(0.975)


def test_tracking_weighs_later_steps_less_and_unrecorded_ones_not_at_all():
    distances, recorded = th.tensor([[0.0], [math.e**3 - 1], [99.0]]), th.tensor([[True], [True], [False]])
    assert losses.tracking(distances, recorded, 0.5) == pytest.approx((1 * 0 + 0.5 * 3) / 1.5)


@pytest.mark.parametrize(
    ("log_odds", "expected"),
    [
        (None, 0.2),  # A cost that never changes is its own discounted mean.
        ([-99, -99], 0.2),
        ([99, -99], 1.0),  # Falling at once costs 1 for ever.
        ([-99, 99], 0.1 * 0.2 + 0.9 * 1),
        ([0, -99], (0.2 + 1) / 2),
    ],
)
def test_the_cost_to_go_treats_termination_as_absorbing(log_odds, expected):
    endings = (th.tensor(log_odds, dtype=th.float32)[:, None], th.tensor(1.0)) if log_odds else ()
    assert losses.cost_to_go(th.full((2, 1), 0.2), th.tensor([0.2]), 0.9, *endings) == pytest.approx(expected)


@pytest.mark.parametrize("wrong", [{"lookahead": 0}, {"discount": 1.5}, {"exploration": -1}, {"model_width": "64"}])
def test_settings_are_checked(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        Settings(**wrong)


def test_the_shortfall_follows_the_coordinate_that_tells_the_sides_apart_and_fades_as_they_overlap():
    own, expert = noise(2, 2000, 2) * th.tensor([0.1, 10])
    shortfall = Shortfall.between(own, expert + th.tensor([2, 2]))
    behind, sideways, midway, there = shortfall(th.tensor([[0, 0], [0, 2], [1, 0], [2, 0]]).to(own)).tolist()
    assert behind > 0.85 and sideways == pytest.approx(behind, abs=0.01)
    assert midway == pytest.approx(0.5, abs=0.03) and there < 0.15
    assert Shortfall.between(own, expert)(own).max() < 0.01


def test_noise_falls_with_age_but_not_to_nothing_while_the_learner_fails():
    settings = Settings()
    assert noise_at(settings, 0, -math.inf) == settings.exploration
    assert noise_at(settings, 100, 1.0) < 0.05 < noise_at(settings, 100, 0.5) < noise_at(settings, 100, 0.0)
    assert noise_at(Settings(exploration=0), 100, 0.0) == 0

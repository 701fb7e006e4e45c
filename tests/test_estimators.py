"""Both estimators against exact enumeration, on an MDP with two states, three actions and three next states."""

import itertools

import numpy as np
import pytest
import torch as th

from sb3_fail.discriminators import MMD
from sb3_fail.experience.transitions import Snapshot, Transitions
from sb3_fail.game.estimators import MAX_ENUMERATED, DoublyRobust, Importance
from sb3_fail.game.two_samples import compare
from sb3_fail.nn.heads import Choices, SquashedGaussian

START = th.tensor([0.3, 0.7])
DYNAMICS = th.tensor([[[0.6, 0.4, 0], [0.1, 0.2, 0.7], [1, 0, 0]], [[0, 0.5, 0.5], [0.3, 0.3, 0.4], [0.2, 0, 0.8]]])
BEHAVIOUR = th.tensor([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]])
EXPERT = th.tensor([0.2, 0.1, 0.7])


def f(points):
    return th.sin(3 * points[..., 0]) + 0.5


def snapshot(states, actions, propensities, next_states, mass, live=None):
    n = len(mass)
    rows = Transitions(states, actions, propensities, next_states, th.zeros(n), th.zeros(n, dtype=th.bool))
    live = th.ones(n, dtype=th.bool) if live is None else live
    return Snapshot(Transitions(*(column[None] for column in rows)), live[None], mass[None])


def expert_at(points, mass):
    return snapshot(points, points, mass, points, mass)


def make(name, head, learner, expert, model, start):
    if name == "importance":
        return Importance(head, learner, expert, lambda states, _: states)
    return DoublyRobust(head, learner, expert, lambda states, _: states, model, start, np.random.default_rng(0))


def poor_model(states, features):
    return 5 - 2 * states + features[..., :1]


def whole_population(name):
    """Every (x, a, x') with its probability as its mass, so that the estimate is the estimator's expectation."""
    x, a, y = th.tensor(list(itertools.product(range(2), range(3), range(3)))).T
    columns = x[:, None].float(), a[:, None].float(), BEHAVIOUR[x, a], y[:, None].float()
    learner = snapshot(*columns, START[x] * BEHAVIOUR[x, a] * DYNAMICS[x, a, y])
    expert = expert_at(th.arange(3.0)[:, None], EXPERT)
    return make(name, Choices([3]), learner, expert, poor_model, th.zeros(1, len(x), 3)), x


def exact(policy):
    return (th.einsum("x,xa,xay->y", START, policy, DYNAMICS) - EXPERT) @ f(th.arange(3.0)[:, None])


@pytest.mark.parametrize("name", ["importance", "doubly_robust"])
@pytest.mark.parametrize("seed", range(3))
def test_value_and_gradient_match_enumeration(name, seed):
    estimator, x = whole_population(name)
    logits = th.randn(2, 3, generator=th.Generator().manual_seed(seed), requires_grad=True)
    estimate, truth = (estimator.weights(logits[x][None]) * f(estimator.points)).sum(), exact(logits.softmax(1))
    th.testing.assert_close(estimate, truth)
    th.testing.assert_close(th.autograd.grad(estimate, logits), th.autograd.grad(truth, logits))


@pytest.mark.parametrize("name", ["importance", "doubly_robust"])
def test_lowest_is_the_utility_of_the_best_action_for_each_sample(name):
    estimator, x = whole_population(name)
    witness = f(estimator.points) - 0.5
    outputs = th.zeros(1, len(x), 3)
    for row in range(len(x)):
        trials = outputs.repeat(3, 1, 1)
        trials[:, row] = 50 * th.eye(3)
        outputs = min(trials[:, None], key=lambda trial: (estimator.weights(trial) * witness).sum())
    th.testing.assert_close(estimator.lowest(witness), (estimator.weights(outputs) * witness).sum(1))


@pytest.mark.parametrize("name", ["importance", "doubly_robust"])
def test_continuous_actions_estimate_the_policys_own_expectation(name):
    rng, head, n = np.random.default_rng(0), SquashedGaussian(1), 20_000
    actions = th.tensor(head.uniform(n, rng), dtype=th.float32)
    learner = snapshot(th.zeros(n, 1), actions, th.full((n,), head.uniform_propensity), actions, th.full((n,), 1 / n))
    outputs = th.tensor([0.6, -0.8]).expand(1, n, 2)
    estimator = make(name, head, learner, expert_at(th.zeros(1, 1), th.ones(1)), lambda _, a: 0.5 * a, outputs)
    on_policy = f(th.tensor(head.sample(outputs[0].numpy(), rng))).mean().item() - 0.5
    assert (estimator.weights(outputs) * f(estimator.points)).sum().item() == pytest.approx(on_policy, abs=0.03)


def test_many_actions_are_sampled_and_a_terminated_episode_keeps_its_mass():
    head, zeros = Choices([5, 5, 5]), th.zeros(2, 3)
    learner = snapshot(zeros, zeros, th.full((2,), 1 / 125), zeros, th.full((2,), 0.5), th.tensor([True, False]))
    outputs = th.zeros(1, 2, 15)
    estimator = make("doubly_robust", head, learner, expert_at(zeros[:1], th.ones(1)), poor_model, outputs)
    assert estimator.actions.shape[2] < MAX_ENUMERATED
    assert estimator.weights(outputs)[0, 1] == 0.5
    assert estimator.weights(outputs).sum() == pytest.approx(0, abs=1e-6)


def test_sampled_choices_follow_their_propensities_and_skip_missing_ones():
    rng, head = np.random.default_rng(0), Choices([2, 3])
    outputs = rng.normal(size=(1, 6)).astype(np.float32)
    drawn = head.sample(outputs.repeat(20_000, 0), rng)
    frequencies = np.bincount(drawn @ [3, 1]) / len(drawn)
    propensities = head.log_prob(th.tensor(outputs), head.every_action()[None]).exp()[0]
    np.testing.assert_allclose(frequencies, propensities, atol=0.015)


def test_an_action_that_was_rounded_to_its_bound_has_a_usable_propensity():
    assert 0 < SquashedGaussian(1).propensity(th.tensor([[30.0, -6.0]]), th.ones(1, 1)) < 1


def test_samples_are_told_apart_only_if_they_differ_by_more_than_chance():
    rng, mass = np.random.default_rng(0), th.full((8, 40), 1 / 40)
    expert, learner = th.tensor(rng.normal(size=(2, 8, 40, 3)), dtype=th.float32)
    learner[4:] += 1
    value, chance = compare(MMD(), [learner, expert], [mass, mass], 2, rng)
    assert 0.7 < value[0] / chance[0] < 1.3
    assert value[1] / chance[1] > 2.5

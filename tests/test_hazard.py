"""What changes for a learner that falls: how hard its imagined steps are disturbed, and where they begin."""

import numpy as np
import pytest
import torch as th

from sb3_fail.experience.transitions import Episodes, join
from sb3_fail.lookahead import hazard
from sb3_fail.lookahead.learner import LEAD, Learner
from sb3_fail.lookahead.settings import LearnerSettings
from sb3_fail.lookahead.view import View
from sb3_fail.lookahead.witness import Witness
from sb3_fail.nn.heads import Bounded
from sb3_fail.nn.mlp import Mlp
from tests.test_models import episode


def standing(n_steps, falls):
    rows = episode(np.zeros((n_steps + 1, 1)))
    rows.terminated[-1] = falls
    return rows


def on_a_ledge(rng):
    """In its model nothing moves but by shocks, and a state beyond 1 is a fall."""
    learner = Learner(Mlp([1, 1], rng), Bounded(1), 1, LearnerSettings(model_width=4), rng)
    learner.world.dynamics.assign([0 * weight for weight in learner.world.dynamics.weights])
    learner.world.unit.fill_(1)
    learner.world.termination = lambda states: (states[..., 0].abs() > 1).float()
    return learner


def test_only_falls_beyond_the_experts_count():
    often, seldom = standing(10, True), standing(50, True)
    assert hazard.excess(often, seldom) == pytest.approx(0.08)
    assert hazard.excess(seldom, often) == 0


@pytest.mark.parametrize(
    ("falls", "shock", "lowest", "highest"),
    [(0, 0.001, 1, 1), (0.01, 0.3, 1, 1), (0.01, 0.05, 1.5, 2.7), (0.01, 0.02, 3, 3), (0.01, 0.001, 1, 1)],
)
def test_shocks_grow_until_the_policy_falls_as_often_as_in_reality(falls, shock, lowest, highest):
    """A random walk of 100 steps leaves the ledge in 63% of paths if its steps have a deviation of 0.1."""
    learner = on_a_ledge(rng := np.random.default_rng(0))
    played, shock = standing(100, True), th.tensor([shock])
    assert lowest <= hazard.shock_factor(learner.world, learner.network, played, falls, shock, rng) <= highest


@pytest.mark.parametrize(("falls", "timed", "near"), [(True, True, True), (False, True, False), (True, False, False)])
def test_a_learner_that_falls_follows_the_expert_from_just_ahead_unless_there_is_no_clock(falls, timed, near):
    learner = on_a_ledge(rng := np.random.default_rng(0))
    expert = Episodes(join([episode(rng.normal(size=(n, 1))) for n in (500, 10, 500)]))
    witness, visited = Witness(expert, View.of(expert, 0), 500, timed), standing(20, falls)
    rows = learner._draw_ahead(witness, visited, visited.draw(1000, rng), rng)
    assert expert.rows.steps[rows].max() > 20
    assert (expert.rows.steps[rows].max() < 20 + LEAD) == near

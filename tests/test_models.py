"""The world model's sense of time, and the weights of coordinates."""

import numpy as np
import pytest
import torch as th

from sb3_fail.experience.transitions import Episodes, Transitions, join
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.settings import LearnerSettings
from sb3_fail.lookahead.view import HEAVIEST, HEAVIEST_AT_GOAL, View, importance_of_coordinates
from sb3_fail.lookahead.witness import Witness
from sb3_fail.nn.heads import Bounded
from sb3_fail.nn.mlp import Mlp


def episode(states, actions=None, first_step=0):
    states = th.as_tensor(states, dtype=th.float32)
    n = len(states) - 1
    actions = th.zeros(n, 1) if actions is None else th.as_tensor(actions, dtype=th.float32)
    return Transitions(states[:-1], actions, th.ones(n), states[1:], first_step + th.arange(n), th.zeros(n, dtype=bool))


def pushed_mass(rng, n_steps):
    """Only the position is observed, and an action changes the velocity."""
    actions = rng.uniform(-1, 1, (n_steps, 1))
    return episode(np.vstack([[0], (0.1 * actions).cumsum(0).cumsum(0)]) + rng.normal(), actions)


def test_rows_continue_only_within_an_episode_of_one_environment():
    another_environment = episode([[7], [8], [9]], first_step=2)
    reset_to_the_same_state = episode([[9], [9]])
    rows = join([episode([[0], [1], [2]]), another_environment, reset_to_the_same_state])
    assert rows.continues(th.arange(5)).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize(("remembers", "low", "high"), [(True, 0, 0.05), (False, 0.3, np.inf)])
def test_memory_reveals_a_hidden_velocity_from_episodes_shorter_than_the_span(remembers, low, high):
    rng = np.random.default_rng(0)
    seen, unseen = (join([pushed_mass(rng, n_steps) for n_steps in (2, 3, 9) * 60]) for _ in range(2))
    settings = LearnerSettings(model_width=32, model_depth=2, inverse_width=8, model_memory=remembers, model_batch=64)
    learner = Learner(Mlp([1, 1], rng), Bounded(1), 1, settings, rng)
    learner.world.calibrate(seen, seen)
    learner.fit_model([seen], seen, 300, 4 / 3, rng)
    assert low < learner.world.error(unseen) < high


def test_constant_coordinates_and_rare_contacts_leave_the_scale_of_distances_alone():
    time = np.arange(501)
    motion = 2**0.5 * np.stack([np.sin(time / 10), np.cos(time / 2)], 1)
    contact = 15.0 * np.isin(time, [5, 6])

    def weights_and_cost(states):
        expert = Episodes(episode(states))
        view = View.of(expert, 0)
        return view.metric, Witness(expert, view, 500).cost(th.tensor(1.0))

    plain, plain_cost = weights_and_cost(motion)
    padded, padded_cost = weights_and_cost(np.column_stack([motion, contact, np.zeros((501, 30))]))
    th.testing.assert_close(padded[:2], plain)
    assert padded_cost == plain_cost
    assert padded[2] * 15 == pytest.approx(1)


def test_a_brief_approach_to_a_goal_counts_for_more_than_what_stays_spread_out():
    time = np.arange(1001)
    error = np.exp(-time / 8)
    states = np.stack([error / error.std(), 2**0.5 * np.sin(time / 8)], 1)
    approach, spread_out = importance_of_coordinates(Episodes(episode(states)), slice(None))
    assert approach > 10 * spread_out


@pytest.mark.parametrize(
    ("moves_until", "ends", "limit"),
    [(200, False, HEAVIEST), (150, False, HEAVIEST_AT_GOAL), (200, True, HEAVIEST_AT_GOAL)],
)
def test_no_coordinate_drowns_the_others_by_hanging_still(moves_until, ends, limit):
    steps = np.arange(201.0)[:, None]
    rows = episode(np.hstack([np.sin(steps.clip(0, moves_until) * [1, 1.1, 1.2]), 4 * np.exp(-steps / 10)]))
    rows.terminated[-1] = ends
    weights = importance_of_coordinates(Episodes(rows), slice(None))
    assert weights[3] / weights[:3].max() == pytest.approx(limit, rel=0.1)


def test_what_scattered_starts_come_to_share_is_a_goal():
    steps = np.arange(201.0)[:, None]
    rows = [episode(np.hstack([np.sin(steps * [1, 1.1, 1.2]), first * np.exp(-steps / 10)])) for first in (-4, 4)]
    weights = importance_of_coordinates(Episodes(join(rows)), slice(None))
    assert weights[3] / weights[:3].max() == pytest.approx(HEAVIEST_AT_GOAL, rel=0.1)


def test_the_states_that_the_expert_survives_are_not_taken_for_falls():
    """The learner has fallen wherever it passed 1, and the expert lives beyond 3, where the learner has not been."""
    rng, falls = np.random.default_rng(0), episode(np.linspace(0, 1.1, 12)[:, None])
    falls.terminated[-1] = True
    seen, expert = join([falls] * 20), episode(np.linspace(3, 4, 50)[:, None])
    learner = Learner(Mlp([1, 1], rng), Bounded(1), 1, LearnerSettings(model_width=8, model_batch=64), rng)
    learner.world.calibrate(expert, seen)
    learner.world.can_terminate.fill_(True)
    learner.fit_model([seen], expert, 200, 1.0, rng)
    safe, fallen, experts = learner.world.termination(th.tensor([[0.5], [1.1], [3.5]]))
    assert max(safe, experts) < 0.1 and fallen > 0.5


@pytest.mark.parametrize(("experts_end", "own_length", "expected"), [(0, 10, 1), (1, 10, 0.75), (1, 40, 0), (1, 80, 0)])
def test_the_cost_to_go_is_dropped_where_the_experts_end_and_the_learner_ends_no_sooner(
    experts_end, own_length, expected
):
    expert, own = (episode(np.arange(length + 1.0)[:, None]) for length in (40, own_length))
    expert.terminated[-1], own.terminated[-1] = experts_end, True
    witness = Witness(Episodes(expert), View(th.ones(1), 1.0), 100)
    assert witness.foresight(own, can_terminate=True) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("stops", "can_terminate", "timed", "expected"),
    [
        ((20, 20), False, True, 0),
        ((20, 40), False, True, 0.5),
        ((40, 40), False, True, 1),
        ((20, 20), True, True, 1),
        ((20, 20), False, False, 1),
    ],
)
def test_the_cost_to_go_is_dropped_where_whole_episodes_come_to_rest_and_none_can_fall(
    stops, can_terminate, timed, expected
):
    expert = join([episode(np.arange(41.0).clip(max=stop)[:, None]) for stop in stops])
    witness = Witness(Episodes(expert), View(th.ones(1), 1.0), 40, timed)
    assert witness.foresight(expert, can_terminate) == pytest.approx(expected)

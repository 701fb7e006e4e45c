"""With their real effort, the algorithms learn."""

import warnings

import gymnasium as gym
import pytest
import torch as th

from benchmarks.toys import SlipperyGrid
from sb3_fail import FAIL, IFAIL, Demonstrations, LookaheadFAIL
from sb3_fail.discriminators import Tabular
from sb3_fail.rollouts.playing import play
from tests.support import POINT, build, forward_algorithms, record, score

pytestmark = pytest.mark.full_effort
GRID, TIMETABLE, TREE = "toys/SlipperyGrid-v0", "toys/Timetable-v0", "sb3_fail/BinaryTree-v0"


@forward_algorithms
def test_defaults_learn_with_and_without_the_clock(algorithm):
    model = build(algorithm, full_effort=True, demonstrations=record(n_episodes=25)).learn(3000)
    assert score(model) > 0.9
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert score(lambda observation: model.predict(observation)[0]) > 0.9


@pytest.mark.parametrize("actions", ["box", "discrete"])
def test_the_papers_estimator_learns(actions):
    task = {"actions": actions}
    model = build(
        FAIL,
        full_effort=True,
        task=task,
        demonstrations=record(n_episodes=100, **task),
        estimator="importance",
        n_rollouts=500,
    )
    assert score(model.learn(), **task) > 0.7


def test_the_correction_rescues_a_useless_model_on_stochastic_dynamics():
    options = {"warm_start": "previous", "n_rollouts": 150, "model_rate": 0}
    model = FAIL("MlpPolicy", GRID, record(GRID, 100), seed=0, **options).learn()
    assert score(model, GRID) > 0.7


@pytest.mark.parametrize(
    ("algorithm", "policy", "task"),
    [
        (FAIL, "CnnPolicy", {"observations": "image", "actions": "multi_discrete"}),
        (FAIL, "MlpPolicy", {"noise": 0.3, "ends_at_goal": True}),
        (LookaheadFAIL, "MultiInputPolicy", {"observations": "dict", "actions": "multi_discrete"}),
        (LookaheadFAIL, "MlpPolicy", {"noise": 0.3, "ends_at_goal": True}),
    ],
)
def test_images_dicts_noise_and_experts_that_finish_early(algorithm, policy, task):
    model = build(algorithm, full_effort=True, task=task, policy=policy, demonstrations=record(n_episodes=40, **task))
    assert score(model.learn(6000), **task) > 0.85


def test_only_the_clock_follows_a_timetable_and_going_without_it_warns_once():
    model = FAIL("MlpPolicy", TIMETABLE, record(TIMETABLE, 1), seed=0).learn(2000)
    assert score(model, TIMETABLE) == 1
    with pytest.warns(UserWarning, match="depends on the time step") as caught:
        model.predict(0), model.predict(0)
    assert len(caught) == 1


@pytest.mark.parametrize("depth", [5, 20])
def test_the_tree_takes_one_demonstration_and_episodes_linear_in_its_depth(depth):
    env = gym.make(TREE, depth=depth)
    path = iter(env.unwrapped.paying_actions)
    demos = Demonstrations.record(lambda _: next(path), env, 1)
    model = FAIL("MlpPolicy", env, demos, n_rollouts=12, seed=0).learn()
    assert model.probes.size() == 12 * depth
    assert play(model, env, 1).returns == 1


def test_the_tabular_discriminator_recovers_the_expert_through_a_bisimulation():
    options = {"discriminator": Tabular(lambda x: x[:2], n_cells=32), "estimator": "importance", "n_rollouts": 400}
    model = FAIL("MlpPolicy", gym.make(GRID, n_colours=8), record(GRID, 400, n_colours=8), seed=0, **options).learn()
    assert score(model, GRID, 200, n_colours=8) > 0.9


def test_ifail_learns_with_no_demonstrations():
    assert score(IFAIL("MlpPolicy", GRID, expert=SlipperyGrid.expert, seed=0).learn(8000), GRID, 200) > 0.85


def test_lookahead_stops_by_itself_and_keeps_its_best_policy_through_another_call():
    model = LookaheadFAIL("MlpPolicy", POINT, record(n_episodes=25), seed=0).learn()
    assert model.num_timesteps < 5000
    best = model.policy.network.weights[0].clone()
    model.learner.network.assign([-weight for weight in model.learner.network.weights])
    assert score(model.latest_policy) < 0.5
    model.learn(250)
    assert th.equal(model.policy.network.weights[0], best)
    assert score(model) > 0.9

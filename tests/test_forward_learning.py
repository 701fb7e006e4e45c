"""The forward algorithms learn: without the guide, where the guide is wrong, and however the budget is cut."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_fail import FAIL, IFAIL, Demonstrations, FAILStar
from sb3_fail.rollouts.playing import play
from tests.support import POINT, build, forward_algorithms, point_expert, record, reload, score, vec_env

pytestmark = pytest.mark.filterwarnings("ignore:A budget of", "ignore:This policy depends")
FORK, TIMETABLE = "sb3_fail/Fork-v0", "sb3_fail/Timetable-v0"
# Enough to learn the small tasks.
SOME_EFFORT = {
    "round_steps": 100,
    "model_width": 32,
    "model_depth": 2,
    "model_updates": 30,
    "policy_updates": 20,
    "lookahead": 4,
    "n_paths": 32,
    "n_iterations": 25,
    "distilling_updates": 20,
    "policy_kwargs": {"net_arch": [32, 32]},
}


def on_point(algorithm, **options):
    return build(algorithm, full_effort=True, demonstrations=record(n_episodes=25), **SOME_EFFORT | options)


@pytest.mark.parametrize(("algorithm", "stage_steps"), [(FAILStar, 1), (IFAIL, 1), (FAIL, 3)])
def test_the_games_learn_without_the_guide(algorithm, stage_steps):
    model = on_point(algorithm, warm_start="previous", stage_steps=stage_steps, n_iterations=50, learning_rate=1e-2)
    assert score(model.learn(2500)) > 0.8


@pytest.mark.parametrize("algorithm", [FAIL, FAILStar])
def test_the_papers_settings_learn(algorithm):
    task = {"actions": "discrete"}
    options = {"n_rollouts": 400, "n_iterations": 150 if algorithm is FAIL else 30, "learning_rate": 1e-2, "seed": 0}
    model = algorithm.paper("MlpPolicy", vec_env(10, **task), record(n_episodes=100, **task), **options)
    assert score(model.learn(), **task) > 0.6


@pytest.mark.parametrize(
    ("seed", "algorithm", "warm_start"), [(0, FAIL, None), (1, FAILStar, None), (2, IFAIL, None), (3, FAIL, "previous")]
)
def test_any_cut_of_a_budget_learns_about_as_well_as_one_call(seed, algorithm, warm_start):
    rng, budget = np.random.default_rng(seed), 1500
    options = {"warm_start": warm_start, "learning_rate": 1e-2}
    whole, model = on_point(algorithm, **options).learn(budget), on_point(algorithm, **options)
    for n_steps in np.diff([0, *np.sort(rng.choice(budget, 12, replace=False)), budget]):
        model.learn(n_steps, reset_num_timesteps=rng.random() < 0.5)
        if rng.random() < 0.5:
            model.save(file := io.BytesIO())
            model = reload(model, file, vec_env())
    assert model.plan.n_steps <= budget
    assert score(model) > score(whole) - 0.15 > 0.6


@pytest.mark.parametrize("warm_start", ["guide", "previous"])
def test_a_small_call_after_training_or_after_set_parameters_keeps_the_policy(warm_start):
    trained = on_point(FAIL, warm_start=warm_start, learning_rate=1e-2).learn(1500)
    before, heir = score(trained), on_point(FAIL, warm_start=warm_start, seed=1)
    heir.set_parameters(trained.get_parameters())
    assert before > 0.75
    assert min(score(model.learn(150)) for model in (trained, heir)) > before - 0.1


@forward_algorithms
def test_a_new_expert_is_imitated(algorithm):
    def elsewhere(observation):
        return point_expert(observation - 0.5)

    model = on_point(algorithm).learn(600)
    if algorithm is IFAIL:
        model.expert = elsewhere
    else:
        model.demonstrations = Demonstrations.record(elsewhere, POINT, 25, seed=0)
    ends = [episode[-1] for episode in play(model.learn(1000), POINT, 20, 0).episodes]
    np.testing.assert_allclose(np.mean(ends, 0), 0.5, atol=0.15)


def test_fail_star_goes_on_from_a_stages_first_solve():
    model, starts = build(FAILStar, estimator="importance", n_rollouts=8, horizon=1), []
    solve = model.stages.solve

    def watched(*args):
        starts.append(model.policy.steps.weights[-1].detach().clone())
        return solve(*args)

    model.stages.solve = watched
    model.learn()
    assert len(starts) == 2
    assert not th.equal(*starts)


@pytest.mark.parametrize("games", [True, False])
def test_only_the_games_take_both_branches_of_a_fork(games):
    env = gym.make(FORK, max_episode_steps=5)
    demos = Demonstrations.record(env.unwrapped.expert, env, 60, seed=0)
    options = SOME_EFFORT | {"n_iterations": 60, "learning_rate": 5e-3 * games, "shortest_rehearsal": 1000}
    model = FAIL("MlpPolicy", env, demos, seed=0, **options).learn(4000)
    ours, theirs = (
        np.mean([episode[-1, 0] > 0 for episode in episodes])
        for episodes in (play(model, env, 200, 0, deterministic=False).episodes, demos.episodes)
    )
    assert (abs(ours - theirs) < 0.12) == games


@pytest.mark.parametrize(("stage_steps", "most_networks"), [(1, 100), (4, 6)])
def test_a_timetable_is_followed_by_single_steps_and_by_longer_stages(stage_steps, most_networks):
    env = gym.make(TIMETABLE, leg=4, max_episode_steps=12)
    demos = Demonstrations.record(env.unwrapped.expert, env, 25, seed=0)
    options = {"stage_steps": stage_steps, "most_networks": most_networks, "n_iterations": 60, "guide_share": 0.25}
    models = [FAIL("MlpPolicy", env, demos, seed=seed, **SOME_EFFORT | options).learn(4000) for seed in range(3)]
    path = np.median([np.mean(play(model, env, 5, 0).episodes, 0)[:, 0] for model in models], 0)
    np.testing.assert_allclose(path[[4, 8, 12]], [0.32, 0.32, 0], atol=0.06)

import subprocess
import sys
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_fail import Demonstrations
from sb3_fail.envs.discretised import LEVELS, SUCCESS_DISTANCE, nearest_levels

SWIMMER, REACHER, FETCH = (f"sb3_fail/{name}Discrete-v0" for name in ("Swimmer", "Reacher", "FetchReach"))
TREE, FORK, TIMETABLE, LEDGE = (f"sb3_fail/{name}-v0" for name in ("BinaryTree", "Fork", "Timetable", "Ledge"))


def make(env_id):
    if env_id in (SWIMMER, REACHER, FETCH):
        pytest.importorskip("gymnasium_robotics" if env_id == FETCH else "mujoco")
    return gym.make(env_id)


def test_registering_imports_neither_torch_nor_mujoco():
    # Gymnasium 0.29 imports its plugins, and MuJoCo with them, so count only what comes after it.
    code = "import sys, gymnasium; before = set(sys.modules); import sb3_fail.envs; print(*set(sys.modules) - before)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sb3_fail.envs" in imported
    assert not {"torch", "mujoco"} & set(imported)


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("env_id", "horizon"),
    [(SWIMMER, 100), (REACHER, 50), (FETCH, 50), (TREE, 20), (FORK, 10), (TIMETABLE, 30), (LEDGE, 20)],
)
def test_follows_the_gymnasium_api_and_ends_at_its_horizon(env_id, horizon):
    env = make(env_id)
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    ends = [any(env.step(env.action_space.sample())[2:4]) for _ in range(horizon)]
    assert ends == [False] * (horizon - 1) + [True]
    assert env.spec.max_episode_steps == gym.make(env.spec).spec.max_episode_steps == horizon


def test_nearest_levels_rounds_and_saturates():
    assert nearest_levels(np.array([-3, -0.6, 0.2, 0.3, 0.8])).tolist() == [0, 1, 2, 3, 4]


def test_swimmer_is_its_base_task_without_the_control_cost():
    env = make(SWIMMER)
    base = gym.make(env.unwrapped.base_id)
    env.reset(seed=0)
    base.reset(seed=0)
    for action in np.random.default_rng(0).integers(len(LEVELS), size=(10, 2)):
        observation, reward, *_ = env.step(action)
        base_observation, _, _, _, info = base.step(LEVELS[action])
        np.testing.assert_allclose(observation, base_observation, rtol=1e-6)
        assert reward == pytest.approx(info["x_velocity"])


def test_reacher_pays_minus_the_distance():
    env = make(REACHER)
    env.reset(seed=0)
    _, reward, *_ = env.step(np.array([4, 0]))
    arm = env.unwrapped.base
    assert reward == pytest.approx(-np.linalg.norm(arm.get_body_com("fingertip") - arm.get_body_com("target")))


def test_success_outlasts_leaving_the_goal_but_not_the_reset():
    env = make(FETCH)
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        observation, *_ = env.step(nearest_levels(-20 * observation[:3]))
    for _ in range(10):
        observation, _, _, _, info = env.step(np.array([4, 4, 4]))
    assert np.linalg.norm(observation[:3]) > SUCCESS_DISTANCE
    assert info["is_success"]
    env.reset(seed=0)
    assert not env.step(np.array([2, 2, 2]))[4]["is_success"]


@pytest.mark.parametrize(("leaf", "paying_path"), [(None, (0, 1, 1, 0)), (0, (0, 0, 0, 0)), (11, (1, 0, 1, 1))])
def test_tree_has_distinct_nodes_and_one_paying_leaf(leaf, paying_path):
    env = gym.make(TREE, depth=4, leaf=leaf)
    nodes, paid = set(), {}
    for path in product((0, 1), repeat=4):
        nodes.add(env.reset()[0].tobytes())
        observations, rewards, *_ = zip(*map(env.step, path), strict=True)
        nodes.update(observation.tobytes() for observation in observations)
        if any(rewards):
            paid[path] = rewards
    assert len(nodes) == 2**5 - 1
    assert paid == {paying_path: (0, 0, 0, 1)}
    assert env.spec.max_episode_steps == 4


@pytest.mark.parametrize("options", [{"depth": 0}, {"depth": 3, "leaf": 8}, {"leaf": -1}])
def test_tree_refuses_impossible_options(options):
    with pytest.raises(ValueError, match="depth"):
        gym.make(TREE, **options)


def expert_episodes(env, n_episodes):
    return np.array(Demonstrations.record(env.unwrapped.expert, env, n_episodes, seed=0).episodes)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_forks_expert_takes_its_shares_and_the_timetables_comes_back(discrete):
    fork = gym.make(FORK, shares=(0.2, 0.3, 0.5), discrete=discrete)
    branches = fork.unwrapped.branches(expert_episodes(fork, 300)[:, -1], 10)
    np.testing.assert_allclose(np.bincount(branches + 1) / 300, [0, 0.2, 0.3, 0.5], atol=0.08)
    assert fork.unwrapped.branches(np.array([[0.45, 1]]), 10) == -1
    timetable = gym.make(TIMETABLE, discrete=discrete)
    path = expert_episodes(timetable, 10).mean(0)[::10, 0]
    np.testing.assert_allclose(path / timetable.unwrapped.speed, [0, 1, 1, 0], atol=0.03)


def test_only_climbing_gets_back_on_the_ledge_and_no_demonstration_shows_it():
    env = gym.make(LEDGE)
    assert not expert_episodes(env, 5)[..., 2].any()
    env.reset(seed=0)
    assert [env.step(action)[1] for action in (2, 0, 1, 2)] == [-1, -1, -1, 0]

"""The checks refuse data from another world, and let the environment's own through."""

from functools import cache, partial
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.checks import check_bounds, check_horizon, check_resets, conform
from sb3_fail.experience.batches import map_parts, stack, take

N_RESETS, POOL = 64, 300
CLASSIC = ["CartPole", "Pendulum", "Acrobot", "MountainCar", "FrozenLake", "Taxi", "Squares"]
MUJOCO = ["Reacher", "Hopper", "Ant", "Humanoid", "FetchReach"]


class Squares(gym.Env):
    """Starts with a red square anywhere on a blue ground."""

    observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        image, (row, column) = np.full((24, 24, 3), (0, 0, 200), np.uint8), self.np_random.integers(21, size=2)
        image[row : row + 4, column : column + 4] = 255, 0, 0
        return image, {}


@cache
def resets_of(name):
    if name in MUJOCO:
        pytest.importorskip("gymnasium_robotics" if name == "FetchReach" else "mujoco")
    versions = [spec.version for spec in gym.registry.values() if spec.name == name and spec.namespace is None]
    env = gym.make(f"{name}-v{max(versions)}") if versions else Squares()
    return env.observation_space, stack([env.reset(seed=seed)[0] for seed in range(POOL)])


def check(name, seed, n_demos, change=lambda starts: starts):
    space, pool = resets_of(name)
    order = np.random.default_rng(seed).permutation(POOL)
    starts = map_parts(change, take(pool, order[-n_demos:]))
    demos = Demonstrations([take(starts, [number, number]) for number in range(n_demos)])
    check_bounds(conform(demos, space), space, lambda: take(pool, order[:N_RESETS]))
    check_resets(conform(demos, space), take(pool, order[:N_RESETS]), space)


def is_refused(*arguments):
    try:
        check(*arguments)
    except ValueError:
        return True
    return False


@pytest.mark.parametrize("name", CLASSIC + MUJOCO)
def test_real_starts_pass_even_alone_and_rounded(name):
    cases = product(range(10), (1, 10), (np.asarray, np.float32, partial(np.round, decimals=2)))
    assert [case for case in cases if is_refused(name, *case)] == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, lambda x: (x - x.mean(0)) / (x.std(0) + 1e-8)) for name in ["CartPole", "Acrobot", "Hopper", "Ant"]),
        *((name, lambda x: np.roll(x, 1, axis=1)) for name in ["MountainCar", "Reacher", "Humanoid", "FetchReach"]),
        ("Pendulum", lambda x: x * [1, 1, 7]),
        ("FrozenLake", lambda x: x + 4),
        ("Squares", lambda x: x[..., ::-1]),
    ],
)
def test_normalised_swapped_and_shifted_starts_are_refused(name, change):
    assert all(is_refused(name, seed, 10, change) for seed in range(5))


def test_the_refusal_names_the_place_and_the_way_out():
    with pytest.raises(ValueError, match=r"episode 0, row 0, column 1, where 64 resets.*check_resets=False"):
        check("CartPole", 0, 1, lambda starts: starts + np.array([0, 1, 0, 0]))


def test_conform_lays_data_out_as_the_space_has_it():
    images = np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3)
    for data, space, expected in [
        (images, spaces.Box(0, 255, (3, 4, 5), np.uint8), images.transpose(0, 3, 1, 2)),
        (images[..., 0], spaces.Box(0, 255, (1, 4, 5), np.uint8), images[:, None, :, :, 0]),
        (np.eye(4), spaces.Box(0, 1, (2, 2)), np.eye(4).reshape(4, 2, 2)),
        ([[2.0], [3.0]], spaces.Discrete(2, start=2), [2, 3]),
        ([[1.1], [-0.1]], spaces.Box(0, 1, (1,), np.float64), [[1.1], [-0.1]]),
    ]:
        (episode,) = conform(Demonstrations([data]), space).episodes
        assert (episode.tolist(), episode.dtype) == (np.asarray(expected).tolist(), space.dtype)


@pytest.mark.parametrize(
    ("data", "space", "message"),
    [
        (np.zeros((2, 3)), spaces.Box(0, 1, (4,)), r"shape \(3,\) in episode 0.*\(4,\)"),
        (np.zeros((2, 2, 3)), spaces.Box(0, 1, (3, 2)), "shape"),
        (np.zeros((2, 60)), spaces.Box(0, 255, (3, 4, 5), np.uint8), "shape"),
        (np.full((2, 3, 4, 5), 0.5), spaces.Box(0, 255, (3, 4, 5), np.uint8), "not normalised"),
        ([[0, 0], [0, 3]], spaces.Box(-1, 1, (2,)), "3 at episode 0, row 1, column 1"),
        ([[0], [-3]], spaces.Box(0, np.inf, (1,)), "-3 at episode 0, row 1"),
        ([0, 4], spaces.Discrete(4), "4 at episode 0, row 1"),
        ([[0, 0], [2, 0]], spaces.MultiDiscrete([2, 3]), "row 1, column 0"),
        ([[0], [2]], spaces.MultiBinary(1), "row 1"),
        ({"a": [0, 0]}, spaces.Dict(b=spaces.Discrete(2)), r"\['a'\].*\['b'\]"),
        ([0, 0], spaces.Tuple([spaces.Discrete(2)]), "Tuple"),
    ],
)
def test_conform_refuses_what_does_not_fit(data, space, message):
    with pytest.raises(ValueError, match=message):
        check_bounds(conform(Demonstrations([data]), space), space, lambda: space.sample()[None])


@pytest.mark.parametrize(
    ("lengths", "terminated", "reaches_ten"),
    [
        ([10, 3], False, True),
        ([9, 9], False, True),
        ([8, 8], True, True),
        ([8, 3], None, True),
        ([8], None, True),
        ([8, 8], None, False),
        ([8, 3], False, False),
        ([8, 3], [False, True], False),
    ],
)
def test_the_horizon_must_be_reached_or_explained(lengths, terminated, reaches_ten):
    demos = Demonstrations([np.zeros(length + 1) for length in lengths], terminated)
    if reaches_ten:
        check_horizon(demos, 10)
    with pytest.raises(ValueError, match=f"episode 0.*horizon={lengths[0]}"):
        check_horizon(Demonstrations(demos.episodes, False) if reaches_ten else demos, 12 if reaches_ten else 10)

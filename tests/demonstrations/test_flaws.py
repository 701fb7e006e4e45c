"""Spoilt episodes are named, in any units and under noise, and sound ones are not."""

import numpy as np
import pytest

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.bundled import DATA
from sb3_fail.demonstrations.flaws import find_flaws


@pytest.mark.parametrize("path", sorted(DATA.glob("*.npz")), ids=lambda path: path.stem)
def test_only_the_slow_ant_is_flawed_among_the_bundled_sets(path):
    kinds = [flaw.kind for flaw in find_flaws(Demonstrations.load(path))]
    assert kinds == (["outlying"] if path.stem == "Ant-v5" else [])


@pytest.mark.parametrize("noise", [0, 0.05])
def test_spoilt_episodes_are_named(noise):
    rng, episodes = np.random.default_rng(0), Demonstrations.load(DATA / "HalfCheetah-v5.npz").episodes
    deviation = np.concatenate(episodes).std(axis=0)
    episodes[1] = episodes[1][[0] * 500]
    episodes[4] = episodes[4][[*range(300), *[300] * 40, *range(301, 900)]]
    episodes[7] = episodes[7] + 2 * deviation
    units = 10.0 ** rng.integers(-6, 6, len(deviation))
    flaws = find_flaws(
        Demonstrations([(e + noise * deviation * rng.standard_normal(e.shape)) * units for e in episodes])
    )
    assert [(flaw.episode, flaw.kind) for flaw in flaws] == [(1, "motionless"), (4, "paused"), (7, "outlying")]
    assert str(flaws[1]) == "Episode 4 is paused from row 300 to row 339, and then goes on."


def test_an_episode_that_begins_at_the_goal_may_stay_there():
    starts = [*np.random.default_rng(0).standard_normal((9, 3)), np.zeros(3)]
    episodes = [start * 0.8 ** np.arange(60)[:, None] for start in starts]
    assert find_flaws(Demonstrations(episodes)) == []
    assert [flaw.kind for flaw in find_flaws(Demonstrations([*episodes, np.ones((60, 3))]))] == ["motionless"]


def test_pictures_and_the_shortest_episodes_are_handled():
    frames = np.zeros((40, 16, 40, 3), np.uint8)
    for step, frame in enumerate(frames):
        frame[:, max(0, step - 8) : step + 1] = 255
    flaws = find_flaws(Demonstrations([frames] * 3 + [frames[[0] * 40]], video=True))
    assert [(flaw.episode, flaw.kind) for flaw in flaws] == [(3, "motionless")]
    assert find_flaws(Demonstrations([[0, 1], [2, 3]])) == []

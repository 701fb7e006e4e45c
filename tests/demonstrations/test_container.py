"""The container, atomic writing and the bundled sets."""

import os

import gymnasium as gym
import numpy as np
import pytest

from sb3_fail.demonstrations import Demonstrations, bundled, episodes
from sb3_fail.files import atomic_write

GOOD = np.zeros((3, 2))


def test_slices_keep_their_flags():
    demos = Demonstrations([GOOD, GOOD[:2], GOOD], [False, True, False], {"env_id": "A-v0"})[1:]
    assert (demos.lengths.tolist(), demos.terminated.tolist()) == ([1, 2], [True, False])
    assert "2 episodes of 1 to 2 steps" in repr(demos)
    assert Demonstrations.load(demos, terminated=False).terminated.tolist() == [False, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[]], "no episodes"),
        ([[GOOD, [[0, 0], [0, np.inf]]]], "inf at episode 1, row 1, column 1"),
        ([[{"a": [0, np.nan]}]], "nan at episode 0, key 'a', row 1"),
        ([[GOOD, GOOD[:, :1]]], r"\(1,\) in episode 1 but \(2,\)"),
        ([[{"a": GOOD}, {"b": GOOD}]], "'b'.* in episode 1"),
        ([[{"a": GOOD, "b": GOOD[:2]}]], "2 rows in episode 0, key 'b'"),
        ([[[[0, 0], [0, 0], [0]]]], "changes at episode 0, row 2"),
        ([[[(GOOD[0], {}), GOOD[1]]]], r"env.reset\(\) returns"),
        ([[GOOD, GOOD[:1]]], "Episode 1 has 1 observation"),
        ([[["a", "b"]]], "Expected numbers"),
        ([[GOOD], [True, False]], "each of the 1 episodes"),
        ([[GOOD], None, {"a": object()}], "JSON"),
        ([[GOOD] * (episodes.MAX_EPISODES + 1)], "the limit is 1,000,000"),
        ([[np.broadcast_to(0.0, (2**30, 2))]], "the limit is 8 GiB"),
    ],
)
def test_bad_data_is_refused_by_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations(*arguments)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["file"])


def test_a_write_follows_links_and_has_ordinary_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch()
    link.symlink_to(target)
    mode = target.stat().st_mode
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode) == (True, b"new", mode)


def test_a_bundled_set_serves_only_the_options_it_was_recorded_with():
    for options in {}, {"g": 10}, {"render_mode": "rgb_array"}, {"max_episode_steps": 7}:
        assert len(bundled.bundled(gym.make("Pendulum-v1", **options).spec)) == 25
    with pytest.raises(ValueError, match=r"g=10\.0, not 3.*demonstrations="):
        bundled.bundled(gym.make("Pendulum-v1", g=3).spec)
    for spec in None, gym.spec("Acrobot-v1"):
        with pytest.raises(ValueError, match=r"demonstrations=.*Pendulum-v1"):
            bundled.bundled(spec)

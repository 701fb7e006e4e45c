"""Recordings that were not made in the simulator: other rates, dropouts, some coordinates, clips and video."""

import io

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fail.common.task import check_fit, step_seconds
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.alignment import resample
from sb3_fail.demonstrations.checks import check_rate, conform

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((40, 2))


def reopened(demos):
    demos.save(file := io.BytesIO())
    version = int(np.load(io.BytesIO(file.getvalue()))["sb3_fail_format"])
    return Demonstrations.load(io.BytesIO(file.getvalue())), version


def table(**columns):
    return pa.table({"episode": [0] * 40, **columns, "x": ROWS[:, 0], "v": ROWS[:, 1]})


def swings():
    return Demonstrations.record(lambda _: [0.0], "Pendulum-v1", 4, seed=0).episodes


def fit(demos, env="Pendulum-v1", horizon=200, **options):
    env = make_vec_env(env, seed=0)
    check_fit(conform(demos, env.observation_space), env, horizon, True, **options)


def test_the_attributes_survive_slicing_conforming_and_saving():
    demos = Demonstrations.load([ROWS, ROWS[:9]], fps=10, coordinates=np.array([2, 0]), clips=True)
    again, version = reopened(conform(demos[1:], spaces.Box(-9, 9, (3,))))
    assert (version, again.coordinates, again.clips, again.video) == (2, (2, 0), True, False)
    np.testing.assert_allclose(again.times, [np.arange(9) / 10])
    np.testing.assert_equal(again.episodes, [ROWS[:9].astype(np.float32)])
    assert reopened(Demonstrations([ROWS]))[1] == 1
    with pytest.raises(ValueError, match="own times"):
        Demonstrations.load(again, fps=30)


def test_only_some_keys_need_be_recorded():
    space = spaces.Dict(a=spaces.Box(-9, 9, (2,)), b=spaces.Discrete(2))
    for source in [ROWS], [{"a": ROWS}], [{"a": ROWS, "b": ROWS}]:
        demos = reopened(conform(Demonstrations.load(source, coordinates=["a"]), space))[0]
        assert (demos.coordinates, list(demos.episodes[0])) == (("a",), ["a"])
    with pytest.raises(ValueError, match="coordinates="):
        conform(Demonstrations([{"a": ROWS}]), space)


def test_arrays_that_were_named_in_order_are_joined_for_a_box():
    joints = {"hip": ROWS[:, 0], "knee": ROWS[:, 1]}
    demos = conform(Demonstrations.load([joints], columns=["knee", "hip"]), spaces.Box(-9, 9, (2,), np.float64))
    np.testing.assert_equal(demos.episodes, [ROWS[:, ::-1]])
    with pytest.raises(ValueError, match="in the environment's order with columns="):
        conform(Demonstrations.load([joints]), spaces.Box(-9, 9, (2,)))


@pytest.mark.parametrize("coordinates", [[], [0, 0], [-1, 0], [0, "a"], [0.0, 1.0], [0, 3], ["a", "b"]])
def test_wrong_coordinates_are_refused(coordinates):
    with pytest.raises(ValueError, match="coordinates"):
        conform(Demonstrations([ROWS], coordinates=coordinates), spaces.Box(-9, 9, (3,)))


def test_short_dropouts_are_left_out_and_long_ones_cut_only_clips():
    rows = ROWS.copy()
    rows[[0, 7, 8], 1] = np.nan
    with pytest.raises(ValueError, match=r"row 0, column 1.*fps= or time_unit="):
        Demonstrations([rows])
    kept = np.delete(np.arange(40), [0, 7, 8])
    demos = Demonstrations([rows], fps=30)
    np.testing.assert_equal(demos.episodes, [ROWS[kept]])
    np.testing.assert_allclose(demos.times, [(kept - 1) / 30])
    rows[20:30] = np.nan
    with pytest.raises(ValueError, match=r"episode 0, row 19 .* row 30 .*clips=True"):
        Demonstrations([rows], fps=30)
    clips = Demonstrations([rows], True, fps=30, clips=True)
    assert (clips.lengths.tolist(), clips.terminated.tolist(), clips.times[1][0]) == ([16, 9], [False, True], 0)


def test_a_table_is_timed_by_its_unit_its_dates_or_its_frames():
    frames = np.delete(np.arange(42), [5, 20])
    dates = np.datetime64("2024-05-01T10:00") + frames * np.timedelta64(40, "ms")
    for columns, options in [
        ({"time": 1_700_000_000 * 10**9 + frames * 40_000_000}, {"time_unit": "ns"}),
        ({"frame": range(40), "time": frames * 40}, {"fps": 25}),
        ({"frame": frames}, {"fps": 25}),
        ({"timestamp": dates}, {}),
        ({"timestamp": dates.astype(str)}, {}),
    ]:
        np.testing.assert_allclose(Demonstrations.load(table(**columns), **options).times, [frames / 25])
    with pytest.raises(ValueError, match="not fps=30 in any unit"):
        Demonstrations.load(table(time=frames * 40), fps=30)


@pytest.mark.parametrize(
    ("columns", "passes"),
    [
        ({"t": np.arange(40.0)}, True),
        ({"time": np.arange(40) * 0.05 + RNG.uniform(0, 0.005, 40)}, True),
        ({"time": np.arange(40) * 50}, True),
        ({"step": range(40), "timestamp": [1.7e9] * 40}, True),
        ({"time": np.arange(40) * 0.04}, False),
        ({"time_ms": range(40)}, False),
        ({"frame": range(40), "time": np.arange(40) * 0.01}, False),
        ({"frame": range(0, 80, 2)}, False),
    ],
)
def test_a_clock_must_agree_with_the_step_in_some_unit(columns, passes):
    demos = reopened(Demonstrations.load(table(**columns))[:1])[0]
    check_rate(demos, None, 39)
    check_rate(Demonstrations.load(demos, time_column=False), 0.05)
    if passes:
        check_rate(demos, 0.05)
    else:
        with pytest.raises(ValueError, match=f"{list(columns)[-1]!r}.*0.05 s.*time_unit="):
            check_rate(demos, 0.05)
        with pytest.raises(ValueError, match=r"dt=.*time_column=False"):
            check_rate(demos, None, 10)


def test_resampling_follows_a_curve_and_keeps_rows_that_are_on_a_step():
    times = np.delete(np.arange(61) / 30, [10, 33])
    episode = {"wave": np.sin(5 * times).astype(np.float32), "count": np.arange(59)}
    demos = resample(Demonstrations([episode], times=[times]), 0.02)
    wave, count = demos.episodes[0]["wave"], demos.episodes[0]["count"]
    assert (demos.times, demos.lengths.tolist(), wave.dtype) == (None, [100], np.float32)
    np.testing.assert_allclose(wave, np.sin(0.1 * np.arange(101)), atol=2e-4)
    np.testing.assert_equal(count[:6], [0, 1, 1, 2, 2, 3])
    np.testing.assert_equal(resample(Demonstrations([ROWS], fps=30), 0.1).episodes, [ROWS[::3]])
    with pytest.raises(ValueError, match="less than one step"):
        resample(Demonstrations([ROWS], fps=1000), 0.1)
    with pytest.raises(ValueError, match="rows are 50 s apart"):
        resample(Demonstrations([ROWS], fps=0.02), 0.05)


def test_the_checks_allow_for_rates_coordinates_clips_and_noise():
    episodes = swings()
    assert step_seconds(make_vec_env("Pendulum-v1")) == 0.05
    assert step_seconds(make_vec_env("CartPole-v1")) == 0.02
    slow = Demonstrations([rows[:-1:3] for rows in episodes], False, fps=20 / 3)
    fit(slow)
    with pytest.raises(ValueError, match="horizon is 200"):
        fit(slow, dt=0.1)
    fit(Demonstrations([rows[:, [2, 0]] for rows in episodes], coordinates=[2, 0]))
    with pytest.raises(ValueError, match="own order"):
        fit(Demonstrations([rows[:, [2, 0]] for rows in episodes], coordinates=[0, 2]))
    pieces = [rows[np.argmax(rows[:150, 2]) :][:20] for rows in episodes]
    fit(Demonstrations(pieces, clips=True))
    with pytest.raises(ValueError, match="clips=True"):
        fit(Demonstrations(pieces))
    with pytest.warns(UserWarning, match="clips=True"):
        fit(Demonstrations([rows[: 5 + n] for n, rows in enumerate(episodes)]))


def test_sensor_noise_passes_where_resets_are_exact():
    class Exact(gym.Env):
        observation_space, action_space = spaces.Box(0, np.inf, (20,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(20, np.float32), {}

    clean = np.linspace(0, 100, 50)[:, None] * np.ones((5, 1, 20))
    fit(Demonstrations(list(clean + 0.05 * clean.std() * RNG.standard_normal(clean.shape))), Exact, None)
    with pytest.raises(ValueError, match="not normalised"):
        fit(Demonstrations(list((clean - clean.mean()) / clean.std())), Exact, None)


def test_a_box_that_real_resets_exceed_refuses_nothing():
    def narrow():
        env = gym.Wrapper(gym.make("Pendulum-v1"))
        env.observation_space = spaces.Box(0, 0, (3,))
        return env

    fit(Demonstrations(swings()), narrow)
    with pytest.raises(ValueError, match="begin where"):
        fit(Demonstrations([rows * 57 for rows in swings()]), narrow)


def test_conform_keeps_the_precision_that_an_offset_needs():
    latitudes = 48.137 + 1e-5 * ROWS
    np.testing.assert_equal(conform(Demonstrations([latitudes]), spaces.Box(0, 90, (2,))).episodes, [latitudes])


def test_videos_are_shrunk_and_keep_their_times(tmp_path):
    av = pytest.importorskip("av")
    for name in "run2.mp4", "run10.mp4":
        with av.open(tmp_path / name, "w") as container:
            stream = container.add_stream("mpeg4", rate=25, width=320, height=240)
            for number in range(len(name)):
                picture = np.full((240, 320, 3), (20 * number, 100, 200), np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode())
    demos = reopened(conform(Demonstrations.load(tmp_path), spaces.Discrete(2)))[0]
    assert demos.video and [frames.shape for frames in demos.episodes] == [(8, 96, 128, 3), (9, 96, 128, 3)]
    np.testing.assert_allclose(demos.episodes[0][5, 50, 50], (100, 100, 200), atol=6)
    np.testing.assert_allclose(demos.times[1], np.arange(9) / 25)
    np.testing.assert_allclose(Demonstrations.load(tmp_path / "run2.mp4", fps=10).times, [np.arange(8) / 10])
    frames = Demonstrations.load(demos.episodes[0], video=True, fps=20)
    np.testing.assert_equal(resample(frames, 0.1).episodes, [demos.episodes[0][::2]])
    (tmp_path / "run2.mp4").write_text("not a video")
    with pytest.raises(ValueError, match=r"run2\.mp4: The video is damaged"):
        Demonstrations.load(tmp_path)

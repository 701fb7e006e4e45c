"""Learning from recordings that were not made in the learner's simulator."""

import io
import warnings

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.toys import Wheel
from sb3_fail import FAIL, Demonstrations, LookaheadFAIL
from sb3_fail.evaluation import evaluate
from sb3_fail.recovery.video import FILMING, TAKE
from sb3_fail.rollouts.playing import play
from tests.support import QUICK, WHEEL, Counted, build, record, score, vec_env

learns = pytest.mark.full_effort


def captured(fps=6.0):
    """The angle alone, at another rate, with noise and with some frames lost."""
    rng, episodes = np.random.default_rng(0), []
    for episode in record(WHEEL).episodes:
        angles = np.interp(
            np.arange(0, 12, 1 / fps), np.arange(121) / 10, np.unwrap(np.arctan2(episode[:, 1], episode[:, 0]))
        )
        rows = rng.normal(np.column_stack([np.sin(angles), np.cos(angles)]), 0.01)
        rows[10::20] = np.nan
        episodes.append(rows)
    return Demonstrations.load(episodes, coordinates=[1, 0], fps=fps)


def filmed():
    """Dimmer and larger than the learner's own pictures, and a little to one side."""
    env, videos = gym.make(WHEEL, render_mode="rgb_array"), []
    for seed in range(2):
        observation, frames = env.reset(seed=seed)[0], [env.render()]
        for _ in range(120):
            observation = env.step(Wheel.expert(observation))[0]
            frames.append(env.render())
        videos.append(np.roll(np.uint8(0.8 * np.array(frames)).repeat(2, 1).repeat(2, 2), 3, 2))
    return Demonstrations.load(videos, video=True, fps=10)


def test_a_hidden_speed_is_read_off_sparse_noisy_angles():
    model = build(LookaheadFAIL, WHEEL, demonstrations=captured()).learn(600)
    read, true = model._target.demonstrations(True).episodes[0], record(WHEEL).episodes[0]
    assert abs(read[:115] - true[:115]).mean(0) == pytest.approx(0, abs=0.45)
    assert model._target.unrecovered() == []


@learns
def test_some_coordinates_at_another_rate_are_imitated_and_scored():
    model = LookaheadFAIL("MlpPolicy", WHEEL, captured(), seed=0, **QUICK).learn(3000)
    assert score(model, WHEEL, 5) > 0.85
    assert evaluate(model, WHEEL, n_episodes=4).imitated
    assert not evaluate(lambda _: np.float32([0.1]), WHEEL, captured(), 4).imitated


@learns
def test_one_short_clip_is_imitated_for_a_whole_episode():
    clip = Demonstrations.load([record(WHEEL, 1).episodes[0][60:85]], clips=True)
    model = LookaheadFAIL("MlpPolicy", WHEEL, clip, seed=0, **QUICK).learn(3000)
    assert model.horizon == 120
    assert score(model, WHEEL, 5) > 0.85
    assert evaluate(model, WHEEL, n_episodes=4).imitated


@learns
def test_another_body_imitates():
    model = LookaheadFAIL("MlpPolicy", gym.make(WHEEL, inertia=1.5), record(WHEEL), seed=0, **QUICK).learn(1500)
    assert score(model, WHEEL, 5, inertia=1.5) > 0.9


@learns
def test_a_video_is_imitated_from_few_rendered_frames_and_scored_after_loading():
    env = gym.make(WHEEL, render_mode="rgb_array")
    LookaheadFAIL("MlpPolicy", env, filmed(), seed=0, **QUICK).learn(3000).save(file := io.BytesIO())
    assert env.unwrapped.n_rendered <= FILMING * 3000**0.5 + TAKE < 2000
    model = LookaheadFAIL.load(file)
    assert play(model, WHEEL, 1, 0).episodes[0][60:, 2].mean() == pytest.approx(Wheel.SPEED, rel=0.2)
    assert evaluate(model, WHEEL, n_episodes=4).score > 0.5
    with pytest.raises(ValueError, match="learned from a video"):
        evaluate(Wheel.expert, WHEEL, filmed())


@pytest.mark.parametrize("algorithm", [FAIL, LookaheadFAIL])
def test_the_random_play_that_reading_needs_counts_and_is_not_repeated_after_loading(algorithm):
    env, demos = Counted(vec_env().envs[0].env), record()
    demos = Demonstrations([episode[:, :1] for episode in demos.episodes], coordinates=[0])
    with pytest.warns(UserWarning, match=r"coordinates \[1\] cannot be read"):
        model = build(algorithm, env, demonstrations=demos).learn(900)
    assert 500 < env.n_steps == model.num_timesteps <= 900
    assert evaluate(model, env, n_episodes=30).unrecovered == ["obs[1]"]
    model.save(file := io.BytesIO())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert algorithm.load(file, env).learn(0)._warm_up_left == 0


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(ValueError, match="Use LookaheadFAIL"):
        FAIL("MlpPolicy", WHEEL, record(WHEEL).replace(clips=True))
    with pytest.raises(ValueError, match='render_mode="rgb_array"'):
        LookaheadFAIL("MlpPolicy", gym.make(WHEEL), filmed()).learn(10)
    with pytest.raises(ValueError, match="Pass dt="):
        LookaheadFAIL("MlpPolicy", vec_env(), Demonstrations(record().episodes, fps=5)).learn(10)


def test_dt_says_how_long_a_step_lasts():
    episodes = record().episodes
    twice_as_often = [np.insert(each, range(1, 7), (each[1:] + each[:-1]) / 2, 0) for each in episodes]
    model = build(LookaheadFAIL, demonstrations=Demonstrations(twice_as_often, fps=8), dt=0.25).learn(0)
    np.testing.assert_array_equal(model._target.demonstrations(False).episodes, episodes)

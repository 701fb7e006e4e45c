"""Episodes that are stuck are not played on, and those that go well are."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.monitor import Monitor

from sb3_fail import LookaheadFAIL
from sb3_fail.lookahead.restarts import Restarts
from tests.support import QUICK, WHEEL, build, record

HORIZON, JAMS_AT = 300, 10


class Jamming(gym.Wrapper):
    """The wheel stops for good a few steps into each episode. ``lengths`` are those of the episodes so far."""

    def __init__(self, env, jams_at):
        super().__init__(env)
        self.jams_at, self.lengths = jams_at, []

    def reset(self, **options):
        self.lengths.append(0)
        self.unwrapped.inertia = 1.0
        return super().reset(**options)

    def step(self, action):
        self.lengths[-1] += 1
        if self.lengths[-1] == self.jams_at:
            self.unwrapped.speed, self.unwrapped.inertia = 0.0, np.inf
        return super().step(action)


def on_wheel(jams_at, horizon=HORIZON, **options):
    env = Jamming(gym.make(WHEEL, max_episode_steps=horizon), jams_at)
    demos = record(WHEEL, max_episode_steps=horizon)
    return env, build(LookaheadFAIL, Monitor(env), demonstrations=demos, round_steps=250, **options)


def n_episodes_after_the_floor(**options):
    env, model = on_wheel(JAMS_AT, **options)
    n_before = len(model.learn(600) and env.lengths)
    model.learn(1000, reset_num_timesteps=False)
    assert sum(env.lengths) == model.rollout_buffer.size() == 1600
    return len(env.lengths) - n_before


def test_stuck_episodes_are_left_unless_that_is_switched_off_or_the_horizon_is_short():
    assert n_episodes_after_the_floor() > 15
    assert n_episodes_after_the_floor(restarts=False) < 10
    assert n_episodes_after_the_floor(horizon=120) < 15


@pytest.mark.full_effort
def test_episodes_that_go_well_are_played_to_the_end():
    env, model = on_wheel(None, full_effort=True, **QUICK)
    model.learn(3000)
    assert model.judge.has_proved_good
    assert HORIZON in env.lengths[-4:]


def test_a_span_is_stuck_if_it_is_still_or_astray():
    witness = on_wheel(None)[1].learn(0).witness
    restarts = Restarts(witness, 0, np.random.default_rng(0))
    following = witness.expert.rows.states[100 + restarts.looks]
    spans = th.stack([following, following[:1].expand_as(following), following + 20], 1)
    assert restarts.are_stuck(spans).tolist() == [False, True, True]

"""The score, the verdict and the report, none of which may use a reward."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from benchmarks.toys import Wheel
from sb3_fail import Demonstrations
from sb3_fail.evaluation import evaluate
from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead.view import View
from sb3_fail.lookahead.yardstick import Yardstick
from sb3_fail.plots import report
from tests.support import POINT, WHEEL, point_expert, record, vec_env


def at_speed(speed):
    return lambda observation: Wheel.expert(observation + np.array([0, 0, Wheel.SPEED - speed]))


class Acting:
    """A function with SB3's ``predict``, and any further attributes of a model."""

    def __init__(self, function, **attributes):
        vars(self).update(attributes, function=function)

    def predict(self, observations, **_):
        return np.array([self.function(each) for each in observations]), None


def test_the_distance_tells_the_expert_from_an_idler_without_rewards():
    demos, env = record(n_episodes=30), vec_env(reward_scale=0)
    expert, idler = (evaluate(policy, env, demos, 30) for policy in (point_expert, lambda _: np.float32([5, -2])))
    assert len(expert.learner) == len(expert.expert) == 7
    assert expert.learner.mean() == pytest.approx(expert.expert.mean(), rel=0.3)
    assert idler.learner[-1] > 1 > 100 * expert.learner[-1]
    assert expert.score > 0.9 > 0.1 > idler.score
    assert evaluate(point_expert, env, demos[:1]).expert is None


@pytest.mark.parametrize("n_demonstrations", [1, 8])
def test_the_score_rises_from_the_floor_to_the_expert(n_demonstrations):
    demos = record(WHEEL, n_demonstrations)
    policies = lambda _: np.float32([0]), at_speed(1), at_speed(2), Wheel.expert
    found = [evaluate(policy, WHEEL, demos, 4) for policy in policies]
    assert np.diff([each.score for each in found]).min() > 0.1
    assert (found[0].score, found[-1].score) == pytest.approx((0, 1), abs=0.06)
    assert [each.imitated for each in found] == [False, False, False, True]
    assert found[1].names[found[1].worst[0]] == "obs[2]"


def test_a_policy_that_falls_is_told_so():
    found = evaluate(lambda _: np.float32([1]), WHEEL, record(WHEEL), 3)
    assert found.score < 0.1
    assert found.verdict.startswith("Not imitated") and "100% of its episodes end early" in found.verdict


def test_doing_what_one_demonstration_in_ten_does_is_not_imitating():
    episodes = record(WHEEL, 10).episodes
    demos = Demonstrations([np.repeat(episodes[0][:1], 121, 0), *episodes[1:]], False)
    assert evaluate(lambda _: np.float32([0]), WHEEL, demos, 4).score < 0.1
    assert evaluate(Wheel.expert, WHEEL, demos, 4).score > 0.9


def test_a_policy_that_fails_in_half_of_its_episodes_scores_about_half():
    stalls = lambda x: np.float32([0]) if x[1] > 0 and x[2] == 0 else Wheel.expert(x)  # noqa: E731
    found = evaluate(stalls, WHEEL, record(WHEEL), 10)
    share = np.mean([episode[-1, 2] > 0 for episode in found.played.episodes])
    assert 0.2 < share < 0.8
    assert found.score == pytest.approx(share, abs=0.15)


def test_a_models_features_say_what_is_compared():
    backwards, demos = (lambda x: -Wheel.expert(x * [1, -1, -1])), record(WHEEL)
    assert evaluate(Acting(backwards), WHEEL, demos, 4).score < 0.1
    assert evaluate(Acting(backwards, features=lambda x: abs(x[2:])), WHEEL, demos, 4).score > 0.9


@pytest.mark.parametrize(("env_id", "options"), [(WHEEL, {}), (POINT, {"observations": "dict_with_image"})])
def test_the_report_begins_with_the_verdict_and_keeps_names_as_text(env_id, options):
    env, demos = gym.make(env_id, **options), record(env_id, **options)
    if env_id == WHEEL:
        demos.metadata["columns"] = ["cos", "sin", r"$\frac{speed$"]
    found = evaluate(lambda _: env.action_space.high, env, demos, 3)
    figure = report(found, [{"timesteps": 100, "score": 0.5}])
    figure.savefig(io.BytesIO())
    assert figure.subfigs[0].texts[0].get_text() == found.verdict.splitlines()[0]
    assert figure.subfigs[-1].axes[0].get_title().startswith(found.names[found.worst[0]])
    assert sum(len(axes.images) for axes in figure.axes) == (14 if options else 0)


def test_making_all_the_motions_and_going_nowhere_is_not_imitating():
    def play(speed, vigour, seed):
        limbs = vigour * np.random.default_rng(seed).normal(size=(401, 40))
        states = th.tensor(np.column_stack([limbs, np.full(401, speed)]), dtype=th.float32)
        return Transitions(states[:-1], states[1:], states[1:], states[1:], th.arange(400), th.zeros(400, dtype=bool))

    rng, yardstick = np.random.default_rng(0), Yardstick(Episodes(play(3, 1, 0)), View(th.ones(41), 41**0.5), 400)
    floor = yardstick.floor([play(0, 0, 1)], rng)
    assert floor.score(yardstick.gap(play(0, 1, 2), rng)) < 0.2
    assert floor.score(yardstick.gap(play(3, 1, 2), rng)) > 0.8

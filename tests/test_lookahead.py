"""LookaheadFAIL's rounds: every step and every setting takes effect, and flawed demonstrations are imitated."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from benchmarks.toys import Wheel
from sb3_fail import Demonstrations, LookaheadFAIL
from sb3_fail.common import threads
from sb3_fail.demonstrations.cleaning import without_flaws
from sb3_fail.lookahead.judge import RETRIAL, Judge
from sb3_fail.lookahead.yardstick import Floor
from sb3_fail.nn.mlp import Mlp
from sb3_fail.rollouts.playing import play
from tests.support import BUDGET, POINT, QUICK, WHEEL, Each, build, record, same, score, weights

learns = pytest.mark.full_effort


def reloaded(model, env, **changes):
    model.save(file := io.BytesIO())
    return LookaheadFAIL.load(file, env, **changes)


def in_random_cuts(model, budget, rng):
    """With and without a restart of the count, and with and without a checkpoint between the calls."""
    edges = np.sort(rng.choice(np.arange(1, budget), rng.integers(4, 25), replace=False))
    for n_steps in np.diff([0, *edges, budget]).tolist():
        model.learn(n_steps, reset_num_timesteps=bool(rng.integers(2)))
        model = reloaded(model, model.get_env()) if rng.random() < 0.3 else model
    return model


@pytest.mark.parametrize("seed", range(5))
def test_any_cuts_of_a_budget_keep_every_step_and_train_as_much(seed):
    whole, cut = (build(LookaheadFAIL, model_updates=8, policy_updates=8) for _ in range(2))
    whole, cut = whole.learn(BUDGET), in_random_cuts(cut, BUDGET, np.random.default_rng(seed))
    assert cut.rollout_buffer.size() == BUDGET
    assert cut.rounds.n_played < cut.settings.round_steps / 4
    assert int(cut.learner.optimiser.count) == pytest.approx(int(whole.learner.optimiser.count), rel=0.25)


@learns
@pytest.mark.parametrize("seed", range(2))
def test_any_cuts_of_a_budget_learn(seed):
    model = LookaheadFAIL("MlpPolicy", POINT, record(n_episodes=25), seed=seed, **QUICK)
    assert score(in_random_cuts(model, 1500, np.random.default_rng(seed))) > 0.9


def test_the_last_update_reaches_predict_even_under_a_schedule_that_ends_at_zero():
    model = build(LookaheadFAIL, learning_rate=lambda left: 5e-3 * left)
    before = model.policy.network.weights[0].clone()
    model.learn(30)
    assert not th.equal(model.policy.network.weights[0], before)
    assert same(weights(model), model.latest_policy.state_dict())


def test_settings_are_saved_and_can_be_replaced_on_loading():
    model = build(LookaheadFAIL, lookahead=3, blur=0.5).learn(100)
    assert reloaded(model, None).settings == model.settings
    assert reloaded(model, POINT, lookahead=1).learn(100).learner.settings.lookahead == 1
    logged = {name for entry in model.history for name in entry}
    assert {"model_error", "prediction_loss", "tracking_loss", "cost_to_go_loss", "cloning_loss"} <= logged


@learns
def test_training_goes_on_from_parameters_that_are_set():
    trained = LookaheadFAIL("MlpPolicy", WHEEL, record(WHEEL), seed=0, **QUICK).learn(1500)
    fresh = LookaheadFAIL("MlpPolicy", WHEEL, record(WHEEL, 3), seed=1, **QUICK)
    fresh.set_parameters(trained.get_parameters())
    assert same(weights(fresh), fresh.latest_policy.state_dict())
    assert score(fresh.learn(100), WHEEL, 5) > 0.9
    assert score(fresh.learn(1000), WHEEL, 5) > 0.9


@learns
@pytest.mark.parametrize("by_loading", [False, True])
def test_new_demonstrations_are_imitated(by_loading):
    model = LookaheadFAIL("MlpPolicy", WHEEL, record(WHEEL), seed=0, **QUICK).learn(1500)
    slower = Demonstrations.record(lambda x: Wheel.expert(x + np.array([0, 0, 1.5])), WHEEL, 8, seed=0)
    if by_loading:
        model = reloaded(model, WHEEL, demonstrations=slower)
    else:
        model.demonstrations = slower
    speed = play(model.learn(1500, reset_num_timesteps=False), WHEEL, 1, 0).episodes[0][60:, 2].mean()
    assert speed == pytest.approx(slower.episodes[0][60:, 2].mean(), abs=0.25)


def test_demonstrations_that_were_left_out_are_never_replaced_by_bundled_ones():
    mine = Demonstrations.record(lambda _: [0.0], "Pendulum-v1", 2, seed=0)
    build(LookaheadFAIL, "Pendulum-v1", demonstrations=mine).learn(10).save(file := io.BytesIO(), "demonstrations")
    with pytest.raises(ValueError, match="left out"):
        LookaheadFAIL.load(file, "Pendulum-v1").learn(10)


def flawed(kind):
    episodes = record(WHEEL, 10).episodes
    if kind == "motionless":
        return Demonstrations([np.repeat(episodes[0][:1], 121, 0), *episodes[1:]], False)
    return Demonstrations([np.vstack([np.repeat(each[:1], 25, 0), each[:-25]]) for each in episodes], False)


@learns
@pytest.mark.parametrize("skip_flaws", [True, False])
@pytest.mark.parametrize("kind", ["motionless", "paused"])
def test_no_part_of_a_recording_stands_for_the_whole_and_falls_are_avoided(kind, skip_flaws):
    model = LookaheadFAIL("MlpPolicy", WHEEL, flawed(kind), seed=0, skip_flaws=skip_flaws, **QUICK).learn(2000)
    assert model.learner.world.can_terminate
    assert score(model, WHEEL, 5) > 0.85


def test_only_a_rest_that_the_learner_overstays_has_a_price():
    model = build(LookaheadFAIL, WHEEL, demonstrations=flawed("motionless"), skip_flaws=False).learn(0)
    witness, rng = model.witness, np.random.default_rng(0)
    resting = witness.expert.rows.take(slice(120))
    witness.reprice(resting, 1.0, 0.98, rng)
    assert witness.prices[:120].min() > witness.half_cost
    assert not witness.prices[120:].any()
    witness.reprice(witness.expert.rows.take(slice(120, None)), 1.0, 0.98, rng)
    assert not witness.prices.any()


def test_an_odd_episode_is_kept_if_it_began_unlike_the_others():
    cued = [
        np.column_stack([each, np.full(121, number == 0)]) for number, each in enumerate(flawed("motionless").episodes)
    ]
    assert len(without_flaws(Demonstrations(cued))) == 10
    assert len(without_flaws(flawed("motionless"))) == 9
    assert without_flaws(flawed("paused")).lengths.max() < 100
    assert without_flaws(sound := record(WHEEL)) is sound


def judged(*scores, n_trained=1000):
    """The number of the policy that is handed over, after policies 1, 2, ... have had these scores in whole trials."""
    latest = Mlp([1, 1], np.random.default_rng(0))
    judge = Judge(latest)
    judge.standing.floor = Floor(1.0)
    for number, found in enumerate([*scores, None], 1):
        latest.assign([th.full((1, 1), float(number))] * 2)
        if found is not None:
            judge.begin(latest, n_trained + number)
            judge.observe(found, 0.0, 100, 100)
    return judge.choose(latest).weights[0].item()


def test_the_judge_hands_over_the_latest_policy_until_one_has_proved_good():
    assert judged(0.1, 0.3, 0.2) == 4
    assert judged(0.5, 0.7) == 3
    assert judged(0.7, 0.95, 0.6) == 2
    assert judged(0.95, 0.94) == 2
    assert judged(0.8, 0.3) == 1
    assert (judged(0.95, n_trained=10), judged(0.95, 0.6, n_trained=10)) == (2, 1)
    # The kept policy was lucky, as playing it again shows.
    assert judged(1.0, *[0.8] * RETRIAL, 0.2, 0.8) == RETRIAL + 4


@pytest.mark.parametrize(
    ("scores", "doubt", "expected"),
    [([1.0, 0.95], 0.4, True), ([1.0, 0.4], 0.4, False), ([0.8], 0.02, False), ([0.9], 0.02, True)],
)
def test_there_is_little_to_gain_after_proof_or_while_doubtful_trials_find_no_fault(scores, doubt, expected):
    judge = Judge(Mlp([1, 1], np.random.default_rng(0)))
    for found in scores:
        judge.observe(found, doubt, 100, 100)
    assert judge.has_little_to_gain == expected


@pytest.mark.parametrize(
    ("n_joints", "given", "expected"), [(3, None, 128), (12, None, 192), (30, None, 256), (30, 16, 16)]
)
def test_the_models_width_follows_the_joints_unless_it_is_given_and_is_saved(n_joints, given, expected):
    env = gym.make(POINT)
    env.action_space = gym.spaces.Box(-1, 1, (n_joints,))
    model = reloaded(build(LookaheadFAIL, env, model_width=given), env)
    assert model.settings.model_width == model.learner.world.dynamics.weights[0].shape[1] == expected


def test_inferred_actions_that_are_saturated_come_back():
    model = build(LookaheadFAIL).learn(100)
    learner, expert = model.learner, model.witness.expert.rows
    learner.world.inverse.weights[-1].detach().fill_(-12)
    learner.fit_model([model.rollout_buffer.rows], expert, 300, 1.0, np.random.default_rng(0))
    assert learner.world.explain(expert).abs().mean() < 2


@pytest.mark.parametrize(
    ("variable", "n_threads", "expected"), [(None, None, 1), ("2", None, "as it was"), (None, 3, 3)]
)
def test_training_uses_one_thread_unless_told_and_leaves_the_setting_as_it_was(
    variable, n_threads, expected, monkeypatch
):
    for name in threads.VARIABLES:
        monkeypatch.setenv(name, variable) if variable else monkeypatch.delenv(name, raising=False)
    seen, default = set(), th.get_num_interop_threads()
    th.set_num_threads(default)
    try:
        build(LookaheadFAIL, n_threads=n_threads).learn(5, Each(lambda _: seen.add(th.get_num_threads())))
        assert seen == {default if expected == "as it was" else expected}
        assert th.get_num_threads() == default
    finally:
        th.set_num_threads(1)


def test_memory_is_reserved_as_it_is_used():
    rows = build(LookaheadFAIL, gym.make(POINT), buffer_size=10**9).learn(100).rollout_buffer.rows
    assert rows.states.untyped_storage().nbytes() <= 2 * rows.states.nbytes

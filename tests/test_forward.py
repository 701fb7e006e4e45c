"""The budget, the clock, the buffer and termination in FAIL, FAIL* and iFAIL."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_fail import FAIL, IFAIL, Demonstrations, FAILStar
from sb3_fail.algorithms import plans
from sb3_fail.common.buffers import PropensityBuffer
from sb3_fail.common.forward_settings import ForwardSettings
from sb3_fail.common.states import States
from sb3_fail.common.target import with_endings
from sb3_fail.discriminators import MMD, Discriminator
from sb3_fail.experience.transitions import Transitions
from sb3_fail.nn.mlp import run
from sb3_fail.policies.encoders import Encoder
from tests.support import (
    BUDGET,
    POINT,
    Counted,
    Each,
    build,
    forward_algorithms,
    point_expert,
    record,
    same,
    vec_env,
    weights,
)

TRIANGLE = 6 * 7 // 2


def planner(horizon, n_envs=1, **settings):
    settings = ForwardSettings(**settings)
    span = plans.network_span(horizon, settings)
    return plans.Planner(
        settings, horizon, span, n_envs, lambda n_steps: ["uniform"] if n_steps == 1 else ["policy"] * 4
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_plan_covers_every_step_and_fits_its_budget_in_whole_batches(seed):
    rng = np.random.default_rng(seed)
    horizon, n_envs = int(rng.integers(1, 1200 if seed % 2 else 40)), int(rng.integers(1, 9))
    planning = planner(horizon, n_envs, stage_steps=[None, None, 1, 7][seed % 4])
    budget = int(planning.cheapest * 50 ** rng.random())
    plan = plans.Plan(planning.within(planning.stage_steps(budget), budget))
    stages, counts = dict.fromkeys(each.steps for each in plan.rounds), [each.n_rollouts for each in plan.rounds]
    assert [step for stage in stages for step in stage] == list(range(horizon))
    assert all(stage.start % planning.span == 0 for stage in stages)
    assert budget / 2 <= plan.cost(n_envs) <= budget
    assert all(count > 0 and count % n_envs == 0 for count in counts)


def test_without_a_model_no_game_is_much_larger_than_the_others():
    counts = [each.n_rollouts for each in planner(50, estimator="importance").within(1, 10**6)]
    assert max(counts) < 2 * min(counts)


def test_stages_are_single_steps_where_that_is_affordable_and_the_default_cost_is_linear():
    assert planner(30).stage_steps(planner(30).default_budget) == 1
    assert planner(30).stage_steps(2000) > 1
    assert planner(10_000).default_budget == 10 * planner(1000).default_budget == 400_000


@pytest.mark.parametrize(("algorithm", "factor"), [(FAIL, 1), (FAILStar, 1), (IFAIL, 2)])
def test_the_steps_are_those_of_the_algorithm(algorithm, factor):
    env = Counted(gym.make(POINT))
    model = build(algorithm, env, n_rollouts=5, demonstrations=record()).learn()
    assert env.n_steps == model.num_timesteps == factor * 5 * TRIANGLE


def test_the_expert_is_asked_once_a_rollout_and_its_action_is_never_stored():
    asked = []
    model = build(IFAIL, n_rollouts=4, expert=lambda x: asked.append(x) or point_expert(x)).learn()
    assert model.n_queries == len(asked) == 4 * 6 == model.answers.size()
    assert not model.answers.rows.actions.any()


@forward_algorithms
@pytest.mark.parametrize(("chunk", "n_envs"), [(1, 1), (17, 1), (10, 2)])
@pytest.mark.filterwarnings("ignore:A budget of")
def test_chunks_of_any_size_continue_the_same_plan(algorithm, chunk, n_envs):
    whole = build(algorithm, vec_env(n_envs), n_rollouts=2).learn()
    chunked = build(algorithm, vec_env(n_envs), n_rollouts=2)
    while chunked.num_timesteps < whole.num_timesteps:
        chunked.learn(chunk, reset_num_timesteps=False)
    assert chunked.num_timesteps == whole.num_timesteps
    assert same(weights(chunked), weights(whole))


def test_a_small_budget_trains_what_it_can_and_the_latest_step_stands_in():
    with pytest.warns(UserWarning, match=f"takes {4 * TRIANGLE}"):
        model = build(FAIL, n_rollouts=4).learn(4 * (1 + 2) + 1)
    observations = np.float32([[0.3, -0.2]] * 3)
    actions, _ = model.predict(observations, (np.array([0, 1, 5]),), deterministic=True)
    assert model.policy.n_trained == 2
    assert not np.array_equal(actions[0], actions[1])
    np.testing.assert_array_equal(actions[1], actions[2])


def test_a_huge_default_plan_of_single_steps_is_refused_before_any_step():
    env = Counted(gym.make(POINT, max_episode_steps=1000))
    with pytest.raises(ValueError, match=r"stage_steps=.*horizon="):
        build(FAIL, env, stage_steps=1, demonstrations=record(n_episodes=2, max_episode_steps=1000)).learn()
    assert env.n_steps == 0


@pytest.mark.parametrize("estimator", ["importance", "doubly_robust"])
@pytest.mark.parametrize(("algorithm", "frozen"), [(FAIL, True), (IFAIL, True), (FAILStar, False)])
def test_finished_steps_stay_bit_identical_except_in_fail_star(algorithm, frozen, estimator):
    model, early = build(algorithm, estimator=estimator, n_rollouts=6, task={"actions": "discrete"}), []

    def look(_):
        if model.policy.n_trained == 2 and not early:
            early.extend(weight.clone() for weight in model.policy.steps.select(slice(2)))

    model.learn(callback=Each(look))
    assert all(map(th.equal, early, model.policy.steps.select(slice(2)), strict=True)) == frozen
    assert early


def test_fail_star_averages_the_guides_that_an_earlier_step_follows():
    # With no learning rate, each step follows the guide.
    model, guides = build(FAILStar, n_rollouts=6, learning_rate=0), {}

    def look(_=None):
        guides[int(model.policy.n_trained)] = model.guide.weights[0].detach().clone()

    model.learn(callback=Each(look))
    look()
    expected = guides[1]
    for n_trained in range(2, model.horizon + 1):
        expected = expected.lerp(guides[n_trained], n_trained**-1.5)
    first, *_, last = model.policy.steps.weights[0]
    th.testing.assert_close(first, expected)
    th.testing.assert_close(last, guides[model.horizon])
    assert not th.allclose(first, last)


@pytest.mark.parametrize("actions", ["box", "multi_discrete"])
def test_propensities_belong_to_the_stored_actions(actions):
    model = build(FAIL, vec_env(2, actions=actions), {"actions": actions}, n_rollouts=4).learn()
    head, rows = model.policy.head, model.roll_ins.rows
    outputs = model.policy.at_steps(rows.states, rows.steps.numpy())
    expected = head.log_prob(outputs, rows.actions[:, None])[:, 0].exp()
    th.testing.assert_close(rows.propensities, expected, rtol=1e-3, atol=0)
    th.testing.assert_close(model.probes.rows.propensities, th.full((24,), 1 / 4 if actions == "box" else 1 / 15))


def test_a_long_stage_records_the_propensities_of_the_challenger_that_played():
    model, checked = build(FAIL, stage_steps=3, most_networks=2, n_rollouts=6, guide_share=0), []
    train = model._train

    def check(current, rollouts):
        rows, weights = rollouts.rows, model.stages.acting(current.steps)
        outputs = run([weight[rows.steps // 3] for weight in weights], th.relu, rows.states[:, None])[:, 0]
        th.testing.assert_close(
            rows.propensities, model.policy.head.propensity(outputs, rows.actions), rtol=0.01, atol=0
        )
        checked.append(bool(model.stages.trial.challenger))
        train(current, rollouts)

    model._train = check
    assert model.learn().num_timesteps == 6 * (3 + 6)
    assert any(checked)


def test_steps_that_share_a_network_act_alike_in_numpy_and_in_torch():
    policy = build(FAIL, warm_start="none", stage_steps=2, most_networks=3).learn(BUDGET).policy
    observations, clock = np.float32([[0.3, -0.2]] * 7), np.arange(7)
    actions, _ = policy.predict(observations, (clock,), deterministic=True)
    assert [np.array_equal(actions[step], actions[step + 1]) for step in range(4)] == [True, False, True, False]
    np.testing.assert_allclose(policy(th.tensor(observations), True, th.tensor(clock)).detach(), actions, atol=1e-5)


def test_settings_are_saved_and_can_be_read_and_replaced_as_attributes(tmp_path):
    model = build(FAIL, margin=0.1, lookahead=3)
    model.n_iterations = 7
    model.save(tmp_path / "model")
    loaded = FAIL.load(tmp_path / "model")
    assert loaded.settings == model.settings
    assert (loaded.n_iterations, loaded.warm_start, loaded.settings.guide.lookahead) == (7, "guide", 3)
    with pytest.raises(ValueError, match="solver must be"):
        model.solver = "lp"


def test_the_last_step_sees_the_terminal_observation_and_not_the_next_reset():
    model = build(FAIL, n_rollouts=20, policy_kwargs={"standardise": False}).learn()
    rows = model.probes.rows
    assert (rows.next_states - rows.states).abs().max() <= 0.25 + 1e-6
    assert rows.steps.max() == 5


def test_the_clock_travels_in_the_state():
    model, observations = build(FAIL).learn(BUDGET), np.zeros((2, 2), np.float32)
    assert model.predict(observations)[1][0].tolist() == [1, 1]
    _, state = model.predict(observations, episode_start=np.array([False, False]))
    _, state = model.predict(observations, state, np.array([True, False]))
    assert state[0].tolist() == [1, 2]
    past_the_horizon, _ = model.predict(observations, (np.array([6, 90]),), deterministic=True)
    np.testing.assert_array_equal(past_the_horizon, model.predict(observations, deterministic=True)[0])
    with pytest.raises(ValueError, match="2 clocks"):
        model.predict(observations[0], state)


@pytest.mark.parametrize(
    ("terminated", "can_terminate", "expected"),
    [(None, True, [0, 0, 1]), (None, False, [0, 0, 0]), (True, False, [0, 1, 1]), (False, True, [0, 0, 0])],
)
def test_a_terminated_demonstration_stays_in_place_and_a_cut_one_is_missing(terminated, can_terminate, expected):
    demos = Demonstrations([np.arange(n, dtype=np.float32)[:, None] for n in (9, 6, 3)], terminated)
    states = States(Encoder(gym.spaces.Box(0, 9, (1,)), False, None, {}), th.device("cpu"))
    episodes = states.of_episodes(with_endings(demos, 6, can_terminate), 6)
    last = episodes.at(th.tensor([5]), 10, np.random.default_rng(0))
    assert last.rows.terminated[0].tolist() == expected
    assert last.rows.next_states.flatten().tolist() == [6, 5, 2]
    present = np.array([1, *expected[1:]])
    np.testing.assert_allclose(last.mass[0], present / present.sum())


def test_the_buffer_keeps_the_latest_rows_through_a_save():
    def rows(numbers):
        return Transitions(*[th.tensor(numbers)] * 6)

    buffer, loaded = (PropensityBuffer(4, 1, gym.spaces.Discrete(2), "cpu") for _ in range(2))
    buffer.add(rows([0, 1, 2]))
    buffer.add(rows([3, 4]))
    loaded.load_state_dict(buffer.state_dict())
    loaded.add(rows([5]))
    assert loaded.latest(9).steps.tolist() == [2, 3, 4, 5]
    assert set(loaded.sample(50).steps.tolist()) == {2, 3, 4, 5}


@forward_algorithms
@pytest.mark.parametrize("discriminator", ["mmd", "lipschitz", "tabular", "neural"])
@pytest.mark.parametrize(("estimator", "solver"), [("importance", "ftrl"), ("doubly_robust", "gradient")])
def test_every_part_works_with_every_other(algorithm, discriminator, estimator, solver):
    options = {"actions": "discrete", "observations": "multi_discrete", "ends_at_goal": True}
    parts = {"discriminator": discriminator, "estimator": estimator, "solver": solver}
    model = build(algorithm, task=options, **parts)
    logged = model.learn(BUDGET).history
    assert model.policy.n_trained == 6
    assert all(np.isfinite(value) for entry in logged for name, value in entry.items() if name != "best_distance")
    assert any("average_regret" in entry for entry in logged) == (solver == "ftrl")


def test_a_users_own_discriminator_and_features_are_used():
    widths = set()

    class Linear(Discriminator):
        def witness(self, points, weights):
            widths.add(points.shape[1])
            return points @ th.nn.functional.normalize(weights @ points, dim=0)

    build(FAIL, discriminator=Linear(), estimator="importance", features=lambda x: [x[0], x[1], x @ x]).learn(BUDGET)
    assert widths == {3 + 1}


@pytest.mark.parametrize(("algorithm", "n_stages"), [(FAIL, 6), (FAILStar, 30)])
def test_the_papers_settings(algorithm, n_stages):
    model = algorithm.paper("MlpPolicy", POINT, demonstrations=record(), n_rollouts=10, n_iterations=2).learn()
    assert (model.discriminator, model.estimator, model.policy.net_arch) == (MMD("gaussian"), "importance", [100])
    assert (model.num_timesteps, len(model.history)) == (10 * TRIANGLE, n_stages)
    np.testing.assert_array_equal(model.policy.encoder.in_numpy()(np.float32([[7, -9]])), [[7, -9]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discriminator": "gan"}, "discriminator must be one of"),
        ({"discriminator": "tabular"}, "needs discrete observations"),
        ({"estimator": "naive"}, "estimator must be one of"),
        ({"solver": "lp"}, "solver must be one of"),
        ({"estimator": "importance", "warm_start": "guide"}, "needs the model"),
        ({"n_rollouts": 0}, "n_rollouts must be a whole number"),
        ({"stage_steps": 0}, "stage_steps must be a whole number"),
        ({"margin": 2}, "margin must be a number from 0 to 1"),
        ({"lookahead": 0}, "lookahead must be a whole number"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"policy": "CnnPolicy"}, "needs images"),
        ({"policy_kwargs": {"ortho_init": False}}, "cannot hold ortho_init"),
    ],
)
def test_unsupported_settings_are_refused_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        build(FAIL, **options)

import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from benchmarks import experts, report, run, runs
from benchmarks.aggregate import Problem, compare, interquartile_mean, median_cost
from benchmarks.execute import execute
from benchmarks.experts import linear_search
from benchmarks.experts.network import Network
from benchmarks.grids import GRIDS
from benchmarks.methods import METHODS
from benchmarks.progress import Progress, next_grid_point
from benchmarks.runs import Result, Run
from benchmarks.scoring import Evaluator, Reference, bundled_reference
from benchmarks.tasks import REACHER, TASKS, make_envs
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.bundled import DATA, bundled_ids
from sb3_fail.rollouts.playing import play

TREE = "sb3_fail/BinaryTree-v0"
PROVENANCE = {"commit": "abc", "hardware": {"cpu": "cpu", "cores": 2, "system": "Linux"}, "versions": {}}
# Small enough that a run of any baseline takes about a second.
TINY = {"steps_per_round": 512, "n_epochs": 1, "discriminator_updates": 1, "gradient_steps": 1, "width": 8}


def point(steps, score):
    seconds = steps / 1000
    return {"steps": steps, "seconds": seconds, "cpu_seconds": seconds, "return": score, "score": score, "success": 1}


def result(method, scores, seed=0, task="Reacher-v5", spacing=1000):
    """A run evaluated every ``spacing`` steps, with the last score as its final one."""
    *curve, final = [point(spacing * number, score) for number, score in enumerate(scores, 1)]
    return Result(Run(task, method, 25, final["steps"], seed), curve, final, PROVENANCE)


def load_bundled(env_id):
    return Demonstrations.load(DATA / f"{env_id.replace('/', '--')}.npz")


def make_or_skip(env_id):
    try:
        return make_envs(env_id, 1)
    except (gym.error.VersionNotFound, gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        pytest.skip(str(error))


def test_every_task_is_bundled_within_the_size_limit():
    assert set(bundled_ids()) == set(TASKS)
    assert sum(path.stat().st_size for path in DATA.glob("*.npz")) < 8e6


@pytest.mark.parametrize("env_id", TASKS)
def test_expert_earns_about_the_recorded_return(env_id):
    demos = load_bundled(env_id)
    reference = Reference(demos.metadata["expert_return"], demos.metadata["floor_return"])
    with closing(make_or_skip(env_id)) as env:
        played = play(experts.load(env_id), env, 3 if demos.lengths.max() > 200 else 10, seed=0)
    assert len(demos) == TASKS[env_id].bundled
    assert reference.score(np.median(played.returns)) == pytest.approx(1, abs=0.2)


def test_expert_scores_one_on_its_own_starts():
    with closing(Evaluator("Pendulum-v1")) as evaluator:
        outcome = evaluator.evaluate(experts.load("Pendulum-v1"), TASKS["Pendulum-v1"].check)
    assert outcome["score"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("env_id", TASKS)
def test_references_cover_both_evaluations(env_id):
    for n_episodes in (TASKS[env_id].check, TASKS[env_id].final):
        reference = bundled_reference(env_id, n_episodes)
        assert reference.expert > reference.floor


def test_searched_expert_survives_saving(tmp_path):
    expert = linear_search.train("Pendulum-v1", linear_search.Search(n_rounds=1), np.random.default_rng(0))
    expert.save(tmp_path / "expert.npz")
    observations = np.random.default_rng(0).normal(size=(20, 3))
    np.testing.assert_array_equal(Network.load(tmp_path / "expert.npz")(observations), expert(observations))


def test_grid_is_geometric_and_holds_the_published_points():
    grid = [next_grid_point(0)]
    while grid[-1] < 2_000_000:
        grid.append(next_grid_point(grid[-1]))
    assert {10_000, 30_000, 35_000, 120_000, 2_000_000} <= set(grid)
    assert np.divide(grid[1:], grid[:-1]) == pytest.approx(1.25, abs=0.11)


@pytest.mark.parametrize(
    ("scores", "steps"),
    [([0.95, 0.5, 0.9, 0.91, 0.2], 3000), ([0.1, 0.95, 0.95], 2000), ([0.95, 0.1, 0.95], None), ([0.9], 1000)],
)
def test_reached_is_the_first_of_two_in_a_row(scores, steps):
    reached = result("GAIL", scores).reached
    assert (reached and reached["steps"]) == steps


def test_evaluation_does_not_disturb_training():
    def train(evaluate):
        progress = Progress(Evaluator("CartPole-v1"), TASKS["CartPole-v1"].check, stop_at_target=False)
        model = PPO("MlpPolicy", make_envs("CartPole-v1", 8), n_steps=64, n_epochs=1, seed=0)
        return model.learn(1500, progress if evaluate else None).policy.state_dict(), progress.curve

    (plain, _), (evaluated, curve) = train(False), train(True)
    assert [evaluation["steps"] for evaluation in curve] == [1000, 1200, 1500]
    torch.testing.assert_close(evaluated, plain, rtol=0, atol=0)


def test_only_a_policy_that_has_changed_is_played_again():
    scores = iter([0.1, 0.2])
    evaluator = SimpleNamespace(evaluate=lambda *_: {"score": next(scores)})
    progress = Progress(evaluator, 1, stop_at_target=False)
    PPO("MlpPolicy", make_envs("CartPole-v1", 8), n_steps=160, n_epochs=1, seed=0).learn(2000, progress)
    assert [evaluation["score"] for evaluation in progress.curve] == [0.1, 0.1, 0.2, 0.2, 0.2]


@pytest.mark.parametrize("method", ["GAIL", "GAIL-SAC", "GAIL-actions"])
def test_gail_stops_at_the_target(method):
    pytest.importorskip("imitation")
    from benchmarks import baselines

    # Against this reference every policy passes.
    with closing(Evaluator("Pendulum-v1", Reference(expert=-9000, floor=-10_000))) as evaluator:
        progress = Progress(evaluator, 1, stop_at_target=True)
        gail = Run("Pendulum-v1", method, 2, 50_000, 0, options=TINY)
        model = METHODS[method].load()(gail, load_bundled("Pendulum-v1")[:2], progress)
    assert isinstance(model, baselines.SAC if method == "GAIL-SAC" else baselines.PPO)
    assert [evaluation["steps"] for evaluation in progress.curve] == [1000, 1200]
    assert model.num_timesteps == 1200


def test_state_only_gail_ignores_actions():
    pytest.importorskip("imitation")
    from benchmarks import baselines

    net = baselines._reward_net(make_envs("Pendulum-v1", 1), baselines.Settings(), sees_actions=False)
    x, done = np.ones((2, 3), np.float32), np.zeros(2, bool)
    first, second = net.predict(x, np.array([[-2.0], [2.0]], np.float32), x, done)
    assert first == pytest.approx(second, abs=1e-6)


def test_cloning_learns_from_the_recovered_actions():
    pytest.importorskip("imitation")
    assert execute(Run(TREE, "BC", 1, None, 0, options={"n_batches": 300}), None).final["success"] == 1


def test_runner_takes_a_file_and_resumes(tmp_path, capsys):
    pytest.importorskip("imitation")
    np.savez(tmp_path / "mine.npz", obs=np.stack(load_bundled("CartPole-v1").episodes[:2]))
    command = ["--tasks", "CartPole-v1", "--methods", "GAIL", "--demos", "2", "--budgets", "1024", "--jobs", "1"]
    command += ["--file", str(tmp_path / "mine.npz"), "--expert-return", "100", "--floor-return", "0"]
    command += ["--options", json.dumps(TINY), "--results", str(tmp_path)]
    assert run.main(command) == 0
    assert run.main([*command, "--seeds", "0", "1", "--list"]) == 0
    assert "1 of 2 runs to do" in capsys.readouterr().out
    (saved,) = runs.read(tmp_path)
    assert saved.run.options == TINY
    assert saved.final["score"] == pytest.approx(saved.final["return"] / 100)
    assert saved.provenance["versions"]["gymnasium"] == gym.__version__


def test_a_failed_run_is_reported_and_not_raised():
    pytest.importorskip("imitation")
    assert "only 1" in run.attempt(Run(TREE, "BC", 5, None, 0), None)


@pytest.mark.parametrize("name", GRIDS)
def test_grids_have_no_repeats_and_fit_the_bundled_sets(name):
    grid = GRIDS[name]()
    assert len({planned.key for planned in grid}) == len(grid)
    assert all(planned.method in METHODS for planned in grid)
    assert all(planned.n_demonstrations <= TASKS[planned.task].bundled for planned in grid)


def test_axes_select_from_a_grid():
    planned = run.plan(run.parse(["headline", "--tasks", "Ant-v5", "--methods", "GAIL", "--threads", "2"]))
    assert {(one.task, one.method, one.threads) for one in planned} == {("Ant-v5", "GAIL", 2)}
    assert len(planned) == 5


def test_a_miss_counts_in_gails_favour_and_against_ours():
    methods = compare([result("GAIL", [0, 0, 0]), result("LookaheadFAIL", [0, 0, 0])])[Problem("Reacher-v5", 25)]
    assert median_cost(methods["GAIL"], "steps") == 3000
    assert median_cost(methods["LookaheadFAIL"], "steps") == np.inf


def test_a_planning_method_costs_its_smallest_sufficient_budget():
    results = [result("FAIL", [score], spacing=budget) for budget, score in [(400, 1), (100, 0.5), (200, 0.92)]]
    assert median_cost(compare(results)[Problem("Reacher-v5", 25)]["FAIL"], "steps") == 200


def test_interquartile_mean_drops_outliers_and_resamples_within_tasks():
    rng = np.random.default_rng(0)
    mean, low, high = interquartile_mean([[-100, 1, 2, 3, 4, 5, 6, 100]], rng)
    assert low < mean == 3.5 < high
    # The tasks differ but their seeds agree, so there is nothing for the interval to cover.
    assert interquartile_mean([[0, 0], [1, 1]], rng) == (0.5, 0.5, 0.5)


def test_report_builds_tables_and_plots(tmp_path):
    cloning = result("BC", [0.95])
    results = [
        result("LookaheadFAIL", [0.5, 0.9, 1, 1]),
        result("GAIL", [0, 0.2, 0.3, 0.4], spacing=5000),
        replace(cloning, final=cloning.final | {"steps": 0}),
        result("FAIL", [0.7], task=REACHER),
    ]
    for one in results:
        runs.append(tmp_path, one)
    report.main(["--results", str(tmp_path)])
    tables = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "| LookaheadFAIL | 1 of 1 | 2,000 | 2.0 | 2.0 | 0.100 † | 0.100 † |" in tables
    assert "BC (sees actions)" in tables
    assert {path.stem for path in tmp_path.glob("*.png")} == {"headline", "steps", "seconds", "figure3"}

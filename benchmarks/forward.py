"""FAIL, FAILStar and IFAIL under their defaults: long horizons, forks and timetables."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

import sb3_fail
from benchmarks import experts, ledger
from benchmarks.grids import SEEDS
from benchmarks.scoring import EVALUATION_SEED, Evaluator
from benchmarks.tasks import REACHER, episodes_of, make_envs
from sb3_fail.rollouts.playing import play

FORK, TIMETABLE = "sb3_fail/Fork-v0", "sb3_fail/Timetable-v0"
N_DEMONSTRATIONS, N_SAMPLED_EPISODES = 100, 500


class Case(NamedTuple):
    method: str
    task: str
    budget: int | None = None
    options: dict[str, Any] = {}  # noqa: RUF012  (never changed)
    task_options: dict[str, Any] = {}  # noqa: RUF012


def variety(method: str, **options: Any) -> list[Case]:
    tasks = [(FORK, {}), (FORK, {"shares": (0.2, 0.3, 0.5)}), (TIMETABLE, {})]
    return [Case(method, task, None, options, task_options) for task, task_options in tasks]


def long_horizons(method: str) -> list[Case]:
    return [Case(method, task) for task in ("CartPole-v1", "Hopper-v5", "HalfCheetah-v5", "Walker2d-v5")]


GROUPS = {
    "variety": variety("FAIL"),
    "variety-off": variety("FAIL", learning_rate=0),
    "variety-others": [*variety("FAILStar"), *variety("IFAIL")],
    "long": long_horizons("FAIL"),
    "long-star": long_horizons("FAILStar"),
    "neural": [Case("FAIL", REACHER, 250_000, {"discriminator": "neural", "warm_start": "previous"})],
    "interactive": [Case("IFAIL", task, 30_000) for task in ("Hopper-v5", "HalfCheetah-v5")],
}


def train(case: Case, seed: int, env: Any, source: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    began = time.process_time()
    model = getattr(sb3_fail, case.method)("MlpPolicy", env, seed=seed, **source, **case.options).learn(case.budget)
    cost = {"steps": model.num_timesteps, "cpu_seconds": round(time.process_time() - began, 1)}
    return model, cost | {"stage_steps": model.plan.stage_steps, "own_share": model.stages.own_share}


def on_control_task(case: Case, seed: int) -> dict[str, Any]:
    """Where no game has won, the policy is the guide, with or without the clock, and one evaluation serves for all."""
    source = {"expert": experts.load(case.task)} if case.method == "IFAIL" else {}
    model, result = train(case, seed, make_envs(case.task, 1), source)
    evaluator, n_episodes = Evaluator(case.task), episodes_of(case.task).check

    def score(policy: Any) -> float | None:
        return evaluator.evaluate(policy, n_episodes)["score"]

    result["score"] = result["without_clock"] = result["guide_alone"] = score(model)
    if result["own_share"]:
        result["without_clock"] = score(lambda observation: model.predict(observation, deterministic=True)[0])
        model.policy.steps.assign(model.guide.weights)
        result["guide_alone"] = score(model) if model.settings.guided else None
    return result


def on_variety_task(case: Case, seed: int) -> dict[str, Any]:
    make = partial(gym.make, case.task, **case.task_options)
    task = (env := make()).unwrapped
    demos = sb3_fail.Demonstrations.record(task.expert, env, N_DEMONSTRATIONS, seed=seed)
    model, result = train(
        case, seed, env, {"expert": task.expert} if case.method == "IFAIL" else {"demonstrations": demos}
    )
    sampled = play(model, make_vec_env(make, 50), N_SAMPLED_EPISODES, EVALUATION_SEED, deterministic=False)
    ours, theirs = np.array(sampled.episodes), np.array(demos.episodes)
    if case.task == TIMETABLE:
        timetable = theirs.mean(0)
        return result | {"miss": float(np.abs(ours - timetable).mean(0).max() / np.ptp(timetable))}
    between, *shares = _shares(task, ours)
    wanted = task.shares if case.method == "IFAIL" else _shares(task, theirs)[1:]
    return result | {"miss": float(np.abs(np.subtract(shares, wanted)).max()), "between": between}


def _shares(fork: Any, episodes: np.ndarray) -> list[float]:
    """Of the episodes that end between the branches, and then on each."""
    branches = fork.branches(episodes[:, -1], episodes.shape[1] - 1)
    return (np.bincount(branches + 1, minlength=len(fork.shares) + 1) / len(episodes)).tolist()


def summary(done: dict[str, dict[str, dict[str, Any]]]) -> Iterator[str]:
    for name, by_seed in done.items():
        columns = {key: [each[key] for each in by_seed.values()] for key in next(iter(by_seed.values()))}
        medians = (f"{key} {np.median(values):.5g}" for key, values in columns.items() if None not in values)
        yield f"{name}: medians of {len(by_seed)}: {', '.join(medians)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forward", description=__doc__)
    parser.add_argument("--groups", nargs="*", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS[:3])
    ledger.add_option(parser, "forward.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    done = ledger.Ledger(args.results)
    for seed in args.seeds:
        for case in (case for group in args.groups for case in GROUPS[group]):
            name = " ".join(str(part) for part in case if part)
            run = on_variety_task if case.task in (FORK, TIMETABLE) else on_control_task
            done.get(str(seed), partial(run, case, seed), group=name)
    print(*summary(done.entries), sep="\n")


if __name__ == "__main__":
    main()

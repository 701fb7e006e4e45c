"""The new steps that LookaheadFAIL needs to reach a true score of 0.9, with and without ``add_experience``.

The log is the first steps of a default PPO run on the task, which is still unskilled by then. Policies are evaluated
every 250 steps, or every tenth of the steps so far. Seconds include ``add_experience``, but not making the log.
"""

import argparse
import math
import statistics
from contextlib import closing
from functools import partial
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO

from benchmarks import ledger
from benchmarks.grids import SEEDS
from benchmarks.progress import Progress
from benchmarks.runs import first_sustained
from benchmarks.scoring import Evaluator, bundled_reference
from benchmarks.tasks import episodes_of
from sb3_fail import LookaheadFAIL
from sb3_fail.demonstrations.bundled import bundled

TASKS = "HalfCheetah-v5", "Hopper-v5"
N_LOGGED, BUDGET, EVALUATION_STEPS = 20_000, 20_000, 250


class Logging(gym.Wrapper):
    FIELDS = "observations", "actions", "next_observations", "terminated", "truncated", "rewards"

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.rows: list[tuple[Any, ...]] = []

    def reset(self, **options: Any) -> Any:
        self.observation, info = self.env.reset(**options)
        return self.observation, info

    def step(self, action: Any) -> Any:
        following, reward, terminated, truncated, _ = outcome = self.env.step(action)
        self.rows.append((self.observation, action, following, terminated, truncated, reward))
        self.observation = following
        return outcome

    def arrays(self, n_steps: int | None = None) -> dict[str, np.ndarray]:
        return dict(zip(self.FIELDS, map(np.array, zip(*self.rows[:n_steps], strict=True)), strict=True))


def earlier_run(task: str, n_steps: int, seed: int) -> dict[str, np.ndarray]:
    with Logging(gym.make(task)) as env:
        PPO("MlpPolicy", env, seed=seed, device="cpu").learn(n_steps)
    return env.arrays(n_steps)


def next_evaluation(steps: int) -> int:
    return steps + EVALUATION_STEPS * max(steps // (10 * EVALUATION_STEPS), 1)


def run(task: str, n_logged: int, seed: int) -> dict[str, Any]:
    log, n_episodes = earlier_run(task, n_logged, seed) if n_logged else None, episodes_of(task).check
    with closing(Evaluator(task)) as evaluator:
        progress = Progress(evaluator, n_episodes, stop_at_target=True, next_point=next_evaluation)
        model = LookaheadFAIL("MlpPolicy", task, bundled(gym.spec(task)), seed=seed)
        (model if log is None else model.add_experience(log)).learn(BUDGET, progress)
    found = {"reached": first_sustained(progress.curve), "curve": [[p["steps"], p["score"]] for p in progress.curve]}
    if log is not None:
        mean_return = log["rewards"].sum() / (log["terminated"] | log["truncated"]).sum()
        found["log_score"] = bundled_reference(task, n_episodes).score(mean_return)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.experience", description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--logged", nargs="+", type=int, default=[0, N_LOGGED], help="the steps in the log")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS[:3])
    ledger.add_option(parser, "experience.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    done = ledger.Ledger(args.results)
    for task, n_logged in product(args.tasks, args.logged):
        name = f"{task}, {n_logged:,} logged steps"
        reached = [done.get(f"{name}, seed {s}", partial(run, task, n_logged, s))["reached"] for s in args.seeds]
        steps, seconds = ([each[key] if each else math.inf for each in reached] for key in ("steps", "cpu_seconds"))
        print(f"{name}: {statistics.median(steps):,} new steps {steps}, {statistics.median(seconds):.1f} s", flush=True)


if __name__ == "__main__":
    main()

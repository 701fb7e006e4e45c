"""LookaheadFAIL on other people's demonstrations, which are not distributed here. The docs name their sources.

The folder holds a file for each case that is run, and ``returns.json``: {file's stem: {"expert": ..., "floor": ...}}.
"""

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import control_suite, ledger
from benchmarks.grids import SEEDS
from benchmarks.progress import Progress
from benchmarks.scoring import EVALUATION_SEED, N_EVALUATION_ENVS, Reference
from sb3_fail import Demonstrations, LookaheadFAIL
from sb3_fail.rollouts.playing import Played, play

N_EVALUATIONS = 5
# Adroit's tasks count as done once they have been so for this many steps.
N_HELD = 20
# A walk lasts the whole horizon, at a speed in this range, and the legs pass each other at least this often.
WALKING_SPEEDS, FEWEST_PASSES = (1.0, 1.7), 10
# The thighs have passed each other once they are this many radians apart the other way.
APART = 0.1


class Held(gym.Wrapper):
    def reset(self, **options: Any) -> Any:
        self.n_held = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        self.n_held += bool(info["success"])
        return *outcome, {"success": self.n_held >= N_HELD}


def robot(env_id: str, **options: Any) -> gym.Env:
    import_module("gymnasium_robotics")
    env = gym.make(env_id, **options)
    return Held(env) if env_id.startswith("Adroit") else env


def bare_humanoid() -> gym.Env:
    """Its 45 positions and velocities."""
    parts = "cinert", "cvel", "qfrc_actuator", "cfrc_ext"
    return gym.make("Humanoid-v5", **{f"include_{part}_in_observation": False for part in parts})


def first_45(path: Path) -> Demonstrations:
    return Demonstrations([episode[:, :45] for episode in Demonstrations.load(path).episodes], False)


def by_success(played: Played, _: Path) -> dict[str, float]:
    return {"score": played.successes.mean()}


def by_return(played: Played, path: Path) -> dict[str, float]:
    reference = Reference(**json.loads(path.with_name("returns.json").read_text())[path.stem])
    return {"score": reference.score(played.returns.mean())}


def by_walking(played: Played, _: Path) -> dict[str, float]:
    """The share of Walker2d's episodes that are walks."""
    speeds = np.array([episode[:, 8].mean() for episode in played.episodes])
    splits = (episode[:, 2] - episode[:, 5] for episode in played.episodes)
    passes = np.array([np.count_nonzero(np.diff(np.sign(split[abs(split) > APART]))) for split in splits])
    walks = ~played.terminated & (speeds == speeds.clip(*WALKING_SPEEDS)) & (passes >= FEWEST_PASSES)
    return {
        "score": walks.mean(),
        "lasted": 1 - played.terminated.mean(),
        "speed": speeds.mean(),
        "passes": passes.mean(),
    }


class Case(NamedTuple):
    file: str
    make: Callable[[], gym.Env]
    budget: int
    measure: Callable[[Played, Path], dict[str, float]] = by_return
    n_episodes: int = 10
    load: Callable[[Path], Demonstrations] = Demonstrations.load


def goal(env_id: str, budget: int, **options: Any) -> Case:
    return Case(f"{env_id}.npz", partial(robot, env_id, **options), budget, by_success, 50)


def suite(domain: str, task: str) -> Case:
    return Case(f"dm_control-{domain}-{task}.npz", partial(control_suite.make, domain, task), 100_000)


CASES = {
    "humanoid": Case("Humanoid-v5.npz", partial(gym.make, "Humanoid-v5"), 90_000),
    "humanoid-45": Case("Humanoid-v5.npz", bare_humanoid, 90_000, load=first_45),
    "pick": goal("FetchPickAndPlace-v4", 15_000),
    "push": goal("FetchPush-v4", 20_000),
    "maze": goal("PointMaze_Medium-v3", 30_000, continuing_task=False),
    "door": goal("AdroitHandDoor-v1", 10_000),
    "relocate": goal("AdroitHandRelocate-v1", 60_000),
    "walker-walk": suite("walker", "walk"),
    "cheetah-run": suite("cheetah", "run"),
    "quadruped-walk": suite("quadruped", "walk"),
    "stride": Case(
        "human_walk.csv",
        partial(gym.make, "Walker2d-v5"),
        75_000,
        by_walking,
        load=partial(Demonstrations.load, coordinates=range(9), time_unit="s", clips=True),
    ),
}


class Examiner:
    """Plays the same starts at every call, as ``scoring.Evaluator`` does for the bundled tasks."""

    def __init__(self, case: Case, folder: Path) -> None:
        self.case, self.path, self.envs = case, folder / case.file, make_vec_env(case.make, N_EVALUATION_ENVS)

    def evaluate(self, policy: Any, n_episodes: int) -> dict[str, float]:
        found = self.case.measure(play(policy, self.envs, n_episodes, EVALUATION_SEED), self.path)
        return {name: round(float(value), 3) for name, value in found.items()}


def run(case: Case, folder: Path, seed: int) -> list[dict[str, float]]:
    """The evaluations along the way. The last is of the policy that ``learn`` returned."""
    examiner, every = Examiner(case, folder), case.budget // N_EVALUATIONS
    progress = Progress(examiner, case.n_episodes, False, lambda n: n + every * (1 + (n + every == case.budget)))
    demos = case.load(examiner.path)
    policy = "MultiInputPolicy" if isinstance(demos.episodes[0], dict) else "MlpPolicy"
    model = LookaheadFAIL(policy, case.make(), demos, seed=seed).learn(case.budget, progress)
    cost = {"steps": model.num_timesteps} | progress.stopwatch.read()
    return [*progress.curve, cost | examiner.evaluate(model, case.n_episodes)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.public", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS[:3])
    ledger.add_option(parser, "public.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    done = ledger.Ledger(args.results)
    for name in args.cases:
        curves = [done.get(str(seed), partial(run, CASES[name], args.folder, seed), group=name) for seed in args.seeds]
        scores = [curve[-1]["score"] for curve in curves]
        print(f"{name}: {statistics.median(scores):.2f} {scores} after {curves[0][-1]['steps']:,} steps", flush=True)


if __name__ == "__main__":
    main()

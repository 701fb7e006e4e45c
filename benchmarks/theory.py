"""The paper's theory on small problems: the binary tree, and how the gap to the expert grows with the horizon."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import grids
from sb3_fail import FAIL, IFAIL, Demonstrations
from sb3_fail.envs.ledge import Ledge
from sb3_fail.rollouts.playing import play

SEEDS = grids.SEEDS[:3]
DEPTHS, TREE_ROLLOUTS, PPO_FACTOR = (5, 10, 20), 12, 100
# Every horizon has as many demonstrated steps, so that a clone errs as often at each, and as large a budget.
HORIZONS, DEMONSTRATED_STEPS, LEDGE_BUDGET, N_EPISODES = (5, 10, 20, 40), 120, 3000, 200
DAGGER_ROUNDS = 4


def tree() -> Iterator[dict[str, Any]]:
    for depth in DEPTHS:
        env = gym.make("sb3_fail/BinaryTree-v0", depth=depth)
        path = iter(env.unwrapped.paying_actions)
        demos = Demonstrations.record(lambda _, path=path: next(path), env, 1)
        for seed in SEEDS:
            model = FAIL("MlpPolicy", env, demos, n_rollouts=TREE_ROLLOUTS, seed=seed).learn()
            yield _tree_result("FAIL", model, env, seed) | {"episodes": model.probes.size()}
    envs = make_vec_env(lambda: gym.make(env.spec), 16)
    ppo = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, seed=SEEDS[0], device="cpu")
    yield _tree_result("PPO", ppo.learn(PPO_FACTOR * model.num_timesteps), env, SEEDS[0])


def _tree_result(method: str, model: Any, env: gym.Env, seed: int) -> dict[str, Any]:
    solved = bool(play(model, env, 1).returns[0])
    return {
        "method": method,
        "depth": env.unwrapped.horizon,
        "seed": seed,
        "steps": model.num_timesteps,
        "solved": solved,
    }


def horizon() -> Iterator[dict[str, Any]]:
    for length in HORIZONS:
        env = gym.make("sb3_fail/Ledge-v0", max_episode_steps=length)
        expert_return = play(Ledge.expert, env, N_EPISODES, 0).returns.mean()
        for seed in SEEDS:
            demos = Demonstrations.record(Ledge.expert, env, DEMONSTRATED_STEPS // length, seed=10 * seed)
            for method, policy in _ledge_learners(env, demos, seed):
                gap = expert_return - play(policy, env, N_EPISODES, 0).returns.mean()
                yield {"method": method, "horizon": length, "seed": seed, "gap": float(gap)}


def _ledge_learners(env: gym.Env, demos: Demonstrations, seed: int) -> Iterator[tuple[str, Any]]:
    """BC has FAIL's demonstrations, with their actions. DAgger has as many queries as IFAIL, and sees the answers."""
    from datasets import disable_progress_bars
    from imitation.algorithms import bc, dagger
    from imitation.data.types import Trajectory
    from imitation.data.wrappers import RolloutInfoWrapper
    from imitation.util import logger

    disable_progress_bars()  # DAgger would show one for each episode that it saves.
    yield "FAIL", FAIL("MlpPolicy", env, demos, seed=seed).learn(LEDGE_BUDGET)
    yield "IFAIL", (ifail := IFAIL("MlpPolicy", env, expert=Ledge.expert, seed=seed).learn(LEDGE_BUDGET))

    def labels(observations: np.ndarray) -> np.ndarray:
        return np.array([Ledge.expert(observation) for observation in observations])

    rng, training = np.random.default_rng(seed), {"n_batches": 400, "progress_bar": False, "log_rollouts_venv": None}
    with TemporaryDirectory() as folder:
        common = {"rng": rng, "custom_logger": logger.configure(folder, format_strs=[])}
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        cloner, learner = (bc.BC(**spaces, batch_size=16, optimizer_kwargs={"lr": 1e-2}, **common) for _ in range(2))
        cloner.set_demonstrations([Trajectory(x, labels(x[:-1]), None, terminal=True) for x in demos.episodes])
        cloner.train(**training)
        yield "BC (sees actions)", cloner.policy

        envs = make_vec_env(lambda: RolloutInfoWrapper(gym.make(env.spec)), 1, seed)
        expert = PPO("MlpPolicy", envs, device="cpu").policy
        expert.predict = lambda observations, *_, **__: (labels(observations), None)
        trainer = dagger.SimpleDAggerTrainer(
            venv=envs,
            scratch_dir=folder,
            expert_policy=expert,
            bc_trainer=learner,
            beta_schedule=dagger.LinearBetaSchedule(1),
            **common,
        )
        rounds = {"rollout_round_min_episodes": 1, "rollout_round_min_timesteps": ifail.n_queries // DAGGER_ROUNDS}
        trainer.train(ifail.n_queries, **rounds, bc_train_kwargs=training)
        yield "DAgger (sees actions)", trainer.policy


def plot_horizon(results: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for method in dict.fromkeys(result["method"] for result in results):
        gaps = np.array([[r["gap"] for r in results if (r["method"], r["horizon"]) == (method, h)] for h in HORIZONS])
        axes.plot(HORIZONS, gaps.mean(1), "o--" if "actions" in method else "o-", label=method)
        axes.fill_between(HORIZONS, gaps.min(1), gaps.max(1), alpha=0.12)
    axes.set(xlabel="horizon", ylabel="steps below the ledge", title="Gap to the expert: mean and range of 3 seeds")
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.theory", description=__doc__)
    parser.add_argument("experiment", choices=["tree", "horizon"])
    parser.add_argument("--results", type=Path, default=Path("runs/theory"), help="a folder (default: runs/theory)")
    parser.add_argument("--replot", action="store_true", help="only show the results that the folder holds")
    args = parser.parse_args()
    th.set_num_threads(1)
    name, raw = args.experiment, args.results / f"{args.experiment}.json"
    if not args.replot:
        args.results.mkdir(parents=True, exist_ok=True)
        raw.write_text(json.dumps(list({"tree": tree, "horizon": horizon}[name]())).replace("}, ", "},\n ") + "\n")
    print(raw.read_text())
    if name == "horizon":
        plot_horizon(json.loads(raw.read_text())).savefig(raw.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()

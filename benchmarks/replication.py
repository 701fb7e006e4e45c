"""``FAIL.paper`` and ``FAILStar.paper`` as the paper measured them: a PPO expert of its strength, sampled actions."""

import argparse
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from stable_baselines3 import PPO

from benchmarks import ledger
from benchmarks.grids import PAPER_BUDGET, PAPER_DEMONSTRATIONS, SEEDS
from benchmarks.scoring import EVALUATION_SEED
from benchmarks.tasks import REACHER, SWIMMER, make_envs
from sb3_fail import FAIL, Demonstrations, FAILStar
from sb3_fail.rollouts.playing import play

# The returns of the authors' experts, read from their plots.
EXPERT_RETURNS = {SWIMMER: 35.1, REACHER: -7.97}
METHODS = {"FAIL.paper": FAIL.paper, "FAILStar.paper": FAILStar.paper}
N_EPISODES, N_ENVS = 200, 10
STEPS_BETWEEN_CHECKS, MOST_EXPERT_STEPS = 10_000, 500_000


class Measured(NamedTuple):
    mean_return: float
    success: float | None


def measure(policy: Any, task: str, deterministic: bool = False) -> Measured:
    played = play(policy, make_envs(task, N_ENVS), N_EPISODES, EVALUATION_SEED, deterministic)
    return Measured(float(played.returns.mean()), None if played.successes is None else float(played.successes.mean()))


def train_expert(task: str, seed: int) -> PPO:
    """Stopped at the first check at which its training episodes are as good as the authors' expert's."""
    expert = PPO("MlpPolicy", make_envs(task, N_ENVS, seed), n_steps=200, batch_size=250, seed=seed, device="cpu")
    while expert.num_timesteps < MOST_EXPERT_STEPS:
        episodes = expert.learn(STEPS_BETWEEN_CHECKS, reset_num_timesteps=False).ep_info_buffer
        if sum(episode["r"] for episode in episodes) / len(episodes) >= EXPERT_RETURNS[task]:
            break
    return expert


def replicate(method: str, task: str, seed: int) -> dict:
    expert = train_expert(task, seed)
    demos = Demonstrations.record(expert, task, PAPER_DEMONSTRATIONS[-1], seed, deterministic=False)
    learner = METHODS[method]("MlpPolicy", make_envs(task, N_ENVS, seed), demos, seed=seed).learn(PAPER_BUDGET)
    measured = {
        "expert": measure(expert, task),
        "sampled": measure(learner, task),
        "greedy": measure(learner, task, deterministic=True),
    }
    return {"expert_steps": expert.num_timesteps} | {name: value._asdict() for name, value in measured.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replication", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS[:1])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--tasks", nargs="+", choices=EXPERT_RETURNS, default=list(EXPERT_RETURNS))
    ledger.add_option(parser, "replication.json")
    args = parser.parse_args()
    torch.set_num_threads(1)
    done = ledger.Ledger(args.results)
    for seed, task, method in product(args.seeds, args.tasks, args.methods):
        key = f"{method}, {task}, seed {seed}"
        print(key, done.get(key, partial(replicate, method, task, seed)), flush=True)


if __name__ == "__main__":
    main()

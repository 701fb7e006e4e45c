"""Whether ``to_ppo`` keeps what LookaheadFAIL has learned, and what PPO then gains from the reward."""

import argparse
from contextlib import closing
from functools import partial
from typing import Any

import torch as th

from benchmarks import ledger
from benchmarks.grids import SEEDS
from benchmarks.progress import Progress
from benchmarks.scoring import Evaluator
from benchmarks.tasks import episodes_of
from sb3_fail import LookaheadFAIL
from sb3_fail.export import to_ppo

# The steps of imitation, and then those of PPO.
BUDGETS = {"HalfCheetah-v5": (5000, 200_000), "Hopper-v5": (12_000, 50_000), "CartPole-v1": (3000, 50_000)}
# A fall would come early, so the first steps are evaluated more often.
EARLY_STEPS, EARLY_PERIOD, LATE_PERIOD = 50_000, 5000, 50_000


def next_evaluation(steps: int) -> int:
    return steps + (EARLY_PERIOD if steps < EARLY_STEPS else LATE_PERIOD)


def run(task: str, seed: int) -> dict[str, Any]:
    imitating, improving = BUDGETS[task]
    model = LookaheadFAIL("MlpPolicy", task, seed=seed).learn(imitating)
    ppo, n_episodes = to_ppo(model, task, seed=seed), episodes_of(task).check
    with closing(Evaluator(task)) as evaluator:
        learned, start = (evaluator.evaluate(each, n_episodes)["score"] for each in (model, ppo))
        progress = Progress(evaluator, n_episodes, stop_at_target=False, next_point=next_evaluation)
        ppo.learn(improving, progress)
    return {"learned": learned, "start": start, "curve": [[point["steps"], point["score"]] for point in progress.curve]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fine_tuning", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS[:1])
    ledger.add_option(parser, "fine_tuning.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    done = ledger.Ledger(args.results)
    for task in args.tasks:
        for seed in args.seeds:
            found = done.get(str(seed), partial(run, task, seed), group=task)
            lowest = min(score for steps, score in found["curve"] if steps <= EARLY_STEPS)
            scores = found["learned"], found["start"], lowest, found["curve"][-1][1]
            print(task, seed, "learned {:.2f}, start {:.2f}, lowest {:.2f}, last {:.2f}".format(*scores), flush=True)


if __name__ == "__main__":
    main()

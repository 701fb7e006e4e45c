"""Train the experts that have no weights yet. An interrupted PPO run continues from its last check."""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.experts import linear_search, ppo
from benchmarks.experts.network import Network, weights_path

CHECKPOINTS = Path("runs/experts")
RECIPES = {
    "sb3_fail/SwimmerDiscrete-v0": linear_search.Search(n_rounds=30, n_episodes=3),
    "Swimmer-v5": linear_search.Search(n_rounds=15),
    "Hopper-v5": ppo.Goal(3000),
    "HalfCheetah-v5": ppo.Goal(3000, gamma=0.98),
    "Walker2d-v5": ppo.Goal(3000),
    # The rest of Ant's observation is contact forces, which only slow PPO down. A weaker Ant
    # runs too, but stalls in about one episode in six.
    "Ant-v5": ppo.Goal(3800, n_inputs=27),
}


def train(env_id: str) -> Network:
    recipe = RECIPES[env_id]
    if isinstance(recipe, ppo.Goal):
        return ppo.train(env_id, recipe, CHECKPOINTS / env_id)
    return linear_search.train(env_id, recipe, np.random.default_rng(0))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.experts.train", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=RECIPES, default=list(RECIPES))
    torch.set_num_threads(1)
    for env_id in parser.parse_args().tasks:
        if not weights_path(env_id).exists():
            train(env_id).save(weights_path(env_id))


if __name__ == "__main__":
    main()

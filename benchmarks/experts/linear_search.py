"""Find a linear policy by the cross-entropy method on the true reward."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from benchmarks.experts.network import Network
from sb3_fail.rollouts.playing import play

N_CANDIDATES = 40
N_ELITES = 8
# Added to the elites' spread, which would otherwise collapse within a few rounds.
EXTRA_SPREAD = 0.1


@dataclass(frozen=True)
class Search:
    n_rounds: int
    # Episodes per candidate. Short episodes need several, or the winner works only from some starts.
    n_episodes: int = 1


def train(env_id: str, search: Search, rng: np.random.Generator) -> Network:
    env = gym.make(env_id)
    n_inputs, n_outputs = env.observation_space.shape[0], env.action_space.shape[0]
    description = f"linear policy from {search.n_rounds} rounds of cross-entropy search on the true reward"
    discrete = isinstance(env.action_space, gym.spaces.MultiDiscrete)

    def network(layer: np.ndarray) -> Network:
        return Network(np.zeros(n_inputs), np.ones(n_inputs), [layer], description, discrete)

    mean, spread = np.zeros((n_inputs + 1, n_outputs)), 1.0
    for _ in range(search.n_rounds):
        layers, seed = rng.normal(mean, spread, (N_CANDIDATES, *mean.shape)), int(rng.integers(2**31))
        returns = [play(network(layer), env, search.n_episodes, seed).returns.mean() for layer in layers]
        elites = layers[np.argsort(returns)[-N_ELITES:]]
        mean, spread = elites.mean(0), elites.std(0) + EXTRA_SPREAD
    return network(mean)

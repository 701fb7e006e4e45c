"""Train a locomotion expert with PPO on the true reward, until its greedy policy is good enough."""

from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from benchmarks.experts.network import Network
from sb3_fail.rollouts.playing import play

# Many environments and large minibatches spread torch's per-call overhead, which dominates with networks this small.
N_ENVS = 32
SETTINGS = {"n_steps": 128, "batch_size": 512, "n_epochs": 8, "learning_rate": 5e-4}
POLICY = {"net_arch": [64, 64], "log_std_init": -1.0}
STEPS_BETWEEN_CHECKS = 12 * N_ENVS * SETTINGS["n_steps"]
# An expert is accepted when it stays up in every one of these episodes.
CHECK_SEEDS = range(20)
# One episode below this share of the target fails a check at once, which also keeps checks cheap.
LOWEST_SHARE = 0.8


@dataclass(frozen=True)
class Goal:
    target_return: float
    gamma: float = 0.99
    # How many leading coordinates of the observation the expert sees; None for all.
    n_inputs: int | None = None


class FirstCoordinates(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, count: int | None):
        super().__init__(env)
        self.count = count
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.low[:count].shape, np.float64)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[: self.count]


def train(env_id: str, goal: Goal, checkpoints: Path) -> Network:
    """Train until the goal is met, continuing from the folder ``checkpoints`` if it holds an earlier attempt."""
    model, check_env = _start_or_resume(env_id, goal, checkpoints), gym.make(env_id)
    while not _meets(goal, expert := _export(model), check_env):
        model.learn(STEPS_BETWEEN_CHECKS, reset_num_timesteps=False)
        model.save(checkpoints / "ppo.zip")
        model.get_vec_normalize_env().save(checkpoints / "normalize.pkl")
        training_return = np.mean([episode["r"] for episode in model.ep_info_buffer])
        print(f"{env_id}: {model.num_timesteps} steps, training return {training_return:.0f}", flush=True)
    return expert


def _start_or_resume(env_id: str, goal: Goal, checkpoints: Path) -> PPO:
    venv = VecMonitor(DummyVecEnv([lambda: FirstCoordinates(gym.make(env_id), goal.n_inputs)] * N_ENVS))
    if (checkpoints / "normalize.pkl").exists():
        return PPO.load(checkpoints / "ppo.zip", VecNormalize.load(checkpoints / "normalize.pkl", venv), device="cpu")
    checkpoints.mkdir(parents=True, exist_ok=True)
    venv = VecNormalize(venv, gamma=goal.gamma)
    return PPO("MlpPolicy", venv, gamma=goal.gamma, policy_kwargs=POLICY, seed=0, device="cpu", **SETTINGS)


def _export(model: PPO) -> Network:
    normalize = model.get_vec_normalize_env()
    modules = [*model.policy.mlp_extractor.policy_net, model.policy.action_net]
    linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
    layers = [torch.vstack([module.weight.T, module.bias]).detach().numpy() for module in linear]
    description = f"PPO on the true reward for {model.num_timesteps:,} steps; greedy actions"
    return Network(normalize.obs_rms.mean, np.sqrt(normalize.obs_rms.var + normalize.epsilon), layers, description)


def _meets(goal: Goal, expert: Network, env: gym.Env) -> bool:
    returns = []
    for seed in CHECK_SEEDS:
        episode = play(expert, env, n_episodes=1, seed=seed)
        if episode.terminated[0] or episode.returns[0] < LOWEST_SHARE * goal.target_return:
            return False
        returns.append(episode.returns[0])
    return np.mean(returns) >= goal.target_return

"""The tasks, and how much each is demonstrated and evaluated."""

from dataclasses import dataclass
from importlib import import_module

import gymnasium as gym
from gymnasium.envs.registration import parse_env_id
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

import sb3_fail.envs  # noqa: F401  (registers the environments)

SWIMMER, REACHER, FETCH = (f"sb3_fail/{name}Discrete-v0" for name in ("Swimmer", "Reacher", "FetchReach"))
PAPER_TASKS = (SWIMMER, REACHER, FETCH)
LOCOMOTION_TASKS = ("Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5", "Swimmer-v5")


@dataclass(frozen=True)
class Episodes:
    """How many episodes are bundled, played at each check during training, and played at the end."""

    bundled: int = 10
    check: int = 10
    final: int = 30


# Returns on these depend much on the start, and episodes are cheap, so more of them are played.
SHORT = Episodes(bundled=25, check=100, final=300)
# Fetch's steps cost ten times Reacher's.
SHORT_BUT_SLOW = Episodes(bundled=25, check=30, final=100)
TASKS = {
    SWIMMER: Episodes(bundled=25, check=50, final=200),
    REACHER: SHORT,
    FETCH: SHORT_BUT_SLOW,
    "sb3_fail/BinaryTree-v0": Episodes(bundled=1),
    "CartPole-v1": Episodes(bundled=25),
    "Pendulum-v1": SHORT,
    "Reacher-v4": SHORT,
    "Reacher-v5": SHORT,
    "FetchReach-v4": SHORT_BUT_SLOW,
} | dict.fromkeys(LOCOMOTION_TASKS, Episodes())


def episodes_of(env_id: str) -> Episodes:
    return TASKS.get(env_id, Episodes())


def name_of(env_id: str) -> str:
    """The id without its namespace and version."""
    return parse_env_id(env_id)[1]


def make_envs(env_id: str, n_envs: int, seed: int | None = None) -> VecEnv:
    if env_id.startswith("Fetch"):
        import_module("gymnasium_robotics")
    # Given an id in place of a function, SB3 would ask for a render mode.
    return make_vec_env(lambda: gym.make(env_id), n_envs, seed)

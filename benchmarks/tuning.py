"""The settings that were tried for GAIL: task, generator, budget, and changes to its initial settings."""

from typing import Any

from benchmarks.tasks import FETCH, REACHER, SWIMMER

PPO, SAC = "GAIL-initial", "GAIL-SAC"
NOISE, D_UPDATES, D_WIDTH = "log_std_init", "discriminator_updates", "discriminator_width"
RATE, D_RATE, DECAY = "learning_rate", "discriminator_learning_rate", "discriminator_weight_decay"
# More environments and larger batches take fewer seconds a step.
ENVS_16, ENVS_32 = ({"n_envs": n, "batch_size": 256} for n in (16, 32))

Trial = tuple[str, str, int, dict[str, Any]]

FIRST: list[Trial] = [
    ("Ant-v5", PPO, 300_000, ENVS_32 | {NOISE: -2, "gamma": 0.95, DECAY: 0.01}),
    ("Ant-v5", PPO, 300_000, ENVS_32 | {RATE: 0.001, "gamma": 0.95}),
    ("Ant-v5", PPO, 250_000, ENVS_16 | {RATE: 0.0005, DECAY: 0.1, D_RATE: 0.0003, NOISE: -1.5}),
    ("Ant-v5", PPO, 250_000, ENVS_16 | {DECAY: 0.01, "discriminator_dropout": 0.5}),
    ("HalfCheetah-v5", PPO, 300_000, ENVS_32 | {RATE: 0.001}),
    ("HalfCheetah-v5", PPO, 300_000, ENVS_32 | {RATE: 0.001, DECAY: 0.01}),
    ("HalfCheetah-v5", SAC, 40_000, {"width": 64, RATE: 0.001}),
    ("Hopper-v5", PPO, 400_000, ENVS_16 | {RATE: 0.001, DECAY: 0.01}),
    ("Hopper-v5", PPO, 400_000, ENVS_32 | {RATE: 0.001}),
    ("Hopper-v5", PPO, 300_000, ENVS_16 | {RATE: 0.0005, DECAY: 0.03, NOISE: -1.5}),
    ("Hopper-v5", SAC, 60_000, {"width": 64, RATE: 0.001, DECAY: 0.01}),
    ("Reacher-v5", PPO, 200_000, ENVS_32 | {RATE: 0.001, NOISE: -2, "gamma": 0.9}),
    ("Reacher-v5", PPO, 200_000, ENVS_32 | {RATE: 0.001, DECAY: 0.01}),
    ("Reacher-v5", PPO, 200_000, ENVS_32 | {RATE: 0.001, "gamma": 0.9, "gae_lambda": 0.8, D_UPDATES: 16, D_WIDTH: 64}),
    ("Reacher-v5", PPO, 200_000, ENVS_32 | {NOISE: -2, D_RATE: 0.0003, "gamma": 0.98}),
    ("Reacher-v5", PPO, 200_000, ENVS_32 | {"gamma": 0.9, DECAY: 0.001, D_WIDTH: 128, D_UPDATES: 32}),
    ("Reacher-v5", SAC, 25_000, {"width": 64, RATE: 0.001}),
    ("Swimmer-v5", PPO, 200_000, {"n_envs": 32, RATE: 0.001}),
    ("Walker2d-v5", PPO, 400_000, ENVS_16 | {RATE: 0.001, DECAY: 0.01}),
    ("Walker2d-v5", PPO, 400_000, ENVS_32 | {RATE: 0.001}),
    ("Walker2d-v5", PPO, 400_000, ENVS_16 | {RATE: 0.0005, DECAY: 0.03, NOISE: -1.5}),
    ("Walker2d-v5", PPO, 400_000, ENVS_16 | {RATE: 0.0005, DECAY: 0.01, "gamma": 0.97}),
    (FETCH, PPO, 120_000, ENVS_16 | {D_WIDTH: 128, RATE: 0.001, "gamma": 0.9, "gae_lambda": 0.8}),
    (REACHER, PPO, 200_000, ENVS_32 | {RATE: 0.001, "gamma": 0.9, "gae_lambda": 0.8}),
    (REACHER, PPO, 200_000, ENVS_32 | {RATE: 0.001, DECAY: 0.01}),
    (SWIMMER, PPO, 200_000, {"n_envs": 32, RATE: 0.001}),
    (SWIMMER, PPO, 200_000, {"n_envs": 16, RATE: 0.001, DECAY: 0.01}),
]
# The first trials on Walker2d were too short to reach the target.
LONGER: list[Trial] = [
    ("Walker2d-v5", PPO, 800_000, ENVS_16 | {RATE: 0.0005, DECAY: 0.03, NOISE: -1.5}),
    ("Walker2d-v5", PPO, 800_000, ENVS_16 | {DECAY: 0.01, NOISE: -1.5}),
]
# By seed.
TRIALS = FIRST, LONGER

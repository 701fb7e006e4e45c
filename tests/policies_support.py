"""Policies for every kind of space, with weights and statistics that make every part matter."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN

from sb3_fail.experience.batches import stack
from sb3_fail.policies import Normalisation, SharedPolicy, StepwisePolicy

HORIZON = 4
VECTOR, PICTURE = spaces.Box(-3, 3, (3,)), spaces.Box(0, 255, (3, 37, 41), np.uint8)
LATITUDE = spaces.Box(48.137, 48.137001, (2,), np.float64)
UNEVEN = spaces.Box(np.float32([0, -3]), np.float32([2, -1]))
# Observations, actions and the policy's options.
CASES = {
    "box": (VECTOR, UNEVEN, {}),
    "float64": (LATITUDE, spaces.Box(-2, 2, (2, 2), np.float64), {"activation_fn": th.nn.ELU}),
    "tiny": (spaces.Box(1e-20, 2e-20, (1,), np.float64), spaces.Box(0, 1, (1,)), {}),
    "discrete": (spaces.Discrete(5, start=-2), spaces.Discrete(3, start=1), {}),
    "multi_discrete": (spaces.MultiDiscrete([2, 4], start=[1, -1]), spaces.MultiDiscrete([3, 5], start=[0, 2]), {}),
    "multi_binary": (spaces.MultiBinary((2, 2)), spaces.MultiBinary(3), {"standardise": False}),
    "image": (PICTURE, spaces.Box(-1, 1, (2,)), {}),
    "goals": (spaces.Dict(achieved_goal=LATITUDE, desired_goal=LATITUDE, gear=spaces.Discrete(3)), UNEVEN, {}),
    "extractor": (PICTURE, UNEVEN, {"features_extractor_class": NatureCNN}),
    "combined": (
        spaces.Dict(x=VECTOR, gear=spaces.Discrete(3)),
        UNEVEN,
        {"features_extractor_class": CombinedExtractor},
    ),
    "normalised": (spaces.Dict(x=VECTOR, camera=PICTURE), UNEVEN, {}),
}
every_case = pytest.mark.parametrize("case", CASES)
both_policies = pytest.mark.parametrize("kind", [SharedPolicy, StepwisePolicy])


def observations(space, n=16, seed=0):
    space.seed(seed)
    return stack([space.sample() for _ in range(n)])


def make_policy(kind, case):
    observation_space, action_space, options = CASES[case]
    th.manual_seed(0)
    extra = {"horizon": HORIZON} if kind is StepwisePolicy else {}
    policy = kind(observation_space, action_space, np.random.default_rng(0), [16, 16], **options, **extra)
    policy.encoder.fit(observations(observation_space, 64, seed=1))
    for name, weight in policy.named_parameters():
        if "encoder" not in name:
            weight.detach().mul_(0.05 if "bias" in name else 20 if name.endswith("matrix2") else 1.5)
    if kind is StepwisePolicy:
        policy.n_trained.fill_(HORIZON - 1)
    if case == "normalised":
        statistics = RunningMeanStd(shape=(3,))
        statistics.update(np.array([[1.0, 2, 0], [0, -2, 1]]))
        policy.normalisation = Normalisation({"x": statistics}, 1e-8)
    return policy


def greedy(policy, batch, clock=None):
    return policy.predict(batch, None if clock is None else (clock,), deterministic=True)[0]

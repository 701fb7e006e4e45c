"""Registers the paper's environments. MuJoCo is imported only when one of its tasks is made."""

import gymnasium as gym

gym.register("sb3_fail/SwimmerDiscrete-v0", "sb3_fail.envs.discretised:SwimmerDiscrete", max_episode_steps=100)
gym.register("sb3_fail/ReacherDiscrete-v0", "sb3_fail.envs.discretised:ReacherDiscrete", max_episode_steps=50)
gym.register("sb3_fail/FetchReachDiscrete-v0", "sb3_fail.envs.discretised:FetchReachDiscrete", max_episode_steps=50)
gym.register("sb3_fail/BinaryTree-v0", "sb3_fail.envs.binary_tree:BinaryTree")

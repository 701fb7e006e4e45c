"""Registers the paper's environments, and three small ones. MuJoCo is imported only when one of its tasks is made."""

import gymnasium as gym

gym.register("sb3_fail/SwimmerDiscrete-v0", "sb3_fail.envs.discretised:SwimmerDiscrete", max_episode_steps=100)
gym.register("sb3_fail/ReacherDiscrete-v0", "sb3_fail.envs.discretised:ReacherDiscrete", max_episode_steps=50)
gym.register("sb3_fail/FetchReachDiscrete-v0", "sb3_fail.envs.discretised:FetchReachDiscrete", max_episode_steps=50)
gym.register("sb3_fail/BinaryTree-v0", "sb3_fail.envs.binary_tree:BinaryTree")
gym.register("sb3_fail/Fork-v0", "sb3_fail.envs.variety:Fork", max_episode_steps=10)
gym.register("sb3_fail/Timetable-v0", "sb3_fail.envs.variety:Timetable", max_episode_steps=30)
gym.register("sb3_fail/Ledge-v0", "sb3_fail.envs.ledge:Ledge", max_episode_steps=20)

"""Controllers written from each task's physics. Each docstring goes into its demonstrations."""

import numpy as np

from sb3_fail.envs.binary_tree import BinaryTree
from sb3_fail.envs.discretised import nearest_levels

# From Reacher's model file, in metres.
UPPER_ARM, FOREARM = 0.1, 0.11
# Gains on the joints' angle error and velocity, from a coarse grid search on each task's own reward. Paying for
# torque makes the best controller a gentle one.
GENTLE_GAINS = (0.25, 0.05)
FIRM_GAINS = (6.0, 0.35)
# FetchReach moves the gripper this far, in metres, for an action of 1.
FETCH_STRIDE = 0.05


def cart_pole(observation: np.ndarray) -> int:
    """linear state feedback on the cart and the pole"""
    return int(observation @ [0.1, 0.3, 3.0, 1.0] > 0)


def pendulum(observation: np.ndarray) -> np.ndarray:
    """energy-pumping swing-up, then PD control near the top"""
    cos, sin, speed = observation
    # The dynamics are angle'' = 15 sin(angle) + 3 torque, so this is conserved, and is zero at rest upright.
    energy = speed**2 / 2 + 15 * (cos - 1)
    near_top = cos > 0.9
    torque = -10 * np.arctan2(sin, cos) - 2 * speed if near_top else -energy * np.copysign(1, speed)
    return np.array([torque], np.float32).clip(-2, 2)


def reacher(observation: np.ndarray) -> np.ndarray:
    """inverse kinematics with PD control of the joints"""
    return _reacher_torque(observation, *GENTLE_GAINS)


def reacher_discrete(observation: np.ndarray) -> np.ndarray:
    """inverse kinematics with PD control of the joints, rounded to five levels"""
    return nearest_levels(_reacher_torque(observation, *FIRM_GAINS))


def _reacher_torque(observation: np.ndarray, stiffness: float, damping: float) -> np.ndarray:
    angles = np.arctan2(observation[2:4], observation[:2])
    errors = _reacher_poses(*observation[4:6]) - angles
    errors[:, 0] = (errors[:, 0] + np.pi) % (2 * np.pi) - np.pi  # The shoulder turns freely; the elbow does not.
    nearest = errors[np.square(errors).sum(1).argmin()]
    return (stiffness * nearest - damping * observation[6:8]).clip(-1, 1).astype(np.float32)


def _reacher_poses(x: float, y: float) -> np.ndarray:
    """The two (shoulder, elbow) poses that put the fingertip at (x, y)."""
    cos_elbow = (x**2 + y**2 - UPPER_ARM**2 - FOREARM**2) / (2 * UPPER_ARM * FOREARM)
    elbow = np.arccos(np.clip(cos_elbow, -1, 1)) * np.array([1, -1])
    shoulder = np.arctan2(y, x) - np.arctan2(FOREARM * np.sin(elbow), UPPER_ARM + FOREARM * np.cos(elbow))
    return np.stack([shoulder, elbow], 1)


def fetch_reach(observation: dict[str, np.ndarray]) -> np.ndarray:
    """proportional control of the gripper towards the goal"""
    move = (observation["desired_goal"] - observation["achieved_goal"]) / FETCH_STRIDE
    return np.append(move, 0).clip(-1, 1).astype(np.float32)


def fetch_reach_discrete(observation: np.ndarray) -> np.ndarray:
    """proportional control of the gripper towards the goal, rounded to five levels"""
    return nearest_levels(-observation[:3] / FETCH_STRIDE)


def binary_tree(observation: np.ndarray) -> int:
    """the path to the paying leaf"""
    return BinaryTree(len(observation)).paying_actions[np.count_nonzero(observation)]

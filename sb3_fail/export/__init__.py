"""From a trained policy to a used one: a file that runs without this package, or a PPO that goes on from it."""

from sb3_fail.export.onnx_file import to_onnx
from sb3_fail.export.ppo import to_ppo

__all__ = ["to_onnx", "to_ppo"]

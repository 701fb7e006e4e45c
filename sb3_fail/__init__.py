"""Imitation learning from observations alone, for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import sb3_fail.envs  # noqa: F401  (registers the environments)
from sb3_fail.osmesa import avoid_clash_with_triton

if TYPE_CHECKING:
    from sb3_fail.algorithms import FAIL, IFAIL, FAILStar, LookaheadFAIL
    from sb3_fail.demonstrations import Demonstrations

__version__ = "0.2.0"
__all__ = ["FAIL", "IFAIL", "Demonstrations", "FAILStar", "LookaheadFAIL"]

avoid_clash_with_triton()


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading demonstrations or making an environment does not wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module("sb3_fail.demonstrations" if name == "Demonstrations" else "sb3_fail.algorithms"), name
    )

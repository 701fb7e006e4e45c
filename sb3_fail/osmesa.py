"""Rendering through OSMesa beside PyTorch's CUDA build, which imports Triton when the first optimiser is made.

Both bring an LLVM, and loading Triton's after OSMesa's crashes the interpreter. The other order is safe.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec


def avoid_clash_with_triton() -> None:
    """Load Triton first or, if it is too late for that, hide it. Only ``torch.compile`` on a GPU misses it."""
    if os.environ.get("MUJOCO_GL") != "osmesa" or "triton" in sys.modules or not find_spec("triton"):
        return
    if "mujoco" in sys.modules:
        sys.modules["triton"] = None  # type: ignore[assignment]
    else:
        import_module("triton")

"""Stand-ins take the place of MuJoCo and Triton, so that this needs neither OSMesa nor PyTorch's CUDA build."""

import os
import subprocess
import sys

import pytest

TRITON = """
import os, sys
if os.environ["MUJOCO_GL"] == "osmesa" and "mujoco" in sys.modules:
    os._exit(139)
"""
PROGRAM = """
import {}
try:
    import triton
    print("loaded")
except ImportError:
    print("hidden")
"""


@pytest.mark.parametrize(
    ("renderer", "imports", "expected"),
    [
        ("osmesa", "sb3_fail, mujoco", "loaded"),
        ("osmesa", "mujoco, sb3_fail", "hidden"),
        ("egl", "mujoco, sb3_fail", "loaded"),
    ],
)
def test_triton_is_never_loaded_after_osmesa(renderer, imports, expected, tmp_path):
    (tmp_path / "mujoco.py").touch()
    (tmp_path / "triton.py").write_text(TRITON)
    command, env = [sys.executable, "-c", PROGRAM.format(imports)], os.environ | {"MUJOCO_GL": renderer}
    assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip() == expected

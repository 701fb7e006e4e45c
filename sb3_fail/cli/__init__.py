"""The ``sb3-fail`` command."""

import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import FrameType

import gymnasium as gym

from sb3_fail.cli.arguments import make_parser
from sb3_fail.cli.terminal import TextOnly, show_warning

FAILED, NOT_IMITATED, INTERRUPTED = 1, 3, 130
# The errors by which bad input is refused.
REFUSALS = ValueError, OSError, ImportError, gym.error.Error


def main(argv: Sequence[str] | None = None) -> int:
    with redirect_stdout(TextOnly(sys.stdout)), redirect_stderr(TextOnly(sys.stderr)), warnings.catch_warnings():  # type: ignore[type-var]
        warnings.showwarning = show_warning
        args = make_parser().parse_args(argv)
        # A console script, unlike ``python -m``, would not find the user's module:EnvId in the current folder.
        sys.path.append("")
        try:
            return import_module(f"{__name__}.{args.module}").run(args) or 0
        except KeyboardInterrupt:
            return INTERRUPTED
        except Exception as error:
            # A message alone would not say where in their own code a user should look.
            if not isinstance(error, REFUSALS) or any(map(_is_the_users, _frames(error))):
                traceback.print_exc()
            print(f"sb3-fail: {error}", file=sys.stderr)
            return FAILED


def _frames(error: BaseException | None) -> Iterator[FrameType]:
    """Those that an error, and any that led to it, passed through."""
    while error is not None:
        yield from (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        error = error.__cause__ or error.__context__


def _is_the_users(frame: FrameType) -> bool:
    """Whether it runs an environment, or code that is neither ours nor a library's."""
    if frame.f_globals.get("__name__", "").partition(".")[0] == "sb3_fail":
        return False
    if frame.f_code.co_name in ("step", "reset", "render") and isinstance(frame.f_locals.get("self"), gym.Env):
        return True
    file = Path(frame.f_code.co_filename)
    installed = {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    return not installed and file.is_file()

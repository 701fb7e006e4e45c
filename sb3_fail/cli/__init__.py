"""The ``sb3-fail`` command."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import gymnasium as gym

from sb3_fail.cli.arguments import make_parser

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    # A console script, unlike ``python -m``, would not find the user's module:EnvId in the current folder.
    sys.path.append("")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)  # type: ignore
            return import_module(f"{__name__}.{args.module}").run(args) or 0
    except (ValueError, OSError, ImportError, gym.error.Error) as error:
        print(f"sb3-fail: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED

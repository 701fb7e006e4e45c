"""The options of each command."""

import argparse
import json
import math
import re
from pathlib import Path
from typing import Any

from sb3_fail import __version__

ALGORITHMS = "FAIL", "FAILStar", "IFAIL", "LookaheadFAIL"
ENV_HELP = "a Gymnasium id, or module:EnvId for an environment that your module registers"
# The options that are keywords of ``Demonstrations.load``.
READING_OPTIONS = (
    *("columns", "episode_column", "time_column", "terminated", "decimal", "encoding"),
    *("coordinates", "time_unit", "fps", "clips", "video"),
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-fail", description="Learn a policy from an expert's observations alone.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(module=module)
        command.add_argument("--allow-pickle", action="store_true", help="let files run code; only if you trust them")
        return command

    _train(add("train", "train", "Train a policy, then evaluate and plot it."))
    _eval(add("eval", "evaluate", "Compare a trained policy with the expert."))
    _record(add("record", "record", "Record an expert's observations."))
    _inspect(add("inspect", "describe", "Show what demonstrations or a checkpoint hold."))
    _export(add("export", "export", "Write a trained policy as ONNX."))
    return parser


def _train(parser: argparse.ArgumentParser) -> None:
    _environment(parser, "env")
    parser.add_argument("-d", "--demonstrations", help="a file or folder (default: the set bundled for the task)")
    parser.add_argument("--experience", type=_in_full, metavar="FILE", help="logged steps with actions, to start from")
    parser.add_argument("-o", "--out", type=Path, help="the run's folder (default: runs/ENV)")
    parser.add_argument("-a", "--algorithm", choices=ALGORITHMS, help="default: chosen from the horizon")
    parser.add_argument("--steps", type=_count, help="the most environment steps, in all (default: what suits)")
    parser.add_argument("--horizon", type=_count, help="actions in an episode (default: the time limit)")
    parser.add_argument("--n-envs", type=_count, help="environments side by side (default: 1)")
    _step(parser)
    parser.add_argument("--options", type=_mapping, default={}, metavar="JSON", help="keywords for the algorithm")
    parser.add_argument("--checkpoint-seconds", type=float, default=60, help="time between checkpoints (default: 60)")
    parser.add_argument("--device", help="default: cpu")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with the run")
    existing.add_argument("--overwrite", action="store_true", help="replace the run, once the new one has trained")
    _episodes(parser, "to evaluate on (default: 10 to 100, by their length)")
    _expert(parser, required=False)
    _reading(parser)


def _eval(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a run's folder, or a checkpoint")
    _environment(parser, "--env")
    parser.add_argument("-d", "--demonstrations", help="default: those that the policy learned from")
    parser.add_argument("--plot", type=Path, help="an image file to write")
    parser.add_argument("--video", dest="film", type=Path, metavar="FILE", help="a film to write, such as run.mp4")
    parser.add_argument("--overwrite", action="store_true", help="replace the plot and the film")
    _episodes(parser, "to play (default: 10 to 100, by their length)")
    _reading(parser, frames=("--frames",))


def _record(parser: argparse.ArgumentParser) -> None:
    _environment(parser, "env")
    parser.add_argument("-o", "--out", type=Path, required=True, help="the .npz file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace the file")
    parser.add_argument("--horizon", type=_count, help="the most actions in an episode (default: the time limit)")
    _episodes(parser, "to record (default: 10)", default=10)
    _expert(parser, required=True)


def _inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="demonstrations, a checkpoint or a run's folder")
    _environment(parser, "--env")
    _step(parser)
    _reading(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a run's folder, or a checkpoint")
    parser.add_argument("-o", "--out", type=Path, required=True, help="the .onnx file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace the file")


def _step(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dt", type=_positive, help="the seconds that a step lasts (default: as the environment says)")


def _environment(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument(name, help=ENV_HELP)
    parser.add_argument("--env-kwargs", type=_mapping, default={}, metavar="JSON", help="keywords for gymnasium.make")


def _episodes(parser: argparse.ArgumentParser, purpose: str, default: int | None = None) -> None:
    parser.add_argument("--episodes", type=_count, default=default, help=f"the number of episodes {purpose}")
    parser.add_argument("--seed", type=int, help="default: 0")


def _expert(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--expert", type=_in_full, required=required, help="an SB3 checkpoint that you trust, or module:function"
    )
    parser.add_argument("--vec-normalize", type=_in_full, help="the VecNormalize file that the expert was trained with")


def _reading(parser: argparse.ArgumentParser, frames: tuple[str, ...] = ("--video", "--frames")) -> None:
    group = parser.add_argument_group("reading demonstrations")
    group.add_argument("--columns", nargs="+", help="the observation columns, in order; * is a wildcard")
    group.add_argument("--episode-column")
    group.add_argument("--time-column", type=lambda name: name != "False" and name, help="or False for file order")
    group.add_argument("--terminated", action=argparse.BooleanOptionalAction, help="whether the task ended short ones")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK")
    group.add_argument("--encoding")
    group.add_argument(
        "--coordinates", nargs="+", action=_Coordinates, help="those that were recorded, such as 0:9 12, or their keys"
    )
    group.add_argument("--time-unit", choices=["s", "ms", "us", "ns"], help="resample rows by the time column")
    group.add_argument("--fps", type=_positive, help="rows a second, where there is no time column")
    group.add_argument("--clips", action="store_true", default=None, help="pieces from anywhere in an episode")
    group.add_argument(*frames, dest="video", action="store_true", default=None, help="arrays hold a video's frames")
    group.add_argument(
        "--no-check-resets",
        dest="check_resets",
        action="store_false",
        default=None,
        help="accept recordings that begin where the environment does not",
    )


class _Coordinates(argparse.Action):
    """Indices and ranges of them, as in ``0:9 12``; or else keys."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, words: Any, option_string: Any = None) -> None:
        if not all(re.fullmatch(r"\d{1,6}(:\d{1,6})?", word) for word in words):
            namespace.coordinates = words
            return
        bounds = [[int(number) for number in word.split(":")] for word in words]
        spans = [range(*pair) if len(pair) == 2 else pair for pair in bounds]
        if not all(spans):
            parser.error("--coordinates has an empty range. A:B runs from A to before B.")
        namespace.coordinates = [index for span in spans for index in span]


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def _in_full(text: str) -> str:
    """A file is named in full, so that a run resumes from any folder."""
    return str(Path(text).absolute()) if Path(text).exists() else text


def _count(text: str) -> int:
    """Reads 100000, 100_000 and 1e5."""
    value = float(text)
    if not value.is_integer() or value < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(value)


def _mapping(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except ValueError, TypeError:
        raise argparse.ArgumentTypeError(f"{text} is not a JSON object, such as '{{\"name\": 1}}'") from None

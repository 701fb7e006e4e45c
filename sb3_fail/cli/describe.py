"""``sb3-fail inspect``."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sb3_fail.cli import inputs
from sb3_fail.cli.runs import Run
from sb3_fail.cli.terminal import one_line
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.checks import conform
from sb3_fail.demonstrations.coordinates import coordinate_names, coordinates
from sb3_fail.demonstrations.flaws import find_flaws

if TYPE_CHECKING:
    from sb3_fail.common.archive import Archive

MAX_COORDINATES, MAX_FLAWS = 40, 20


def run(args: Namespace) -> None:
    if args.env is None and (args.env_kwargs or args.dt is not None):
        raise ValueError("--env-kwargs and --dt describe an environment. Name it with --env.")
    is_model = _is_model(args.path)
    demos = inputs.read_demonstrations(None if is_model else args.path, args)
    if is_model:
        file = inputs.open_checkpoint(args.path)
        _describe_checkpoint(file)
        demos = file.demonstrations()
    if demos is not None:
        _describe(demos)
        _print_flaws(demos)
    if args.env is not None:
        _check_fit(demos, args)


def _is_model(path: Path) -> bool:
    return path.suffix == ".zip" or inputs.is_ours(path) or (path.is_dir() and Run(path).has_settings)


def _describe_checkpoint(file: Archive) -> None:
    plain = file.plain_attributes()
    print(f"{file.algorithm} after {plain['num_timesteps']:,} steps, with a horizon of {plain['horizon']}")
    observations, actions = map(one_line, file.describe_spaces())
    print(f"Observations: {observations}\nActions: {actions}\nCheckpoint format: {file.format}")
    if not file.has_demonstrations:
        print("It holds no demonstrations.")


def _check_fit(demos: Demonstrations | None, args: Namespace) -> None:
    from sb3_fail.common.task import check_fit
    from sb3_fail.rollouts.vec_envs import time_limit

    if demos is None:
        raise ValueError(f"There are no demonstrations to check against {args.env}.")
    env = inputs.make_env(args.env, inputs.rendering(args.env_kwargs, demos.video))
    check_fit(conform(demos, env.observation_space), env, time_limit(env), args.check_resets is None, args.dt)
    print(f"They fit {args.env}.")


def _describe(demos: Demonstrations) -> None:
    print(one_line(demos))
    for name, value in demos.metadata.items():
        print(one_line(f"  {name}: {value}"))
    names = [one_line(name) for name in coordinate_names(demos)]
    values = np.vstack([coordinates(e)[:, :MAX_COORDINATES] for e in demos.episodes])
    width = max(map(len, names[:MAX_COORDINATES]))
    print(" " * width + "".join(f"{title:>12}" for title in ("first", "mean", "deviation", "lowest", "highest")))
    for name, column in zip(names, values.T.astype(float), strict=False):
        figures = column[0], column.mean(), column.std(), column.min(), column.max()
        print(name.ljust(width) + "".join(f"{figure:12.4g}" for figure in figures))
    if len(names) > MAX_COORDINATES:
        print(f"and {len(names) - MAX_COORDINATES} more")


def _print_flaws(demos: Demonstrations) -> None:
    flaws = find_flaws(demos)
    for flaw in flaws[:MAX_FLAWS]:
        print(flaw)
    if len(flaws) > MAX_FLAWS:
        print(f"{len(flaws) - MAX_FLAWS} more episodes are motionless, outlying or paused.")

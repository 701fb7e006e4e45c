"""``sb3-fail inspect``."""

import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np

from sb3_fail.cli import inputs
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.checks import conform
from sb3_fail.demonstrations.coordinates import coordinate_names, coordinates

MAX_COORDINATES = 40


def run(args: Namespace) -> None:
    if _is_model(args.path):
        model = inputs.load_model(args.path)
        print(f"{type(model).__name__} after {model.num_timesteps:,} steps, with a horizon of {model.horizon}")
        print(f"Observations: {model.observation_space}\nActions: {model.action_space}")
        demos = model.demonstrations
    else:
        demos = inputs.read_demonstrations(args.path, args)
    if demos is not None:
        _describe(demos)
    if demos is not None and args.env is not None:
        from sb3_fail.common.task import check_fit, time_limit

        env = inputs.make_env(args.env, args.env_kwargs)
        check_fit(conform(demos, env.observation_space), env, time_limit(env), not args.no_check_resets)
        print(f"They fit {args.env}.")


def _is_model(path: Path) -> bool:
    return (path / inputs.SETTINGS).is_file() or (path.suffix == ".zip" and zipfile.is_zipfile(path))


def _describe(demos: Demonstrations) -> None:
    print(demos)
    for name, value in demos.metadata.items():
        print(f"  {name}: {value}")
    names, values = coordinate_names(demos), np.vstack([coordinates(e)[:, :MAX_COORDINATES] for e in demos.episodes])
    width = max(map(len, names[:MAX_COORDINATES]))
    print(" " * width + "".join(f"{title:>12}" for title in ("first", "mean", "deviation", "lowest", "highest")))
    for name, column in zip(names, values.T.astype(float), strict=False):
        figures = column[0], column.mean(), column.std(), column.min(), column.max()
        print(name.ljust(width) + "".join(f"{figure:12.4g}" for figure in figures))
    if len(names) > MAX_COORDINATES:
        print(f"and {len(names) - MAX_COORDINATES} more")

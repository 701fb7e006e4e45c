"""From the command line's words to environments, demonstrations and models."""

import json
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

import sb3_fail
from sb3_fail.cli.arguments import ALGORITHMS, READING_OPTIONS
from sb3_fail.cli.runs import Run
from sb3_fail.demonstrations import Demonstrations

if TYPE_CHECKING:
    from sb3_fail.common.archive import Archive


def make_single_env(env_id: str, env_kwargs: dict[str, Any], horizon: int | None = None) -> gym.Env:
    """:param horizon: where episodes are cut if the environment has no time limit of its own."""
    try:
        env = gym.make(env_id, **env_kwargs)
    except TypeError as error:
        raise ValueError(f"{env_id} could not be made with --env-kwargs {json.dumps(env_kwargs)}: {error}") from error
    endless = env.spec is None or env.spec.max_episode_steps is None
    return gym.wrappers.TimeLimit(env, horizon) if endless and horizon else env


def make_env(env_id: str, env_kwargs: dict[str, Any], n_envs: int = 1, horizon: int | None = None) -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env(lambda: make_single_env(env_id, env_kwargs, horizon), n_envs)


def rendering(env_kwargs: dict[str, Any], needed: bool) -> dict[str, Any]:
    """The keywords for an environment that gives pictures, if those are needed."""
    if needed and env_kwargs.get("render_mode", "rgb_array") != "rgb_array":
        raise ValueError('Video needs render_mode="rgb_array". Leave render_mode out of --env-kwargs.')
    return env_kwargs | {"render_mode": "rgb_array"} if needed else env_kwargs


def is_video(demos: Demonstrations | None) -> bool:
    return demos is not None and demos.video


def read_demonstrations(source: Any, args: Namespace) -> Demonstrations | None:
    options = {name: value for name in READING_OPTIONS if (value := getattr(args, name, None)) is not None}
    if source is None:
        if options:
            flag = next(iter(options)).replace("_", "-")
            raise ValueError(f"--{flag} says how to read a file of demonstrations, and none is given.")
        return None
    return Demonstrations.load(source, **options, allow_pickle=args.allow_pickle)


def is_ours(path: Path) -> bool:
    """Whether it is a checkpoint that sb3_fail saved."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "sb3_fail.json" in archive.namelist()


def open_checkpoint(path: Path) -> Archive:
    """From a checkpoint of any of our algorithms, or a run's folder."""
    from sb3_fail.common.archive import Archive

    return Archive(Run(path).checkpoint if path.is_dir() else path)


def load_model(path: Path, allow_pickle: bool, **kwargs: Any) -> Any:
    from sb3_fail.common.checkpoints import NeedsOwnCode

    file = open_checkpoint(path)
    if file.algorithm not in ALGORITHMS:
        raise ValueError(f"{path} holds a {file.algorithm}, which this version of sb3_fail does not have.")
    try:
        return getattr(sb3_fail, file.algorithm).load(file.path, allow_pickle=allow_pickle, **kwargs)
    except NeedsOwnCode as error:
        raise ValueError(f"{error.cause} If you trust the file, pass --allow-pickle.") from error


def refuse_to_replace(path: Path | None, overwrite: bool) -> None:
    if path is not None and path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Pass --overwrite to replace it.")

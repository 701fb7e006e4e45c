"""From the command line's words to environments, demonstrations, experts and models."""

import json
import pickle
from argparse import Namespace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

import sb3_fail
from sb3_fail.cli.arguments import READING_OPTIONS
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.rollouts.playing import Actor

# The files of a run's folder.
CHECKPOINT, SETTINGS, PLOT = "model.zip", "run.json", "report.png"


def make_env(env_id: str, env_kwargs: dict[str, Any], n_envs: int = 1) -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    try:
        return make_vec_env(lambda: gym.make(env_id, **env_kwargs), n_envs)
    except TypeError as error:
        raise ValueError(f"{env_id} could not be made with --env-kwargs {json.dumps(env_kwargs)}: {error}") from error


def read_demonstrations(source: Any, args: Namespace) -> Demonstrations | None:
    options = {name: value for name in READING_OPTIONS if (value := getattr(args, name)) is not None}
    return None if source is None else Demonstrations.load(source, **options)


def read_settings(folder: Path) -> dict[str, Any]:
    if not (folder / SETTINGS).is_file():
        raise ValueError(f"{folder} holds no run: it has no {SETTINGS}.")
    return json.loads((folder / SETTINGS).read_text("utf-8"))


def load_model(path: Path, **kwargs: Any) -> Any:
    """From a checkpoint of any of our algorithms, or a run's folder."""
    from sb3_fail.common.archive import Archive

    path = path / CHECKPOINT if path.is_dir() else path
    return getattr(sb3_fail, Archive(path).algorithm).load(path, **kwargs)


def load_expert(source: str, vec_normalize: str | Path | None) -> Actor:
    if ":" in source and not Path(source).exists():
        try:
            actor = Actor(resolve_name(source))
        except (AttributeError, TypeError) as error:
            raise ValueError(f"--expert {source}: {error}") from error
    else:
        actor = Actor(_load_policy(Path(source)))
    if vec_normalize is not None:
        actor.normalizer = pickle.loads(Path(vec_normalize).read_bytes())
    return actor


def _load_policy(path: Path) -> Any:
    """The policy alone can be rebuilt without knowing which algorithm trained it."""
    from stable_baselines3.common.save_util import load_from_zip_file

    data, weights, _ = load_from_zip_file(path, device="cpu")
    if not data or "policy_class" not in data:
        raise ValueError(f"{path} is not an SB3 checkpoint.")
    if data["policy_class"].__module__.startswith("sb3_fail"):
        return load_model(path).policy
    options = data["policy_kwargs"] | ({"use_sde": True} if data["use_sde"] else {})
    policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **options)
    policy.load_state_dict(weights["policy"])
    return policy


def refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Pass --overwrite to replace it.")

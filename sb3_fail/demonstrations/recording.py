"""Recording an expert, with what it takes to make the environment again."""

import json
import re
from collections.abc import Iterator
from importlib import metadata
from typing import TYPE_CHECKING, Any

from sb3_fail.rollouts.playing import Played, play
from sb3_fail.rollouts.vec_envs import as_vec_env, env_spec

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

# The packages whose version can change what an environment does.
RECORDED_PACKAGES = ("sb3_fail", "stable-baselines3", "gymnasium", "gymnasium-robotics", "mujoco", "numpy")
# Any text may be a password or a private address, so it is kept only from options that choose a mode or a type.
PLAIN_TEXT = re.compile(r"(.*_)?(mode|type)")
# Nothing at all is kept from options with these names.
SECRET = re.compile(
    r"passw|passphrase|passcode|secret|token|credential|auth|licen[cs]e|(^|_)(api)?(key|pin|pwd)s?($|_)", re.I
)
WITHHELD = "<withheld>"


def record(
    expert: Any, env: Any, n_episodes: int, seed: int | None, deterministic: bool, horizon: int | None = None
) -> tuple[Played, dict[str, Any]]:
    """An expert's episodes, and the metadata to keep with them."""
    with as_vec_env(env) as vec_env:
        played = play(expert, vec_env, n_episodes, seed, deterministic, horizon)
        return played, provenance(vec_env) | {"expert_return": float(played.returns.mean())}


def provenance(env: VecEnv) -> dict[str, Any]:
    """What it takes to make this environment again."""
    spec = env_spec(env)
    return {
        "env_id": spec and spec.id,
        "env_kwargs": public_options(spec.kwargs if spec else {}),
        "versions": dict(installed_versions()),
    }


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """An environment's options as JSON holds them; other objects become their ``repr``."""
    return json.loads(json.dumps(options, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v)))


def public_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options as a file that is shared may hold them: numbers and flags, and nothing that could be a secret."""
    return {name: _public(name, value) for name, value in plain_options(options).items()}


def _public(name: str, value: Any) -> Any:
    if SECRET.search(name) or (isinstance(value, str) and not PLAIN_TEXT.fullmatch(name)):
        return WITHHELD
    if isinstance(value, dict):
        return public_options(value)
    return [_public(name, item) for item in value] if isinstance(value, list) else value


def installed_versions(*others: str) -> Iterator[tuple[str, str]]:
    for package in (*RECORDED_PACKAGES, *others):
        try:
            yield package, metadata.version(package)
        except metadata.PackageNotFoundError:
            continue

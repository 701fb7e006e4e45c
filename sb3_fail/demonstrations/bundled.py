"""The demonstrations that ship with the package."""

import inspect
from annotationlib import Format
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.demonstrations.recording import plain_options
from sb3_fail.experience.batches import map_parts, parts, take
from sb3_fail.rollouts.vec_envs import attribute, env_spec, find_normalizer, layers, switched_off

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

DATA = Path(__file__).parent / "data"
# These change the picture, never the observations or the dynamics.
RENDERING_OPTIONS = frozenset(
    {"render_mode", "width", "height", "screen_width", "screen_height", "max_geom", "visual_options"}
    | {"camera", "camera_id", "camera_name", "default_camera_config"}
)
# Wrappers that are known to leave observations alone. Training sees past VecNormalize.
HARMLESS = frozenset({"Monitor", "TimeLimit", "VecCheckNan", "VecMonitor", "VecNormalize"})
HOW_TO_PASS = (
    'Pass your own, as in FAIL("MlpPolicy", env, demonstrations="mine.npz"), '
    "or record some with Demonstrations.record(expert, env)."
)


def bundled_ids() -> list[str]:
    """The environments that have bundled demonstrations."""
    return sorted(path.stem.replace("--", "/") for path in DATA.glob("*.npz"))


def bundled(spec: EnvSpec | None) -> Demonstrations:
    """The set recorded on this environment, or a ValueError if there is none for it with these options."""
    if spec is None or spec.id not in bundled_ids():
        raise ValueError(
            f"No demonstrations are bundled for {spec.id if spec else 'an environment that has no id'}. "
            f"{HOW_TO_PASS} Sets are bundled for: {', '.join(bundled_ids())}."
        )
    demos = Demonstrations.load(DATA / f"{spec.id.replace('/', '--')}.npz")
    if differences := _differences(spec, demos.metadata.get("env_kwargs", {})):
        raise ValueError(
            f"The demonstrations bundled for {spec.id} were recorded with other options: {'; '.join(differences)}. "
            + HOW_TO_PASS
        )
    return demos


def bundled_for(env: VecEnv) -> Demonstrations:
    """As ``bundled``, and refused too if the environment's wrappers change the observations that it was recorded in."""
    demos = bundled(spec := env_spec(env))
    assert spec is not None
    names = [type(layer).__name__ for layer in layers(env)][:-1] + [each.name for each in spec.additional_wrappers]
    if (unknown := [name for name in names if name not in HARMLESS]) and _changes_observations(env, spec):
        raise ValueError(
            f"The demonstrations bundled for {spec.id} hold its bare observations, and under {', '.join(unknown)} "
            f"this environment gives others. {HOW_TO_PASS}"
        )
    return demos


def _changes_observations(env: VecEnv, spec: EnvSpec) -> bool:
    """Whether a wrapper says that it does, or a reset differs from a bare environment's in the same random state."""
    if any(env.env_is_wrapped(gym.ObservationWrapper)):
        return True
    with switched_off(find_normalizer(env), "training", "norm_obs"), closing(gym.make(spec.id)) as bare:
        env.reset()  # Applies any seed that is waiting.
        bare.unwrapped.np_random = deepcopy(attribute(env, "np_random"))
        ours, theirs = take(env.reset(), 0), bare.reset()[0]
    if parts(ours).keys() != parts(theirs).keys():
        return True
    alike = map_parts(lambda a, b: np.shape(a) == np.shape(b) and np.allclose(a, b, atol=0), ours, theirs)
    return not all(parts(alike).values())


def _differences(spec: EnvSpec, recorded_options: dict[str, Any]) -> list[str]:
    defaults = _default_options(spec)
    recorded, given = (plain_options(defaults | options) for options in (recorded_options, spec.kwargs))
    return [
        f"{name}={recorded.get(name)!r}, not {given.get(name)!r}"
        for name in sorted((recorded.keys() | given.keys()) - RENDERING_OPTIONS)
        if recorded.get(name) != given.get(name)
    ]


def _default_options(spec: EnvSpec) -> dict[str, Any]:
    """The defaults of the environment's constructor and of those that it inherits, the nearest winning."""
    creator: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    constructors = [vars(base).get("__init__") for base in creator.__mro__] if inspect.isclass(creator) else [creator]
    return {
        name: parameter.default
        for constructor in filter(inspect.isfunction, reversed(constructors))
        for name, parameter in inspect.signature(constructor, annotation_format=Format.FORWARDREF).parameters.items()
        if parameter.default is not parameter.empty
    }

"""The demonstrations that ship with the package."""

import inspect
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.demonstrations.recording import plain_options

DATA = Path(__file__).parent / "data"
# These change the picture, never the observations or the dynamics.
RENDERING_OPTIONS = frozenset(
    {"render_mode", "width", "height", "screen_width", "screen_height", "max_geom", "visual_options"}
    | {"camera", "camera_id", "camera_name", "default_camera_config"}
)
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
        for name, parameter in inspect.signature(constructor).parameters.items()
        if parameter.default is not parameter.empty
    }

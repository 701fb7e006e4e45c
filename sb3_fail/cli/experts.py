"""From ``--expert`` and ``--vec-normalize`` to something that acts on raw observations."""

import pickle
from annotationlib import Format
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sb3_fail.cli import inputs
from sb3_fail.rollouts.actors import Actor, trained_under_vec_normalize


def load_expert(source: str, vec_normalize: str | None, allow_pickle: bool) -> Actor:
    path = Path(source)
    if ":" in source and not path.exists():
        try:
            actor = Actor(resolve_name(source))
        except (AttributeError, TypeError) as error:
            raise ValueError(f"--expert {source}: {error}") from error
    elif path.is_dir() or inputs.is_ours(path) or (not path.exists() and inputs.is_ours(Path(f"{path}.zip"))):
        actor = Actor(inputs.load_model(path, allow_pickle))
    else:
        actor = Actor(_load_policy(path, vec_normalize is not None))
    if vec_normalize is not None:
        actor.normalizer = _load_normalizer(Path(vec_normalize))
    return actor


def _load_policy(path: Path, has_statistics: bool) -> Any:
    """The policy alone can be rebuilt without knowing which algorithm trained it."""
    from stable_baselines3.common.save_util import load_from_zip_file

    data, weights, _ = load_from_zip_file(path, device="cpu")
    if not data or "policy_class" not in data:
        raise ValueError(f"{path} is not an SB3 checkpoint.")
    if trained_under_vec_normalize(data) and not has_statistics:
        raise ValueError(
            f"{path} was trained under VecNormalize, and would act wrongly without those statistics. "
            "Pass --vec-normalize with the file that VecNormalize.save wrote."
        )
    options = data["policy_kwargs"] | ({"use_sde": True} if data["use_sde"] else {})
    parameters = signature(data["policy_class"], annotation_format=Format.FORWARDREF).parameters
    # Policies that learn by gradients take a schedule, some by way of *args. Others, such as ARS's, take none.
    schedule = [lambda _: 0.0] if parameters.keys() & {"lr_schedule", "args"} else []
    policy = data["policy_class"](data["observation_space"], data["action_space"], *schedule, **options)
    policy.load_state_dict(weights["policy"])
    return policy


def _load_normalizer(path: Path) -> Any:
    from stable_baselines3.common.vec_env import VecNormalize

    try:
        normalizer = pickle.loads(path.read_bytes())
    except pickle.UnpicklingError, EOFError:
        normalizer = None
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{path} is not a file that VecNormalize.save wrote.")
    return normalizer

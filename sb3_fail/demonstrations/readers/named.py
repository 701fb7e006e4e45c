"""Which of a dict's, an .npz's or an hdf5 group's arrays hold the observations. Only those that matter are read."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sb3_fail.demonstrations.episodes import count_bytes
from sb3_fail.demonstrations.readers import clocks, names
from sb3_fail.demonstrations.readers.options import Columns, Options
from sb3_fail.demonstrations.readers.transitions import FLAGS
from sb3_fail.experience.batches import Episode

# "states" often holds a simulator's own, so it comes second.
OBSERVATION_KEYS = (("observations", "obs"), ("states",))
LENGTH_KEYS = ("lengths", "episode_lengths", "ep_lengths", "traj_lengths")
MASK_KEYS = ("mask", "valid")
# The rows at which episodes begin, in LocoMuJoCo and Diffusion Policy.
EDGE_KEYS = ("split_points", "episode_ends")
RATE_KEYS = ("fps", "frequency")

Paths = dict[str | None, list[str]]
"""The arrays under each key of a Dict observation, or under None for a plain one."""


class Steps(NamedTuple):
    """Arrays that have been read, but not yet cut into episodes."""

    rows: Episode
    following: Episode | None
    extras: dict[str, np.ndarray]
    """Flags, episode numbers, lengths and times."""
    metadata: dict[str, Any] | None = None


class _Unread(NamedTuple):
    """An array of an .npz, which is read when it is indexed. Those that nobody needs may be pickles."""

    archive: Mapping[str, Any]
    name: str


def read(arrays: Mapping[str, Any], options: Options) -> Steps:
    leaves, chosen, following, extras = _plan(arrays, options)
    used = {path.split("/")[0] for paths in (*chosen.values(), *following.values(), extras) for path in paths}
    metadata: dict[str, Any] = {"ignored_columns": [name for name in map(str, arrays) if name not in used]}
    if isinstance(options.columns, Mapping):
        metadata["columns"] = chosen
    elif options.columns is not None and None not in chosen and not _is_group(options.columns, leaves):
        metadata["columns"] = list(chosen)
    return Steps(
        _gather(leaves, chosen),
        _gather(leaves, following) if following else None,
        {name: _as_array(leaves[name]) for name in extras},
        {key: value for key, value in metadata.items() if value},
    )


def size(arrays: Mapping[str, Any], options: Options) -> int:
    """The bytes of the largest things that ``read`` would hold: the observations, their successors or the rest."""
    leaves, chosen, following, extras = _plan(arrays, options)
    needs = (*chosen.values(),), (*following.values(),), (extras,)
    return max(count_bytes({path: leaves[path] for paths in need for path in paths}) for need in needs)


def select(observations: Mapping[str, Any], columns: Columns) -> Episode:
    """The parts of a Dict observation that the user named."""
    leaves = dict(_leaves(observations))
    return _gather(leaves, _named_by_user(columns, leaves))


def _plan(arrays: Mapping[str, Any], options: Options) -> tuple[dict[str, Any], Paths, Paths, list[str]]:
    leaves, keys = dict(_leaves(arrays)), list(map(str, arrays))
    asked = names.find(options.episode_column or [], list(leaves))
    if options.time_column or options.time_unit:
        asked += filter(None, clocks.find(list(leaves), options))
    if options.columns is None:
        chosen = _labelled([key for key in keys if key not in asked], leaves, options)
    else:
        chosen = _named_by_user(options.columns, leaves)
    known = names.with_role(keys, *FLAGS, "start", "episode", "stream", "step", "time")
    known += [key for key in keys if key in (*LENGTH_KEYS, *MASK_KEYS, *EDGE_KEYS, *RATE_KEYS)]
    known += ["indices"] if "acts" in keys else []  # imitation's older file.
    taken = {path for paths in chosen.values() for path in paths}
    extras = [name for name in dict.fromkeys(asked + known) if name in leaves and (name in asked or name not in taken)]
    return leaves, chosen, names.following(chosen, list(leaves)), extras


def _leaves(arrays: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every array with its path, such as "obs/goal"."""
    for name in arrays:
        member = _Unread(arrays, name) if hasattr(arrays, "zip") else arrays[name]
        if isinstance(member, Mapping):
            yield from _leaves(member, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", member


def _labelled(keys: list[str], leaves: Mapping[str, Any], options: Options) -> Paths:
    """The observations, where their names leave no doubt."""
    candidates = [
        key for key in names.with_role(keys, "observation", "unclear") if key not in LENGTH_KEYS + EDGE_KEYS + RATE_KEYS
    ]
    by_rank = ([key for key in keys if key.lower() in labels] for labels in OBSERVATION_KEYS)
    labelled = next(filter(None, by_rank), [])
    is_one_episode = options.one_episode or (options.clips and not labelled)
    if is_one_episode and candidates == keys and keys not in (labelled, ["arr_0"]):
        return {path: [path] for path in leaves if path.split("/")[0] in keys}  # One episode of Dict observations.
    if len(found := labelled or (candidates if len(keys) == 1 else [])) != 1:
        raise ValueError(
            f"It is unclear which of the arrays {keys} hold the observations. "
            "Pass columns='name' for one array, or columns=[names] for several, in order."
        )
    if found[0] not in leaves and not _is_group(found[0], leaves):
        raise ValueError(f"The group {found[0]!r} is empty. Name the observations with columns=, among {list(leaves)}.")
    return _named_by_user(found[0], leaves)


def _is_group(name: Any, leaves: Mapping[str, Any]) -> bool:
    return isinstance(name, str) and any(path.startswith(f"{name}/") for path in leaves)


def _named_by_user(columns: Columns, leaves: Mapping[str, Any]) -> Paths:
    """One array is the observation. A group's arrays, or a list of them, are its keys."""
    if isinstance(columns, Mapping):
        return names.choose(columns, list(leaves))
    if _is_group(columns, leaves):
        return {path.removeprefix(f"{columns}/"): [path] for path in leaves if path.startswith(f"{columns}/")}
    wanted = [columns] if isinstance(columns, str) else list(columns)
    paths = names.choose([f"{name}/*" if _is_group(name, leaves) else name for name in wanted], list(leaves))[None]
    if isinstance(columns, str) and len(paths) == 1:
        return {None: paths}
    groups = {path.split("/")[0] for path in paths}
    prefix = f"{min(groups)}/" if len(groups) == 1 and min(groups) in OBSERVATION_KEYS[0] else ""
    return {path.removeprefix(prefix): [path] for path in paths}


def _gather(leaves: Mapping[str, Any], chosen: Paths) -> Episode:
    gathered = {}
    for key, paths in chosen.items():
        arrays = [_as_array(leaves[path]) for path in paths]
        if len({array.shape[:1] for array in arrays}) > 1:
            raise ValueError(f"The arrays {paths} differ in length, so they cannot be joined.")
        columns = [array[:, None] if array.ndim == 1 else array for array in arrays]
        gathered[key] = arrays[0] if len(arrays) == 1 else np.concatenate(columns, axis=-1)
    return gathered.get(None, gathered)


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, _Unread):
        return values.archive[values.name]
    try:
        return np.asarray(values)
    except ValueError:  # A list of episodes of unequal length.
        if not isinstance(values, (list, tuple)):
            raise
        return np.fromiter(values, dtype=object)

"""Episodes from arrays, alone or by name: in memory, in .npy and .npz files, and in hdf5 files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, check_count
from sb3_fail.demonstrations.readers import flat, named, names, native, stacked
from sb3_fail.demonstrations.readers.joining import join
from sb3_fail.demonstrations.readers.named import Steps
from sb3_fail.demonstrations.readers.options import ROW_OPTIONS, Options
from sb3_fail.demonstrations.readers.selection import select
from sb3_fail.experience.batches import count_rows, parts


def read_array(rows: np.ndarray, options: Options) -> Contents:
    """An array with nothing beside it: (episodes, T+1, ...), unless it can only be one episode."""
    options.allow_only("an array with no names")
    return read_steps(Steps(rows, None, {}), options)


def read_named(arrays: Mapping[str, Any], options: Options) -> Contents:
    """Read a dict, an open .npz or an hdf5 group."""
    if native.VERSION_KEY in arrays:
        return select(native.read(arrays), options, "a file of demonstrations")
    options.allow_only("arrays", *ROW_OPTIONS)
    arrays = _inner(arrays)
    if not (keys := episode_keys(arrays)):
        steps = named.read(arrays, options)
        if "acts" in arrays and options.columns is None:
            _check_not_a_batch(steps, arrays, options)
        return read_steps(steps, options)
    replace(options, columns=None).allow_only("a file with a member for each episode", "time_column", "time_unit")
    return join(list(_read_members(arrays, keys, replace(options, one_episode=True))), keys)


def size(arrays: Mapping[str, Any], options: Options) -> int:
    """The bytes that reading an hdf5 group would take."""
    arrays = _inner(arrays)
    if not (keys := episode_keys(arrays)):
        return named.size(arrays, options)
    members, options = (arrays[key] for key in keys), replace(options, one_episode=True)
    return sum(named.size(each, options) if isinstance(each, Mapping) else each.nbytes for each in members)


def read_steps(steps: Steps, options: Options) -> Contents:
    if any(array.ndim == 0 for array in parts(steps.rows).values()) or count_rows(steps.rows) == 0:
        raise ValueError("The array of observations is empty or a single value, so there are no episodes.")
    if len(counts := {len(array) for array in parts(steps.rows).values()}) > 1:
        raise ValueError(f"The arrays {list(steps.rows)} have {sorted(counts)} rows. Give each one per observation.")
    found = stacked.read(steps, options) if stacked.is_stack(steps, options) else flat.read(steps, options)
    return found._replace(metadata=(steps.metadata or {}) | (found.metadata or {}))


def _inner(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    """robomimic keeps its episodes in a group called data."""
    if not arrays:
        raise ValueError("There are no arrays, and so no episodes.")
    return _inner(arrays["data"]) if not hasattr(arrays, "zip") and isinstance(arrays.get("data"), Mapping) else arrays


def episode_keys(arrays: Mapping[str, Any]) -> list[str]:
    """The names in order, if they are such as episode_0, episode_1, or those of ``np.savez(path, *episodes)``."""
    keys = list(arrays)
    stems = {re.sub(r"_?\d+$", "", key) if key[-1:].isdigit() else None for key in keys}
    if len(stems) > 1 or (stem := stems.pop()) is None:
        return []
    check_count(len(keys))
    are_episodes = (stem in ("", "arr") and len(keys) > 1) or names.role(stem) == "episode"
    return sorted(keys, key=names.natural) if are_episodes else []


def _read_members(arrays: Mapping[str, Any], keys: list[str], options: Options) -> Iterator[Contents]:
    for key in keys:
        member = arrays[key]
        try:
            if isinstance(member, Mapping):
                steps = named.read(member, options)
                found = flat.read_whole(steps, options)
                yield found._replace(metadata=(steps.metadata or {}) | (found.metadata or {}))
            else:
                options.allow_only("an array with no names")
                yield Contents([member if isinstance(member, (list, tuple)) else np.asarray(member)])
        except ValueError as error:
            raise ValueError(f"In {key!r}: {error}") from error


def _check_not_a_batch(steps: Steps, arrays: Mapping[str, Any], options: Options) -> None:
    """Under imitation's names, an episode has one observation more than it has actions."""
    is_bare = options.one_episode and "obs" in arrays and steps.following is None and not steps.extras
    if is_bare and count_rows(steps.rows) == len(arrays["acts"]):
        raise ValueError(
            "An item has as many 'obs' as 'acts', as imitation's shuffled batches do, and those cannot be put back "
            "in order. Pass the trajectories. If each item is an episode in order after all, pass columns='obs'."
        )

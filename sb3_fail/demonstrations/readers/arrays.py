"""Episodes from arrays, alone or by name: in memory, in .npy and .npz files, and in hdf5 files."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import (
    Contents,
    check_size,
    first_true,
    join,
    locate,
    split,
    unstack,
    with_last_rows,
)
from sb3_fail.demonstrations.readers import names, native
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.experience.batches import Episode, count_rows, map_parts, parts, take

OBSERVATION_KEYS = ("observations", "obs", "states")
NEXT_KEYS = ("next_observations", "next_obs", "next_states")
# Each of these is true on the last row of an episode. "dones" and "terminal" do not say why it ended.
TERMINATION_KEYS = ("terminals", "terminations", "terminated")
END_KEYS = (*TERMINATION_KEYS, "timeouts", "truncations", "truncated", "dones", "done", "terminal")


def read_array(rows: Episode, options: Options) -> Contents:
    """An array with no boundaries beside it: (episodes, T+1, ...), unless it can only be one episode."""
    if options.one_episode:
        return Contents([rows])
    arrays = parts(rows).values()
    if all(array.dtype == object or (array.ndim > 2 and not _is_film(array)) for array in arrays):
        return Contents(unstack(rows))
    warnings.warn(
        f"Nothing marks where episodes end, so all {count_rows(rows):,} rows are read as one episode. "
        "Pass a list with one item per episode to say otherwise, or to confirm it.",
        stacklevel=2,
    )
    return Contents([rows])


def _is_film(array: np.ndarray) -> bool:
    return array.ndim == 4 and array.dtype == np.uint8


def read_named(arrays: Mapping[str, Any], options: Options) -> Contents:
    """Read a dict, an open .npz or an hdf5 group, touching only the arrays that are needed."""
    if native.VERSION_KEY in arrays:
        return native.read(arrays)
    keys = sorted(map(str, arrays), key=names.natural)
    if not keys:
        raise ValueError("There are no arrays, and so no episodes.")
    if _are_episodes(keys):
        return join([_read_member(arrays[key], replace(options, one_episode=True)) for key in keys])
    if isinstance(arrays.get("data"), Mapping):
        return read_named(arrays["data"], options)
    rows = _observations(arrays, keys, options)
    if count_rows(rows) == 0:
        raise ValueError("The array of observations is empty, so there are no episodes.")
    if "indices" in arrays and "acts" in arrays:
        # imitation's older file, whose indices count actions. Each episode has one more observation.
        return Contents(split(rows, arrays["indices"] + np.arange(1, len(arrays["indices"]) + 1)))
    flags = {key: np.asarray(arrays[key]) for key in END_KEYS if key in arrays}
    if not options.one_episode and any(flag.ndim == 2 and flag.shape[1] > 1 for flag in flags.values()):
        return _read_stacked(rows, flags)
    return _split_rows(rows, arrays, options)


def _read_stacked(rows: Episode, flags: dict[str, np.ndarray]) -> Contents:
    """Arrays of (episodes, steps, ...), which must not be a rollout buffer's (steps, environments, ...)."""
    for key, flag in flags.items():
        if flag.ndim == 2 and flag[:, :-1].any():
            raise ValueError(
                f"{key!r} marks an end inside {locate(first_true(flag[:, :-1])[0])} of a stack of episodes. "
                "Pass a list of episodes, each cut at its end."
            )
    terminated = next(
        (flags[key].reshape(len(flags[key]), -1)[:, -1] for key in TERMINATION_KEYS if key in flags), None
    )
    return Contents(unstack(rows), terminated)


def _are_episodes(keys: list[str]) -> bool:
    """Whether the names are such as episode_0, episode_1, or the arr_0, arr_1 of ``np.savez(path, *episodes)``."""
    stems = {re.sub(r"_?\d+$", "", key) if key[-1:].isdigit() else None for key in keys}
    if len(stems) > 1 or (stem := stems.pop()) is None:
        return False
    return (stem in ("", "arr") and len(keys) > 1) or names.role(stem) == "episode"


def _read_member(member: Any, options: Options) -> Contents:
    return read_named(member, options) if isinstance(member, Mapping) else Contents([_fetch(member)])


def _fetch(member: Any) -> Episode:
    """Read into memory, unless it is too large: an hdf5 dataset knows its size before it is read."""
    check_size(sum(getattr(array, "nbytes", 0) for array in parts(member).values()))
    return map_parts(_as_array, member)


def _as_array(values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:  # A list of episodes of unequal length.
        if not isinstance(values, (list, tuple)):
            raise
        return np.fromiter(values, dtype=object)


def _observations(arrays: Mapping[str, Any], keys: list[str], options: Options) -> Episode:
    if isinstance(options.columns, str):
        return _fetch(arrays[names.find(options.columns, keys)[0]])
    if options.columns is not None:
        return _named_by_user(arrays, names.choose(options.columns, keys))
    candidates = names.with_role(keys, "observation", "unclear")
    labelled = [key for key in keys if key.lower() in OBSERVATION_KEYS]
    if options.one_episode and candidates == keys and labelled != keys and keys != ["arr_0"]:
        return _fetch(arrays)  # One episode of Dict observations.
    if len(found := labelled or (candidates if len(keys) == 1 else [])) == 1:
        return _fetch(arrays[found[0]])
    raise ValueError(
        f"It is unclear which of the arrays {keys} hold the observations. "
        "Pass columns='name' for one array, or columns=[names] for the keys of Dict observations."
    )


def _named_by_user(arrays: Mapping[str, Any], chosen: dict[str | None, list[str]]) -> Episode:
    if None in chosen:
        return {name: _fetch(arrays[name]) for name in chosen[None]}
    return {key: np.column_stack([_fetch(arrays[name]) for name in group]) for key, group in chosen.items()}


def _split_rows(rows: Episode, arrays: Mapping[str, Any], options: Options) -> Contents:
    """Cut flat rows wherever a flag, an episode number or a jump in the observations marks an end."""
    following = next((_fetch(arrays[key]) for key in NEXT_KEYS if key in arrays and options.columns is None), None)
    marks = _marks(arrays, count_rows(rows), options)
    if not marks and following is None:
        return read_array(rows, options)
    ends = np.any([np.zeros(count_rows(rows), dtype=bool), *marks.values()], axis=0)
    if following is not None:
        ends |= _jumps(rows, following, ends)
    last = np.append(np.flatnonzero(ends[:-1]), len(ends) - 1)
    episodes = split(rows, last[:-1] + 1)
    terminated = next((marks[key][last] for key in TERMINATION_KEYS if key in marks), None)
    return Contents(episodes if following is None else with_last_rows(episodes, take(following, last)), terminated)


def _marks(arrays: Mapping[str, Any], n_rows: int, options: Options) -> dict[str, np.ndarray]:
    """For each array that says so, which rows are the last of an episode."""
    marks = {key: np.asarray(arrays[key]).astype(bool) for key in END_KEYS if key in arrays}
    if "episode_starts" in arrays:
        marks["episode_starts"] = np.roll(arrays["episode_starts"], -1).astype(bool)
    keys = list(map(str, arrays))
    for key in names.find(options.episode_column, keys) if options.episode_column else names.with_role(keys, "episode"):
        marks[key] = np.asarray(arrays[key]) != np.roll(arrays[key], -1)
    for key, mark in marks.items():
        if options.one_episode and mark.size in (1, n_rows - 1) and not mark.reshape(-1)[:-1].any():
            # One flag for the episode, or one for each of its steps.
            marks[key] = np.append(np.zeros(n_rows - 1, dtype=bool), mark.any())
        elif mark.size != n_rows:
            raise ValueError(
                f"{key!r} has shape {mark.shape}, but there are {n_rows} rows of observations. "
                "Give it one entry per row, or pass the observations alone, as a list of episodes."
            )
    return {key: mark.reshape(-1) for key, mark in marks.items()}


def _jumps(rows: Episode, following: Episode, ends: np.ndarray) -> np.ndarray:
    """Which transitions do not lead to the next one: imitation marks no end where a trajectory was cut short."""
    jumps = np.zeros_like(ends)
    for key, array in parts(rows).items():
        after = parts(following).get(key)
        if after is None or after.shape != array.shape:
            raise ValueError("The next observations differ in shape from the observations. Give both one row per step.")
        jumps[:-1] |= (after[:-1] != array[1:]).any(axis=tuple(range(1, array.ndim)))
    if 2 * (jumps & ~ends).sum() > len(ends):
        row = int((jumps & ~ends).argmax())
        raise ValueError(
            f"The next observation at row {row} is not the observation at row {row + 1}, and so for most rows. "
            "The transitions are shuffled or interleaved: pass them in order, one episode after another."
        )
    return jumps

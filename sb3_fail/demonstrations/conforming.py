"""Laying demonstrations out as an observation space has them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.demonstrations.episodes import first_true, locate, side_by_side
from sb3_fail.experience.batches import Episode, layout, parts, take

# Floats keep their own dtype where the space's would round them by more than this share of their range.
TOLERATED_ROUNDING = 1e-4
RAW_DATA = "Pass raw observations, not normalised ones, in the environment's own order and units."


def conform(demos: Demonstrations, observation_space: spaces.Space) -> Demonstrations:
    """The demonstrations with the keys, shapes and dtypes of the space, or a ValueError if they cannot have them.

    With ``coordinates``, the space is that of the recorded ones. A video is returned as it is.
    """
    if demos.video:
        return demos
    wanted = recorded_spaces(observation_space, demos.coordinates)
    episodes = _match_keys(demos, list(wanted))
    fitted = {key: _fit([parts(e)[key] for e in episodes], space, key, demos) for key, space in wanted.items()}
    return demos.replace(episodes=fitted.get(None) or [take(fitted, number) for number in range(len(demos))])


def recorded_spaces(space: spaces.Space, coordinates: tuple[Any, ...] | None = None) -> Mapping[Any, Any]:
    """The space of each part that was recorded, by key; a plain observation has the key None."""
    if coordinates is None:
        return space.spaces if isinstance(space, spaces.Dict) else {None: space}
    if isinstance(space, spaces.Dict):
        if not set(coordinates) <= space.spaces.keys():
            raise ValueError(f"coordinates={coordinates} must be among the observation's keys, {list(space.spaces)}.")
        return {key: part for key, part in space.spaces.items() if key in coordinates}
    if not isinstance(space, spaces.Box):
        raise ValueError(f"coordinates= needs Box or Dict observations, not {type(space).__name__}.")
    if isinstance(coordinates[0], str) or max(coordinates) >= space.low.size:
        raise ValueError(f"coordinates={coordinates} must be numbers from 0 to {space.low.size - 1} for this Box.")
    low, high = (bound.ravel()[list(coordinates)] for bound in (space.low, space.high))
    return {None: spaces.Box(low, high, dtype=low.dtype.type)}


def is_image(space: Any) -> bool:
    return len(space.shape) == 3 and space.dtype == np.uint8


def _match_keys(demos: Demonstrations, wanted: list[Any]) -> list[Episode]:
    found, names = list(parts(demos.episodes[0])), demos.metadata.get("columns")
    if set(found) == set(wanted):
        return demos.episodes
    if wanted == [None] and names == found:  # The arrays that columns= named, and so put in order.
        return [side_by_side(list(episode.values())) for episode in demos.episodes]
    if found == [None] and demos.coordinates is not None and len(wanted) == 1:
        return [{wanted[0]: episode} for episode in demos.episodes]
    is_table = found == [None] and layout(demos.episodes[0]) == (len(names or ()),)
    if is_table and (indices := _columns_by_key(list(map(str, names or ())), wanted)):
        return [{key: episode[:, chosen] for key, chosen in indices.items()} for episode in demos.episodes]
    has = "are plain arrays" if None in found else f"have the keys {sorted(found)}"
    needs = "are plain arrays" if None in wanted else f"have the keys {sorted(wanted)}"
    remedy = "For a table, name the columns key_0, key_1, ... or pass columns={key: [names]}."
    if None in wanted:
        remedy = "To join them, name them in the environment's order with columns=[names]."
    elif None not in found:
        remedy = "Choose among them with columns=[keys]; if only some were recorded, say so with coordinates=[keys]."
    raise ValueError(f"The observations in episode 0 {has}, but the environment's {needs}. {remedy}")


def _columns_by_key(names: list[str], keys: list[str]) -> dict[str, list[int]] | None:
    """Table columns such as goal_0, goal[1] or obs.goal.x by key, if that uses each column once and every key."""
    patterns = {key: rf"(obs(ervations?)?[\W_])?{re.escape(key)}([\W_]*\d+\]?|[\W_][xyzw])?" for key in keys}
    indices = {
        key: [index for index, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)]
        for key, pattern in patterns.items()
    }
    used = sorted(index for chosen in indices.values() for index in chosen)
    return indices if all(indices.values()) and used == list(range(len(names))) else None


def _fit(arrays: list[np.ndarray], space: Any, key: str | None, demos: Demonstrations) -> list[np.ndarray]:
    limits = whole_limits(space)
    if (shaped := _reshape(arrays, space)) is None:
        names = demos.metadata.get("columns")
        remedy = f"Choose among the columns {names} with columns=." if names else "Pass a list of (T+1, ...) arrays."
        if arrays[0][0].size < np.prod(space.shape):
            remedy = "If only some coordinates were recorded, say which with coordinates=."
        elif arrays[0].ndim == 4 and arrays[0].dtype == np.uint8 and not is_image(space):
            remedy = "If these are the frames of a video, pass video=True."
        raise ValueError(
            f"Observations have shape {layout(arrays[0])} in {locate(0, key)}, but the environment's have shape "
            f"{space.shape}. Were they recorded on this version of the task, with the same wrappers? {remedy}"
        )
    if limits is not None:
        check_whole(shaped, *limits, key)
    dtype = shaped[0].dtype if limits is None and _is_too_coarse(space.dtype, shaped) else space.dtype
    return [np.ascontiguousarray(array, dtype=dtype) for array in shaped]


def _reshape(arrays: list[np.ndarray], space: Any) -> list[np.ndarray] | None:
    shape, wanted = arrays[0].shape[1:], space.shape
    # A flat row does not say whether an image's channels came first or last.
    flat = shape == (np.prod(wanted),) and not is_image(space)
    if flat or [n for n in shape if n != 1] == [n for n in wanted if n != 1]:
        return [array.reshape(len(array), *wanted) for array in arrays]
    for source, destination in [(-1, 1), (1, -1)]:
        if len(shape) == 3 and np.moveaxis(arrays[0], source, destination).shape[1:] == wanted:
            return [np.moveaxis(array, source, destination) for array in arrays]
    return None


def whole_limits(space: spaces.Space) -> tuple[Any, Any] | None:
    """The lowest and highest values that a space of whole numbers can hold at all; None for one of floats."""
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary) or (isinstance(space, spaces.Box) and space.dtype == bool):
        return 0, 1
    if not isinstance(space, spaces.Box):
        raise ValueError(f"{type(space).__name__} observations are not supported here. Use FlattenObservation.")
    return None if space.low.dtype.kind == "f" else (np.iinfo(space.low.dtype).min, np.iinfo(space.low.dtype).max)


def check_whole(arrays: list[np.ndarray], low: Any, high: Any, key: str | None, remedy: str = RAW_DATA) -> None:
    for number, array in enumerate(arrays):
        wrong = (array < low) | (array > high)
        if array.dtype.kind == "f":
            wrong |= array != np.round(array)
        if wrong.any():
            index = first_true(wrong)
            lowest, highest = (np.broadcast_to(limit, array.shape)[index] for limit in (low, high))
            raise ValueError(
                f"Found {array[index]:g} at {locate(number, key, index)}, where the environment has whole numbers "
                f"from {lowest} to {highest}. {remedy}"
            )


def _is_too_coarse(dtype: np.dtype, arrays: list[np.ndarray]) -> bool:
    """Whether a cast would blur a coordinate that varies little around a large offset, such as a latitude.

    A Box is float32 unless it says otherwise, whatever its environment returns.
    """
    if arrays[0].dtype.kind != "f" or arrays[0].dtype.itemsize <= dtype.itemsize:
        return False
    rows = np.concatenate(arrays)
    with np.errstate(over="ignore"):
        rounding, extent = abs(rows.astype(dtype) - rows).max(axis=0), np.ptp(rows, axis=0)
    return bool(((rounding > TOLERATED_ROUNDING * extent) & (extent > 0)).any())

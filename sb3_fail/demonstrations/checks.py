"""Whether demonstrations fit an environment: its observation space, its horizon and its resets."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.demonstrations.episodes import first_true, locate
from sb3_fail.experience.batches import Episode, layout, parts, stack, take

# Environments overshoot their own Box a little, so refuse only what is out by this share of its width.
BOUNDS_SLACK = 0.25
# Twice the error of a table that was saved with two decimals.
ROUNDING = 0.01
# JPEG, which Minari uses, moves most pixels by less than this many grey levels, and few pixels by more.
PIXEL_NOISE, NOISY_PIXEL_SHARE = 32, 0.02
# Starts too rare to show in 64 resets all but never make up a quarter of the episodes, and three or more of them.
STRANGE_SHARE, MIN_STRANGE = 0.25, 3
RAW_DATA = "Pass raw observations, not normalised ones, in the environment's own order and units."


def conform(demos: Demonstrations, observation_space: spaces.Space) -> Demonstrations:
    """The demonstrations with the keys, shapes and dtypes of the space, or a ValueError if they do not fit it."""
    episodes, subspaces = _match_keys(demos, observation_space), _subspaces(observation_space)
    fitted = {key: _fit([parts(e)[key] for e in episodes], space, key, demos) for key, space in subspaces.items()}
    episodes = fitted.get(None) or [take(fitted, number) for number in range(len(demos))]
    return Demonstrations(episodes, demos.terminated, demos.metadata)


def _subspaces(space: spaces.Space) -> Mapping[Any, Any]:
    return space.spaces if isinstance(space, spaces.Dict) else {None: space}


def _match_keys(demos: Demonstrations, space: spaces.Space) -> list[Episode]:
    found, wanted = parts(demos.episodes[0]).keys(), _subspaces(space).keys()
    if found == wanted:
        return demos.episodes
    if None in found and (indices := _columns_by_key(demos.metadata.get("columns", []), list(wanted))):
        return [{key: episode[:, chosen] for key, chosen in indices.items()} for episode in demos.episodes]
    has = "are plain arrays" if None in found else f"have the keys {sorted(found)}"
    needs = "are plain arrays" if None in wanted else f"have the keys {sorted(wanted)}"
    raise ValueError(
        f"The observations in episode 0 {has}, but the environment's {needs}. Give each episode the same form; "
        "for a table, name the columns key_0, key_1, ... or pass columns={key: [names]}."
    )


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
    low, high = _limits(space)
    if (shaped := _reshape(arrays, space)) is None:
        names = demos.metadata.get("columns")
        remedy = f"Choose among the columns {names} with columns=." if names else "Pass a list of (T+1, ...) arrays."
        raise ValueError(
            f"Observations have shape {layout(arrays[0])} in {locate(0, key)}, but the environment's have shape "
            f"{space.shape}. Were they recorded on this version of the task, with the same wrappers? {remedy}"
        )
    for number, array in enumerate(shaped):
        wrong = (array < low) | (array > high)
        if array.dtype.kind == "f" and space.dtype.kind != "f":
            wrong |= array != np.round(array)
        if wrong.any():
            index = first_true(wrong)
            raise ValueError(
                f"Found {array[index]:g} at {locate(number, key, index)}, which is outside {space}. {RAW_DATA}"
            )
    return [np.ascontiguousarray(array, dtype=space.dtype) for array in shaped]


def _reshape(arrays: list[np.ndarray], space: Any) -> list[np.ndarray] | None:
    shape, wanted = arrays[0].shape[1:], space.shape
    # A flat row does not say whether an image's channels came first or last.
    flat = shape == (np.prod(wanted),) and not _is_image(space)
    if flat or [n for n in shape if n != 1] == [n for n in wanted if n != 1]:
        return [array.reshape(len(array), *wanted) for array in arrays]
    for source, destination in [(-1, 1), (1, -1)]:
        if len(shape) == 3 and np.moveaxis(arrays[0], source, destination).shape[1:] == wanted:
            return [np.moveaxis(array, source, destination) for array in arrays]
    return None


def _is_image(space: Any) -> bool:
    return len(space.shape) == 3 and space.dtype == np.uint8


def _limits(space: spaces.Space) -> tuple[Any, Any]:
    """The lowest and highest values to accept."""
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    if not isinstance(space, spaces.Box):
        raise ValueError(f"{type(space).__name__} observations are not supported here. Use FlattenObservation.")
    if space.low.dtype.kind != "f":
        return space.low, space.high
    low, high = space.low.astype(float), space.high.astype(float)
    with np.errstate(over="ignore"):
        # A range with one end has no width, so the size of that end stands in for it.
        width = np.where(np.isfinite(high - low), high - low, 1 + np.minimum(abs(low), abs(high)))
        slack = BOUNDS_SLACK * width + ROUNDING
        return low - slack, high + slack


def check_horizon(demos: Demonstrations, horizon: int) -> None:
    """Refuse a horizon that the data does not reach, unless the task may have ended the longest episode.

    One step short is accepted: many recorders drop the last observation, and that step is then missing data.
    """
    lengths = demos.lengths
    longest = lengths == lengths.max()
    if demos.terminated is None:
        # Several episodes of one length are the mark of a time limit.
        may_have_terminated = len(demos) == 1 or not longest.all()
    else:
        may_have_terminated = bool(demos.terminated[longest].any())
    if lengths.max() < horizon - 1 and not may_have_terminated:
        raise ValueError(
            f"The horizon is {horizon} steps, but the longest demonstration (episode {lengths.argmax()}) stops at "
            f"row {lengths.max()}. Pass horizon={lengths.max()} or record longer episodes. If the task itself "
            "ended them, say so with Demonstrations.load(source, terminated=True)."
        )


def presumed_terminated(lengths: np.ndarray, horizon: int, can_terminate: bool) -> np.ndarray:
    """Where the source does not say how an episode ended, a short one has terminated if the environment can.

    One that is short by a single step has only lost its last observation.
    """
    return can_terminate & (lengths < horizon - 1)


def check_resets(demos: Demonstrations, first_observations: Episode, observation_space: spaces.Space) -> None:
    """Refuse conformed demonstrations if many begin where none of a few dozen real resets comes near.

    A few among many are let through, because an environment may have rare starts that the sample missed.
    """
    starts = parts(stack([take(episode, 0) for episode in demos.episodes]))
    for key, space in _subspaces(observation_space).items():
        ours, resets = starts[key], np.asarray(parts(first_observations)[key])
        strange = _strange(ours.reshape(len(ours), -1), resets.reshape(len(resets), -1), space).reshape(ours.shape)
        n_strange = strange.reshape(len(ours), -1).any(axis=1).sum()
        if n_strange > len(demos) / 2 or n_strange >= max(MIN_STRANGE, STRANGE_SHARE * len(demos)):
            number, *entry = first_true(strange)
            seen = np.moveaxis(resets, 0, -1)[tuple(entry)]
            raise ValueError(
                f"{n_strange} of {len(demos)} episodes begin where this environment does not: found "
                f"{ours[(number, *entry)]:g} at {locate(number, key, [0, *entry])}, where {len(resets)} resets gave "
                f"{seen.min():g} to {seen.max():g}. {RAW_DATA} Check the version of the task too. "
                "If the recordings start in mid-episode, pass check_resets=False."
            )


def _strange(starts: np.ndarray, resets: np.ndarray, space: Any) -> np.ndarray:
    """Which entries of ``starts`` (n, d) are evidence that it was not drawn like ``resets`` (m, d)."""
    ordered = np.sort(resets, axis=0)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        outside = ~(starts[:, None] == resets).any(axis=1)
        held_out = (resets[:, None] == resets).sum(axis=1) == 1
    else:
        tolerance = PIXEL_NOISE if _is_image(space) else ROUNDING
        low, next_low, next_high, high = ordered[[0, 1, -2, -1]].astype(float)
        outside = _beyond(starts, low, high, tolerance)
        others_low = low + (resets == low) * (next_low - low)
        others_high = high + (resets == high) * (next_high - high)
        held_out = _beyond(resets, others_low, others_high, tolerance)
    # Contact forces, one-hot codes and pixels rest at one value and leave it rarely. How many of those a real
    # reset has out of the range of the other resets shows how many to forgive.
    resting = (resets == ordered[len(resets) // 2]).mean(axis=0) > 0.5
    for group in resting, ~resting:
        forgiven = 2 * held_out[:, group].sum(axis=1).max() + _is_image(space) * NOISY_PIXEL_SHARE * group.size
        outside[:, group] &= outside[:, group].sum(axis=1, keepdims=True) > forgiven
    return outside


def _beyond(values: np.ndarray, low: np.ndarray, high: np.ndarray, tolerance: float) -> np.ndarray:
    """Outside a sample's range by more than its width: about seven deviations, for 64 Gaussian draws."""
    margin = high - low + tolerance
    return (values < low - margin) | (values > high + margin)

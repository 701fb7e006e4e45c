"""Cutting, joining and validating episodes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from sb3_fail.experience.batches import Episode, count_rows, layout, parts, take

# Training holds the observations in memory, and converts them at least once.
MAX_BYTES = 8 * 2**30
# Each episode is a Python object that is checked by itself; a million take several seconds.
MAX_EPISODES = 1_000_000
MISSING_VALUE = (
    "Fill it in, or end the episode before it. Short runs of NaN are bridged in a recording whose rate is known, "
    "from fps= or time_unit=."
)


class Contents(NamedTuple):
    """What a reader found: the arguments of ``Demonstrations``, not yet validated."""

    episodes: Sequence[Episode]
    terminated: Any = None
    metadata: dict[str, Any] | None = None
    times: Sequence[Any] | None = None
    coordinates: Any = None
    clips: bool = False
    video: bool = False

    @classmethod
    def of(cls, demos: Any) -> Contents:
        """From ``Demonstrations``, or anything else with ``episodes`` and some of its other attributes."""
        return cls(**{name: getattr(demos, name) for name in cls._fields if hasattr(demos, name)})


def unstack(stacked: Episode) -> list[Episode]:
    check_count(count_rows(stacked))
    return [take(stacked, number) for number in range(count_rows(stacked))]


def split(observations: Episode, starts: Any) -> list[Episode]:
    """Cut rows into episodes (views, not copies), where ``starts`` are the first rows of all but the first."""
    check_count(len(starts) + 1)
    edges = [0, *np.asarray(starts, dtype=int).tolist(), None]
    return [take(observations, slice(start, stop)) for start, stop in pairwise(edges)]


def side_by_side(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays with equally many rows as one of (rows, d)."""
    return np.concatenate([array.reshape(len(array), -1).T for array in arrays]).T


def count_bytes(observations: Episode) -> int:
    """An hdf5 dataset knows this before it is read."""
    return sum(getattr(array, "nbytes", 0) for array in parts(observations).values())


def locate(episode: int, key: str | None = None, index: Sequence[int] = ()) -> str:
    """Words for a place in the data, such as "episode 2, key 'goal', row 7, column 1"."""
    words = [f"episode {episode}"] + ([] if key is None else [f"key {key!r}"])
    if len(index):
        words.append(f"row {index[0]}")
    if len(index) > 1:
        words.append(f"column {index[1]}" if len(index) == 2 else f"entry {tuple(map(int, index[1:]))}")
    return ", ".join(words)


def first_true(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"The demonstrations take at least {n_bytes / 2**30:.1f} GiB, and the limit is {MAX_BYTES / 2**30:g} GiB. "
            "Keep fewer episodes: tens are usually enough."
        )


def check_count(n_episodes: int) -> None:
    if n_episodes > MAX_EPISODES:
        raise ValueError(
            f"There are {n_episodes:,} episodes, and the limit is {MAX_EPISODES:,}. "
            "Keep fewer: tens are usually enough."
        )


def validate(episodes: Sequence[Episode], allow_nan: bool = False) -> list[Episode]:
    """The episodes as arrays of finite numbers with one layout, or a ValueError that says where they are not."""
    if isinstance(episodes, (str, Mapping)):
        raise TypeError("Demonstrations() takes a list of episodes. Use Demonstrations.load() for a path or a dict.")
    if len(episodes) == 0:
        raise ValueError("There are no episodes. Pass at least one, as an array with one row per observation.")
    check_count(len(episodes))
    converted = [_as_episode(episode, number) for number, episode in enumerate(episodes)]
    check_size(sum(map(count_bytes, converted)))
    expected = layout(converted[0])
    for number, episode in enumerate(converted):
        if layout(episode) != expected:
            raise ValueError(
                f"Observations have shape {layout(episode)} in episode {number} but {expected} in episode 0. "
                "Record every episode from the same environment."
            )
        _check_rows(episode, number, allow_nan)
    return converted


def _as_episode(episode: Any, number: int) -> Episode:
    if isinstance(episode, (list, tuple)) and episode and isinstance(episode[0], Mapping):
        episode = _gather_keys(episode, number)
    if not isinstance(episode, Mapping):
        return _as_array(episode, number, None)
    if not episode or not all(isinstance(key, str) for key in episode):
        raise ValueError(f"Episode {number} has the keys {list(episode)}. Use those of the observation space.")
    return {key: _as_array(values, number, key) for key, values in episode.items()}


def _gather_keys(rows: Sequence[Any], number: int) -> dict[str, list[Any]]:
    for row, observation in enumerate(rows):
        if parts(observation).keys() != rows[0].keys():
            raise ValueError(f"The keys change at {locate(number, None, [row])}. Give every row {list(rows[0])}.")
    return {key: [observation[key] for observation in rows] for key in rows[0]}


def _as_array(values: Any, number: int, key: str | None) -> np.ndarray:
    try:
        array = np.asarray(values.tolist() if getattr(values, "dtype", None) == np.dtype(object) else values)
    except ValueError as error:
        shapes = [getattr(value, "shape", None) or (length_hint(value),) for value in values]
        row = next((row for row, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(
            f"The shape changes at {locate(number, key, [row])}. Give every observation the same shape; "
            "note that env.reset() returns (observation, info)."
        ) from error
    if array.dtype.kind not in "biuf" or array.ndim == 0 or 0 in array.shape[1:]:
        raise ValueError(
            f"Expected numbers with one row per observation in {locate(number, key)}, but found {array.dtype} "
            f"of shape {array.shape}. Pass a list of (T+1, ...) arrays, or of flat dicts of them."
        )
    return array


def _check_rows(episode: Episode, number: int, allow_nan: bool) -> None:
    n_rows = count_rows(episode)
    if n_rows < 2:
        raise ValueError(
            f"Episode {number} has {n_rows} observation(s), and one step takes two. "
            "Remove it, or check how the rows were split into episodes."
        )
    for key, array in parts(episode).items():
        if len(array) != n_rows:
            raise ValueError(
                f"There are {len(array)} rows in {locate(number, key)} but {n_rows} under its first key. "
                "Give every key one row per observation."
            )
        if array.dtype.kind == "f" and (wrong := np.isinf(array) if allow_nan else ~np.isfinite(array)).any():
            index = first_true(wrong)
            raise ValueError(f"Found {array[index]} at {locate(number, key, index)}. {MISSING_VALUE}")

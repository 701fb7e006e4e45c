"""Observations as named columns, for people to look at."""

from typing import Any

import numpy as np

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.experience.batches import Episode, parts


def coordinates(episode: Episode) -> np.ndarray:
    """(T + 1, d), with one column for the mean of each image."""
    return np.hstack([_columns(array) for _, array in _sorted_parts(episode)])


def coordinate_names(demos: Demonstrations) -> list[str]:
    """A table's own column names, if the demonstrations came from one."""
    names = [
        f"{key or 'obs'}{' (mean)' if array.ndim == 4 else f'[{index}]'}"
        for key, array in _sorted_parts(demos.episodes[0])
        for index in range(_columns(array[:1]).shape[1])
    ]
    given = demos.metadata.get("columns", [])
    return list(map(str, given)) if len(given) == len(names) and None in parts(demos.episodes[0]) else names


def _sorted_parts(episode: Episode) -> list[tuple[Any, np.ndarray]]:
    return [(key, parts(episode)[key]) for key in sorted(parts(episode))]


def _columns(array: np.ndarray) -> np.ndarray:
    rows = array.reshape(len(array), -1)
    return rows.mean(1, keepdims=True) if array.ndim == 4 else rows

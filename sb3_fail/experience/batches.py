"""The operations that treat an array of observations and a dict of such arrays alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Episode = Any
"""T+1 observations: a (T+1, ...) array, or a dict of them."""


def parts(observations: Episode) -> Mapping[Any, Any]:
    """The arrays by key; a lone array has the key None."""
    return observations if isinstance(observations, Mapping) else {None: observations}


def map_parts(function: Callable[..., Any], first: Episode, *others: Episode) -> Episode:
    """Apply ``function`` to the arrays, key by key if they come in dicts."""
    if isinstance(first, Mapping):
        return {key: map_parts(function, first[key], *(other[key] for other in others)) for key in first}
    return function(first, *others)


def take(observations: Episode, rows: Any) -> Episode:
    return map_parts(lambda array: array[rows], observations)


def stack(observations: Sequence[Episode]) -> Episode:
    return map_parts(lambda *arrays: np.stack(arrays), *observations)


def concatenate(episodes: Sequence[Episode]) -> Episode:
    return map_parts(lambda *arrays: np.concatenate(arrays), *episodes)


def count_rows(observations: Episode) -> int:
    return len(np.atleast_1d(next(iter(parts(observations).values()))))


def layout(episode: Episode) -> Any:
    """The shape of one observation, or a dict of shapes."""
    return map_parts(lambda array: array.shape[1:], episode)

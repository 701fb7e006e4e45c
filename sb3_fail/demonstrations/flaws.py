"""Episodes that a person would want to look at before training: motionless, outlying and paused ones.

Every coordinate is measured in its own deviation over all the demonstrations, and a distance is the root mean square
over coordinates, so nothing here depends on units.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.experience.batches import parts

# An episode is motionless if it spreads less than this share of what a typical one does. Sensor noise gives 0.05.
MOTIONLESS = 0.15
# A window of rows is still below the first spread, once noise is taken off, and in full motion above the second.
STILL, MOVING = 0.03, 0.35
# Jitter from row to row is taken for a sensor's noise up to this size.
NOISE = 0.1
# A coordinate shows no motion if this share of its variance is such jitter.
ALL_NOISE = 0.8
# Fewer rows than this cannot tell stillness from noise.
SHORTEST_WINDOW = 8
# Noise can make one or two slow windows look still.
STILL_WINDOWS = 3
# An outlier is this far from the typical episode, and this many times as far as episodes usually are.
FAR, TIMES_AS_FAR = 0.75, 6
# A motionless episode is at a goal unless it is this many times as far from others' resting places as those are apart.
GOAL_MARGIN = 3
# Arrays wider than the first, such as pictures, are projected at random onto the second number of directions.
WIDEST, DIRECTIONS = 512, 64
# So many of them are turned into floats at a time. A whole video would take four times its memory, and longer.
ROWS_AT_ONCE = 64
# Enough episodes to choose a window by, and enough resting places to compare with.
SAMPLE = 200


@dataclass(frozen=True)
class Flaw:
    """``str`` gives a sentence for people."""

    episode: int
    kind: Literal["motionless", "outlying", "paused"]
    rows: range | None = None
    """The rows of the episode's longest pause."""

    def __str__(self) -> str:
        if self.rows is not None:
            return f"Episode {self.episode} is paused from row {self.rows[0]} to row {self.rows[-1]}, and then goes on."
        if self.kind == "motionless":
            return f"Episode {self.episode} is motionless, and not where the others come to rest."
        return f"Episode {self.episode} is outlying: it goes elsewhere than the others do, or moves otherwise."


def find_flaws(demos: Demonstrations) -> list[Flaw]:
    """At most one flaw for each episode, in their order. Coming to rest for good, as at a goal, is none."""
    rows, edges = standardised(demos), np.append(0, np.cumsum(demos.lengths + 1))
    if rows.shape[1] == 0:
        return [Flaw(number, "motionless") for number in range(len(demos))]
    if not (shows_motion := _jitter(rows, edges) < ALL_NOISE).any():
        return []
    rows = rows[:, shows_motion]
    sizes = np.diff(edges)[:, None]
    means = np.add.reduceat(rows, edges[:-1]) / sizes
    deviations = np.sqrt(np.maximum(np.add.reduceat(rows**2, edges[:-1]) / sizes - means**2, 0))
    window = _window(rows, edges[: SAMPLE + 1])
    motion = _motion(rows, edges, window)
    flaws = [
        *_pauses(motion, edges, window),
        *(Flaw(number, "outlying") for number in _outlying(means, deviations)),
        *(Flaw(number, "motionless") for number in _motionless(rows, edges, deviations, motion, window)),
    ]
    return sorted({flaw.episode: flaw for flaw in flaws}.values(), key=lambda flaw: flaw.episode)


def standardised(demos: Demonstrations) -> np.ndarray:
    """All the rows as (n, d), without the coordinates that never change."""
    columns = []
    for key, first in parts(demos.episodes[0]).items():
        arrays = [parts(episode)[key].reshape(-1, first[0].size) for episode in demos.episodes]
        if first[0].size > WIDEST:
            directions = np.random.default_rng(0).standard_normal((first[0].size, DIRECTIONS), np.float32)
            arrays = [
                np.subtract(array[row : row + ROWS_AT_ONCE], first[0].ravel(), dtype=np.float32) @ directions
                for array in arrays
                for row in range(0, len(array), ROWS_AT_ONCE)
            ]
        columns.append(np.concatenate(arrays, dtype=float))
    rows = np.hstack(columns)
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def _jitter(rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each coordinate, the variance that independent noise would need to change it as much from row to row."""
    return np.delete(np.diff(rows, axis=0) ** 2, edges[1:-1] - 1, axis=0).mean(axis=0) / 2


def _size(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt((vectors**2).mean(axis=-1))


def _moving_mean(values: np.ndarray, window: int) -> np.ndarray:
    sums = np.cumsum(np.concatenate([np.zeros_like(values[:1]), values]), axis=0)
    return (sums[window:] - sums[:-window]) / window


def _motion(rows: np.ndarray, edges: np.ndarray, window: int) -> np.ndarray:
    """The spread, less noise, of the window that begins at each row; NaN where it would leave the episode."""
    motion = np.full(len(rows), np.nan)
    if len(rows) >= window:
        variance = _moving_mean(_size(rows) ** 2, window) - _size(_moving_mean(rows, window)) ** 2
        jitter = _moving_mean(_size(np.diff(rows, axis=0)) ** 2, window - 1) / 2
        signal = variance * window / (window - 1) - np.minimum(jitter, NOISE**2)
        motion[: len(signal)] = np.sqrt(np.maximum(signal, 0))
    motion[np.arange(len(rows)) + window > np.repeat(edges[1:], np.diff(edges))] = np.nan
    return motion


def _window(rows: np.ndarray, edges: np.ndarray) -> int:
    """A number of rows in which real motion is plain, whatever the rate of the recording."""
    window = SHORTEST_WINDOW
    while 8 * window <= np.median(np.diff(edges)):
        if np.nanquantile(_motion(rows[: edges[-1]], edges, window), 0.75) >= MOVING:
            break
        window *= 2
    return window


def _pauses(motion: np.ndarray, edges: np.ndarray, window: int) -> Iterator[Flaw]:
    # In a slow task, even the brisk windows may fall short of full motion.
    moving = np.clip(np.quantile(np.nan_to_num(motion), 0.9), MOVING / 2, MOVING)
    for number in np.flatnonzero(np.logical_or.reduceat(motion < STILL, edges[:-1])):
        own = motion[edges[number] : edges[number + 1]]
        last_moving = np.flatnonzero(own >= moving).max(initial=0)
        if len(still := np.flatnonzero(own[:last_moving] < STILL)):
            longest = max(np.split(still, np.flatnonzero(np.diff(still) > window) + 1), key=np.ptp)
            if len(longest) >= STILL_WINDOWS:
                yield Flaw(int(number), "paused", range(longest[0], longest[-1] + window))


def _outlying(means: np.ndarray, deviations: np.ndarray) -> list[int]:
    distances = np.hypot(*(_size(summary - np.median(summary, axis=0)) for summary in (means, deviations)))
    return np.flatnonzero(distances > max(FAR, TIMES_AS_FAR * np.median(distances))).tolist()


def _motionless(
    rows: np.ndarray, edges: np.ndarray, deviations: np.ndarray, motion: np.ndarray, window: int
) -> list[int]:
    """An episode that begins at the goal has no reason to move."""
    spreads, ends = _size(deviations), rows[edges[1:] - 1]
    is_idle = (spreads < MOTIONLESS * np.quantile(spreads, 0.75)) & (np.diff(edges) >= window)
    comes_to_rest = ~is_idle & (motion[np.maximum(edges[1:] - window, edges[:-1])] < NOISE)
    goals, idle = ends[comes_to_rest][:SAMPLE], np.flatnonzero(is_idle).tolist()
    if len(goals) < 2:
        return idle
    apart = np.median(np.sort(_size(goals[:, None] - goals), axis=1)[:, 1])
    return [number for number in idle if _size(goals - ends[number]).min() > max(GOAL_MARGIN * apart, MOTIONLESS)]

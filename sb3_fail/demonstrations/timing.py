"""The times of a recording's rows, and the dropouts between them."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, first_true, locate
from sb3_fail.experience.batches import Episode, count_rows, parts, take

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# A dropout is bridged if it is within either limit: a quarter of a stride, or a few rows of a slow recording.
DROPOUT_SECONDS, DROPOUT_INTERVALS = 0.25, 5
# Rates closer than this agree: time stamps are rounded, and 29.97 frames a second are called 30.
RATE_TOLERANCE = 0.05
# The metadata's entry for a clock of unknown unit: {"column": its name, "intervals": [the shortest, the longest]},
# where an interval is one file's mean time from row to row.
CLOCK = "clock"


def check_positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def agreeing_unit(interval: float, seconds: float) -> float | None:
    """The unit, in seconds, in which an interval of a clock is this many seconds; None if there is none."""
    return next((unit for unit in SECONDS.values() if abs(interval * unit / seconds - 1) <= RATE_TOLERANCE), None)


def as_times(episodes: Sequence[Episode], times: Sequence[Any] | None, fps: float | None) -> list[np.ndarray] | None:
    """Increasing seconds from 0 for each episode, from either argument."""
    if fps is not None:
        if times is not None:
            raise ValueError("These demonstrations have their own times, so fps= does not apply. Leave it out.")
        return [np.arange(count_rows(episode)) / check_positive("fps", fps) for episode in episodes]
    if times is None:
        return None
    converted = [np.asarray(seconds, dtype=np.float64) for seconds in times]
    if [seconds.shape for seconds in converted] != [(count_rows(episode),) for episode in episodes]:
        raise ValueError("times must hold one array for each episode, with one time in seconds for each row.")
    for number, seconds in enumerate(converted):
        if not (rises := (np.diff(seconds) > 0) & np.isfinite(np.diff(seconds))).all():
            raise ValueError(
                f"Time does not advance at {locate(number, None, [int(rises.argmin()) + 1])}. "
                "Give each row its own time, or give the rate with fps=."
            )
    return [seconds - seconds[0] for seconds in converted]


def without_dropouts(found: Contents) -> Contents:
    """Leave out the rows that hold NaN. At a long dropout, cut a clip in two, and refuse a whole episode."""
    assert found.times is not None
    episodes, times, terminated = [], [], []
    for number, (episode, seconds) in enumerate(zip(found.episodes, found.times, strict=True)):
        for rows in _stretches(episode, seconds, number, found.clips):
            episodes.append(episode if len(rows) == len(seconds) else take(episode, rows))
            times.append(seconds[rows] - seconds[rows[0]])
            terminated.append(found.terminated is not None and found.terminated[number])
            # The task did not end a clip that a dropout did.
            terminated[-1] &= not found.clips or rows[-1] == len(seconds) - 1
    flags = None if found.terminated is None else np.array(terminated, dtype=bool)
    return found._replace(episodes=episodes, times=times, terminated=flags)


def _stretches(episode: Episode, seconds: np.ndarray, number: int, clips: bool) -> list[np.ndarray]:
    """The numbers of the complete rows, in runs of two or more that have no long dropout."""
    lost = np.zeros(len(seconds), dtype=bool)
    for array in parts(episode).values():
        if array.dtype.kind == "f":
            lost |= np.isnan(array).reshape(len(array), -1).any(axis=1)
    rows = np.flatnonzero(~lost)
    usual = np.quantile(np.diff(seconds), 0.5, method="lower")
    limit = max(DROPOUT_SECONDS, DROPOUT_INTERVALS * usual) * (1 + RATE_TOLERANCE)
    edges = np.concatenate([[0], rows, [len(seconds) - 1]])
    is_long = np.diff(seconds[edges]) > limit
    stretches = [run for run in np.split(rows, np.flatnonzero(is_long)) if len(run) > 1]
    if not stretches and lost.any():
        raise ValueError(
            f"Episode {number} has no two complete rows near each other: there is NaN at "
            f"{_first_nan(episode, number)}, and in {lost.sum()} rows in all. Remove the episode, or that column."
        )
    if is_long.any() and not (clips and stretches):
        before, after = edges[is_long.argmax() :][:2]
        raise ValueError(
            f"Nothing complete was recorded between {locate(number, None, [before])} ({seconds[before]:g} s) and row "
            f"{after} ({seconds[after]:g} s). Dropouts are bridged up to {DROPOUT_SECONDS} s or {DROPOUT_INTERVALS} "
            "of the usual intervals. Check the unit of time, or pass clips=True to cut the recording there."
        )
    return stretches


def _first_nan(episode: Episode, number: int) -> str:
    key, array = next((key, array) for key, array in parts(episode).items() if np.isnan(array).any())
    return locate(number, key, first_true(np.isnan(array)))

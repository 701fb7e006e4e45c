"""Whether demonstrations fit an environment: its bounds, its rate, its horizon and its resets."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_fail.demonstrations import timing
from sb3_fail.demonstrations.alignment import STEPS_PER_ROW
from sb3_fail.demonstrations.conforming import RAW_DATA, conform, is_image, recorded_spaces
from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.demonstrations.episodes import first_true, locate
from sb3_fail.experience.batches import Episode, parts

__all__ = ["check_bounds", "check_horizon", "check_rate", "check_resets", "conform", "presumed_terminated"]

# Environments overshoot their own Box a little, so refuse only what is out by this share of its width.
BOUNDS_SLACK = 0.25
# Twice the error of a table that was saved with two decimals.
ROUNDING = 0.01
# Five deviations of a sensor's noise that is 5% of a coordinate's deviation over the demonstrations.
NOISE = 0.25
# JPEG, which Minari uses, moves most pixels by less than this many grey levels, and few pixels by more.
PIXEL_NOISE, NOISY_PIXEL_SHARE = 32, 0.02
# Starts too rare to show in 64 resets all but never make up a quarter of the episodes, and three or more of them.
STRANGE_SHARE, MIN_STRANGE = 0.25, 3
# Data this many times longer or shorter than the horizon is unlikely to be whole episodes at the environment's rate.
FAR_LONGER, FAR_SHORTER = 1.5, 4


def check_bounds(demos: Demonstrations, observation_space: spaces.Space, reset: Callable[[], Episode]) -> None:
    """Refuse conformed demonstrations far outside a Box, unless the environment's own resets lie outside it too.

    :param reset: returns a few dozen real first observations. It is called only if it is needed.
    """
    for key, space, arrays in _recorded_parts(demos, observation_space):
        if not isinstance(space, spaces.Box) or (place := _first_outside(arrays, space)) is None:
            continue
        resets = _recorded_resets(reset(), key, demos)
        if ((resets >= space.low) & (resets <= space.high)).all():
            number, index = place
            raise ValueError(
                f"Found {arrays[number][index]:g} at {locate(number, key, index)}, where the observation space runs "
                f"from {space.low[index[1:]]:g} to {space.high[index[1:]]:g}. {RAW_DATA} "
                "If the environment's own observations go that far, widen its observation_space."
            )


def _recorded_parts(demos: Demonstrations, space: spaces.Space) -> Iterator[tuple[Any, Any, list[np.ndarray]]]:
    """The key, the space and each episode's array, for every part of the observation that was recorded."""
    if not demos.video:
        for key, subspace in recorded_spaces(space, demos.coordinates).items():
            yield key, subspace, [parts(episode)[key] for episode in demos.episodes]


def _recorded_resets(first_observations: Episode, key: str | None, demos: Demonstrations) -> np.ndarray:
    resets = np.asarray(parts(first_observations)[key])
    is_partial = key is None and demos.coordinates is not None
    return resets.reshape(len(resets), -1)[:, list(demos.coordinates or ())] if is_partial else resets


def _noise(arrays: list[np.ndarray]) -> Any:
    """How far a sensor's noise may move each coordinate."""
    return NOISE * np.concatenate(arrays).std(axis=0, dtype=float) if arrays[0].dtype.kind == "f" else 0.0


def _first_outside(arrays: list[np.ndarray], space: spaces.Box) -> tuple[int, tuple[int, ...]] | None:
    """The episode and the index of the first value that neither overshoot nor noise explains."""
    low, high = space.low, space.high
    if low.dtype.kind == "f":
        low, high = low.astype(float), high.astype(float)
        with np.errstate(over="ignore"):
            # A range with one end has no width, so the size of that end stands in for it.
            width = np.where(np.isfinite(high - low), high - low, 1 + np.minimum(abs(low), abs(high)))
            slack = np.maximum(BOUNDS_SLACK * width, _noise(arrays)) + ROUNDING
            low, high = low - slack, high + slack
    for number, array in enumerate(arrays):
        if (outside := (array < low) | (array > high)).any():
            return number, first_true(outside)
    return None


def check_rate(demos: Demonstrations, dt: float | None, horizon: int | None = None) -> None:
    """Refuse to take a row for a step of ``dt`` seconds (None if unknown) where a clock says otherwise."""
    as_they_come = "If each row is one step after all, pass time_column=False."
    if demos.times is not None and dt is None:
        raise ValueError(
            "The recording has times, but the environment does not say how long its steps last. "
            f"Pass dt=, in seconds. {as_they_come}"
        )
    if (clock := demos.metadata.get(timing.CLOCK)) is None:
        return
    for interval in clock["intervals"]:
        said = f"By {clock['column']!r}, the recording's rows are {interval:.4g} apart"
        if dt is not None and timing.agreeing_unit(interval, dt) is None:
            raise ValueError(
                f"{said}, but a step of the environment lasts {dt:.4g} s. Pass time_unit= ('s', 'ms', 'us' or 'ns') "
                f"or fps= to have it resampled, and dt= if a step lasts another time. {as_they_come}"
            )
        if dt is None and horizon is not None and demos.lengths.max() > FAR_LONGER * horizon:
            raise ValueError(
                f"{said}, and it has up to {demos.lengths.max()} steps for a horizon of {horizon}, so its rate may not "
                f"be the environment's. Pass dt=, the seconds that a step lasts, with time_unit=. {as_they_come}"
            )


def check_horizon(demos: Demonstrations, horizon: int) -> None:
    """Refuse a horizon that the data does not reach, unless the task may have ended the longest episode.

    One step short is accepted: many recorders drop the last observation, and that step is then missing data.
    """
    if demos.clips:
        return
    lengths = demos.lengths
    longest = lengths == lengths.max()
    if demos.terminated is None:
        # Several episodes of one length are the mark of a time limit.
        may_have_terminated = len(demos) == 1 or not longest.all()
    else:
        may_have_terminated = bool(demos.terminated[longest].any())
    problem = (
        f"The horizon is {horizon} steps, but the longest demonstration (episode {lengths.argmax()}) stops at row "
        f"{lengths.max()}. If these are pieces of longer episodes, pass clips=True to Demonstrations.load. "
        "If the task itself ended them, pass terminated=True."
    )
    if lengths.max() < horizon - _forgiven(demos) and not may_have_terminated:
        raise ValueError(f"{problem} If the task is meant to last no longer, give the model horizon={lengths.max()}.")
    if demos.terminated is None and FAR_SHORTER * lengths.max() < horizon:
        # A task with a near goal has such episodes too, and only playing it well would tell the two apart.
        warnings.warn(problem, stacklevel=2)


def presumed_terminated(demos: Demonstrations, horizon: int, can_terminate: bool) -> np.ndarray:
    """Where the source does not say how an episode ended, a short one has terminated if the environment can.

    A clip has not, and nor has an episode that has only lost its last observation.
    """
    return (can_terminate and not demos.clips) & (demos.lengths < horizon - _forgiven(demos))


def _forgiven(demos: Demonstrations) -> float:
    """The steps that may be missing at the end. A resampled recording's last rows each stood for several."""
    return max(1, timing.DROPOUT_INTERVALS * demos.metadata.get(STEPS_PER_ROW, 0))


def check_resets(demos: Demonstrations, first_observations: Episode, observation_space: spaces.Space) -> None:
    """Refuse conformed demonstrations if many begin where none of a few dozen real resets comes near.

    A few among many are let through, because an environment may have rare starts that the sample missed.
    """
    if demos.clips:
        return
    for key, space, arrays in _recorded_parts(demos, observation_space):
        ours, resets = np.stack([array[0] for array in arrays]), _recorded_resets(first_observations, key, demos)
        flat = ours.reshape(len(ours), -1), resets.reshape(len(resets), -1)
        strange = _strange(*flat, np.ravel(_noise(arrays)), space).reshape(ours.shape)
        n_strange = strange.reshape(len(ours), -1).any(axis=1).sum()
        if n_strange > len(demos) / 2 or n_strange >= max(MIN_STRANGE, STRANGE_SHARE * len(demos)):
            number, *entry = first_true(strange)
            seen = np.moveaxis(resets, 0, -1)[tuple(entry)]
            raise ValueError(
                f"{n_strange} of {len(demos)} episodes begin where this environment does not: found "
                f"{ours[(number, *entry)]:g} at {locate(number, key, [0, *entry])}, where {len(resets)} resets gave "
                f"{seen.min():g} to {seen.max():g}. {RAW_DATA} Check the version of the task too. "
                "If the recordings start in mid-episode, pass clips=True; check_resets=False skips this check."
            )


def _strange(starts: np.ndarray, resets: np.ndarray, noise: np.ndarray, space: Any) -> np.ndarray:
    """Which entries of ``starts`` (n, d) are evidence that it was not drawn like ``resets`` (m, d)."""
    ordered = np.sort(resets, axis=0)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        outside = ~(starts[:, None] == resets).any(axis=1)
        held_out = (resets[:, None] == resets).sum(axis=1) == 1
    else:
        tolerance = PIXEL_NOISE if is_image(space) else ROUNDING
        low, next_low, next_high, high = ordered[[0, 1, -2, -1]].astype(float)
        outside = _beyond(starts, low, high, noise, tolerance)
        others_low = low + (resets == low) * (next_low - low)
        others_high = high + (resets == high) * (next_high - high)
        held_out = _beyond(resets, others_low, others_high, noise, tolerance)
    # Contact forces, one-hot codes and pixels rest at one value and leave it rarely. How many of those a real
    # reset has out of the range of the other resets shows how many to forgive.
    resting = (resets == ordered[len(resets) // 2]).mean(axis=0) > 0.5
    for group in resting, ~resting:
        forgiven = 2 * held_out[:, group].sum(axis=1).max() + is_image(space) * NOISY_PIXEL_SHARE * group.size
        outside[:, group] &= outside[:, group].sum(axis=1, keepdims=True) > forgiven
    return outside


def _beyond(values: np.ndarray, low: np.ndarray, high: np.ndarray, noise: np.ndarray, tolerance: float) -> np.ndarray:
    """Outside a sample's range by more than its width: about seven deviations, for 64 Gaussian draws."""
    margin = np.hypot(high - low, noise) + tolerance
    return (values < low - margin) | (values > high + margin)

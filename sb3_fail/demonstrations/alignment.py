"""From a recording's own times to one row for each of the environment's steps."""

from functools import partial

import numpy as np

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.demonstrations.episodes import check_size, count_bytes
from sb3_fail.demonstrations.timing import check_positive
from sb3_fail.experience.batches import count_rows, map_parts

# A row within this share of a step from the step's time is that step's row: time stamps are rounded.
SAME_TIME = 1e-3
# Sparser rows show nothing of the motion between them, and are the mark of milliseconds taken for seconds.
MAX_STEPS_PER_ROW = 200
# The metadata's entry for how many steps lay between the rows that were really recorded.
STEPS_PER_ROW = "steps_per_recorded_row"


def steps_per_row(demos: Demonstrations, dt: float | None) -> float:
    """The mean number of the environment's steps from one recorded row to the next."""
    if demos.times is None or dt is None:
        return 1.0
    return float(sum(times[-1] for times in demos.times) / demos.lengths.sum() / dt)


def resample(demos: Demonstrations, dt: float) -> Demonstrations:
    """The demonstrations with a row every ``dt`` seconds and no ``times``. Those that have none stay as they are.

    Floats follow a cubic spline through the recorded rows. Integers and frames take the nearest row.
    """
    if demos.times is None:
        return demos
    dt = check_positive("dt", dt)
    spacing = steps_per_row(demos, dt)
    if spacing > MAX_STEPS_PER_ROW:
        raise ValueError(
            f"The rows are {spacing * dt:g} s apart, which is {spacing:.0f} steps of {dt:g} s, and the limit is "
            f"{MAX_STEPS_PER_ROW}. Check time_unit=, fps= and dt=."
        )
    n_steps = [int(times[-1] / dt + SAME_TIME) for times in demos.times]
    # A clip may be what was left between two dropouts, and one that is shorter than a step shows nothing.
    if not (any(n_steps) if demos.clips else all(n_steps)):
        number = n_steps.index(0)
        raise ValueError(
            f"Episode {number} lasts {demos.times[number][-1]:g} s, which is less than one step of {dt:g} s. "
            "Check time_unit=, fps= and dt=."
        )
    check_size(sum(n_steps) * count_bytes(demos.episodes[0]) // count_rows(demos.episodes[0]))
    kept = np.flatnonzero(n_steps)
    episodes = [
        map_parts(partial(at_steps, demos.times[number] / dt, n_steps[number]), demos.episodes[number])
        for number in kept
    ]
    return demos[kept].replace(episodes=episodes, times=None, metadata=demos.metadata | {STEPS_PER_ROW: spacing})


def at_steps(recorded: np.ndarray, n_steps: int, rows: np.ndarray) -> np.ndarray:
    """``rows`` at the steps 0 to ``n_steps``, given the times at which they were ``recorded``, in steps."""
    from scipy.interpolate import CubicSpline

    steps = np.arange(n_steps + 1)
    nearest = np.searchsorted((recorded[:-1] + recorded[1:]) / 2, steps)
    resampled = rows[nearest]
    between = abs(recorded[nearest] - steps) > SAME_TIME
    if rows.dtype.kind == "f" and between.any():
        resampled[between] = CubicSpline(recorded, rows)(steps[between])
    return resampled

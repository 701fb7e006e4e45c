"""What a source's step counter and time stamps say: whether rows were lost, and when each was recorded."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sb3_fail.demonstrations import timing
from sb3_fail.demonstrations.episodes import Contents, split
from sb3_fail.demonstrations.readers import names
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.experience.batches import count_rows

# An interval this many times the usual one is nearer to two rows than to one, so a row was lost.
UNEVEN = 1.5
AS_THEY_COME = "time_column=False to take the rows as they come"


@dataclass
class Stamps:
    """A number for each row, with the rows of one episode after those of another."""

    name: str
    values: np.ndarray
    starts: np.ndarray
    """The first rows of all episodes but the first."""
    locate: Callable[[int], str]
    dated: bool = False
    """Whether the values are dates or durations, in nanoseconds."""

    def __post_init__(self) -> None:
        self.rows = np.delete(np.arange(1, len(self.values)), self.starts - 1)
        # Subtract first: floats cannot hold nanoseconds since 1970. Unsigned numbers would wrap around.
        values = self.values.astype(float if self.values.dtype.kind == "f" else np.int64)
        self.elapsed = (values - values[0]) * (timing.SECONDS["ns"] if self.dated else 1.0)
        self.gaps = self.elapsed[self.rows] - self.elapsed[self.rows - 1]
        self.usual = float(np.quantile(self.gaps, 0.5, method="lower")) if len(self.gaps) else 1.0

    @property
    def counts_rows(self) -> bool:
        return not self.dated and self.usual == 1 and bool((self.values % 1 == 0).all())

    def refuse(self, wrong: np.ndarray, remedy: str) -> None:
        """Raise at the first of the gaps that is wrong."""
        if wrong.any():
            row, values = int(self.rows[wrong.argmax()]), self.elapsed if self.dated else self.values
            raise ValueError(
                f"The column {self.name!r} goes from {values[row - 1]:.15g} at {self.locate(row - 1)} to "
                f"{values[row]:.15g} at {self.locate(row)}. {remedy}"
            )

    def check_advances(self) -> None:
        remedy = f"Give each episode its own number and its rows in order, each once, or pass {AS_THEY_COME}."
        self.refuse(~(self.gaps > 0), remedy)

    def check_even(self, remedy: str) -> None:
        self.check_advances()
        uneven = (self.gaps >= UNEVEN * self.usual) | (UNEVEN * self.gaps <= self.usual)
        self.refuse(uneven, f"Its usual interval is {self.usual:g}, so rows were lost or are mixed up. {remedy}")


def timed(found: Contents, counter: Stamps | None, clock: Stamps | None, options: Options) -> Contents:
    """The episodes with their times, if the unit is known; otherwise checked for gaps, and with their clock noted."""
    if clock is not None and options.time_unit is None:
        if clock.counts_rows and not re.search(rf"_{names.TIME_UNITS}$", names.plain(clock.name)):
            counter, clock = counter or clock, None
        elif counter is not None and (clock.gaps >= 0).all() and not clock.gaps.all():
            clock = None  # Too coarse to tell rows apart, as the date of the recording is.
    if counter is not None:
        counter.check_advances()
    if clock is None:
        return _by_counter(found, counter, options)
    clock.check_advances()
    if options.time_unit is not None:
        return _with_times(found, clock, 1.0 if clock.dated else timing.SECONDS[options.time_unit])
    if options.fps is not None:
        return _by_rate(found, counter, clock, options.fps)
    # Beside a counter, dates may only say when a simulator's rows were written.
    if clock.dated and counter is None:
        return _with_times(found, clock, 1.0)
    by_steps = f"time_column={counter.name!r} if that counts the environment's steps" if counter else AS_THEY_COME
    clock.check_even(f"Pass time_unit= to resample by time, or {by_steps}.")
    return with_interval(_by_counter(found, counter, options), clock.name, clock.gaps)


def with_interval(found: Contents, name: str, intervals: np.ndarray) -> Contents:
    """Keep what it takes to compare the recording's rate with an environment's."""
    if found.times is not None or not intervals.size:
        return found
    clock = {"column": name, "intervals": [float(intervals.mean())] * 2}
    return found._replace(metadata=(found.metadata or {}) | {timing.CLOCK: clock})


def _by_counter(found: Contents, counter: Stamps | None, options: Options) -> Contents:
    if options.time_unit is not None:
        raise ValueError("time_unit= needs a column of times. Name it with time_column=, or give the rate with fps=.")
    if counter is None:
        return found._replace(times=timing.as_times(found.episodes, None, options.fps))
    if options.fps is not None:
        return _with_times(found, counter, 1 / counter.usual / options.fps)
    counter.check_even(f"Give the rate with fps= to have short gaps bridged, or pass {AS_THEY_COME}.")
    return found if counter.usual == 1 else with_interval(found, counter.name, counter.gaps)


def _by_rate(found: Contents, counter: Stamps | None, clock: Stamps, fps: float) -> Contents:
    """``fps`` tells a clock's unit, if the two agree."""
    interval = clock.gaps[clock.gaps < UNEVEN * clock.usual].mean() if len(clock.gaps) else 1 / fps
    if (unit := timing.agreeing_unit(interval, 1 / fps)) is None:
        other = repr(counter.name) if counter else False
        raise ValueError(
            f"By {clock.name!r} the rows are {interval:.4g} apart, which is not fps={fps:g} in any unit. "
            f"Pass time_unit= to go by that column, or time_column={other} to go by fps=."
        )
    return _with_times(found, clock, unit)


def _with_times(found: Contents, stamps: Stamps, unit: float) -> Contents:
    """An episode's last observation has no stamp of its own if it came from a transition's next observation."""
    times = [
        np.append(elapsed, elapsed[-1] + stamps.usual)[: count_rows(episode)] * unit
        for episode, elapsed in zip(found.episodes, split(stamps.elapsed, stamps.starts), strict=True)
    ]
    return found._replace(times=times)


def find(header: list[str], options: Options) -> tuple[str | None, str | None]:
    """The names of the step counter and of the clock."""
    if options.time_column is not None:
        return None, names.find(options.time_column, header)[0] if options.time_column else None
    counters, clocks = names.with_role(header, "step"), names.with_role(header, "time")
    clocks = [name for name in clocks if names.plain(name) != "t"] or clocks  # It may be a temperature.
    if len(clocks) > 1 and options.time_unit is not None:
        raise ValueError(f"Any of the columns {clocks} may hold the time. Say which with time_column=.")
    return next(iter(counters), None), next(iter(clocks), None)


def with_default_rate(options: Options, fps: float | None) -> Options:
    """The rate that a dataset states, unless the user has said how to treat time."""
    is_settled = options.fps or options.time_unit or options.time_column is False
    return options if is_settled else replace(options, fps=fps)

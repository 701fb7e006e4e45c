"""Arrays with one row per step, one episode after another."""

import warnings
from functools import partial

import numpy as np

from sb3_fail.demonstrations.episodes import Contents
from sb3_fail.demonstrations.readers import clocks, names, transitions
from sb3_fail.demonstrations.readers.named import EDGE_KEYS, LENGTH_KEYS, MASK_KEYS, RATE_KEYS, Steps
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.experience.batches import count_rows

Marks = dict[str, np.ndarray]
"""By the name of the array that says so, which rows are the last of an episode."""
NO_STARTS = np.zeros(0, dtype=int)


def read_whole(steps: Steps, options: Options) -> Contents:
    """Steps that are known to be one episode, so that a flag only says how it ended."""
    flags = {name: flag.reshape(-1)[-1:].astype(bool) for name, flag in flags_of(steps).items() if flag.size}
    is_timed = options.fps or options.time_unit
    if steps.following is not None and not is_timed and (jumps := transitions.jumps(steps.rows, steps.following)).any():
        raise ValueError(
            f"Within one episode, the next observation at row {jumps.argmax()} is not the observation after it. "
            "Rows were lost, shuffled or interleaved: pass each episode's transitions in order."
        )
    episodes = transitions.cut(steps.rows, steps.following, NO_STARTS, np.array([False]))
    return _timed(Contents(episodes, transitions.terminated(flags)), steps, NO_STARTS, options)


def read(steps: Steps, options: Options) -> Contents:
    """Cut wherever a flag, an episode number, a length or a jump in the observations marks an end."""
    n_rows = count_rows(steps.rows)
    jumps = np.zeros(n_rows, dtype=bool)
    if steps.following is not None:
        jumps[:-1] = transitions.jumps(steps.rows, steps.following)
    borders = _borders(steps, options)
    bordered = _any(borders, n_rows)
    flags = {name: _one_per_row(name, _at_ends(flag, bordered), steps) for name, flag in flags_of(steps).items()}
    flags = _without_lasting(flags, bordered | jumps, options)
    marked = _any(flags | borders, n_rows)
    _check_order(steps, jumps, marked)
    starts = np.flatnonzero((marked | jumps)[:-1]) + 1
    last = np.append(starts, n_rows) - 1
    episodes = transitions.cut(steps.rows, steps.following, starts, _any(flags, n_rows)[last])
    terminated = transitions.terminated({name: flag[last] for name, flag in flags.items()})
    has_order = any(clocks.find(list(steps.extras), options))
    if options.needs_boundaries and not (borders or marked.any() or len(starts) or has_order):
        warnings.warn(
            f"Nothing marks where episodes end, so all {n_rows:,} rows are read as one episode. "
            "Pass a list with one item per episode to say otherwise, or to confirm it.",
            stacklevel=2,
        )
    return _timed(Contents(episodes, terminated), steps, starts, options)


def flags_of(steps: Steps) -> Marks:
    return {name: steps.extras[name] for name in names.with_role(steps.extras, *transitions.FLAGS)}


def _any(marks: Marks, n_rows: int) -> np.ndarray:
    return np.any([np.zeros(n_rows, dtype=bool), *marks.values()], axis=0)


def _at_ends(flag: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Move flags that come one to an episode to the episodes' last rows."""
    if flag.size != ends.sum():
        return flag
    spread = np.zeros_like(ends)
    spread[ends] = flag.reshape(-1)
    return spread


def _one_per_row(name: str, flag: np.ndarray, steps: Steps) -> np.ndarray:
    n_rows, values = count_rows(steps.rows), flag.reshape(-1).astype(bool)
    # LocoMuJoCo's has an entry for the last next observation too.
    if len(values) == n_rows or (len(values) == n_rows + 1 and steps.following is not None):
        return values[:n_rows]
    if len(values) in (1, n_rows - 1) and (values[:-1] <= values[1:]).all():
        # A single episode, with one flag for all of it or one for each of its steps.
        return np.append(np.zeros(n_rows - 1, dtype=bool), values[-1])
    raise ValueError(
        f"{name!r} has shape {flag.shape}, but there are {n_rows} rows of observations. "
        "Give it one entry per row, or pass the observations alone, as a list of episodes."
    )


def _without_lasting(flags: Marks, other_ends: np.ndarray, options: Options) -> Marks:
    """A flag that stays true from row to row marks success, as in D4RL's mazes and robomimic, and ends nothing."""
    lasting = [name for name, flag in flags.items() if (flag[:-1] & flag[1:] & ~other_ends[:-1]).any()]
    ending = {name: flag for name, flag in flags.items() if name not in lasting}
    if not lasting or other_ends.any() or _any(ending, len(other_ends)).any():
        return ending
    for name in lasting:
        if not options.one_episode or (flags[name][:-1] > flags[name][1:]).any():
            row = int((flags[name][:-1] & flags[name][1:]).argmax())
            raise ValueError(
                f"{name!r} is true at both rows {row} and {row + 1}, so it does not mark where episodes end, and "
                "nothing else does. Add timeouts or an episode number, or pass a list of episodes."
            )
    return ending | {name: np.arange(len(other_ends)) == len(other_ends) - 1 for name in lasting}


def _borders(steps: Steps, options: Options) -> Marks:
    """The ends that are marked by something other than a flag at the end."""
    n_rows, extras, marks = count_rows(steps.rows), steps.extras, {}
    numbering = names.find(options.episode_column or [], list(extras)) or names.with_role(extras, "episode")
    if numbering and (options.episode_column or any(extras[name].size > 1 for name in numbering)):
        marks[numbering[0]] = _last_of_each_number(numbering, steps)
    for name, values in extras.items():
        if names.role(name) == "start":
            marks[name] = np.roll(_one_per_row(name, values, steps), -1)
        elif (edges := _edges(name, values, n_rows)) is not None:
            marks[name] = np.isin(np.arange(1, n_rows + 1), edges)
        elif name in MASK_KEYS and values.size == n_rows and not values.all():
            raise ValueError(f"{name!r} is false at row {values.argmin()}. Pass a list of episodes without such rows.")
    return marks


def _last_of_each_number(numbering: list[str], steps: Steps) -> np.ndarray:
    n_rows = count_rows(steps.rows)
    if wrong := [name for name in numbering if steps.extras[name].size != n_rows]:
        raise ValueError(f"{wrong[0]!r} must have one episode number for each of the {n_rows} rows.")
    numbers = sum(
        np.unique(steps.extras[name].reshape(-1), return_inverse=True)[1] * n_rows**place
        for place, name in enumerate(numbering)
    )
    if (row := first_resumed(np.asarray(numbers))) is not None:
        raise ValueError(
            f"By {numbering[0]!r}, an episode resumes at row {row} after another. "
            "Put each episode's rows together, or pass the arrays as a data frame with a step column."
        )
    return np.diff(numbers, append=-1) != 0


def first_resumed(numbers: np.ndarray) -> int | None:
    """The first row at which an episode number, from 0, comes back after another."""
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    resumed = np.delete(firsts, np.unique(numbers[firsts], return_index=True)[1])
    return int(resumed[0]) if len(resumed) else None


def _edges(name: str, values: np.ndarray, n_rows: int) -> np.ndarray | None:
    """The row after each episode, if this array says so."""
    if name not in (*LENGTH_KEYS, *EDGE_KEYS, "indices"):
        return None
    edges = np.cumsum(values) if name in LENGTH_KEYS else values.reshape(-1)
    if name == "indices" or (name in LENGTH_KEYS and values.sum() + values.size == n_rows):
        edges = edges + np.arange(1, len(edges) + 1)  # They count steps, and each episode has one more observation.
    if name == "indices":
        edges = np.append(edges, n_rows)
    if edges[-1:].tolist() != [n_rows] or (np.diff(edges) <= 0).any():
        raise ValueError(f"{name!r} does not divide the {n_rows} rows of observations into episodes.")
    return edges


def _check_order(steps: Steps, jumps: np.ndarray, marked: np.ndarray) -> None:
    """imitation marks no end where a trajectory was cut short, so a few jumps are ends. Many are not."""
    if 2 * (jumps & ~marked).sum() > len(marked):
        row = int((jumps & ~marked).argmax())
        raise ValueError(
            f"The next observation at row {row} is not the observation at row {row + 1}, and so for most rows. "
            "The transitions are shuffled or interleaved: pass them in order, one episode after another."
        )
    for name in names.with_role(steps.extras, "stream"):
        values = steps.extras[name].reshape(-1)
        if len(values) == len(marked) and (changes := (values[:-1] != values[1:]) & ~(marked | jumps)[:-1]).any():
            raise ValueError(f"{name!r} changes within an episode, at row {changes.argmax() + 1}. Keep them apart.")


def _timed(found: Contents, steps: Steps, starts: np.ndarray, options: Options) -> Contents:
    stamps = partial(_stamps, steps, starts, options)
    counter, clock = clocks.find(list(steps.extras), options)
    found = clocks.timed(found, stamps(counter), stamps(clock), options)
    for name in RATE_KEYS:
        if name in steps.extras and steps.extras[name].size == 1 and options.time_column is not False:
            found = clocks.with_interval(found, name, 1 / steps.extras[name].astype(float))
    return found


def _stamps(steps: Steps, starts: np.ndarray, options: Options, name: str | None) -> clocks.Stamps | None:
    if name is None:
        return None
    values, n_rows = steps.extras[name].reshape(-1), count_rows(steps.rows)
    fits = len(values) == n_rows or (len(values) == n_rows - 1 > 1 and not len(starts) and steps.following is None)
    if not fits or values.dtype.kind not in "iufMm":
        if options.time_column or options.time_unit:
            raise ValueError(f"{name!r} must hold one time for each of the {n_rows} rows of observations.")
        return None
    if dated := values.dtype.kind in "Mm":
        values = values.astype(f"{values.dtype.kind}8[ns]").astype(np.int64)
    return clocks.Stamps(name, values, starts, "row {}".format, dated)

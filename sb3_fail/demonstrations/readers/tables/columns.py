"""From a table with one row per observation to episodes."""

import re
from collections import Counter
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import Contents
from sb3_fail.demonstrations.readers import clocks, names, transitions
from sb3_fail.demonstrations.readers.named import Paths
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.tables.cells import Sheet
from sb3_fail.demonstrations.readers.tables.rows import Rows, by_episode, check_unmixed, put_in_order
from sb3_fail.experience.batches import Episode


def read(sheet: Sheet, options: Options) -> Contents:
    header = sheet.table.column_names
    if sheet.table.num_rows == 0:
        raise ValueError("The table has no rows, so there are no episodes.")
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Give each column its own name.")
    asked_for = _names(names.choose(options.columns, header)) if options.columns is not None else []
    others = header if options.time_column else [name for name in header if name not in asked_for]
    counter, clock = clocks.find(others, options)
    ordering = counter or clock or _index(sheet, others, options)
    grouping = _episode_columns(sheet, header, clock, options)
    rows = by_episode(sheet, grouping)
    put_in_order(rows, ordering, options)
    free = [name for name in header if name not in (*grouping, ordering)]
    chosen = (
        _observation_columns(sheet, free, clock) if options.columns is None else names.choose(options.columns, free)
    )
    unused = [name for name in free if name not in _names(chosen)]
    check_unmixed(rows, unused, is_settled=bool(counter or clock or options.episode_column))
    stamps = [None if name is None else rows.stamps(name) for name in (counter, clock)]
    is_timed = bool(options.fps or options.time_unit or (stamps[1] and stamps[1].dated and not counter))
    found = _episodes(rows, chosen, unused, is_timed)
    metadata = {"columns": _coordinate_names(rows, chosen), "ignored_columns": [n for n in unused if n != clock]}
    return clocks.timed(found._replace(metadata=metadata), stamps[0], stamps[1], options)


def _names(chosen: Paths) -> list[str]:
    return [name for columns in chosen.values() for name in columns]


def _episodes(rows: Rows, chosen: Paths, unused: list[str], is_timed: bool) -> Contents:
    def gather(groups: Paths) -> Episode:
        arrays = {key: rows.gather(columns, allow_empty=is_timed) for key, columns in groups.items()}
        return arrays.get(None, arrays)

    observations, flags = gather(chosen), rows.flags_by_episode(names.with_role(unused, *transitions.FLAGS))
    # In a table of transitions, the next_ columns hold the only copy of each episode's last observation.
    if next_columns := names.following(chosen, unused):
        following = gather(next_columns)
        if not is_timed:  # Otherwise the times tell of lost rows.
            _check_continuous(rows, transitions.jumps(observations, following), _names(next_columns))
    else:
        following = None
        _check_steps_exist(rows)
    flagged = np.any([np.zeros(len(rows.starts) + 1, dtype=bool), *flags.values()], axis=0)
    return Contents(transitions.cut(observations, following, rows.starts, flagged), transitions.terminated(flags))


def _check_continuous(rows: Rows, jumps: np.ndarray, next_columns: list[str]) -> None:
    jumps[rows.starts - 1] = False
    if jumps.any():
        before, after = rows.order[jumps.argmax() :][:2]
        raise ValueError(
            f"The columns {next_columns} at {rows.locate(before)} are not the observation at {rows.locate(after)}. "
            "Rows were shuffled or lost: put them in order, or name the column that does with time_column=."
        )


def _check_steps_exist(rows: Rows) -> None:
    if (alone := np.bincount(rows.episode)[rows.episode] == 1).any():
        raise ValueError(
            f"The only row of its episode is {rows.locate(int(alone.argmax()))}, and one step takes two. "
            "Remove it, or give the table one row per observation."
        )


def _episode_columns(sheet: Sheet, header: list[str], clock: str | None, options: Options) -> list[str]:
    if options.episode_column is not None:
        return names.find(options.episode_column, header)
    found = names.with_role(header, "episode")
    if len(found) > 1:
        raise ValueError(f"Any of the columns {found} may number the episodes. Say which with episode_column=.")
    if not found and options.needs_boundaries and not options.fps and not (clock and sheet.rises(clock)):
        raise ValueError(
            f"None of the columns {header} numbers the episodes. Name it with episode_column=. "
            "If each file is one episode, pass their folder, or a list of their paths."
        )
    return found


def _index(sheet: Sheet, header: list[str], options: Options) -> str | None:
    """A data frame's index, which unlike an index finger has whole numbers."""
    found = names.with_role(header, "index") if options.time_column is None else []
    return next((name for name in found if sheet.is_whole(name)), None)


def _observation_columns(sheet: Sheet, free: list[str], clock: str | None) -> Paths:
    found = [name for name in names.with_role(free, "observation") if not sheet.is_words(name)]
    labelled = [name for name in found if re.fullmatch(names.ROLES["observation"], names.plain(name))]
    # Beside columns that call themselves observations, "a" and "r" are not ones, and other names may not be.
    unclear = [name for name in found if name not in labelled] if labelled else names.with_role(free, "unclear")
    # A "t" that is not the clock may be a temperature, and an "index" that does not count may be a finger.
    spare = [name for name in free if name != clock and (names.role(name) == "index" or names.plain(name) == "t")]
    unclear += [name for name in spare if not (sheet.is_whole(name) or sheet.is_words(name) or sheet.rises(name))]
    if unclear or not found:
        doubt = f"It is unclear whether {unclear} are observations" if unclear else "No column holds observations"
        raise ValueError(f"{doubt}. Name those that are, in order, with columns=, choosing from {free}.")
    return {None: names.in_numeric_order(found)}


def _coordinate_names(rows: Rows, chosen: Paths) -> Any:
    """Where several columns are joined and some hold vectors, a name for each entry."""
    if None not in chosen or len(chosen[None]) == 1:
        return chosen.get(None, chosen)
    widths = {name: rows.sheet.head(1).numbers(name).size for name in chosen[None]}
    return [name if width == 1 else f"{name}[{n}]" for name, width in widths.items() for n in range(width)]

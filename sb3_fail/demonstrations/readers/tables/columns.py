"""From a table with one row per observation to episodes."""

import re
from collections import Counter

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, split, with_last_rows
from sb3_fail.demonstrations.readers import names
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.tables.cells import Sheet
from sb3_fail.demonstrations.readers.tables.rows import Rows, by_episode, check_unmixed, in_order


def read(sheet: Sheet, options: Options) -> Contents:
    header = sheet.table.column_names
    if sheet.table.num_rows == 0:
        raise ValueError("The table has no rows, so there are no episodes.")
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Give each column its own name.")
    episode_column, time_column = _episode_column(header, options), _time_column(header, options)
    rows = by_episode(sheet, episode_column)
    order = in_order(rows, time_column, options)
    starts = np.flatnonzero(np.diff(rows.episode[order])) + 1
    free = [name for name in header if name not in (episode_column, time_column)]
    chosen = _observation_columns(sheet, free) if options.columns is None else names.choose(options.columns, free)
    unused = [name for name in free if not any(name in columns for columns in chosen.values())]
    check_unmixed(rows, order, unused)
    episodes = split(_unwrap({key: rows.gather(columns)[order] for key, columns in chosen.items()}), starts)
    if following := _next_columns(chosen, header):
        last = order[np.append(starts, len(order)) - 1]
        episodes = with_last_rows(episodes, _unwrap({k: rows.gather(c)[last] for k, c in following.items()}))
    else:
        _check_steps_exist(rows)
    metadata = {"columns": chosen.get(None, []), "ignored_columns": unused}
    return Contents(episodes, _terminated(rows, header), metadata)


def _check_steps_exist(rows: Rows) -> None:
    if (alone := np.bincount(rows.episode)[rows.episode] == 1).any():
        raise ValueError(
            f"The only row of its episode is {rows.locate(int(alone.argmax()))}, and one step takes two. "
            "Remove it, or give the table one row per observation."
        )


def _unwrap(arrays: dict[str | None, np.ndarray]) -> np.ndarray | dict[str | None, np.ndarray]:
    return arrays.get(None, arrays)


def _episode_column(header: list[str], options: Options) -> str | None:
    if options.episode_column is not None:
        return names.find(options.episode_column, header)[0]
    found = names.with_role(header, "episode")
    if len(found) > 1:
        raise ValueError(f"Any of the columns {found} may number the episodes. Say which with episode_column=.")
    if not found and not options.one_episode:
        raise ValueError(
            f"None of the columns {header} numbers the episodes. Name it with episode_column=. "
            "If each file is one episode, pass their folder, or a list of their paths."
        )
    return found[0] if found else None


def _time_column(header: list[str], options: Options) -> str | None:
    if options.time_column is not None:
        return names.find(options.time_column, header)[0] if options.time_column else None
    found = [name for role in ("step", "time", "index") for name in names.with_role(header, role)]
    asked_for = names.choose(options.columns, header).values() if options.columns is not None else []
    return next((name for name in found if not any(name in columns for columns in asked_for)), None)


def _observation_columns(sheet: Sheet, free: list[str]) -> dict[str | None, list[str]]:
    found = [name for name in names.with_role(free, "observation") if not sheet.is_words(name)]
    labelled = [name for name in found if re.fullmatch(names.ROLES["observation"], names.plain(name))]
    # Beside columns that call themselves observations, "a" and "r" are not ones, and other names may not be.
    unclear = [name for name in found if name not in labelled] if labelled else names.with_role(free, "unclear")
    if unclear or not found:
        doubt = f"It is unclear whether {unclear} are observations" if unclear else "No column holds observations"
        raise ValueError(f"{doubt}. Name those that are, in order, with columns=, choosing from {free}.")
    return {None: names.in_numeric_order(found)}


def _next_columns(chosen: dict[str | None, list[str]], header: list[str]) -> dict[str | None, list[str]] | None:
    """In a table of transitions, the next_ columns hold the only copy of each episode's last observation."""
    following = {
        names.plain(name).replace("next_", "").replace("_next", ""): name for name in names.with_role(header, "next")
    }
    if all(names.plain(name) in following for columns in chosen.values() for name in columns):
        return {key: [following[names.plain(name)] for name in columns] for key, columns in chosen.items()}
    return None


def _terminated(rows: Rows, header: list[str]) -> np.ndarray | None:
    for name in names.with_role(header, "terminated"):
        flags = rows.flags(name)
        if not np.isnan(flags).all():
            return np.bincount(rows.episode, weights=flags > 0) > 0
    return None

"""From a table with one row per observation to episodes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sb3_fail.demonstrations import names
from sb3_fail.demonstrations.cells import BadCell, Sheet, is_text
from sb3_fail.demonstrations.episodes import Contents, check_count, first_true, split, with_last_rows
from sb3_fail.demonstrations.options import Options


@dataclass
class Rows:
    """A sheet whose rows are known by episode."""

    sheet: Sheet
    episode: np.ndarray
    """For each row, its episode's place in ``labels``."""
    labels: list[str]

    def locate(self, row: int) -> str:
        episode = f" (episode {self.labels[self.episode[row]]})" if self.labels else ""
        return f"row {self.sheet.row_numbers[row]}{episode}"

    def numbers(self, name: str, remedy: str, allow_empty: bool = False) -> np.ndarray:
        try:
            values = self.sheet.numbers(name)
            if not allow_empty and not np.isfinite(values).all():
                row = first_true(~np.isfinite(values))[0]
                raise BadCell(row, "an empty cell, NaN or infinity. Fill it in, or end the episode before it.")
        except BadCell as cell:
            raise ValueError(f"At {self.locate(cell.row)}, column {name!r} has {cell} {remedy}") from None
        return values

    def gather(self, columns: list[str]) -> np.ndarray:
        arrays = [self.numbers(name, "If it is no observation, name those that are with columns=.") for name in columns]
        if len(arrays) == 1 and arrays[0].ndim > 1:
            return arrays[0]
        return np.concatenate([array.reshape(len(array), -1).T for array in arrays]).T


def read(sheet: Sheet, options: Options) -> Contents:
    header = sheet.table.column_names
    if sheet.table.num_rows == 0:
        raise ValueError("The table has no rows, so there are no episodes.")
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Give each column its own name.")
    episode_column, time_column = _episode_column(header, options), _time_column(header, options)
    rows = _by_episode(sheet, episode_column)
    order = _order(rows, time_column, options)
    starts = np.flatnonzero(np.diff(rows.episode[order])) + 1
    free = [name for name in header if name not in (episode_column, time_column)]
    chosen = _observation_columns(sheet, free) if options.columns is None else names.choose(options.columns, free)
    episodes = split(_unwrap({key: rows.gather(columns)[order] for key, columns in chosen.items()}), starts)
    if following := _next_columns(chosen, header):
        last = order[np.append(starts, len(order)) - 1]
        episodes = with_last_rows(episodes, _unwrap({k: rows.gather(c)[last] for k, c in following.items()}))
    used = {name for columns in chosen.values() for name in columns}
    metadata = {"columns": chosen.get(None, []), "ignored_columns": [name for name in free if name not in used]}
    return Contents(episodes, _terminated(rows, header), metadata)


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


def _by_episode(sheet: Sheet, column: str | None) -> Rows:
    if column is None:
        return Rows(sheet, np.zeros(sheet.table.num_rows, dtype=int), [])
    cells = sheet.table[column]
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))
    distinct = pc.unique(text)
    check_count(len(distinct))
    labels = sorted(distinct.to_pylist(), key=names.natural)
    episode = pc.index_in(text, pa.array(labels)).to_numpy()
    if blank := [place for place, label in enumerate(labels) if label.lower() in ("", "nan")]:
        row = sheet.row_numbers[np.argmax(episode == blank[0])]
        raise ValueError(f"Row {row} has no value in the column {column!r}. Give every row its episode, or remove it.")
    if is_text(cells.type):
        _check_spelling(labels, column)
    return Rows(sheet, episode, labels)


def _check_spelling(labels: list[str], column: str) -> None:
    """One episode spelt in two ways would become two."""
    seen: dict[str, str] = {}
    for label in labels:
        other = seen.setdefault(label.lower().removesuffix(".0").lstrip("0"), label)
        if other != label:
            raise ValueError(f"The column {column!r} has both {other!r} and {label!r}. Spell each episode one way.")


def _order(rows: Rows, time_column: str | None, options: Options) -> np.ndarray:
    """The rows by episode, and within it by time."""
    if time_column is None:
        if options.time_column is None:
            _check_unbroken(rows)
        return np.argsort(rows.episode, kind="stable")
    time = _times(rows, time_column)
    order = np.lexsort((time, rows.episode))
    _check_steps(rows, order, time, time_column)
    return order


def _times(rows: Rows, column: str) -> np.ndarray:
    remedy = "Name the column that orders the rows with time_column=, or pass time_column=False to keep their order."
    time = rows.numbers(column, remedy)
    if time.ndim > 1:
        raise ValueError(f"The column {column!r} holds lists, but a table needs one row per observation.")
    return time


def _check_unbroken(rows: Rows) -> None:
    firsts = np.flatnonzero(np.diff(rows.episode, prepend=-1))
    resumed = np.delete(firsts, np.unique(rows.episode[firsts], return_index=True)[1])
    if len(resumed):
        raise ValueError(
            f"At {rows.locate(resumed[0])}, an episode resumes after another, and no column gives the order of the "
            "rows. Name one with time_column=, or pass time_column=False if each episode's rows are in order."
        )


def _check_steps(rows: Rows, order: np.ndarray, time: np.ndarray, column: str) -> None:
    """Refuse a time that repeats, and a counter that skips."""
    within = np.flatnonzero(np.diff(rows.episode[order]) == 0)
    gaps = np.diff(time[order])[within]
    is_counter = (time % 1 == 0).all() and 2 * (gaps == 1).sum() >= len(gaps)
    wrong = gaps != 1 if is_counter else gaps == 0
    if wrong.any():
        before, after = order[within[wrong.argmax()] :][:2]
        raise ValueError(
            f"The column {column!r} goes from {time[before]:g} at {rows.locate(before)} to {time[after]:g} at "
            f"{rows.locate(after)}. Give each episode its own number and one row for every step, or pass "
            "time_column=False to take the rows as they come."
        )


def _observation_columns(sheet: Sheet, free: list[str]) -> dict[str | None, list[str]]:
    found = [name for name in names.with_role(free, "observation") if not sheet.is_words(name)]
    labelled = [name for name in found if names.plain(name).startswith("obs")]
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
        flags = rows.numbers(name, "Write true or false, or 1 or 0.", allow_empty=True)
        if not np.isnan(flags).all():
            return np.bincount(rows.episode, weights=flags.reshape(len(flags), -1)[:, -1] > 0) > 0
    return None

"""Which episode each row of a table belongs to, and in what order the rows go."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sb3_fail.demonstrations.episodes import check_count, first_true
from sb3_fail.demonstrations.readers import names
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.tables.cells import BadCell, Sheet, is_text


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

    def flags(self, name: str) -> np.ndarray:
        """A column of true and false as 1 and 0, and NaN where empty."""
        values = self.numbers(name, "Write true or false, or 1 or 0.", allow_empty=True)
        return values.reshape(len(values), -1)[:, -1]

    def gather(self, columns: list[str]) -> np.ndarray:
        arrays = [self.numbers(name, "If it is no observation, name those that are with columns=.") for name in columns]
        if len(arrays) == 1 and arrays[0].ndim > 1:
            return arrays[0]
        return np.concatenate([array.reshape(len(array), -1).T for array in arrays]).T


def by_episode(sheet: Sheet, column: str | None) -> Rows:
    if column is None:
        return Rows(sheet, np.zeros(sheet.table.num_rows, dtype=int), [])
    cells = sheet.table[column]
    if pa.types.is_nested(cells.type):
        raise ValueError(f"The column {column!r} holds lists. Give each row one episode number.")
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


def in_order(rows: Rows, time_column: str | None, options: Options) -> np.ndarray:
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


def check_unmixed(rows: Rows, order: np.ndarray, columns: list[str]) -> None:
    """Refuse several episodes under one number: the environment changes in the middle, or an end is marked there."""
    same_episode = np.diff(rows.episode[order]) == 0
    for name in names.with_role(columns, "stream", "end", "terminated"):
        if names.role(name) == "stream":
            cells = rows.sheet.table[name].cast(pa.string()).fill_null("")
            breaks = np.diff(pc.index_in(cells, pc.unique(cells)).to_numpy()[order]) != 0
        else:
            flags = rows.flags(name)[order]
            breaks = (flags[:-1] > 0) & (flags[1:] == 0)
        if (breaks & same_episode).any():
            raise ValueError(
                f"By the column {name!r}, another episode begins at "
                f"{rows.locate(order[np.argmax(breaks & same_episode) + 1])}. Give each episode its own number."
            )

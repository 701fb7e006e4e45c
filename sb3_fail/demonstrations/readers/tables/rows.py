"""Which episode each row of a table belongs to, and in what order the rows go."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sb3_fail.demonstrations.episodes import MISSING_VALUE, check_count, first_true, side_by_side
from sb3_fail.demonstrations.readers import clocks, names, transitions
from sb3_fail.demonstrations.readers.flat import first_resumed
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.tables.cells import BadCell, Sheet, as_text, is_text

ORDER_REMEDY = f"Name the column that orders the rows with time_column=, or pass {clocks.AS_THEY_COME}."


@dataclass
class Rows:
    """A sheet whose rows are known by episode."""

    sheet: Sheet
    episode: np.ndarray
    """For each row, its episode's place in ``labels``."""
    labels: list[str]
    order: np.ndarray = field(init=False)
    """The rows by episode, and within it by time."""
    starts: np.ndarray = field(init=False)
    """The places in ``order`` at which all episodes but the first begin."""

    def __post_init__(self) -> None:
        self.order = np.argsort(self.episode, kind="stable")
        self.starts = np.flatnonzero(np.diff(self.episode[self.order])) + 1

    def locate(self, row: int) -> str:
        episode = f" (episode {self.labels[self.episode[row]]})" if self.labels else ""
        return f"row {self.sheet.row_numbers[row]}{episode}"

    def numbers(self, name: str, remedy: str, allow_empty: bool = False, if_empty: str = "Fill it in.") -> np.ndarray:
        try:
            values = self.sheet.numbers(name)
            if (wrong := np.isinf(values) if allow_empty else ~np.isfinite(values)).any():
                raise BadCell(first_true(wrong)[0], f"an empty cell, NaN or infinity. {if_empty}")
        except BadCell as cell:
            raise ValueError(f"At {self.locate(cell.row)}, column {name!r} has {cell} {remedy}") from None
        return values

    def flags(self, name: str) -> np.ndarray:
        """A column of true and false as 1 and 0, and NaN where empty."""
        values = self.numbers(name, "Write true or false, or 1 or 0.", allow_empty=True)
        return values.reshape(len(values), -1)[:, -1]

    def flags_by_episode(self, columns: list[str]) -> dict[str, np.ndarray]:
        """For each column that has flags at all, whether it is true anywhere in each episode."""
        found = {name: self.flags(name) for name in columns if not self.sheet.is_words(name)}
        filled = {name: flags for name, flags in found.items() if not np.isnan(flags).all()}
        return {name: np.bincount(self.episode, weights=flags > 0) > 0 for name, flags in filled.items()}

    def gather(self, columns: list[str], allow_empty: bool) -> np.ndarray:
        remedy = "If it is no observation, name those that are with columns=."
        arrays = [self.numbers(name, remedy, allow_empty, MISSING_VALUE) for name in columns]
        return (arrays[0] if len(arrays) == 1 and arrays[0].ndim > 1 else side_by_side(arrays))[self.order]

    def times(self, name: str) -> np.ndarray:
        """In the file's order."""
        values = self.numbers(name, ORDER_REMEDY)
        if values.size > len(values):
            raise ValueError(f"The column {name!r} holds lists, but a table needs one row per observation.")
        return values.reshape(-1)

    def stamps(self, name: str) -> clocks.Stamps:
        values, dated = self.times(name)[self.order], self.sheet.is_dated(name)
        return clocks.Stamps(name, values, self.starts, lambda place: self.locate(self.order[place]), dated)


def by_episode(sheet: Sheet, columns: list[str]) -> Rows:
    if not columns:
        return Rows(sheet, np.zeros(sheet.table.num_rows, dtype=int), [])
    cells = [_labels(sheet, column) for column in columns]
    text = pc.binary_join_element_wise(*cells, "/") if len(cells) > 1 else cells[0]
    labels = sorted(pc.unique(text).to_pylist(), key=names.natural)
    return Rows(sheet, pc.index_in(text, pa.array(labels)).to_numpy(), labels)


def _labels(sheet: Sheet, column: str) -> pa.ChunkedArray:
    cells = sheet.table[column]
    if pa.types.is_nested(cells.type):
        raise ValueError(f"The column {column!r} holds lists. Give each row one episode number.")
    text = pc.utf8_trim_whitespace(as_text(cells).fill_null(""))
    check_count(len(distinct := pc.unique(text)))
    labels = distinct.to_pylist()
    if blank := [label for label in labels if label.lower() in ("", "nan")]:
        row = sheet.row_numbers[pc.index(text, blank[0]).as_py()]
        raise ValueError(f"Row {row} has no value in the column {column!r}. Give every row its episode, or remove it.")
    if is_text(cells.type):
        _check_spelling(labels, column)
    return text


def _check_spelling(labels: list[str], column: str) -> None:
    """One episode spelt in two ways would become two."""
    seen: dict[str, str] = {}
    for label in labels:
        other = seen.setdefault(label.lower().removesuffix(".0").lstrip("0"), label)
        if other != label:
            raise ValueError(f"The column {column!r} has both {other!r} and {label!r}. Spell each episode one way.")


def put_in_order(rows: Rows, column: str | None, options: Options) -> None:
    """Sort each episode's rows by a step counter, a clock or an index."""
    if column is None:
        if options.time_column is None and (row := first_resumed(rows.episode)) is not None:
            raise ValueError(
                f"At {rows.locate(row)}, an episode resumes after another, and no column gives the order of the rows. "
                + ORDER_REMEDY
            )
        return
    as_given = rows.stamps(column)
    if (as_given.gaps < 0).any():
        rows.order = np.lexsort((rows.times(column), rows.episode))
    is_index = names.role(column) == "index" and not options.time_column
    if is_index:
        rows.stamps(column).check_even(ORDER_REMEDY)
    elif (as_given.gaps < 0).any() and names.plain(column) == "t" and not (options.time_column or options.time_unit):
        ordered = rows.stamps(column)
        if not (ordered.dated or ordered.counts_rows) and ordered.values[np.append(0, rows.starts)].any():
            doubt = "It may be a time or a measurement: name it in time_column= or in columns=."
            as_given.refuse(as_given.gaps < 0, doubt)


def check_unmixed(rows: Rows, columns: list[str], is_settled: bool) -> None:
    """Refuse several episodes under one number: an end is marked in the middle, or the subject changes there.

    :param is_settled: whether a clock or the user vouches for the episodes. Otherwise any label may be a subject's.
    """
    same_episode = np.diff(rows.episode[rows.order]) == 0
    for name in columns:
        role, is_words = names.role(name), rows.sheet.is_words(name)
        if role == "stream" or (role in ("observation", "unclear") and is_words and not is_settled):
            breaks = np.diff(rows.sheet.codes(name)[rows.order]) != 0
        elif role in (*transitions.FLAGS, "start") and not is_words:
            flags = rows.flags(name)[rows.order]
            breaks = flags[1:] > 0 if role == "start" else (flags[:-1] > 0) & (flags[1:] == 0)
        else:
            continue
        if (breaks & same_episode).any():
            raise ValueError(
                f"By the column {name!r}, another episode begins at "
                f"{rows.locate(rows.order[np.argmax(breaks & same_episode) + 1])}. Give each episode its own number, "
                "or list with episode_column= exactly the columns that tell episodes apart."
            )

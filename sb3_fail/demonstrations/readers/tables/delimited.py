"""Reading CSV and TSV files as people save them, into a table of text."""

import csv
import gzip
import re
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from sb3_fail.demonstrations.readers import names
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.tables.cells import NUMBER, Sheet

# The layout is judged from this many lines, so the header must be among them.
HEAD_LINES = 64
# A comma comes late because it may be a decimal mark, and a space last because it may be padding.
SEPARATORS = "\t;|, "
# Such as 1,234: one and a bit, or over a thousand.
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\[')
# Arrow needs a whole row in one block. This holds a small image, written out; a small file gets less.
BLOCK_BYTES = 2**22

Rows = list[list[str]]


def read(path: Path, options: Options) -> Sheet:
    with open_text(path, options) as file:
        lines = list(islice(file, HEAD_LINES))
    if JSON_START.match("".join(lines)):
        raise ValueError("This is JSON, not a table. Read it with json.load, and pass its arrays of observations.")
    separator, rows = _split(lines)
    header, n_above = _find_header(rows, options)
    if not any(map(any, rows[n_above:])) and len(lines) < HEAD_LINES:
        raise ValueError("The table has no rows of data, so there are no episodes.")
    n_above += _starts_with_units(rows[n_above:])
    table, row_numbers = _read_body(path, separator, len(header), n_above, options.encoding)
    keep = ~(_all_cells(table, [""] * len(header)) | _all_cells(table, header))
    if not keep.all():
        table, row_numbers = table.filter(keep), row_numbers[keep]
    _check_comments(table, row_numbers)
    # A separator at the end of each line makes a column with neither a name nor cells.
    used = [index for index, name in enumerate(header) if name or not _all_cells(table.select([index]), [""]).all()]
    if nameless := [index for index in used if index > 0 and not header[index]]:
        raise ValueError(f"Column {nameless[0] + 1} has values but no name. Give the header one name for each column.")
    table = table.rename_columns(header).select(used)
    return Sheet(table, row_numbers, options.decimal or _decimal_mark(rows[n_above:], separator))


def open_text(path: Path, options: Options) -> Any:
    return (gzip.open if _is_zipped(path) else open)(path, "rt", encoding=options.encoding, newline="")


def _is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _check_comments(table: pa.Table, row_numbers: np.ndarray) -> None:
    """A line that begins with # and is as wide as the table may be a comment, a label or a spreadsheet's error."""
    marked = pc.starts_with(table.column(0), "#").to_numpy()
    if marked.any() and not marked.all():
        raise ValueError(
            f"Row {row_numbers[marked.argmax()]} begins with {table.column(0)[marked.argmax()].as_py()!r:.40}, so it "
            "may be data or may have been commented out. Remove the row, or the #."
        )


def _split(lines: list[str]) -> tuple[str, Rows]:
    """The first separator that splits most lines and sets numbers apart, and the cells that it gives."""
    text = "".join(lines)
    splits = [
        (separator, [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)])
        for separator in [mark for mark in SEPARATORS if mark in text] or ","
    ]

    def merit(split: tuple[str, Rows]) -> tuple[bool, int]:
        separator, rows = split
        # A separator within one cell's text may set a number apart too, but not on line after line.
        return _width(rows) > 1, 0 if separator == " " else min(2, sum(map(_has_number, rows)))

    return max(splits, key=merit)


def _width(rows: Rows) -> int:
    """The number of cells in a typical row of data."""
    filled = [row for row in rows if any(row) and not row[0].startswith("#")]
    return median_high([len(row) for row in [row for row in filled if _has_number(row)] or filled] or [0])


def _has_number(row: list[str]) -> bool:
    return any(map(NUMBER.fullmatch, row))


def _is_data(row: list[str]) -> bool:
    cells = list(filter(None, row))
    return bool(cells) and all(map(NUMBER.fullmatch, cells))


def _first_data_row(rows: Rows) -> int:
    """The first row of numbers alone, other than the 0, 1, 2, ... that pandas writes for columns with no names."""
    first = next((number for number, row in enumerate(rows) if _is_data(row)), len(rows))
    cells = list(filter(None, rows[first])) if first < len(rows) else []
    if cells != list(map(str, range(len(cells)))) or any(_width([row]) >= len(cells) for row in rows[:first]):
        return first
    could_be_data = len(cells) <= 2 or not any("." in cell or "," in cell for row in rows[first:] for cell in row)
    if cells and rows[first][0] and could_be_data:
        raise ValueError(f"Row {first + 1}, {cells}, may be a header or data. Put names above the data, as x0, x1.")
    return first + bool(cells)


def _find_header(rows: Rows, options: Options) -> tuple[list[str], int]:
    """The names of the columns, and the number of rows above the data."""
    if not any(map(any, rows)):
        raise ValueError("The table is empty, so there are no episodes.")
    first_data = _first_data_row(rows)
    above = [[row[0].lstrip("# "), *row[1:]] if row else row for row in rows[:first_data]]
    width = _width(rows)
    # A title is narrower than the data, or padded with empty cells. An index column has no name.
    n_filled = min(width - 1, median_high([sum(map(bool, row[1:])) for row in rows if _has_number(row)] or [width]))
    wide = [n for n, row in enumerate(above) if any(row) and sum(map(bool, row[1:])) >= n_filled and len(row) <= width]
    named = [n for n, row in enumerate(above) if len(row) > 1 and _names_episodes(row, options)]
    if candidates := [n for n in wide if n in named] or wide or named[-1:]:
        return above[candidates[0]] + [""] * (width - len(above[candidates[0]])), candidates[0] + 1
    if any(any(row) and not row[0].startswith("#") for row in rows[:first_data]):
        raise ValueError(f"No row names all {width} columns. Put a header with one name for each above the data.")
    return list(map(str, range(width))), first_data


def _names_episodes(row: list[str], options: Options) -> bool:
    if options.episode_column:
        wanted = [options.episode_column] if isinstance(options.episode_column, str) else options.episode_column
        return wanted[0].lower() in map(str.lower, row)
    return bool(names.with_role(row, "episode"))


def _starts_with_units(body: Rows) -> bool:
    """Whether the first row is such as "s, m, m/s": no numbers, and nothing in common with the row of them below."""
    if len(body) < 2 or _has_number(body[0]) or not _has_number(body[1]):
        return False
    return not set(filter(None, body[0])) & set(body[1])


def _read_body(path: Path, separator: str, width: int, n_above: int, encoding: str) -> tuple[pa.Table, np.ndarray]:
    """Every cell below the header as text, and the number of each row in the file."""
    uneven: list[arrow_csv.InvalidRow] = []

    def skip_if_empty(row: arrow_csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip" if _says_nothing(row.text, separator) else "error"

    labels = list(map(str, range(width)))
    # Arrow skips a byte-order mark itself, and reads UTF-8 without going through Python.
    reading = arrow_csv.ReadOptions(
        use_threads=False,
        block_size=BLOCK_BYTES if _is_zipped(path) else min(BLOCK_BYTES, 2 * path.stat().st_size),
        skip_rows_after_names=n_above,  # Unlike skip_rows, this knows that a cell may hold a line break.
        column_names=labels,
        encoding=encoding.removesuffix("-sig"),
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip_if_empty
    )
    as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string()))
    try:
        table = arrow_csv.read_csv(path, reading, parsing, as_text)
    except pa.ArrowInvalid as error:
        if not uneven or _says_nothing(uneven[-1].text, separator):
            raise
        row = uneven[-1]
        raise ValueError(
            f"Row {row.number} has {row.actual_columns} cells, not {width}: {row.text!r:.80}. Complete it or remove it."
        ) from error
    numbers = np.arange(table.num_rows + len(uneven)) + n_above + 1
    return table, np.delete(numbers, [row.number - n_above - 1 for row in uneven])


def _says_nothing(line: str, separator: str) -> bool:
    return line.startswith("#") or not line.replace(separator, "").strip()


def _all_cells(table: pa.Table, cells: list[str]) -> np.ndarray:
    """Which rows consist of exactly these cells."""
    same = np.ones(table.num_rows, dtype=bool)
    for column, cell in zip(table.columns, cells, strict=True):
        if same.any():
            same &= pc.equal(pc.utf8_trim_whitespace(column), cell).to_numpy()
    return same


def _decimal_mark(rows: Rows, separator: str) -> str:
    marked = [cell for row in rows for cell in row if "," in cell or "." in cell]
    if clear := next((cell for cell in marked if NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell)), None):
        return "," if "," in clear else "."
    # Semicolons come from places where a point groups thousands.
    if doubtful := next((cell for cell in filter(GROUPED.fullmatch, marked) if "," in cell or separator == ";"), None):
        mark = "," if "," in doubtful else "."
        raise ValueError(
            f"In {doubtful!r}, {mark!r} may be a decimal mark or may group thousands. "
            f"Pass decimal={mark!r} if it is the first, and otherwise save the file without it."
        )
    return "."

"""Turning the columns of an Arrow table into arrays of numbers."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sb3_fail.demonstrations.episodes import check_size

# Enough cells to tell a column of words from a column of numbers.
SAMPLE_ROWS = 1000
NUMBER_LIKE = re.compile(r"\W*(\d|(nan|n/?a|null|none|inf|true|false)\s*$)", re.IGNORECASE)
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+(?P<zone>Z|[+-][\d:]+)?")


class BadCell(ValueError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass
class Sheet:
    """A table, with what it takes to read its numbers and to point at its rows."""

    table: pa.Table
    row_numbers: np.ndarray
    """As the user sees them: a spreadsheet's for a text file, from 0 otherwise."""
    decimal: str = "."

    @classmethod
    def of(cls, table: pa.Table) -> "Sheet":
        check_size(table.nbytes)
        return cls(table.flatten(), np.arange(table.num_rows))

    def numbers(self, name: str) -> np.ndarray:
        """A column as (rows, ...) numbers, NaN where a cell is empty. Raises ``BadCell`` at anything else."""
        return to_numbers(self.table[name], self.decimal)

    def is_words(self, name: str) -> bool:
        """Whether a column holds labels, and nothing that was meant as a number."""
        column = self.table[name]
        if not is_text(column.type) or NUMBER_LIKE.match(column[0].as_py() or ""):
            return False
        cells = [cell for cell in column[:SAMPLE_ROWS].to_pylist() if cell and cell.strip()]
        return bool(cells) and not any(map(NUMBER_LIKE.match, cells))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string()) or (pa.types.is_dictionary(kind) and is_text(kind.value_type))


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def to_numbers(column: pa.Array | pa.ChunkedArray, decimal: str = ".") -> np.ndarray:
    """Numbers, their text, or evenly nested lists of either, as one array."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in getattr(column, "chunks", [column])])
    if is_list(column.type):
        return _unnest(column, decimal)
    if is_text(column.type):
        return _parse(column.cast(pa.string()), decimal)
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32())
    if column.null_count or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = _convert(column, lambda cells: cells.cast(pa.float64(), safe=False))
    return column.to_numpy(zero_copy_only=False)


def list_lengths(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(column).fill_null(0).to_numpy(zero_copy_only=False)


def _unnest(column: pa.Array | pa.ChunkedArray, decimal: str) -> np.ndarray:
    widths = list_lengths(column)
    width = int(widths[0]) if len(widths) else 0
    if (widths != width).any():
        row = int(np.argmax(widths != width))
        raise BadCell(row, f"{widths[row]} values where the first row has {width}. Give every row the same shape.")
    try:
        values = to_numbers(pc.list_flatten(column), decimal)
    except BadCell as cell:
        raise BadCell(cell.row // width, str(cell)) from None
    return values.reshape(len(column), width, *values.shape[1:])


def _parse(text: pa.ChunkedArray, decimal: str) -> np.ndarray:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):  # Most files need none of the tidying below, which takes longer than the cast.
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    first = (text[0].as_py() or "").strip()
    if first.startswith("["):
        # pandas writes an array in a cell as Python or NumPy prints it, with commas or without.
        inside = pc.utf8_trim(text, "[] ")
        return _unnest(pc.split_pattern_regex(inside, r"\s*,\s*|\s+"), ".")
    if time := ISO_TIME.fullmatch(first):
        return to_numbers(_convert(text, lambda cells: cells.cast(pa.timestamp("ns", time["zone"] and "UTC"))))
    return _convert(text, lambda cells: _cast_untidy(cells, decimal)).to_numpy(zero_copy_only=False)


def _cast_untidy(text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    if decimal == ",":
        # A point among decimal commas may group thousands, so it must fail too.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.float64())
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(text)), "\N{MINUS SIGN}", "-")
    for word, number in [("true", "1"), ("false", "0"), ("", "nan")]:
        text = pc.if_else(pc.equal(text, word), number, text)
    return text.cast(pa.float64())


def _convert(column: pa.ChunkedArray, cast: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> pa.ChunkedArray:
    """Cast a column. Arrow does not say which cell failed, so that is found by halving."""
    with suppress(pa.ArrowException):
        return cast(column)
    start, stop = 0, len(column)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            cast(column[start:middle])
            start = middle
        except pa.ArrowException:
            stop = middle
    raise BadCell(
        start,
        f"{column[start].as_py()!r:.60}, which is not a number. Write plain numbers, with no units or thousands "
        "separators and one decimal mark throughout (decimal= says which).",
    )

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
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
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
    def of(cls, table: pa.Table, decimal: str | None) -> Sheet:
        check_size(table.nbytes)
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        return cls(table, np.arange(table.num_rows), decimal or ".")

    def head(self, n_rows: int) -> Sheet:
        return Sheet(self.table.slice(0, n_rows), self.row_numbers[:n_rows], self.decimal)

    def numbers(self, name: str) -> np.ndarray:
        """A column as (rows, ...) numbers, NaN where a cell is empty. Raises ``BadCell`` at anything else."""
        return to_numbers(self.table[name], self.decimal)

    def is_dated(self, name: str) -> bool:
        """Whether a column holds dates or durations, which ``numbers`` gives in nanoseconds."""
        column = self.table[name]
        is_iso = is_text(column.type) and ISO_TIME.fullmatch((column[0].as_py() or "").strip())
        return bool(is_iso or pa.types.is_temporal(column.type))

    def is_whole(self, name: str) -> bool:
        with suppress(BadCell):
            return bool((self.numbers(name) % 1 == 0).all())
        return False

    def rises(self, name: str) -> bool:
        with suppress(BadCell):
            return bool((np.diff(self.numbers(name), axis=0) > 0).all())
        return False

    def codes(self, name: str) -> np.ndarray:
        """A number for each distinct cell of a column."""
        encoded = pc.dictionary_encode(self.table[name]).unify_dictionaries()
        return np.concatenate([chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy() for chunk in encoded.chunks])

    def is_words(self, name: str) -> bool:
        """Whether a column holds labels, and nothing that was meant as a number."""
        column = self.table[name]
        if not is_text(column.type) or NUMBER.fullmatch(column[0].as_py() or ""):
            return False
        cells = [cell for cell in pc.unique(column[:SAMPLE_ROWS]).to_pylist() if cell and cell.strip()]
        meant_as_numbers = any(NUMBER.fullmatch(cell.strip()) for cell in cells)
        return not meant_as_numbers and 2 * sum(bool(NUMBER_LIKE.match(cell)) for cell in cells) < len(cells)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string()) or (pa.types.is_dictionary(kind) and is_text(kind.value_type))


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Parquet keeps a repeated text once, and writing it out for every row may take any amount of memory."""
    if pa.types.is_dictionary(column.type) and is_text(column.type):
        lengths = (pc.max(pc.binary_length(chunk.dictionary)).as_py() for chunk in getattr(column, "chunks", [column]))
        check_size(len(column) * max(filter(None, lengths), default=0))
    return column.cast(pa.string())


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def to_numbers(column: pa.Array | pa.ChunkedArray, decimal: str = ".") -> np.ndarray:
    """Numbers, their text, or evenly nested lists of either, as one array."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in getattr(column, "chunks", [column])])
    if is_list(column.type):
        return _unnest(column, decimal)
    if is_text(column.type):
        return _parse(as_text(column), decimal)
    if pa.types.is_temporal(column.type):
        column = _nanoseconds(column)
    if column.null_count or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = _convert(column, lambda cells: cells.cast(pa.float64(), safe=False))
    return column.to_numpy(zero_copy_only=False)


def _nanoseconds(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("ns")).cast(pa.int64())
    return column.cast(pa.time64("ns") if pa.types.is_time(column.type) else pa.timestamp("ns")).cast(pa.int64())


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
        kind = pa.timestamp("ns", time["zone"] and "UTC")
        return to_numbers(_convert(pc.utf8_trim_whitespace(text), lambda cells: cells.cast(kind)))
    return _convert(text, lambda cells: _cast_untidy(cells, decimal)).to_numpy(zero_copy_only=False)


def _cast_untidy(text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    if decimal == ",":
        # A point among decimal commas may group thousands, so it must fail too.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.float64())
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(text)), "\N{MINUS SIGN}", "-")
    for word, number in [("true", "1"), ("false", "0"), ("", "nan"), ("na", "nan"), ("null", "nan")]:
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

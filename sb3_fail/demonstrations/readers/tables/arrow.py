"""Sources that are Arrow tables underneath: text, JSON Lines, Parquet, data frames and Hugging Face datasets."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from sb3_fail.demonstrations.episodes import Contents, check_size, locate, split
from sb3_fail.demonstrations.readers import arrays, names
from sb3_fail.demonstrations.readers.named import OBSERVATION_KEYS
from sb3_fail.demonstrations.readers.options import ROW_OPTIONS, UTF8, Options
from sb3_fail.demonstrations.readers.tables import columns, delimited
from sb3_fail.demonstrations.readers.tables.cells import BadCell, Sheet, is_list, list_lengths, to_numbers

# Parquet states only encoded sizes, which can be a thousandth of the decoded. A text is held once, with an index.
PARQUET_BYTES = {"BOOLEAN": 1, "INT64": 8, "DOUBLE": 8}
OTHER_PARQUET_BYTES = 4


def read_table(table: pa.Table, options: Options) -> Contents:
    options.allow_only("a table that is not a text file", *ROW_OPTIONS, "decimal")
    if not _has_whole_episodes(table, options):
        return columns.read(Sheet.of(table, options.decimal), options)
    check_size(table.nbytes)
    wanted = names.choose(options.columns, table.column_names).values() if options.columns is not None else ()
    needed = names.with_role(table.column_names, "next", "terminated", "truncated", "time", "step")
    needed += [name for group in wanted for name in group] or _labelled(table)
    needed += names.find(options.time_column or [], table.column_names)
    stack = {name: by_episode(table[name], name) for name in needed}
    return arrays.read_named(stack, replace(options, episode_column=None, one_episode=False))


def _labelled(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if any(name.lower() in labels for labels in OBSERVATION_KEYS)]


def _has_whole_episodes(table: pa.Table, options: Options) -> bool:
    """Whether each row is an episode, as in imitation's datasets, and not a step."""
    header, found = table.column_names, [table[name] for name in _labelled(table) if is_list(table[name].type)]
    if not found or table.num_rows == 0:
        return False
    if {"obs", "acts", "terminal"} <= set(header) and is_list(table["acts"].type):
        return bool((list_lengths(found[0]) == list_lengths(table["acts"]) + 1).all())
    orders = [name for name in names.with_role(header, "step", "time") if not is_list(table[name].type)]
    if orders or not is_list(found[0].type.value_type):
        return False
    if numbering := names.find(options.episode_column or [], header) or names.with_role(header, "episode"):
        return is_list(table[numbering[0]].type) or len(pc.unique(table[numbering[0]])) == table.num_rows
    return "terminal" in header or not options.one_episode


def by_episode(column: pa.ChunkedArray, name: str) -> np.ndarray:
    if not is_list(column.type):
        return to_numbers(column)
    lengths = list_lengths(column)
    ends = np.cumsum(lengths)
    try:
        return np.fromiter(split(to_numbers(pc.list_flatten(column)), ends[:-1]), dtype=object)
    except BadCell as cell:
        episode = int(np.searchsorted(ends, cell.row, side="right"))
        row = cell.row - ends[episode] + lengths[episode]
        raise ValueError(f"Found, at {locate(episode, name, [row])}, {cell}") from None


def read_text(path: Path, options: Options) -> Contents:
    return columns.read(delimited.read(path, options), options)


def read_json_lines(path: Path, options: Options) -> Contents:
    """Arrow's own reader refuses the NaN that Python writes."""
    with delimited.open_text(path, options) as file:
        rows = [_json_object(line, number) for number, line in enumerate(file, 1) if line.strip()]
    if not rows:
        raise ValueError("The file is empty, so there are no episodes.")
    try:
        table = pa.Table.from_struct_array(pa.array(rows))
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"Each key must have values of the same type on every line ({error}).") from error
    return read_table(table, replace(options, encoding=UTF8))


def _json_object(line: str, number: int) -> dict[str, Any]:
    with suppress(json.JSONDecodeError):
        if isinstance(row := json.loads(line), dict):
            return row
    raise ValueError(f"Line {number} is not a JSON object: {line.strip()!r:.80}. Write one on each line.")


def parquet_size(path: Path) -> int:
    metadata = parquet.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(
        max(each.total_uncompressed_size, each.num_values * PARQUET_BYTES.get(each.physical_type, OTHER_PARQUET_BYTES))
        for each in chunks
    )


def read_parquet(path: Path, options: Options) -> Contents:
    texts = [column.path for column in parquet.read_metadata(path).schema if column.physical_type == "BYTE_ARRAY"]
    with parquet.ParquetFile(path, read_dictionary=texts) as file:
        return read_table(file.read(), options)


def read_frame(frame: Any, options: Options) -> Contents:
    """A pandas or Polars data frame, or an Arrow table."""
    return read_table(pa.table(frame.rename(columns=str) if hasattr(frame, "iloc") else frame), options)


def read_dataset(dataset: Any, options: Options) -> Contents:
    """A Hugging Face ``Dataset``, with any selection applied and none of its transforms."""
    if not hasattr(dataset, "__len__"):
        raise ValueError("This dataset is a stream. Pass some of it, as in Dataset.from_list(list(dataset.take(n))).")
    return read_table(dataset.with_format("arrow")[:], options)


def read_dataset_folder(folder: Path, options: Options) -> Contents:
    return read_table(dataset_table(folder), options)


def dataset_table(folder: Path) -> pa.Table:
    """What ``Dataset.save_to_disk`` and imitation's ``serialize.save`` write."""
    state = json.loads((folder / "state.json").read_text(encoding="utf-8"))
    paths = [folder / shard["filename"] for shard in state["_data_files"]]
    if not paths:
        raise ValueError("The dataset has no episodes.")
    return pa.concat_tables(pa.ipc.open_stream(path.read_bytes()).read_all() for path in paths)


READERS = {
    "text": read_text,
    "JSON Lines": read_json_lines,
    "Parquet": read_parquet,
    "Hugging Face": read_dataset_folder,
}

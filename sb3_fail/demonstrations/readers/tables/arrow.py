"""Sources that are Arrow tables underneath: text tables, Parquet, data frames and Hugging Face datasets."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from sb3_fail.demonstrations.episodes import Contents, check_size, locate, split
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.tables import columns, delimited
from sb3_fail.demonstrations.readers.tables.cells import BadCell, Sheet, is_list, list_lengths, to_numbers

# Parquet states only encoded sizes, which can be a thousandth of the decoded. It stores no number in fewer bytes.
BYTES_PER_VALUE = 4


def read_table(table: pa.Table, options: Options) -> Contents:
    if {"obs", "acts", "terminal"} <= set(table.column_names) and is_list(table["acts"].type):
        # imitation's layout has a whole episode in each row, so T+1 observations and T actions.
        lengths = list_lengths(table["obs"])
        if len(lengths) and (lengths == list_lengths(table["acts"]) + 1).all():
            return _read_trajectories(table["obs"], lengths)
    return columns.read(Sheet.of(table), options)


def _read_trajectories(column: pa.ChunkedArray, lengths: np.ndarray) -> Contents:
    check_size(column.nbytes)
    ends = np.cumsum(lengths)
    try:
        return Contents(split(to_numbers(pc.list_flatten(column)), ends[:-1]))
    except BadCell as cell:
        episode = int(np.searchsorted(ends, cell.row, side="right"))
        row = cell.row - ends[episode] + lengths[episode]
        raise ValueError(f"Found, at {locate(episode, None, [row])}, {cell}") from None


def read_text(path: Path, options: Options) -> Contents:
    return columns.read(delimited.read(path, options), options)


def read_parquet(path: Path, options: Options) -> Contents:
    with parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        n_values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        check_size(n_values * BYTES_PER_VALUE)
        return read_table(file.read(), options)


def read_frame(frame: Any, options: Options) -> Contents:
    """A pandas or Polars data frame, or an Arrow table."""
    return read_table(pa.table(frame.rename(columns=str) if hasattr(frame, "iloc") else frame), options)


def read_dataset(dataset: Any, options: Options) -> Contents:
    """A Hugging Face ``Dataset``, with any selection applied and none of its transforms."""
    return read_table(dataset.with_format("arrow")[:], options)


def read_dataset_folder(folder: Path, options: Options) -> Contents:
    """What ``Dataset.save_to_disk`` and imitation's ``serialize.save`` write."""
    state = json.loads((folder / "state.json").read_text(encoding="utf-8"))
    paths = [folder / shard["filename"] for shard in state["_data_files"]]
    if not paths:
        raise ValueError("The dataset has no episodes.")
    check_size(sum(path.stat().st_size for path in paths))
    return read_table(pa.concat_tables(pa.ipc.open_stream(path.read_bytes()).read_all() for path in paths), options)

"""Handing a source to the reader for its format."""

import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, check_count, check_size, join
from sb3_fail.demonstrations.readers import arrays, libraries, names
from sb3_fail.demonstrations.readers.options import Options

TEXT, PARQUET, NUMPY = (".csv", ".tsv", ".txt"), (".parquet", ".pq"), (".npz", ".npy")
HDF5, PICKLE = (".hdf5", ".h5"), (".pkl", ".pickle")
SUFFIXES = TEXT + PARQUET + NUMPY + HDF5 + PICKLE
# Demonstrations.save takes any name, so other zip files are tried too, but not checkpoints and spreadsheets.
ZIPPED_OTHERS = (".zip", ".xlsx", ".ods")
PICKLE_REFUSAL = "Unpickling can run any code: if this is a pickle that you trust, pass allow_pickle=True."
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, pickle.UnpicklingError)


def read(source: Any, options: Options) -> Contents:
    """Other libraries' objects are known by their attributes, so that none has to be imported to ask."""
    if isinstance(source, (str, os.PathLike)):
        return _read_path(Path(source).expanduser(), options)
    if isinstance(source, np.ndarray):
        return _read_objects(source, options) if source.dtype == object else arrays.read_array(source, options)
    if isinstance(source, Mapping):
        return _read_mapping(source, options)
    if hasattr(source, "with_format"):
        return _arrow().read_dataset(source, options)
    if hasattr(source, "columns"):
        return _arrow().read_frame(source, options)
    if hasattr(source, "episodes") and hasattr(source, "terminated"):
        return Contents.of(source)
    if hasattr(source, "iterate_episodes"):
        return libraries.read_minari(source.storage, source.episode_indices)
    if hasattr(source, "observations") and hasattr(source, "terminations"):
        return libraries.read_minari_episode(source.observations, source.terminations)
    if hasattr(source, "obs") and hasattr(source, "acts"):
        return libraries.read_imitation(source, options)
    if isinstance(source, Sequence) and hasattr(source, "dataset"):
        return read(source.dataset, options)  # From imitation's serialize.load; indexing it would decode its infos.
    if hasattr(source, "read"):
        with _naming_damage():
            return _read_numpy(source, options)
    if hasattr(source, "__iter__") and not isinstance(source, bytes):
        return _read_each(list(source), options)
    raise TypeError(f"Cannot read demonstrations from {type(source).__name__}. Pass a path or a list of episodes.")


def _arrow() -> Any:
    return import_module("sb3_fail.demonstrations.readers.tables.arrow")


def _read_mapping(source: Mapping[str, Any], options: Options) -> Contents:
    if hasattr(source, "with_format"):
        raise ValueError(f"This dataset has the splits {list(source)}. Pass one of them, as in dataset['train'].")
    return arrays.read_named({str(k): v for k, v in source.items()} if isinstance(source, dict) else source, options)


def _read_objects(array: np.ndarray, options: Options) -> Contents:
    return read(array.item(), options) if array.ndim == 0 else arrays.read_array(array, options)


def _read_each(items: list[Any], options: Options) -> Contents:
    check_count(len(items))
    options = replace(options, one_episode=True)
    pieces = [_read_item(item, options) for item in items]
    columns = [(piece.metadata or {}).get("columns") for piece in pieces]
    for item, found in zip(items, columns, strict=True):
        if found and columns[0] and list(map(names.plain, found)) != list(map(names.plain, columns[0])):
            raise ValueError(
                f"{item!s:.200} has the columns {found}, but the first table has {columns[0]}. "
                "Name those to use, in order, with columns=."
            )
    return join(pieces)


def _read_item(item: Any, options: Options) -> Contents:
    """Nested lists and tensors are episodes as they stand; the container converts them or says what is wrong."""
    is_bare = isinstance(item, (list, tuple, int, float)) or (
        hasattr(item, "__array__") and not hasattr(item, "columns")
    )
    return Contents([item]) if is_bare else read(item, options)


def _read_path(path: Path, options: Options) -> Contents:
    if not path.exists():
        raise FileNotFoundError(f"There are no demonstrations at {path}: no such file or folder.")
    try:
        with _naming_damage():
            return _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    except UnicodeError as error:
        raise ValueError(
            f"{path}: This is not {options.encoding} text. Save it as UTF-8, or pass encoding=."
        ) from error
    except ValueError as error:
        raise ValueError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from error


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise ValueError(f"The file is damaged or incomplete ({error!r}). Save it again.") from error


def _read_folder(folder: Path, options: Options) -> Contents:
    if (folder / "state.json").exists():
        return _arrow().read_dataset_folder(folder, options)
    for data in folder / "data", folder:
        if (data / "metadata.json").exists() and ((data / "main_data.hdf5").exists() or (data / "0").is_dir()):
            return libraries.read_minari_folder(data, options)
    files = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and path.name[0] not in ".~"]
    # A .txt beside other files is a note about them.
    files = [path for path in files if path.suffix.lower() != ".txt"] or files
    if len(kinds := sorted({path.suffix.lower() for path in files})) != 1:
        raise ValueError(
            f"The folder should hold episodes in files of one kind among {', '.join(SUFFIXES)}, but has "
            f"{' and '.join(kinds) or 'none'}. Pass the folder that does, or a list of the files."
        )
    check_size(sum(path.stat().st_size for path in files))
    return _read_each(sorted(files, key=lambda path: names.natural(path.name)), options)


def _read_file(path: Path, options: Options) -> Contents:
    suffix = path.suffix.lower()
    if suffix in HDF5:
        return libraries.read_hdf5(path, options)
    check_size(path.stat().st_size)
    if suffix in TEXT:
        return _arrow().read_text(path, options)
    if suffix in PARQUET:
        return _arrow().read_parquet(path, options)
    if suffix in PICKLE:
        if not options.allow_pickle:
            raise ValueError(PICKLE_REFUSAL)
        return read(pickle.loads(path.read_bytes()), options)
    if suffix in NUMPY or (suffix not in ZIPPED_OTHERS and zipfile.is_zipfile(path)):
        with path.open("rb") as file:
            return _read_numpy(file, options)
    raise ValueError(f"The format is unknown. Use one of {', '.join(SUFFIXES)}.")


def _read_numpy(file: BinaryIO, options: Options) -> Contents:
    try:
        loaded: Any = np.load(file, allow_pickle=options.allow_pickle)
        if not hasattr(loaded, "zip"):
            return read(loaded, options)
        with loaded:
            check_size(sum(member.file_size for member in loaded.zip.infolist()))
            return arrays.read_named(loaded, options)
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise ValueError(f"It is not a NumPy file of plain arrays. {PICKLE_REFUSAL}") from error
        raise

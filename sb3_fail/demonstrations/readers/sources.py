"""Handing a source to the reader for its format."""

import gzip
import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, check_count, check_size
from sb3_fail.demonstrations.readers import arrays, clocks, libraries, paths, video
from sb3_fail.demonstrations.readers.joining import join
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.selection import select

PICKLE_REFUSAL = "Unpickling can run any code: if this is a pickle that you trust, pass allow_pickle=True."
DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, KeyError, pickle.UnpicklingError)


def read(source: Any, options: Options) -> Contents:
    """Read a source, unless its files together would expand beyond the limit."""
    if isinstance(source, Iterator) and not hasattr(source, "read"):
        source = list(source)
    n_bytes = 0
    for item in source if isinstance(source, (list, tuple)) else [source]:
        if isinstance(item, (str, os.PathLike)):
            listed = replace(options, one_episode=item is not source)
            n_bytes = _add_size(Path(item).expanduser(), n_bytes, listed)
    return _read(source, options)


def _add_size(path: Path, n_bytes: int, options: Options) -> int:
    with naming(path, options):
        paths.check_is_data(path)
        if paths.kind(path) != "folder":
            check_size(n_bytes := n_bytes + paths.size(path, options))
            return n_bytes
        for file in paths.files_of(path, options):
            n_bytes = _add_size(file, n_bytes, replace(options, one_episode=True))
        return n_bytes


def _read(source: Any, options: Options) -> Contents:
    """Other libraries' objects are known by their attributes, so that none has to be imported to ask."""
    if isinstance(source, (str, os.PathLike)):
        with naming(path := Path(source).expanduser(), options):
            return _read_path(path, options)
    if isinstance(source, np.ndarray):
        return _read_array(source, options)
    if isinstance(source, Mapping):
        return _read_mapping(source, options)
    if hasattr(source, "with_format"):
        return _arrow().read_dataset(source, options)
    if hasattr(source, "columns"):
        return _arrow().read_frame(source, options)
    if hasattr(source, "episodes") and hasattr(source, "terminated"):
        return select(Contents.of(source), options, "Demonstrations")
    if hasattr(source, "iterate_episodes"):
        return libraries.read_minari_dataset(source, options)
    if hasattr(source, "observations") and hasattr(source, "terminations"):
        return libraries.read_minari_episode(source.id, source.observations, source.terminations, options)
    if hasattr(source, "obs") and hasattr(source, "acts"):
        return libraries.read_imitation(source, options)
    if isinstance(source, Sequence) and hasattr(source, "dataset"):
        return _read(source.dataset, options)  # From imitation's serialize.load; indexing it would decode its infos.
    if hasattr(source, "read"):
        with naming(getattr(source, "name", "The open file"), options):
            start = source.tell()
            check_size(paths.numpy_size(source))
            source.seek(start)
            return _read_numpy(source, options)
    if hasattr(source, "__iter__") and not isinstance(source, bytes):
        return _read_each(list(source), options)
    raise TypeError(f"Cannot read demonstrations from {type(source).__name__}. Pass a path or a list of episodes.")


def _arrow() -> Any:
    return import_module("sb3_fail.demonstrations.readers.tables.arrow")


def _read_array(array: np.ndarray, options: Options) -> Contents:
    if array.dtype.names:
        return arrays.read_named({name: array[name] for name in array.dtype.names}, options)
    if array.dtype == object and array.ndim < 2:
        return _read(array.tolist(), options)
    return arrays.read_array(array, options)


def _read_mapping(source: Mapping[str, Any], options: Options) -> Contents:
    if hasattr(source, "with_format"):
        raise ValueError(f"This dataset has the splits {list(source)}. Pass one of them, as in dataset['train'].")
    if hasattr(source, "attrs"):  # An open hdf5 group.
        check_size(arrays.size(source, options))
    return arrays.read_named({str(k): v for k, v in source.items()} if isinstance(source, dict) else source, options)


def _read_each(items: list[Any], options: Options) -> Contents:
    check_count(len(items))
    options = replace(options, one_episode=True)
    labels = [item if isinstance(item, (str, os.PathLike)) else f"Item {n}" for n, item in enumerate(items)]
    return join([_read_item(item, options) for item in items], labels)


def _read_item(item: Any, options: Options) -> Contents:
    """Nested lists and tensors are episodes as they stand; the container converts them or says what is wrong."""
    is_array = hasattr(item, "__array__") and not hasattr(item, "columns")
    has_fields = isinstance(item, np.ndarray) and item.dtype.names
    if has_fields or not (is_array or isinstance(item, (list, tuple, int, float))):
        return _read(item, options)
    options.allow_only("an array with no names")
    return Contents([item])


@contextmanager
def naming(path: Any, options: Options) -> Iterator[None]:
    """Make every refusal a ValueError that begins with the path."""
    try:
        yield
    except DAMAGE as error:
        raise ValueError(f"{path}: The file is damaged or incomplete ({error!r}). Save it again.") from error
    except UnicodeError as error:
        raise ValueError(
            f"{path}: This is not {options.encoding.removesuffix('-sig')} text. Save it as UTF-8, or pass encoding=, "
            "such as 'utf-16' for Excel's Unicode text or 'cp1252' for its CSV."
        ) from error
    except ValueError as error:
        raise ValueError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from error


def _read_path(path: Path, options: Options) -> Contents:
    paths.check_is_data(path)
    kind = paths.kind(path)
    if kind == "folder":
        return _read_each(paths.files_of(path, options), clocks.with_default_rate(options, paths.stated_fps(path)))
    if kind == "NumPy":
        with path.open("rb") as file:
            return _read_numpy(file, options)
    if kind == "hdf5":
        with libraries.open_hdf5(path) as group:
            return arrays.read_named(group, options)
    if kind == "pickle":
        if not options.allow_pickle:
            raise ValueError(PICKLE_REFUSAL)
        return _read(pickle.loads(path.read_bytes()), options)
    if kind == "MATLAB":
        return _read(libraries.load_matlab(path, options), options)
    if kind == "Minari":
        return libraries.read_minari_folder(path, options)
    return video.read(path, options) if kind == "video" else _arrow().READERS[kind](path, options)


def _read_numpy(file: BinaryIO, options: Options) -> Contents:
    with open_numpy(file, options.allow_pickle) as loaded:
        return arrays.read_named(loaded, options) if hasattr(loaded, "zip") else _read(loaded, options)


@contextmanager
def open_numpy(file: BinaryIO, allow_pickle: bool) -> Iterator[Any]:
    """An array, or an .npz whose arrays are read when they are indexed."""
    try:
        loaded = np.load(file, allow_pickle=allow_pickle)
        with loaded if hasattr(loaded, "zip") else nullcontext(loaded):
            yield loaded
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise ValueError(f"It is not a NumPy file of plain arrays. {PICKLE_REFUSAL}") from error
        raise

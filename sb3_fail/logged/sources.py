"""Handing a source of logged steps to the function that reads its kind."""

import os
import pickle
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import check_size
from sb3_fail.demonstrations.readers import arrays, libraries, paths
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.sources import PICKLE_REFUSAL, naming, open_numpy
from sb3_fail.logged.pieces import Piece, of_arrays, of_replay_buffer

SOURCES = (
    "an SB3 replay buffer, a Minari dataset, imitation's trajectories or transitions, a dict of arrays, an .npz or "
    "hdf5 file of them, or a list of any of these"
)
MINARI_FIELDS = "observations", "actions", "terminations", "truncations"


def read(source: Any, allow_pickle: bool = False) -> list[Piece]:
    """Other libraries' objects are known by their attributes, so that none has to be imported to ask."""
    if isinstance(source, (str, os.PathLike)):
        with naming(path := Path(source).expanduser(), Options()):
            return _read_path(path, allow_pickle)
    if hasattr(source, "with_format"):
        return _read_imitation_table(source.with_format("arrow")[:])
    if isinstance(source, Mapping):
        keys = arrays.episode_keys(source) if source else []
        return read([source[key] for key in keys]) if keys else of_arrays(source)
    if hasattr(source, "optimize_memory_usage") and hasattr(source, "dones"):
        return of_replay_buffer(source)
    if hasattr(source, "iterate_episodes"):
        return read(source.iterate_episodes())
    if hasattr(source, "terminations"):
        return of_arrays({name: getattr(source, name) for name in MINARI_FIELDS})
    if hasattr(source, "next_obs"):
        observations = {name: libraries.unwrapped(getattr(source, name)) for name in ("obs", "next_obs")}
        return of_arrays(observations | {"acts": source.acts, "dones": source.dones})
    if hasattr(source, "terminal"):
        return [Piece(libraries.unwrapped(source.obs), np.asarray(source.acts), bool(source.terminal))]
    if isinstance(source, Sequence) and hasattr(source, "dataset"):
        return read(source.dataset)  # From imitation's serialize.load; indexing it would decode its infos.
    if isinstance(source, Iterable) and not isinstance(source, (bytes, np.ndarray)) and not hasattr(source, "columns"):
        return [piece for item in source for piece in read(item, allow_pickle)]
    raise TypeError(f"Cannot read logged steps from {type(source).__name__}. Pass {SOURCES}.")


def _read_path(path: Path, allow_pickle: bool) -> list[Piece]:
    if not path.exists():
        raise FileNotFoundError(f"There are no logged steps at {path}: no such file or folder.")
    kind = paths.kind(path)
    if kind == "pickle":
        if not allow_pickle:
            raise ValueError(PICKLE_REFUSAL)
        return read(pickle.loads(path.read_bytes()))
    if kind == "NumPy" and path.suffix.lower() != ".npy":
        with path.open("rb") as file:
            check_size(paths.numpy_size(file))
            file.seek(0)
            with open_numpy(file, allow_pickle) as archive:
                return read(archive)
    if kind == "hdf5":
        with libraries.open_hdf5(path) as group:
            return read(group)
    if kind == "Minari":
        data = libraries.minari_data(path) or path
        if (storage := libraries.minari_storage(data)) is None:
            return read(data / "main_data.hdf5")
        episodes = storage.get_episodes(range(storage.total_episodes))
        return read({name: episode[name] for name in MINARI_FIELDS} for episode in episodes)
    if kind == "Hugging Face":
        from sb3_fail.demonstrations.readers.tables.arrow import dataset_table

        return _read_imitation_table(dataset_table(path))
    raise ValueError(f"Logged steps cannot be read from this format. Pass {SOURCES}.")


def _read_imitation_table(table: Any) -> list[Piece]:
    """An Arrow table with a row for each episode."""
    from sb3_fail.demonstrations.readers.tables.arrow import by_episode

    if not set(wanted := ("obs", "acts", "terminal")) <= set(table.column_names):
        raise ValueError(f"A dataset needs imitation's columns {wanted}, and this has {table.column_names}.")
    observations, actions, ends = (by_episode(table[name], name) for name in wanted)
    return list(map(Piece, observations, actions, map(bool, ends), strict=True))

"""The datasets of imitation, Minari and hdf5 files. Each library is imported only when it is needed."""

import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, check_count, check_size, join
from sb3_fail.demonstrations.readers import arrays
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.recording import public_options
from sb3_fail.experience.batches import Episode, count_rows, parts


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'This needs {error.name}. Install it with: pip install "sb3_fail[{extra}]"') from error


def read_imitation(source: Any, options: Options) -> Contents:
    """A ``Trajectory`` or ``Transitions``. Neither says whether an end was a termination or a time limit."""
    if hasattr(source, "next_obs"):
        flat = {"obs": _plain(source.obs), "next_obs": _plain(source.next_obs), "dones": source.dones}
        return arrays.read_named(flat, options)
    if hasattr(source, "terminal"):
        return Contents([_plain(source.obs)])
    raise ValueError("These transitions do not mark where episodes end. Pass Transitions or a list of Trajectory.")


def _plain(observations: Any) -> Episode:
    """imitation holds Dict observations in a ``DictObs``."""
    return observations.unwrap() if hasattr(observations, "unwrap") else observations


def to_imitation(episodes: Sequence[Episode]) -> list[Any]:
    types = require("imitation.data.types", "imitation")
    return [
        # To imitation, "terminal" means that the episode is over, for whatever reason.
        types.Trajectory(types.maybe_wrap_in_dictobs(episode), np.zeros((count_rows(episode) - 1, 0)), None, True)
        for episode in episodes
    ]


def read_hdf5(path: Path, options: Options) -> Contents:
    h5py = require("h5py", "hdf5")
    if not h5py.is_hdf5(path):
        raise ValueError("This is not an hdf5 file, or it is damaged. Save it again.")
    with h5py.File(path, "r") as file:
        return arrays.read_named(file, options)


def read_minari_folder(folder: Path, options: Options) -> Contents:
    metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8"))
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would build the environment to learn its spaces, and many published ones no longer exist.
        return read_hdf5(folder / "main_data.hdf5", options)
    storage = require("minari.dataset.minari_storage", "minari").MinariStorage.read(folder)
    return read_minari(storage, range(storage.total_episodes))


def read_minari(storage: Any, indices: Sequence[int]) -> Contents:
    check_count(len(indices))
    pieces, n_bytes = [], 0
    for episode in storage.get_episodes(indices):
        pieces.append(read_minari_episode(episode["observations"], episode["terminations"]))
        n_bytes += sum(getattr(array, "nbytes", 0) for array in parts(episode["observations"]).values())
        check_size(n_bytes)
    spec = json.loads(storage.metadata.get("env_spec") or "{}")
    return join(pieces)._replace(
        metadata={"env_id": spec.get("id"), "env_kwargs": public_options(spec.get("kwargs", {}))}
    )


def read_minari_episode(observations: Episode, terminations: np.ndarray) -> Contents:
    if isinstance(observations, tuple):
        raise ValueError("Tuple observations are not supported. Record the environment under FlattenObservation.")
    return Contents([observations], [bool(np.any(terminations[-1:]))])

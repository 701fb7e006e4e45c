"""The datasets of imitation and Minari, and hdf5 and MATLAB files. Each library is imported when it is needed."""

import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, check_count, check_size, count_bytes
from sb3_fail.demonstrations.readers import arrays
from sb3_fail.demonstrations.readers.joining import join
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.demonstrations.readers.selection import select
from sb3_fail.demonstrations.recording import public_options
from sb3_fail.experience.batches import Episode, count_rows, map_parts, parts

# MATLAB's numbers are doubles unless it says otherwise.
MATLAB_BYTES = {"uint8": 1, "int8": 1, "logical": 1, "single": 4}


def require(module: str, extra: str, then: str = "") -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'This needs {error.name}. Install it with: pip install "sb3_fail[{extra}]"{then}') from error


def read_imitation(source: Any, options: Options) -> Contents:
    """A ``Trajectory`` or ``Transitions``. Neither says whether an end was a termination or a time limit."""
    if hasattr(source, "next_obs"):
        flat = {"obs": unwrapped(source.obs), "next_obs": unwrapped(source.next_obs), "dones": source.dones}
        return select(arrays.read_named(flat, Options(one_episode=True)), options, "imitation's transitions")
    if hasattr(source, "terminal"):
        return select(Contents([unwrapped(source.obs)]), options, "imitation's trajectories")
    raise ValueError("These transitions do not mark where episodes end. Pass Transitions or a list of Trajectory.")


def unwrapped(observations: Any) -> Episode:
    """imitation holds Dict observations in a ``DictObs``."""
    return observations.unwrap() if hasattr(observations, "unwrap") else observations


def to_imitation(episodes: Sequence[Episode]) -> list[Any]:
    types = require("imitation.data.types", "imitation", then=" && pip install --no-deps imitation")
    return [
        # To imitation, "terminal" means that the episode is over, for whatever reason.
        types.Trajectory(types.maybe_wrap_in_dictobs(episode), np.zeros((count_rows(episode) - 1, 0)), None, True)
        for episode in episodes
    ]


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except PermissionError, BlockingIOError:
        raise
    except OSError as error:
        raise ValueError(f"This is not an hdf5 file, or it is damaged ({error}). Save it again.") from error


@contextmanager
def _matlab() -> Iterator[Any]:
    from scipy.io import matlab

    try:
        yield matlab
    except NotImplementedError as error:
        raise ValueError("This is MATLAB's format 7.3. Save it with save(..., '-v7').") from error
    except (matlab.MatReadError, OSError, IndexError, TypeError) as error:
        raise ValueError(f"This is not a MATLAB file, or it is damaged ({error}). Save it again.") from error


def matlab_size(path: Path) -> int:
    with _matlab() as matlab:
        return sum(math.prod(shape) * MATLAB_BYTES.get(kind, 8) for _, shape, kind in matlab.whosmat(path))


def load_matlab(path: Path, options: Options) -> Any:
    """The variables by name. A lone one is the data, whatever it is called."""
    with _matlab() as matlab:
        variables = {k: v for k, v in matlab.loadmat(path, simplify_cells=True).items() if not k.startswith("__")}
    only = next(iter(variables.values())) if len(variables) == 1 else None
    return variables if only is None or (options.columns is not None and isinstance(only, np.ndarray)) else only


def minari_data(folder: Path) -> Path | None:
    """Where a Minari dataset's folder has its data; None for any other folder."""
    for data in folder / "data", folder:
        if (data / "metadata.json").exists() and ((data / "main_data.hdf5").exists() or (data / "0").is_dir()):
            return data
    return None


def minari_storage(data: Path) -> Any:
    """None if Minari would build the environment to learn its spaces: many published ones no longer exist."""
    if {"observation_space", "action_space"} <= json.loads((data / "metadata.json").read_text("utf-8")).keys():
        return require("minari.dataset.minari_storage", "minari").MinariStorage.read(data)
    return None


def minari_folder_size(folder: Path, options: Options) -> int:
    data = minari_data(folder) or folder
    if (storage := minari_storage(data)) is not None:
        return _minari_size(storage, storage.total_steps, options)
    with open_hdf5(data / "main_data.hdf5") as group:
        return arrays.size(group, options)


def _minari_size(storage: Any, n_steps: int, options: Options) -> int:
    one_row = map_parts(lambda part: np.asarray(part)[None], _refuse_tuples(storage.observation_space.sample()))
    return int(n_steps) * count_bytes(select(Contents([one_row]), options, "a Minari dataset").episodes[0])


def read_minari_folder(folder: Path, options: Options) -> Contents:
    data = minari_data(folder) or folder
    if (storage := minari_storage(data)) is not None:
        return _read_minari(storage, range(storage.total_episodes), options)
    with open_hdf5(data / "main_data.hdf5") as group:
        members = {name: group[name] for name in sorted(group, key=lambda name: (len(name), name))}
        pieces = [
            read_minari_episode(name, map_parts(np.asarray, each["observations"]), each["terminations"][()], options)
            for name, each in members.items()
        ]
    return join(pieces, list(members))


def read_minari_dataset(dataset: Any, options: Options) -> Contents:
    check_size(_minari_size(dataset.storage, dataset.total_steps, options))
    return _read_minari(dataset.storage, dataset.episode_indices, options)


def _read_minari(storage: Any, indices: Sequence[int], options: Options) -> Contents:
    check_count(len(indices))
    pieces = [
        read_minari_episode(episode["id"], episode["observations"], episode["terminations"], options)
        for episode in storage.get_episodes(indices)
    ]
    found, spec = join(pieces, indices), json.loads(storage.metadata.get("env_spec") or "{}")
    metadata = (found.metadata or {}) | {"env_id": spec.get("id"), "env_kwargs": public_options(spec.get("kwargs", {}))}
    if found.episodes and _has_jpeg(storage, found.episodes[0]):
        metadata["image_encoding"] = "JPEG (lossy)"
        warnings.warn(
            "Minari stored these images as JPEG, which is lossy, so they differ a little from the environment's. "
            "For exact ones, make the dataset with jpeg_encoding=False.",
            stacklevel=2,
        )
    return found._replace(metadata=metadata)


def _has_jpeg(storage: Any, episode: Episode) -> bool:
    is_image = getattr(import_module("minari.dataset.minari_storage"), "is_image_space", None)
    if is_image is None or not getattr(storage, "jpeg_encoding", True):
        return False
    shapes = [getattr(array, "shape", ())[1:] for array in parts(episode).values()]
    return any(is_image(space) and space.shape in shapes for space in parts(storage.observation_space).values())


def read_minari_episode(name: Any, observations: Episode, terminations: np.ndarray, options: Options) -> Contents:
    found = Contents([_refuse_tuples(observations)], [bool(np.any(terminations[-1:]))])
    found = select(found, options, "a Minari dataset")
    if (n_rows := count_rows(found.episodes[0])) != len(terminations) + 1:
        warnings.warn(
            f"Minari's episode {name} has {n_rows} observations for {len(terminations)} steps, and should have "
            f"{len(terminations) + 1}. It is read as it is; leave it out with dataset.filter_episodes().",
            stacklevel=2,
        )
    return found


def _refuse_tuples(observations: Episode) -> Episode:
    if isinstance(observations, tuple):
        raise ValueError("Tuple observations are not supported. Record the environment under FlattenObservation.")
    return observations

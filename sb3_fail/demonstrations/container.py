"""The validated container of demonstrations."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, BinaryIO, Literal

import numpy as np

from sb3_fail.demonstrations import recording, timing
from sb3_fail.demonstrations.episodes import Contents, validate
from sb3_fail.demonstrations.readers import libraries, native, sources
from sb3_fail.demonstrations.readers.options import Columns, Options
from sb3_fail.experience.batches import Episode, count_rows, layout, parts
from sb3_fail.files import atomic_write


class Demonstrations:
    """Episodes of an expert's observations, with no actions and no rewards.

    :param episodes: one (T+1, ...) array per episode, or one dict of such arrays. T may differ between them.
    :param terminated: for each episode, whether the task ended it (a fall, a goal) and not a time limit or
        the end of the recording; None if that is not known. One bool stands for every episode, and says how
        those that stop before the horizon ended.
    :param metadata: anything that JSON can hold.
    :param times: for each episode, the time of each row in seconds; None if a row is one of the environment's steps.
        Rows that hold NaN are then left out, as short dropouts.
    :param fps: rows a second, in place of ``times``.
    :param coordinates: if only some of the observation was recorded, the flat indices that the columns hold, in
        order. For Dict observations, the keys that were recorded.
    :param clips: whether the episodes are pieces of any length, from anywhere in a real episode.
    :param video: whether the episodes are uint8 (T+1, height, width, 3) pictures of the task, and not observations.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        terminated: bool | Sequence[bool] | np.ndarray | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        times: Sequence[Any] | None = None,
        fps: float | None = None,
        coordinates: Iterable[int] | Iterable[str] | None = None,
        clips: bool = False,
        video: bool = False,
    ) -> None:
        self.coordinates, self.clips, self.video = _as_coordinates(coordinates), bool(clips), bool(video)
        self.episodes = _recorded(validate(episodes, times is not None or fps is not None), self.coordinates)
        self.terminated = _one_flag_each(terminated, len(self.episodes))
        self.metadata = _as_json(metadata or {})
        self.times = timing.as_times(self.episodes, times, fps)
        if self.video:
            _check_frames(self.episodes, self.coordinates)
        if self.times is not None:
            self.metadata.pop(timing.CLOCK, None)
            kept: Any = timing.without_dropouts(Contents.of(self))
            self.episodes, self.terminated, self.times = kept.episodes, kept.terminated, kept.times

    def replace(self, **changes: Any) -> Demonstrations:
        """A copy with other values for some of the constructor's arguments."""
        return Demonstrations(**Contents.of(self)._asdict() | changes)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of steps T in each episode, which is one fewer than its observations."""
        return np.array([count_rows(episode) - 1 for episode in self.episodes])

    def checksum(self) -> int:
        """Of the observations, their times and what they stand for. It tells the same recording from a new one."""
        checksum = zlib.crc32(repr((self.coordinates, self.clips, self.times is None)).encode())
        for arrays in (*self.episodes, *(self.times or ())):
            for array in parts(arrays).values():
                checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, which: int | slice | Sequence[int] | np.ndarray) -> Demonstrations:
        chosen = np.atleast_1d(np.arange(len(self))[which])
        terminated = None if self.terminated is None else self.terminated[chosen]
        times = None if self.times is None else [self.times[number] for number in chosen]
        return self.replace(episodes=[self.episodes[number] for number in chosen], terminated=terminated, times=times)

    def __repr__(self) -> str:
        shortest, longest = self.lengths.min(), self.lengths.max()
        steps = f"{shortest} to {longest}" if shortest < longest else longest
        kind, unit = "clip" if self.clips else "episode", "steps" if self.times is None else "intervals"
        facts = [
            f"{len(self)} {kind}{'s' * (len(self) > 1)} of {steps} {unit}",
            f"{'video frames' if self.video else 'observations'} of shape {layout(self.episodes[0])}",
            "endings unknown" if self.terminated is None else f"{self.terminated.sum()} terminated",
        ]
        if self.times is not None:
            facts.insert(1, f"{sum(times[-1] for times in self.times):.4g} s in all")
        if self.coordinates is not None:
            facts.append(f"coordinates {list(self.coordinates)}")
        if self.metadata.get("env_id"):
            facts.append(f"from {self.metadata['env_id']}")
        return f"Demonstrations({', '.join(facts)})"

    def save(self, destination: str | os.PathLike[str] | BinaryIO) -> None:
        """Write a pickle-free .npz to a binary file, or atomically to exactly this path."""
        if isinstance(destination, (str, os.PathLike)):
            with atomic_write(destination) as file:
                self.save(file)
        else:
            native.write(destination, Contents.of(self)._replace(metadata=_as_json(self.metadata)))

    @classmethod
    def load(
        cls,
        source: Any,
        *,
        columns: Columns | None = None,
        episode_column: str | Sequence[str] | None = None,
        time_column: str | Literal[False] | None = None,
        terminated: bool | Sequence[bool] | np.ndarray | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str = "utf-8-sig",
        allow_pickle: bool = False,
        time_unit: Literal["s", "ms", "us", "ns"] | None = None,
        fps: float | None = None,
        coordinates: Iterable[int] | Iterable[str] | None = None,
        clips: bool = False,
        video: bool = False,
    ) -> Demonstrations:
        """Read a file, a folder, arrays, a table, a video, or the datasets of imitation, Minari and Hugging Face.

        An option that does not apply to the source is refused.

        :param columns: the columns or arrays that hold the observations, in order; a dict of them for Dict spaces.
        :param episode_column: the column, or the columns together, that say which episode a row belongs to.
        :param time_column: the column that orders an episode's rows, or False to take them as they come.
        :param terminated: as for the constructor, in place of what the source says.
        :param decimal: the decimal mark of a text table, where its numbers leave that open.
        :param encoding: that of a text table.
        :param allow_pickle: whether to unpickle, which can run any code. Only for files that you trust.
        :param time_unit: that of the time column, by which the rows are then resampled to the environment's steps.
        :param fps: rows a second, where there is no time column; for a video, in place of its own time stamps.
        :param coordinates: as for the constructor, and so are ``clips`` and ``video``.
        """
        table = columns, episode_column, time_column, decimal, encoding
        found = sources.read(source, Options(*table, allow_pickle, time_unit, fps, clips, video))
        return cls(
            found.episodes,
            found.terminated if terminated is None else terminated,
            found.metadata,
            times=found.times,
            fps=fps if found.times is None else None,
            coordinates=found.coordinates if coordinates is None else coordinates,
            clips=clips or found.clips,
            video=video or found.video,
        )

    def to_imitation(self) -> list[Any]:
        """The episodes as ``imitation`` trajectories, whose actions have shape (T, 0)."""
        return libraries.to_imitation(self.episodes)

    @classmethod
    def record(
        cls,
        expert: Any,
        env: Any,
        n_episodes: int = 10,
        seed: int | None = None,
        deterministic: bool = True,
        horizon: int | None = None,
    ) -> Demonstrations:
        """Run an expert and keep what it observed.

        :param expert: an SB3 model or policy, or a function from one observation to one action.
        :param env: an environment id, a Gymnasium environment or a VecEnv.
        :param horizon: the number of steps after which an episode is cut, as one with no time limit needs.
        """
        played, metadata = recording.record(expert, env, n_episodes, seed, deterministic, horizon)
        return cls(played.episodes, played.terminated, metadata)


def _as_coordinates(given: Any) -> tuple[Any, ...] | None:
    if given is None:
        return None
    listed = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    are_indices = all(isinstance(each, Integral) and not isinstance(each, bool) and int(each) >= 0 for each in listed)
    if not (are_indices or all(isinstance(each, str) for each in listed)) or not 0 < len(listed) == len(set(listed)):
        raise ValueError(f"coordinates must be distinct indices from 0, or distinct keys, not {given!r:.80}.")
    return tuple(map(int if are_indices else str, listed))


def _recorded(episodes: list[Episode], coordinates: tuple[Any, ...] | None) -> list[Episode]:
    """The episodes with only the keys that ``coordinates`` names, or a ValueError if it does not describe them."""
    if coordinates is None:
        return episodes
    first = parts(episodes[0])
    if isinstance(coordinates[0], int):
        if (width := sum(array[0].size for array in first.values())) != len(coordinates):
            raise ValueError(
                f"coordinates= names {len(coordinates)} coordinates, but a row holds {width} numbers. "
                "Name one for each, or choose among the columns with columns=."
            )
    elif None not in first:
        if not set(coordinates) <= first.keys():
            raise ValueError(f"coordinates={coordinates} must be among the keys that were recorded, {list(first)}.")
        return [{key: episode[key] for key in coordinates} for episode in episodes]
    return episodes


def _check_frames(episodes: list[Episode], coordinates: tuple[Any, ...] | None) -> None:
    if coordinates is not None:
        raise ValueError("A video holds no coordinates of the observation. Leave coordinates= out.")
    for number, frames in enumerate(episodes):
        if isinstance(frames, Mapping) or frames.dtype != np.uint8 or frames.shape[3:] != (3,):
            raise ValueError(
                f"A video is a uint8 array of (frames, height, width, 3), but episode {number} has "
                f"{getattr(frames, 'dtype', 'Dict')} frames of shape {layout(frames)}."
            )


def _one_flag_each(terminated: Any, n_episodes: int) -> np.ndarray | None:
    if terminated is None:
        return None
    flags = np.asarray(terminated)
    if flags.shape not in [(), (n_episodes,)] or not np.isin(flags, [0, 1]).all():
        raise ValueError(f"terminated must be True, False, None, or one bool for each of the {n_episodes} episodes.")
    return np.broadcast_to(flags, n_episodes).astype(bool)


def _as_json(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A copy as it would come back from a file."""
    try:
        return json.loads(json.dumps(dict(metadata), default=lambda numpy_value: numpy_value.tolist()))
    except (TypeError, AttributeError) as error:
        raise ValueError("metadata may hold only what JSON can: strings, numbers, lists and dicts.") from error

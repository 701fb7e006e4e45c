"""The validated container of demonstrations."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, Literal

import numpy as np

from sb3_fail.demonstrations import recording
from sb3_fail.demonstrations.episodes import validate
from sb3_fail.demonstrations.readers import libraries, native, sources
from sb3_fail.demonstrations.readers.options import Columns, Options
from sb3_fail.experience.batches import Episode, count_rows, layout
from sb3_fail.files import atomic_write


class Demonstrations:
    """Episodes of an expert's observations, with no actions and no rewards.

    :param episodes: one (T+1, ...) array per episode, or one dict of such arrays. T may differ between them.
    :param terminated: for each episode, whether the task ended it (a fall, a goal) and not a time limit or
        the end of the recording; None if that is not known. One bool stands for every episode, and says how
        those that stop before the horizon ended.
    :param metadata: anything that JSON can hold.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        terminated: bool | Sequence[bool] | np.ndarray | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.episodes = validate(episodes)
        self.terminated = _one_flag_each(terminated, len(self.episodes))
        self.metadata = _as_json(metadata or {})

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps T in each episode, which is one fewer than its observations."""
        return np.array([count_rows(episode) - 1 for episode in self.episodes])

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, which: int | slice | Sequence[int] | np.ndarray) -> "Demonstrations":
        chosen = np.atleast_1d(np.arange(len(self))[which])
        terminated = None if self.terminated is None else self.terminated[chosen]
        return Demonstrations([self.episodes[number] for number in chosen], terminated, self.metadata)

    def __repr__(self) -> str:
        shortest, longest = self.lengths.min(), self.lengths.max()
        steps = f"{shortest} to {longest}" if shortest < longest else longest
        facts = [
            f"{len(self)} episode{'s' * (len(self) > 1)} of {steps} steps",
            f"observations of shape {layout(self.episodes[0])}",
            "endings unknown" if self.terminated is None else f"{self.terminated.sum()} terminated",
        ]
        if self.metadata.get("env_id"):
            facts.append(f"from {self.metadata['env_id']}")
        return f"Demonstrations({', '.join(facts)})"

    def save(self, destination: str | os.PathLike[str] | BinaryIO) -> None:
        """Write a pickle-free .npz to a binary file, or atomically to exactly this path."""
        if isinstance(destination, (str, os.PathLike)):
            with atomic_write(destination) as file:
                self.save(file)
        else:
            native.write(destination, self.episodes, self.terminated, _as_json(self.metadata))

    @classmethod
    def load(
        cls,
        source: Any,
        *,
        columns: Columns | None = None,
        episode_column: str | None = None,
        time_column: str | Literal[False] | None = None,
        terminated: bool | Sequence[bool] | np.ndarray | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str = "utf-8-sig",
        allow_pickle: bool = False,
    ) -> "Demonstrations":
        """Read a file, a folder, arrays, a table, or the datasets of imitation, Minari and Hugging Face.

        :param columns: the columns or arrays that hold the observations, in order; a dict of them for Dict spaces.
        :param episode_column: the column that says which episode a row belongs to.
        :param time_column: the column that orders an episode's rows, or False to take them as they come.
        :param terminated: as for the constructor, in place of what the source says.
        :param decimal: the decimal mark of a text table, where its numbers leave that open.
        :param encoding: that of a text table.
        :param allow_pickle: whether to unpickle, which can run any code. Only for files that you trust.
        """
        found = sources.read(source, Options(columns, episode_column, time_column, decimal, encoding, allow_pickle))
        return cls(found.episodes, found.terminated if terminated is None else terminated, found.metadata)

    def to_imitation(self) -> list[Any]:
        """The episodes as ``imitation`` trajectories, whose actions have shape (T, 0)."""
        return libraries.to_imitation(self.episodes)

    @classmethod
    def record(
        cls, expert: Any, env: Any, n_episodes: int = 10, seed: int | None = None, deterministic: bool = True
    ) -> "Demonstrations":
        """Run an expert and keep what it observed.

        :param expert: an SB3 model or policy, or a function from one observation to one action.
        :param env: an environment id, a Gymnasium environment or a VecEnv.
        """
        played, metadata = recording.record(expert, env, n_episodes, seed, deterministic)
        return cls(played.episodes, played.terminated, metadata)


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

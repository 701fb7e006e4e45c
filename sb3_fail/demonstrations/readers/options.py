"""The choices that a user can make about how a source is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Columns = str | Sequence[str] | Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Options:
    """The arguments of ``Demonstrations.load``, which documents them."""

    columns: Columns | None = None
    episode_column: str | None = None
    time_column: str | Literal[False] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"
    allow_pickle: bool = False
    one_episode: bool = False
    """Whether the source is one of several, in a folder or a list, and so needs no episode boundaries."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")

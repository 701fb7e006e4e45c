"""The choices that a user can make about how a source is read."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sb3_fail.demonstrations.timing import SECONDS, check_positive

Columns = str | Sequence[str] | Mapping[str, str | Sequence[str]]
UTF8 = "utf-8-sig"
# The options that apply to some sources only.
ROW_OPTIONS = ("columns", "episode_column", "time_column", "time_unit")
TEXT_OPTIONS = ("decimal", "encoding")


@dataclass(frozen=True)
class Options:
    """The arguments of ``Demonstrations.load``, which documents them."""

    columns: Columns | None = None
    episode_column: str | Sequence[str] | None = None
    time_column: str | Literal[False] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = UTF8
    allow_pickle: bool = False
    time_unit: str | None = None
    fps: float | None = None
    clips: bool = False
    video: bool = False
    one_episode: bool = False
    """Whether the source is one of several, in a folder or a list, and so needs no episode boundaries."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.time_unit not in (None, *SECONDS):
            raise ValueError(f"time_unit must be one of {', '.join(map(repr, SECONDS))}, not {self.time_unit!r}.")
        if self.fps is not None and check_positive("fps", self.fps) and self.time_unit:
            raise ValueError("Pass time_unit= to go by a time column, or fps= to go by the rate, but not both.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"The encoding {self.encoding!r} is unknown. Try 'utf-16' or 'cp1252'.") from None

    @property
    def needs_boundaries(self) -> bool:
        """Whether it is in doubt that rows with nothing to divide them are a single episode."""
        return not (self.one_episode or self.clips or self.video)

    def allow_only(self, source: str, *applicable: str) -> None:
        """Refuse an option that would have no effect on this kind of source."""
        for name in (*ROW_OPTIONS, *TEXT_OPTIONS):
            if name not in applicable and getattr(self, name) not in (None, False, UTF8, "utf-8"):
                remedy = "Give its rate with fps=." if name == "time_unit" else "Leave it out."
                raise ValueError(f"{name}= does not apply to {source}. {remedy}")

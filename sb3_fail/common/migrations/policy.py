"""The policies of formats 1 and 2."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sb3_fail.common.migrations import Saved


def upgrade(saved: "Saved") -> None:
    """Their attributes and weights have the same names in format 3."""

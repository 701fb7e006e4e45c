"""The learner and its world model in formats 1 and 2."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sb3_fail.common.migrations import Saved


def upgrade(saved: "Saved") -> None:
    if saved.format == 1 and saved.algorithm == "LookaheadFAIL":
        # Format 1 did not record its sizes.
        saved.data |= {"_model_shape": [128, 2, 128, False, 4], "_default_arch": [128, 128]}

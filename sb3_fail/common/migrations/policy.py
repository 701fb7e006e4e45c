"""The policies of formats 1 and 2."""

from typing import TYPE_CHECKING

from torch import nn

from sb3_fail.policies.design import unrecorded_design

if TYPE_CHECKING:
    from sb3_fail.common.migrations import Saved


def upgrade(saved: Saved) -> None:
    """Spell out the defaults that they were built with. Their float32 statistics widen exactly as they load."""
    if saved.algorithm == "LookaheadFAIL":
        # Only format 2 recorded the widths.
        design = unrecorded_design(tuple(saved.data.pop("_default_arch", (128, 128))), nn.SiLU)
    else:
        design = unrecorded_design((64, 64), nn.ReLU)
    saved.data["_policy_design"] = design

"""Recovering the expert's observations from a recording that holds less: some coordinates, a low rate, or video.

The learner records its own play in the same way, and learns to read its observations back from that.
"""

from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.alignment import steps_per_row
from sb3_fail.recovery.base import Recovery
from sb3_fail.recovery.signals import FromSignals
from sb3_fail.recovery.video import FromVideo

__all__ = ["Recovery", "recovery_for"]

# Rows that are no farther apart than this many steps are only resampled.
SPARSE = 1.25


def recovery_for(demos: Demonstrations, space: spaces.Space, dt: float | None) -> Recovery | None:
    """What conformed demonstrations need, or None if they hold whole observations at about every step."""
    if demos.video:
        return FromVideo(demos, space, dt)
    if demos.coordinates is not None or (steps_per_row(demos, dt) > SPARSE and FromSignals.suits(space)):
        return FromSignals(demos, space, dt)
    return None

"""Turning the contents of an earlier checkpoint format into what the present one would hold."""

from dataclasses import dataclass
from typing import Any

from sb3_fail.common.migrations import forward, lookahead, policy, shortcuts


@dataclass
class Saved:
    """The contents of a checkpoint, before a model is built from them."""

    algorithm: str
    #: The format that the file was written in. Upgrading leaves it as it is.
    format: int
    #: The model's attributes.
    data: dict[str, Any]
    #: The policy's state dict.
    policy: dict[str, Any]
    #: The state dict of each training part.
    training: dict[str, Any]

    @property
    def network(self) -> dict[str, Any]:
        """The state dict of the policy's shared network."""
        return {
            name.removeprefix("network."): each for name, each in self.policy.items() if name.startswith("network.")
        }


def upgrade(saved: Saved) -> None:
    """In place. Each step sees every algorithm's checkpoints, and leaves alone those that do not concern it."""
    if saved.format < 3:
        for step in policy, lookahead, forward:
            step.upgrade(saved)
    if saved.format < 4:
        shortcuts.upgrade(saved)

"""Models before format 4 had no linear shortcuts. Shortcuts of zeros leave their predictions as they were."""

from typing import TYPE_CHECKING

from sb3_fail.nn.soap import Soap

if TYPE_CHECKING:
    from sb3_fail.common.migrations import Saved


def upgrade(saved: Saved) -> None:
    learner, n_weights, shortcuts = saved.training["learner"], 0, []
    for network in "world.dynamics", "world.inverse":
        n_layers = sum(name.startswith(f"{network}.matrix") for name in learner)
        first, last = learner[f"{network}.matrix0"], learner[f"{network}.matrix{n_layers - 1}"]
        shortcuts.append(first.new_zeros(len(first), last.shape[1]))
        learner[f"{network}.shortcut"], n_weights = shortcuts[-1], n_weights + 2 * n_layers
    for number, moments in enumerate(Soap(shortcuts).each, n_weights):
        learner |= moments.state_dict(prefix=f"model_optimiser.moments.{number}.")

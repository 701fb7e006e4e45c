"""The learner and its world model in formats 1 and 2, which recorded few of their settings."""

from typing import TYPE_CHECKING, Any

from sb3_fail.lookahead.judge import RETRIAL
from sb3_fail.lookahead.settings import Settings

if TYPE_CHECKING:
    from sb3_fail.common.migrations import Saved

# What the weights of every learner in those formats depend on.
FIXED: dict[str, Any] = {"terminal_width": 32, "value_width": 64, "action_gain": 2.0, "largest_change": 8.0}
MODEL_SHAPE = "model_width", "model_depth", "inverse_width", "model_memory", "model_span"
OPTIMISERS = {"optimiser": "model_optimiser", "terminal_optimiser": "terminal_optimiser"}


def upgrade(saved: Saved) -> None:
    training = saved.training
    if saved.algorithm == "LookaheadFAIL":
        learner = training.pop("lookahead")
        _upgrade_rounds(saved)
    else:
        guide = [name for name in training["games"] if name.startswith("guide.")]
        learner = {name.removeprefix("guide."): training["games"].pop(name) for name in guide}
    for name, tensor in training.pop("world").items():
        owner, _, rest = name.partition(".")
        learner[f"{OPTIMISERS[owner]}.{rest}" if owner in OPTIMISERS else f"world.{name}"] = tensor
    training |= {"learner": learner, "_recovery": {}}


def _upgrade_rounds(saved: Saved) -> None:
    data, buffer = saved.data, saved.training["rollout_buffer"]
    shape = dict(zip(MODEL_SHAPE, data.pop("_model_shape", [128, 2, 128, False, 4]), strict=True))
    data["settings"] = Settings(**shape, **FIXED, buffer_size=buffer["capacity"])
    saved.training["rounds"] = {"n_before": data.pop("_n_collected")}
    # Distances were measured in another way, so the policy that was kept has to play again.
    saved.training["judge"] = {
        "kept": saved.network,
        "on_trial": saved.network,
        "standing": {"n_lost": RETRIAL if data["_n_updates"] else 0},
    }
    for name in "best_distance", "_distance", "_milestone":
        del data[name]

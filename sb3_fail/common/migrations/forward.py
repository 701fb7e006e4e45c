"""FAIL, FAILStar and IFAIL in formats 1 and 2, whose stages were single steps and whose guide had no rehearsal."""

import math
from typing import TYPE_CHECKING, Any

import torch as th

from sb3_fail.common.forward_settings import ForwardSettings
from sb3_fail.common.migrations.lookahead import FIXED
from sb3_fail.lookahead.settings import Settings

if TYPE_CHECKING:
    from sb3_fail.common.migrations import Saved

# What the weights of the model depend on, besides FIXED.
MODEL: dict[str, Any] = {"model_width": 96, "model_depth": 2, "inverse_width": 64, "model_memory": False}
GUIDE: dict[str, Any] = {"model_span": 1, "model_batch": 192, "model_rate": 8e-3, "cloning_weight": 3.0}
ARGUMENTS = "estimator", "solver", "n_rollouts", "warm_start", "n_iterations"
EMPTY_BUFFER = {"rows": None, "position": 0, "capacity": 200_000}


def upgrade(saved: Saved) -> None:
    if saved.algorithm == "LookaheadFAIL":
        return
    data, training = saved.data, saved.training
    arguments = {name: data.pop(name) for name in ARGUMENTS}
    guide = Settings(**FIXED, **MODEL, **GUIDE)
    data["settings"] = ForwardSettings.of(arguments | {"stage_steps": 1, "guide_share": 0, "guide": guide}, {})
    data["_span"], data["_metric"] = 1, training.pop("games")["metric"]
    _upgrade_plan(saved)
    n_networks, n_trained = len(saved.policy["steps.matrix0"]), int(saved.policy["n_trained"])
    own = th.arange(n_networks, device=data["_metric"].device) < n_trained
    training["stages"] = {"own": own, "n_inherited": 0, "score": math.inf, "trial": {}}
    training |= {"rehearsed": training.pop("scouts", EMPTY_BUFFER), "shown": EMPTY_BUFFER, "rounds": {}}
    training["judge"] = {"kept": saved.network, "on_trial": saved.network, "standing": {}}


def _upgrade_plan(saved: Saved) -> None:
    """Stages of whole episodes of the guide are left out."""
    data, training = saved.data, saved.training
    stages, n_done = training["plan"]["stages"], training["plan"]["n_done"]
    if stages and stages[0][1] == "guide":
        training["rollout_buffer"], n_done, data["_interrupted"] = EMPTY_BUFFER, 0, False
    rounds = [[step, step + 1, actor, n_rollouts] for step, actor, n_rollouts in stages if actor != "guide"]
    n_steps = data["num_timesteps"]
    end = (n_steps + sum(n_rollouts * (step + 1) for step, _, n_rollouts in stages)) * data.pop("_planned")
    training["plan"] = {"rounds": rounds, "n_done": n_done, "n_steps": n_steps, "end": end, "open_ended": True}
    training["plan"]["n_trained"] = data["_n_updates"]

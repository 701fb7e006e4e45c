"""The methods that can be compared. Each is imported only when it is run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import sb3_fail
from benchmarks.progress import Progress
from benchmarks.runs import Run
from benchmarks.tasks import make_envs
from sb3_fail.demonstrations import Demonstrations

# Returns something with SB3's predict().
Train = Callable[[Run, Demonstrations, Progress], Any]


@dataclass(frozen=True)
class Method:
    # Imports the method, which is kept off the clock.
    load: Callable[[], Train]
    sees_actions: bool = False


def _ours(name: str, plans_for_budget: bool) -> Method:
    """A method that plans for its budget has no finished policy before the end, so it is evaluated only then."""
    return Method(lambda: partial(_train_ours, attrgetter(name)(sb3_fail), plans_for_budget))


def _train_ours(
    construct: Callable, plans_for_budget: bool, run: Run, demos: Demonstrations, progress: Progress
) -> Any:
    options = dict(run.options)
    env = make_envs(run.task, options.pop("n_envs"), run.seed) if "n_envs" in options else run.task
    policy = "MultiInputPolicy" if isinstance(demos.episodes[0], dict) else "MlpPolicy"
    model = construct(policy, env, **{"demonstrations": demos, "seed": run.seed, "device": "cpu"} | options)
    budget = () if run.budget is None else (run.budget,)
    model.learn(*budget, callback=None if plans_for_budget else progress)
    model.get_env().close()
    return model


def _gail(**variant: bool) -> Method:
    return Method(lambda: partial(_baselines().gail, **variant), variant.get("sees_actions", False))


def _baselines() -> Any:
    return import_module("benchmarks.baselines")


METHODS = {
    "LookaheadFAIL": _ours("LookaheadFAIL", plans_for_budget=False),
    **{name: _ours(name, plans_for_budget=True) for name in ("FAIL", "FAILStar", "FAIL.paper", "FAILStar.paper")},
    "GAIL": _gail(tuned=True),
    "GAIL-initial": _gail(),
    "GAIL-SAC": _gail(sac=True),
    "GAIL-actions": _gail(tuned=True, sees_actions=True),
    "BC": Method(lambda: _baselines().behaviour_cloning, sees_actions=True),
}

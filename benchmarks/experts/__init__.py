"""The experts behind the bundled demonstrations: scripted, or trained on the true reward."""

from collections.abc import Callable
from typing import Any

from benchmarks.experts import scripted
from benchmarks.experts.network import Network, weights_path

Expert = Callable[[Any], Any]

SCRIPTED: dict[str, Expert] = {
    "CartPole-v1": scripted.cart_pole,
    "Pendulum-v1": scripted.pendulum,
    "Reacher-v4": scripted.reacher,
    "Reacher-v5": scripted.reacher,
    "FetchReach-v4": scripted.fetch_reach,
    "sb3_fail/ReacherDiscrete-v0": scripted.reacher_discrete,
    "sb3_fail/FetchReachDiscrete-v0": scripted.fetch_reach_discrete,
    "sb3_fail/BinaryTree-v0": scripted.binary_tree,
}


def load(env_id: str) -> Expert:
    """The task's expert, as a deterministic function from one observation to one action."""
    if env_id in SCRIPTED:
        return SCRIPTED[env_id]
    if not weights_path(env_id).exists():
        raise ValueError(f"There is no expert for {env_id}. docs/environments.md lists the tasks that have one.")
    return Network.load(weights_path(env_id))


def describe(expert: Expert) -> str:
    return expert.description if isinstance(expert, Network) else f"scripted: {expert.__doc__}"

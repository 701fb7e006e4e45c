"""The policy that an export begins with."""

import copy
from typing import Any

from sb3_fail.policies import SharedPolicy


def raw_policy(model: Any) -> SharedPolicy:
    """A copy of a model's policy, or of a policy, that is on the CPU and takes raw observations."""
    policy = getattr(model, "policy", model)
    if not isinstance(policy, SharedPolicy):
        raise TypeError(f"Only a model or policy of sb3_fail can be exported, not {type(model).__name__}.")
    policy = copy.deepcopy(policy).cpu()
    policy.normalisation = None
    return policy

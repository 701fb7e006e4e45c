"""How hard imagined steps are disturbed: enough that the policy falls in the model as often as it really does.

A policy learns to lean on the model's flaws. It then runs for ever in there, and sees no reason to be more careful.
"""

import math

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead import paths
from sb3_fail.lookahead.world import WorldModel
from sb3_fail.nn.mlp import Mlp

# The factors that are tried, each on so many paths of at most so many steps.
FACTORS, N_PATHS, LONGEST = (1.0, 2.0, 3.0), 32, 200


def excess(played: Transitions, expert: Transitions) -> float:
    """How much likelier a step of the learner's is to end its episode than one of the expert's."""
    return max(played.hazard - expert.hazard, 0)


@th.no_grad()
def shock_factor(
    world: WorldModel,
    policy: Mlp,
    played: Transitions,
    hazard: float,
    shock: Tensor,
    rng: np.random.Generator,
) -> float:
    """The least factor on shocks of deviation ``shock`` (d,) at which imagined steps end with this probability."""
    if not hazard:
        return FACTORS[0]
    n_steps, rows = min(math.ceil(1 / hazard), LONGEST), played.draw(N_PATHS, rng).repeat(len(FACTORS))
    sizes = shock.new_tensor(FACTORS).repeat_interleave(N_PATHS)[:, None] * shock
    shocks = paths.noise((n_steps, *sizes.shape), sizes, rng)
    blurs = shock.new_zeros(n_steps, 1, len(policy.weights[0]))
    path = paths.imagine(world, policy, world.head, played.states[rows], world.recall(played, rows), shocks, blurs)
    ended = (world.termination(path.states) > 0.5).any(0).view(len(FACTORS), N_PATHS).float().mean(1)
    if not ended.any():
        # The model cannot see these falls, so harder shocks would only blunt the policy.
        return FACTORS[0]
    return float(np.interp(-math.expm1(-hazard * n_steps), ended.cummax(0).values.cpu(), FACTORS))

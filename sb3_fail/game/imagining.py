"""Where a stage's policy would go in the model. Within a stage of several steps, that changes as the policy does."""

from collections.abc import Callable

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.experience.transitions import Snapshot, Transitions, join
from sb3_fail.game.embedding import Model
from sb3_fail.nn.heads import StochasticHead


@th.no_grad()
def imagine(
    model: Model,
    head: StochasticHead,
    policy: Callable[[int, Tensor], Tensor],
    first: Snapshot,
    ahead: np.ndarray,
    rng: np.random.Generator,
) -> Snapshot:
    """(S K, n): the roll-outs of S policies, at K numbers of steps ``ahead`` of their real ``first`` ones (S, n).

    :param policy: from the steps so far and states (S, n, d) to outputs.
    """
    rows, live, kept = first.rows, first.live, []
    for step in range(ahead.max() + 1):
        outputs = policy(step, rows.states)
        actions = outputs.new_tensor(head.sample(outputs.flatten(0, 1).cpu().numpy(), rng)).unflatten(0, live.shape)
        following = model(rows.states, head.features(actions)).where(live[..., None], rows.next_states)
        ended = ~live | (model.termination(following) > 0.5)
        if step in ahead:
            propensities = head.propensity(outputs, actions)
            kept.append(
                (Transitions(rows.states, actions, propensities, following, first.rows.steps + step, ended), live)
            )
        rows, live = rows._replace(states=following, next_states=following), ~ended
    by_policy = join([Transitions(*(column[:, None] for column in each)) for each, _ in kept], dim=1)
    lives = th.stack([each for _, each in kept], 1).flatten(0, 1)
    flat = Transitions(*(column.flatten(0, 1) for column in by_policy))
    return Snapshot(flat, lives, first.mass.repeat_interleave(len(kept), 0))

"""The learner's losses: pure functions of tensors. K is the number of steps in a path, and n that of paths."""

import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.nn.heads import HUBER_WIDTH

# Keeps the gradient of a distance finite at zero.
SMOOTHING = 1e-4


def prediction(predicted: Tensor, observed: Tensor, unit: Tensor, unbroken: Tensor) -> Tensor:
    """The Huber loss of states (K, n, d), in units (d,), over the steps that belong to their path (K, n)."""
    misses = (predicted - observed) * (unbroken[..., None] / unit)
    return F.smooth_l1_loss(misses, th.zeros_like(misses), beta=HUBER_WIDTH)


def distances(points: Tensor, targets: Tensor) -> Tensor:
    """(K, n): between points and the expert's, both (K, n, d)."""
    return ((points - targets).square().sum(-1) + SMOOTHING).sqrt()


def along_paths(values: Tensor, recorded: Tensor, decay: float) -> Tensor:
    """The mean of values (K, n) in which step k weighs decay^k, over the steps that the expert has ``recorded``."""
    weights = decay ** th.arange(len(values), device=values.device)[:, None] * recorded
    return (values * (weights / weights.sum(0))).sum(0).mean()


def tracking(distances: Tensor, recorded: Tensor, decay: float) -> Tensor:
    """Logarithmic, so that the paths that are far from the expert do not drown those that are near."""
    return along_paths(distances.log1p(), recorded, decay)


def cost_to_go(costs: Tensor, tail: Tensor, discount: float, *endings: Tensor) -> Tensor:
    """(n,): (1 - g) sum_k g^k costs[k] + g^K tail, from costs (K, n) and the value (n,) at each path's end.

    :param endings: if episodes can end, for each step the log-odds that it terminates, and the cost for ever after.
    """
    discounts = discount ** th.arange(len(costs) + 1, device=costs.device)[:, None]
    living = th.cat([(1 - discount) * costs, tail[None]]) * discounts
    if not endings:
        return living.sum(0)
    log_odds, ending_costs = endings
    alive = F.logsigmoid(-log_odds).cumsum(0).exp()
    ending = F.pad(alive[:-1], (0, 0, 1, 0), value=1.0) - alive
    return (th.cat([alive, alive[-1:]]) * living).sum(0) + (ending * discounts[:-1] * ending_costs).sum(0)


def saturation(outputs: Tensor) -> Tensor:
    """Keeps a network's outputs where its actions still have a gradient."""
    return outputs.square().mean()

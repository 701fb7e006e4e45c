"""The one search for near points, which training and evaluation share."""

from collections.abc import Callable

import numpy as np
import torch as th
from torch import Tensor

# Queries are ranked this many at a time, which keeps their distances in the processor's cache.
QUERIES_AT_ONCE = 128


def cheapest(queries: Tensor, candidates: Tensor, charges: Callable[[slice], Tensor], n_groups: int = 1) -> Tensor:
    """(n, n_groups): for each query, the candidate of each equal group whose distance plus charge is lowest.

    The best of each of a few random groups are nearly the best few of all, and several times quicker to find.

    :param charges: for some of the queries, what to add to their distances from the m candidates: (m,) or (..., m).
    """
    found = []
    for first in range(0, len(queries), QUERIES_AT_ONCE):
        some = slice(first, first + QUERIES_AT_ONCE)
        costs = th.cdist(queries[some], candidates).add_(charges(some))
        found.append(costs.unflatten(1, (n_groups, -1)).cpu().numpy().argmin(2))
    group_size = len(candidates) // n_groups
    return th.as_tensor(np.concatenate(found) + group_size * np.arange(n_groups), device=queries.device)

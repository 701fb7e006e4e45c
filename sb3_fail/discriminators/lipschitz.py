"""Bounded Lipschitz functions: the linear program of the paper's appendix E, solved exactly as a transport problem."""

from dataclasses import dataclass

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.discriminators.base import Discriminator, Oracle, median_distance

# The costs between all pairs of points are held in double precision.
MAX_POINTS = 10_000
MAX_PIVOTS = 10**8


@dataclass
class Lipschitz(Discriminator):
    """F holds the functions with |f| <= 1 and |f(x) - f(y)| <= constant * |x - y|.

    :param constant: by default one over the median distance between the points, so that the bound rarely binds.
    """

    constant: float | None = None

    def __post_init__(self) -> None:
        if self.constant is not None and not self.constant > 0:
            raise ValueError(f"constant must be positive, not {self.constant}.")

    def oracle(self, points: Tensor, expert: Tensor, rng: np.random.Generator) -> Oracle:
        if points.shape[1] > MAX_POINTS:
            raise ValueError(f'"lipschitz" takes at most {MAX_POINTS:,} points a game. Lower n_rollouts or use "mmd".')
        costs = [self._grounded_costs(game) for game in points]

        def witness(weights: Tensor) -> Tensor:
            games = zip(costs, weights.double().cpu().numpy(), strict=True)
            return weights.new_tensor(np.stack([_solve(*game) for game in games]))

        return witness

    def extend(self, points: Tensor, witness: Tensor, new_points: Tensor) -> Tensor:
        """The function in F of Claim E.1, which equals the witness (N,) at the points (N, D), at new points (M, D)."""
        costs = witness.new_tensor(self._costs(points, new_points, points))
        return (costs + witness[:, None]).amin(0).clamp(-1, 1)

    def _costs(self, points: Tensor, others: Tensor, sample: Tensor) -> np.ndarray:
        """(N, M), on the scale of the sample. No two values of f differ by more than 2."""
        from scipy.spatial.distance import cdist

        constant = self.constant or 1 / float(median_distance(sample[None]))
        costs = cdist(*(constant * side.double().cpu().numpy() for side in (points, others)))
        return costs.clip(max=2, out=costs)

    def _grounded_costs(self, points: Tensor) -> np.ndarray:
        """(N + 1, N + 1), where the last is a ground node at cost 1 from every point."""
        padded = th.cat([points, points[:1]])
        costs = self._costs(padded, padded, points)
        costs[-1, :-1] = costs[:-1, -1] = 1
        return costs


def _solve(costs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The maximiser of (17), from the duals of moving the positive weights onto the negative ones.

    The ground node absorbs the difference between the totals. Holding f at 0 there is what bounds it by 1 elsewhere.
    """
    import ot  # Slow to import, and only this discriminator needs it.

    sources, sinks = weights > 0, weights < 0
    supply, demand = weights[sources], -weights[sinks]
    if not (sources.any() and sinks.any()):
        return np.full(len(weights), np.sign(weights.sum()))
    # The ground node stands on both sides, with enough to spare that it always ships to itself.
    masses = np.append(supply, 2 * demand.sum() + supply.sum()), np.append(demand, 2 * supply.sum() + demand.sum())
    sources, sinks = np.append(sources, True), np.append(sinks, True)
    _, log = ot.emd(*(m / m.sum() for m in masses), costs[sources].compress(sinks, 1), MAX_PIVOTS, log=True)
    # The c-transform of the sinks' duals is Lipschitz at every point, those without weight included.
    from_sinks = costs[sinks]
    potential = np.subtract(from_sinks, log["v"][:, None], out=from_sinks).min(0)
    return potential[:-1] - potential[-1]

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
        costs = self._costs(points, points).clamp_max_(2).cpu().numpy()

        def witness(weights: Tensor) -> Tensor:
            games = zip(costs, weights.double().cpu().numpy(), strict=True)
            return weights.new_tensor(np.stack([_solve(*game) for game in games]))

        return witness

    def extend(self, points: Tensor, witness: Tensor, new_points: Tensor) -> Tensor:
        """The function in F of Claim E.1, which equals the witness (N,) at the points (N, D), at new points (M, D)."""
        costs = self._costs(points[None], new_points[None])[0]
        return (costs + witness[:, None]).amin(0).clamp(-1, 1).to(witness.dtype)

    def _costs(self, points: Tensor, others: Tensor) -> Tensor:
        constant = self.constant or 1 / median_distance(points)[:, None, None]
        return constant * th.cdist(points.double(), others.double(), compute_mode="donot_use_mm_for_euclid_dist")


def _solve(costs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The maximiser of (17), from the duals of moving the positive weights onto the negative ones.

    A ground node, at cost 1 from every point, absorbs the difference between the totals. Holding f at 0 there is
    what bounds it by 1 elsewhere.
    """
    import ot  # Slow to import, and only this discriminator needs it.

    sources, sinks = weights > 0, weights < 0
    supply, demand = weights[sources], -weights[sinks]
    if not (sources.any() and sinks.any()):
        return np.full(len(weights), np.sign(weights.sum()))
    # The ground node stands on both sides, with enough to spare that it always ships to itself.
    to_sinks = np.pad(costs[:, sinks], ((0, 1), (0, 1)), constant_values=1)
    to_sinks[-1, -1] = 0
    masses = np.append(supply, 2 * demand.sum() + supply.sum()), np.append(demand, 2 * supply.sum() + demand.sum())
    _, log = ot.emd(*(m / m.sum() for m in masses), to_sinks[np.append(sources, True)], MAX_PIVOTS, log=True)
    # The c-transform of the sinks' duals is Lipschitz at every point, those without weight included.
    potential = (to_sinks - log["v"]).min(1)
    return potential[:-1] - potential[-1]

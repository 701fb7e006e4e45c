"""The linear program (17) exactly as the paper writes it, for a general solver."""

import numpy as np
from scipy import optimize, sparse
from scipy.spatial.distance import pdist


def solve_with_highs(points: np.ndarray, weights: np.ndarray, constant: float) -> float:
    """The most that sum(weights * alpha) can be, where |alpha_i| <= 1 and |alpha_i - alpha_j| <= constant * d_ij."""
    first, second = np.triu_indices(len(points), 1)
    identity, limits = sparse.identity(len(points), format="csr"), constant * pdist(points)
    differences = optimize.LinearConstraint(identity[first] - identity[second], -limits, limits)
    return -optimize.milp(-weights, constraints=differences, bounds=optimize.Bounds(-1, 1)).fun

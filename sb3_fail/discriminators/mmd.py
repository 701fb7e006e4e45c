"""Maximum mean discrepancy: F is the unit ball of a kernel's Hilbert space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.discriminators.base import Discriminator, Oracle, median_distance

# A Gram matrix with more entries than this is never held: it is computed afresh, a block of this size at a time.
MAX_GRAM = 4096**2
# A squared value below this share of the kernel's scale is rounding error, and has no direction.
ROUNDING = 1e-7


@dataclass
class MMD(Discriminator):
    """:param kernel: "energy" is c + |x - z| + |y - z| - |x - y|, with z the expert's mean and c the points' mean
        distance from it. It has no bandwidth, and its gradient does not vanish far from the expert. Where the weights
        sum to zero it equals -|x - y|. "gaussian" is exp(-|x - y|^2 / bandwidth^2).
    :param bandwidth: by default, the median distance between the points.
    """

    kernel: str = "energy"
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        if self.kernel not in ("energy", "gaussian"):
            raise ValueError(f'kernel must be "energy" or "gaussian", not {self.kernel!r}.')
        if self.bandwidth is not None and not (self.kernel == "gaussian" and self.bandwidth > 0):
            raise ValueError("bandwidth must be positive, and only the Gaussian kernel has one.")

    def oracle(self, points: Tensor, expert: Tensor, rng: np.random.Generator) -> Oracle:
        points = points - expert[:, None] @ points
        if self.kernel == "gaussian":
            points = points / (self.bandwidth or median_distance(points)[:, None, None])
        multiply = _gram_product(_energy if self.kernel == "energy" else _gaussian, points)
        scale = points.norm(dim=-1).mean(1, keepdim=True) if self.kernel == "energy" else 1.0
        # Without the constant, mass at z costs nothing, and importance weights could win by all going to zero.
        offset = scale if self.kernel == "energy" else 0.0

        def witness(weights: Tensor) -> Tensor:
            """K w / sqrt(w' K w), whose value is that root."""
            image = multiply(weights) + offset * weights.sum(1, keepdim=True)
            squared = (weights * image).sum(1, keepdim=True)
            return th.where(squared > ROUNDING * scale, image * squared.rsqrt(), 0)

        return witness


def _energy(x: Tensor, y: Tensor) -> Tensor:
    return th.cdist(x, y).neg_().add_(x.norm(dim=-1)[:, :, None]).add_(y.norm(dim=-1)[:, None])


def _gaussian(x: Tensor, y: Tensor) -> Tensor:
    # Clamped, because subnormal numbers make products many times slower.
    return th.cdist(x, y).square_().clamp_max_(50).neg_().exp_()


def _gram_product(kernel: Callable[[Tensor, Tensor], Tensor], points: Tensor, largest: int = MAX_GRAM) -> Oracle:
    n_games, n_points, _ = points.shape
    if n_games * n_points**2 <= largest:
        gram = kernel(points, points)
        return lambda weights: (weights[:, None] @ gram)[:, 0]
    blocks = points.split(max(1, largest // (n_games * n_points)), 1)
    return lambda weights: th.cat([(weights[:, None] @ kernel(points, block))[:, 0] for block in blocks], 1)

"""SOAP (Vyas et al., 2024): Adam, run in the eigenbases of each matrix's gradient covariances.

On nearly noise-free regression, which is what our models face, it needs several times fewer updates than Adam.
"""

from collections.abc import Sequence

import numpy as np
import torch as th
from torch import Tensor, nn

MOMENTUM, VARIANCE_DECAY, COVARIANCE_DECAY = 0.9, 0.99, 0.95
# The bases move slowly and are dear to refresh. At first they know nothing, so they are refreshed sooner.
COVARIANCE_PERIOD, BASIS_PERIOD, EARLY_REFRESHES = 4, 40, (2, 6, 12, 20)
WARM_UP = 10
# Axes longer than this stay unrotated: a refresh is cubic in their length.
MAX_ROTATED = 512
# Each fit ends at this share of its learning rate, so that what it hands on has settled.
FINAL_RATE = 0.1


class Moments(nn.Module):
    """Adam's moments for one weight."""

    mean: Tensor
    variance: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", th.zeros_like(weight))
        self.register_buffer("variance", th.zeros_like(weight))

    def rotate(self, gradient: Tensor, count: int) -> Tensor:
        """The gradient in the basis that the moments are kept in."""
        return gradient

    def move(self, weight: Tensor, direction: Tensor, rate: float) -> None:
        """Step against a direction that is given in that basis."""
        weight.sub_(direction, alpha=rate)


class RotatedMoments(Moments):
    """The same, in the bases that diagonalise the covariances of the gradient's rows and of its columns."""

    left: Tensor
    right: Tensor
    left_covariance: Tensor
    right_covariance: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        for side, size in zip(("left", "right"), weight.shape, strict=True):
            self.register_buffer(side, th.eye(size, device=weight.device))
            self.register_buffer(f"{side}_covariance", weight.new_zeros(size, size))

    def rotate(self, gradient: Tensor, count: int) -> Tensor:
        left, right = self.left, self.right
        if count % COVARIANCE_PERIOD == 0 or count in EARLY_REFRESHES:
            self.left_covariance.addmm_(gradient, gradient.T, beta=COVARIANCE_DECAY)
            self.right_covariance.addmm_(gradient.T, gradient, beta=COVARIANCE_DECAY)
        if count % BASIS_PERIOD == 0 or count in EARLY_REFRESHES:
            mean = left @ self.mean @ right.T
            self._refresh(left, self.left_covariance, 0)
            self._refresh(right, self.right_covariance, 1)
            self.mean.copy_(left.T @ mean @ right)
        return left.T.mm(gradient).mm(right)

    def move(self, weight: Tensor, direction: Tensor, rate: float) -> None:
        weight.addmm_(self.left.mm(direction), self.right.T, alpha=-rate)

    def _refresh(self, basis: Tensor, covariance: Tensor, axis: int) -> None:
        """One power iteration. The variances follow their directions as these are sorted by eigenvalue."""
        image = covariance @ basis / (covariance.trace() + 1e-30) + 1e-6 * basis
        order = (image * basis).sum(0).argsort(descending=True)
        self.variance.copy_(self.variance.index_select(axis, order))
        basis.copy_(th.linalg.qr(image[:, order]).Q)


class Soap(nn.Module):
    """The optimiser. It is a module, so that its state is saved with whatever owns it."""

    count: Tensor

    def __init__(self, weights: Sequence[Tensor], max_norm: float | None = None) -> None:
        super().__init__()
        self.weights, self.max_norm = list(weights), max_norm
        self.each = [
            (RotatedMoments if min(w.shape) > 1 and max(w.shape) <= MAX_ROTATED else Moments)(w.detach())
            for w in weights
        ]
        self.moments = nn.ModuleList(self.each)
        self.register_buffer("count", th.zeros((), dtype=th.long))

    def descend(self, loss: Tensor, rate: float) -> None:
        """One update. Gradients are computed for this optimiser's weights only."""
        gradients = th.autograd.grad(loss, self.weights)
        count = int(self.count)
        self.count += 1
        rate *= (1 - VARIANCE_DECAY ** (count + 1)) ** 0.5 / (1 - MOMENTUM ** (count + 1))
        rate *= min(1, (count + 1) / WARM_UP)
        with th.no_grad():
            if self.max_norm is not None:
                norm = th.stack(th._foreach_norm(gradients)).norm()
                gradients = th._foreach_mul(gradients, (self.max_norm / norm).clamp_max(1))
            rotated = [each.rotate(gradient, count) for each, gradient in zip(self.each, gradients, strict=True)]
            for each, weight, direction in zip(self.each, self.weights, self._adam(rotated), strict=True):
                each.move(weight, direction, rate)

    def _adam(self, gradients: list[Tensor]) -> Sequence[Tensor]:
        means, variances = [each.mean for each in self.each], [each.variance for each in self.each]
        th._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        th._foreach_lerp_(variances, th._foreach_mul(gradients, gradients), 1 - VARIANCE_DECAY)
        directions = th._foreach_add(variances, 1e-16)
        th._foreach_rsqrt_(directions)
        th._foreach_mul_(directions, means)
        return directions


def decaying(rate: float, n_updates: int) -> list[float]:
    """The learning rates of one fit."""
    return np.linspace(rate, FINAL_RATE * rate, n_updates).tolist()

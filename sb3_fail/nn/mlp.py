"""Small networks, alone or as a stack of independent copies that run in one batched computation."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch as th
from torch import Tensor, nn

Activation = Callable[[Tensor], Tensor]
# Small last layers start a policy near uniform, and a transition model near "nothing changes".
LAST_LAYER_GAIN = 0.1
# As arrays, which NumPy does not convert at each call as it does scalars.
ZERO, HALF = np.array(0, np.float32), np.array(0.5, np.float32)


def _numpy_silu(x: np.ndarray) -> np.ndarray:
    half = x * HALF
    return half + half * np.tanh(half)


NUMPY_ACTIVATIONS: dict[type, Callable[[np.ndarray], np.ndarray]] = {
    nn.ReLU: partial(np.maximum, ZERO),
    nn.SiLU: _numpy_silu,
    nn.Tanh: np.tanh,
}


def run(weights: Sequence[Tensor], activation: Activation, x: Tensor) -> Tensor:
    """Apply [matrix, bias, matrix, bias, ...] to x (n, d), or G stacked networks to x (G, n, d)."""
    affine = th.addmm if weights[0].dim() == 2 else th.baddbmm
    for layer in range(0, len(weights), 2):
        x = affine(weights[layer + 1], activation(x) if layer else x, weights[layer])
    return x


class Mlp(nn.Module):
    """A perceptron with layers of the given sizes, or ``copies`` of one stacked along a first axis."""

    def __init__(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        activation_fn: type[nn.Module] = nn.SiLU,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        stack = () if copies is None else (copies,)
        self.activation = activation_fn()
        for layer, (n_in, n_out) in enumerate(pairwise(sizes)):
            bound = n_in**-0.5 * (LAST_LAYER_GAIN if layer == len(sizes) - 2 else 1)
            for name, rows in ("matrix", n_in), ("bias", 1):
                values = rng.uniform(-bound, bound, (*stack, rows, n_out))
                self.register_parameter(f"{name}{layer}", nn.Parameter(th.tensor(values, dtype=th.float32)))
        self.weights: list[Tensor] = list(self.parameters())

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() > self.weights[0].dim():
            return self.forward(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        return run(self.weights, self.activation.forward, x)

    def select(self, copies: int | slice | Tensor) -> list[Tensor]:
        """The weights of some copies of a stack, without gradients."""
        return [weight.detach()[copies] for weight in self.weights]

    def assign(self, weights: Sequence[Tensor], copies: int | slice | Tensor = slice(None)) -> None:
        for own, new in zip(self.weights, weights, strict=True):
            own.detach()[copies] = new.detach()


class WithShortcut(Mlp):
    """A perceptron plus a linear map of its input. Dynamics are largely linear, which layers are slow to learn."""

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__(sizes, rng)
        self.shortcut = nn.Parameter(th.zeros(sizes[0], sizes[-1]))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, -2)
        return th.addmm(super().forward(flat), flat, self.shortcut).unflatten(0, x.shape[:-1])


def in_numpy(arrays: Sequence[np.ndarray], activation: nn.Module) -> Callable[[np.ndarray], np.ndarray]:
    """One network as a NumPy function. For a few rows that is several times faster than PyTorch."""
    *hidden, (last_matrix, last_bias) = zip(arrays[::2], arrays[1::2], strict=True)
    activate = NUMPY_ACTIVATIONS.get(type(activation), lambda x: activation(th.from_numpy(x)).numpy())

    def network(x: np.ndarray) -> np.ndarray:
        for matrix, bias in hidden:
            x = x.dot(matrix)
            x += bias
            x = activate(x)
        return x.dot(last_matrix) + last_bias

    return network

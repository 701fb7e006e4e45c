"""A network that is applied many times in a chain, with the backward pass written out.

Autograd would form and add up the weights' gradients at every link. Here they take one product for the whole chain.
"""

from collections.abc import Callable
from typing import cast

import torch as th
from torch import Tensor, nn

from sb3_fail.nn.mlp import Mlp, WithShortcut

Derivative = Callable[[Tensor, Tensor], Tensor]
"""From the gradient at a function's output and the function's input, to the gradient at that input."""

DERIVATIVES: dict[type, Derivative] = {
    nn.SiLU: th.ops.aten.silu_backward.default,
    nn.ReLU: lambda gradient, x: th.ops.aten.threshold_backward.default(gradient, x, 0),
}


def by_autograd(function: Callable[[Tensor], Tensor]) -> Derivative:
    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        with th.enable_grad():
            x = x.detach().requires_grad_()
            return th.autograd.grad(function(x), x, gradient)[0]

    return derivative


class Tape:
    """Call it on batches (n, d) in order, and then call ``back`` for each of those calls in reverse."""

    def __init__(self, network: Mlp) -> None:
        weights = [weight.detach() for weight in network.weights]
        self.layers = list(zip(weights[::2], weights[1::2], strict=True))
        self.transposed = [matrix.T for matrix, _ in self.layers]
        self.activate = cast(Callable[[Tensor], Tensor], network.activation.forward)
        self.derivative = DERIVATIVES.get(type(network.activation)) or by_autograd(self.activate)
        self.hidden: list[Tensor] = []
        self.inputs: list[list[Tensor]] = [[] for _ in self.layers]
        self.gradients: list[list[Tensor]] = [[] for _ in self.layers]

    def __call__(self, x: Tensor) -> Tensor:
        for layer, (matrix, bias) in enumerate(self.layers):
            if layer:
                self.hidden.append(x)
                x = self.activate(x)
            self.inputs[layer].append(x)
            x = th.addmm(bias, x, matrix)
        return x

    def back(self, gradient: Tensor) -> Tensor:
        """From the gradient at the outputs of the last call that is left, to the gradient at its inputs."""
        for layer in reversed(range(len(self.layers))):
            self.gradients[layer].append(gradient)
            gradient = gradient.mm(self.transposed[layer])
            if layer:
                gradient = self.derivative(gradient, self.hidden.pop())
        return gradient

    def weight_gradients(self) -> list[Tensor]:
        """In the order of the network's weights, summed over all the calls."""
        found = []
        for inputs, gradients in zip(self.inputs, self.gradients, strict=True):
            gradient = th.cat(gradients[::-1])
            found += [th.cat(inputs).T @ gradient, gradient.sum(0, keepdim=True)]
        return found


class ShortcutTape(Tape):
    """The same for a network with a shortcut, whose gradient comes last."""

    def __init__(self, network: WithShortcut) -> None:
        super().__init__(network)
        self.shortcut = network.shortcut.detach()

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x).addmm_(x, self.shortcut)

    def back(self, gradient: Tensor) -> Tensor:
        return super().back(gradient).addmm_(gradient, self.shortcut.T)

    def weight_gradients(self) -> list[Tensor]:
        return [*super().weight_gradients(), th.cat(self.inputs[0]).T @ th.cat(self.gradients[-1][::-1])]

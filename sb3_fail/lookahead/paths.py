"""Paths through the model, as differentiable functions. Most of training's time is spent here.

K is the number of steps, n that of paths, and d the width of a state.
"""

from typing import Any, NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.lookahead.world import WorldModel
from sb3_fail.nn.heads import Bounded, Head
from sb3_fail.nn.mlp import Mlp
from sb3_fail.nn.tape import Derivative, ShortcutTape, Tape, by_autograd


class Imagined(NamedTuple):
    """The states reached (K, n, d), the policy's outputs on the way (K, n, ...), and the model's last memory."""

    states: Tensor
    outputs: Tensor
    memory: Tensor


def replay(world: WorldModel, states: Tensor, memory: Tensor, features: Tensor) -> Tensor:
    """The states (K, n, d) that actions with features (K, n, f) lead to. Gradients reach the model's weights."""
    return _Replay.apply(world, states, memory, features, *world.dynamics.parameters())


def imagine(
    world: WorldModel, policy: Mlp, head: Head, states: Tensor, memory: Tensor, shocks: Tensor, blurs: Tensor
) -> Imagined:
    """Where the policy's greedy actions lead. Gradients reach the policy's weights.

    :param shocks: (K, n, d), added to each predicted change, in its units.
    :param blurs: (K, n, number of inputs), added to what the policy sees.
    """
    return Imagined(*_Imagine.apply(world, policy, head, states, memory, shocks, blurs, *policy.weights))


def noise(shape: tuple[int, ...], deviations: Tensor, rng: np.random.Generator) -> Tensor:
    """Gaussian, and the same on every device."""
    generator = th.Generator().manual_seed(int(rng.integers(2**63)))
    return th.randn(shape, generator=generator).to(deviations.device).mul_(deviations)


class _Replay(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, world: WorldModel, states: Tensor, memory: Tensor, features: Tensor, *_: Tensor) -> Tensor:
        ctx.world, ctx.model, ctx.memories, path = world, ShortcutTape(world.dynamics), [], []
        for step_features in features:
            states, memory = world.step(states, memory, step_features, ctx.model)
            path.append(states)
            ctx.memories.append(memory)
        return th.stack(path)

    @staticmethod
    def backward(ctx: Any, at_path: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        at_states, at_memory = th.zeros_like(at_path[0]), th.zeros_like(ctx.memories[0])
        for direct in reversed(at_path.unbind()):
            at_states, at_memory, _ = ctx.world.step_back(ctx.model, ctx.memories.pop(), at_states + direct, at_memory)
        return (None,) * 4 + tuple(ctx.model.weight_gradients())


class _Imagine(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, world: WorldModel, policy: Mlp, head: Head, *tensors: Tensor) -> tuple[Tensor, ...]:
        states, memory, shocks, blurs = tensors[:4]
        ctx.world, ctx.head, ctx.model, ctx.policy = world, head, ShortcutTape(world.dynamics), Tape(policy)
        ctx.n_inputs, ctx.outputs, ctx.memories, path, pending = blurs.shape[-1], [], [], [], iter(shocks)

        def disturbed(inputs: Tensor) -> Tensor:
            return ctx.model(inputs).add_(next(pending))

        for blur in blurs:
            ctx.outputs.append(ctx.policy(states[:, : ctx.n_inputs] + blur))
            states, memory = world.step(states, memory, head.imagined(ctx.outputs[-1]), disturbed)
            path.append(states)
            ctx.memories.append(memory)
        ctx.mark_non_differentiable(last_memory := memory.clone())
        return th.stack(path), th.stack(ctx.outputs), last_memory

    @staticmethod
    def backward(ctx: Any, at_path: Tensor, at_outputs: Tensor, at_memory: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        at_states, limit = th.zeros_like(at_path[0]), ctx.world.settings.gradient_limit
        through_head = _derivative(ctx.head)
        for direct, at_output in zip(at_path.unbind()[::-1], at_outputs.unbind()[::-1], strict=True):
            arriving = _limited(at_states + direct, limit), _limited(at_memory, limit)
            at_states, at_memory, at_features = ctx.world.step_back(ctx.model, ctx.memories.pop(), *arriving)
            at_inputs = ctx.policy.back(through_head(at_features, ctx.outputs.pop()) + at_output)
            at_states[:, : ctx.n_inputs].add_(at_inputs)
        return (None,) * 7 + tuple(ctx.policy.weight_gradients())


def _derivative(head: Head) -> Derivative:
    """Of the imagined action. That of a tanh is written out, since autograd's overhead is several times its cost."""
    if not isinstance(head, Bounded) or type(head).typical is not Bounded.typical:
        return by_autograd(head.imagined)

    def of_tanh(gradient: Tensor, outputs: Tensor) -> Tensor:
        squashed = outputs[:, : head.n_features].tanh()
        at_centres = th.ops.aten.tanh_backward.default(head.reach * gradient, squashed)
        return F.pad(at_centres, (0, head.n_outputs - head.n_features))

    return of_tanh


def _limited(gradients: Tensor, limit: float) -> Tensor:
    """Rows that are longer than ``limit`` times the mean are shortened to that."""
    norms = th.linalg.vector_norm(gradients, dim=1, keepdim=True).add_(1e-20)
    return gradients * (norms.mean().mul_(limit) / norms).clamp_max_(1)

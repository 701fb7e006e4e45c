"""The policy of the forward algorithms: one network per step, or per few steps."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_fail.nn.heads import StochasticHead
from sb3_fail.nn.mlp import run
from sb3_fail.policies.shared import SharedPolicy, State

# If at any step the clock-free network misses more than this share of the variation in actions, users are told.
WIDE_DISAGREEMENT = 0.5


class StepwisePolicy(SharedPolicy):
    """One network for each ``span`` of the ``horizon`` steps, and a clock-free one that is distilled from them.

    The clock is ``predict``'s state. It is used exactly when ``state`` or ``episode_start`` is given. A call
    with neither acts without it, and returns the state of an episode's second step.
    """

    stochastic = True
    # Corners let a policy send neighbouring states to different places.
    default_activation = nn.ReLU
    n_trained: th.Tensor
    disagreement: th.Tensor

    def __init__(self, *args: Any, horizon: int, span: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.horizon, self.span = horizon, span
        self.steps = self.new_network(self.rng, self.networks_of(range(horizon)).stop)
        self.register_buffer("n_trained", th.zeros(()))
        self.register_buffer("disagreement", th.zeros(()))
        self._warned = False

    def networks_of(self, steps: range) -> slice:
        """The networks that take these steps."""
        return slice(steps.start // self.span, -(-steps.stop // self.span))

    def tempered(self, weights: Sequence[th.Tensor], temperature: float) -> list[th.Tensor]:
        """A network's weights, changed to sample at this temperature."""
        assert isinstance(self.head, StochasticHead)
        *hidden, matrix, bias = (weight.detach() for weight in weights)
        return [*hidden, *self.head.tempered(matrix, bias, temperature)]

    def at_steps(self, states: th.Tensor, clock: np.ndarray) -> th.Tensor:
        """Outputs for states (n, d) at these steps. The latest trained network stands in for those after it."""
        trained = np.minimum(clock, max(int(self.n_trained) - 1, 0))
        steps = np.where(clock < self.horizon, trained - trained % self.span, self.horizon)
        if (steps == steps[0]).all():
            return self._at_step(states, int(steps[0]))
        outputs = states.new_empty(len(states), self.head.n_outputs)
        for step in np.unique(steps).tolist():
            rows = th.as_tensor(np.flatnonzero(steps == step))
            outputs[rows] = self._at_step(states[rows], step)
        return outputs

    def _at_step(self, states: th.Tensor, step: int) -> th.Tensor:
        weights = self.steps.select(step // self.span) if step < self.horizon else self.network.weights
        return run(weights, self.steps.activation.forward, states)

    def outputs(self, states: th.Tensor, clock: th.Tensor | None = None) -> th.Tensor:
        """As ``at_steps``, with no branch on the clock's values. A negative clock is no clock."""
        clock_free = self.network(states)
        if clock is None:
            return clock_free
        clock = clock if isinstance(clock, th.Tensor) else th.as_tensor(clock, device=states.device)
        clock = clock.long().reshape(-1) + th.zeros_like(states[:, 0], dtype=th.long)
        steps = th.minimum(clock, self.n_trained.long() - 1).clamp_min(0)
        weights = [weight.index_select(0, steps // self.span) for weight in self.steps.weights]
        per_step = run(weights, self.steps.activation, states[:, None])[:, 0]
        return th.where(((clock >= 0) & (clock < self.horizon))[:, None], per_step, clock_free)

    def _outputs_and_state(
        self, states: th.Tensor, state: State, episode_start: np.ndarray | None
    ) -> tuple[th.Tensor, State]:
        if state is None and episode_start is None:
            self._warn_if_the_clock_matters()
            return self.network(states), (np.ones(len(states), int),)
        clock = np.zeros(len(states), int) if state is None else np.asarray(state[0])
        if clock.shape != (len(states),):
            raise ValueError(f"The state holds {clock.size} clocks, but {len(states)} observations were given.")
        if episode_start is not None:
            clock = np.where(np.reshape(episode_start, -1), 0, clock)
        return self.at_steps(states, clock), (clock + 1,)

    def _warn_if_the_clock_matters(self) -> None:
        if not self._warned and float(self.disagreement) > WIDE_DISAGREEMENT:
            self._warned = True
            warnings.warn(
                "This policy depends on the time step, and predict() was given no clock, so it may act poorly. "
                "Call `action, state = model.predict(obs, state, episode_start)`.",
                stacklevel=2,
            )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"horizon": self.horizon, "span": self.span}

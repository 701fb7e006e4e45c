"""The policies: one network for every step, or one network per step."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_fail.actions import make_decoder, make_head
from sb3_fail.demonstrations.episodes import Episode, map_parts
from sb3_fail.files import atomic_write
from sb3_fail.networks import Mlp, in_numpy, run
from sb3_fail.observations import Encoder, to_numpy

State = tuple[np.ndarray, ...] | None
# Past this share of the variation in the steps' actions that the clock-free network misses, users are told.
WIDE_DISAGREEMENT = 0.5


class Normalisation(NamedTuple):
    """The live statistics of a ``VecNormalize``."""

    statistics: Any
    epsilon: float

    @classmethod
    def of(cls, wrapper: VecNormalize | None) -> "Normalisation | None":
        return cls(wrapper.obs_rms, wrapper.epsilon) if wrapper is not None and wrapper.norm_obs else None

    def undo(self, observations: Episode) -> Episode:
        def restore(values: np.ndarray, statistics: Any) -> np.ndarray:
            return values * np.sqrt(statistics.var + self.epsilon) + statistics.mean

        if isinstance(self.statistics, dict):
            return observations | {key: restore(observations[key], own) for key, own in self.statistics.items()}
        return restore(observations, self.statistics)


class SharedPolicy(BasePolicy):
    """One network that acts at every step, on observations that a frozen encoder has turned into vectors.

    :param net_arch: the widths of the hidden layers.
    :param standardise: whether inputs are scaled by statistics of the demonstrations.
    :param features_extractor_class: an SB3 extractor to encode observations with. It is never trained.
    :param features_extractor_kwargs: its arguments; without one, ``features_dim`` components are kept of an image.
    :param normalisation: how the observations given to ``predict`` were normalised, if they were.
    """

    stochastic = False
    default_arch = (96, 96)
    default_activation: type[nn.Module] = nn.SiLU

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        rng: np.random.Generator | None = None,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] | None = None,
        standardise: bool = True,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalisation: Normalisation | None = None,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.net_arch = list(
            self.default_arch if net_arch is None else net_arch["pi"] if isinstance(net_arch, dict) else net_arch
        )
        self.activation_fn = activation_fn or self.default_activation
        self.encoding = standardise, features_extractor_class, features_extractor_kwargs or {}
        self.normalisation = normalisation
        self.rng = np.random.default_rng(rng)
        self.encoder = Encoder(observation_space, *self.encoding)
        self.head, self.decode = make_head(action_space, self.stochastic), make_decoder(action_space)
        self.network = self.new_network(self.rng)
        self.eval()

    def new_network(self, rng: np.random.Generator, copies: int | None = None) -> Mlp:
        network = Mlp([self.encoder.width, *self.net_arch, self.head.n_outputs], rng, self.activation_fn, copies)
        if next(network.activation.parameters(), None) is not None:
            raise ValueError(f"activation_fn={self.activation_fn.__name__} has weights, which is not supported.")
        return network.to(self.encoder.scaler.mean.device)

    def predict(
        self,
        observation: Episode,
        state: State = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, State]:
        """The action for one observation or a batch, and the state to pass to the next call."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "You have passed a tuple to predict(), probably the (obs, info) of a Gymnasium reset(). Pass obs alone."
            )
        tensors, vectorized = self.obs_to_tensor(observation)
        actions, state = self._act(map_parts(to_numpy, tensors), state, episode_start, deterministic)
        return (actions if vectorized else actions.squeeze(0)), state

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        actions, _ = self._act(map_parts(to_numpy, observation), None, None, deterministic)
        return th.as_tensor(actions, device=self.device)

    def forward(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        return self._predict(observation, deterministic)

    @th.no_grad()
    def _act(
        self, observations: Episode, state: State, episode_start: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        if self.normalisation is not None:
            observations = self.normalisation.undo(observations)
        states = th.as_tensor(self.encoder.in_numpy()(observations), device=self.network.weights[0].device)
        outputs, state = self._outputs(states, state, episode_start)
        array = to_numpy(outputs)
        return self.decode(self.head.greedy(array) if deterministic else self.head.sample(array, self.rng)), state

    def _outputs(self, states: th.Tensor, state: State, episode_start: np.ndarray | None) -> tuple[th.Tensor, State]:
        return self.network(states), state

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "standardise", "features_extractor_class", "features_extractor_kwargs"
        kept = "observation_space", "action_space", "net_arch", "activation_fn", "normalisation"
        return dict(zip(names, self.encoding, strict=True)) | {name: getattr(self, name) for name in kept}

    def save(self, path: Any) -> None:
        with atomic_write(path) as file:
            super().save(file)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Any, device: th.device | str = "cpu") -> Any:
        """Read what ``save`` wrote. SB3 2.2's own method fails under recent versions of PyTorch."""
        saved = th.load(path, map_location="cpu", weights_only=False)
        policy = cls(**saved["data"])
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))


class StepwisePolicy(SharedPolicy):
    """One network for each of ``horizon`` steps, and a clock-free one that is distilled from them.

    The clock is ``predict``'s state. It is used exactly when ``state`` or ``episode_start`` is given.
    """

    stochastic = True
    default_arch = (64, 64)
    default_activation = nn.ReLU
    n_trained: th.Tensor
    disagreement: th.Tensor

    def __init__(self, *args: Any, horizon: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.horizon = horizon
        self.steps = self.new_network(self.rng, horizon)
        self.register_buffer("n_trained", th.zeros(()))
        self.register_buffer("disagreement", th.zeros(()))
        self._warned = False

    def steps_in_numpy(self, n_steps: int) -> list[Callable[[np.ndarray], np.ndarray]]:
        """The networks of the first steps."""
        stacked = [to_numpy(weight) for weight in self.steps.select(slice(n_steps))]
        return [in_numpy(arrays, self.steps.activation) for arrays in zip(*stacked, strict=True)]

    def at_steps(self, states: th.Tensor, clock: np.ndarray) -> th.Tensor:
        """Outputs for states (n, d) at these steps. The latest trained network stands in for those after it."""
        steps = np.where(clock < self.horizon, np.minimum(clock, max(int(self.n_trained) - 1, 0)), self.horizon)
        if (steps == steps[0]).all():
            return self._at_step(states, int(steps[0]))
        outputs = states.new_empty(len(states), self.head.n_outputs)
        for step in np.unique(steps).tolist():
            rows = th.as_tensor(np.flatnonzero(steps == step))
            outputs[rows] = self._at_step(states[rows], step)
        return outputs

    def _at_step(self, states: th.Tensor, step: int) -> th.Tensor:
        weights = self.steps.select(step) if step < self.horizon else self.network.weights
        return run(weights, self.steps.activation.forward, states)

    def _outputs(self, states: th.Tensor, state: State, episode_start: np.ndarray | None) -> tuple[th.Tensor, State]:
        if state is None and episode_start is None:
            self._warn_if_the_clock_matters()
            return self.network(states), None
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
        return super()._get_constructor_parameters() | {"horizon": self.horizon}

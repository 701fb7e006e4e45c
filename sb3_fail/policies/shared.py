"""The policy with one network for every step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import get_device
from torch import nn

from sb3_fail.experience.batches import Episode, map_parts
from sb3_fail.files import atomic_write
from sb3_fail.nn.mlp import Mlp
from sb3_fail.policies import files
from sb3_fail.policies.actions import Decoder, make_head
from sb3_fail.policies.design import Design, unrecorded_design
from sb3_fail.policies.encoders import Encoder, to_numpy
from sb3_fail.policies.normalisation import Normalisation

State = tuple[np.ndarray, ...] | None


class SharedPolicy(BasePolicy):
    """One network that acts at every step, on observations that a frozen encoder has turned into vectors.

    ``forward`` is PyTorch throughout. ``predict`` gives the same actions through NumPy, which is faster on a few rows.

    :param net_arch: the widths of the hidden layers.
    :param standardise: whether inputs are scaled by statistics of the demonstrations.
    :param features_extractor_class: an SB3 extractor to encode observations with. It is never trained.
    :param features_extractor_kwargs: its arguments; without one, ``features_dim`` components are kept of an image.
    :param normalisation: how the observations given to ``predict`` were normalised, if they were.
    :param design: the defaults that a saved policy was built with.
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
        design: Design | None = None,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.design = design or Design(self.default_arch, self.default_activation)
        self.net_arch = list(
            self.design.net_arch if net_arch is None else net_arch["pi"] if isinstance(net_arch, dict) else net_arch
        )
        self.activation_fn = activation_fn or self.design.activation_fn
        self.encoding = standardise, features_extractor_class, features_extractor_kwargs or {}
        self.normalisation = normalisation
        self.rng = np.random.default_rng(rng)
        self.encoder = Encoder(observation_space, *self.encoding, self.design.encoding)
        self.head, self.decode = make_head(action_space, self.stochastic, self.design), Decoder(action_space)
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

    def forward(self, observation: Any, deterministic: bool = False, clock: th.Tensor | None = None) -> th.Tensor:
        """A batch of actions, from a batch of observations as ``obs_to_tensor`` gives them.

        :param clock: the steps already taken in each episode, or one number for all. Only per-step policies use it.
        """
        outputs = self.outputs(self.encode(observation), clock)
        return self.decode.in_torch(self.head.act(outputs, deterministic))

    def encode(self, observation: Any) -> th.Tensor:
        """The networks' input for a batch of observations."""
        return self.encoder(observation if self.normalisation is None else self.normalisation.undo(observation))

    def outputs(self, states: th.Tensor, clock: th.Tensor | None = None) -> th.Tensor:
        """What the head is given for encoded observations, in operations that can be traced."""
        return self.network(states)

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        return self(observation, deterministic)

    @contextmanager
    def taking_raw_observations(self) -> Iterator[None]:
        """For a while, expect observations that ``VecNormalize`` has neither scaled nor clipped."""
        normalisation, self.normalisation = self.normalisation, None
        try:
            yield
        finally:
            self.normalisation = normalisation

    @th.no_grad()
    def _act(
        self, observations: Episode, state: State, episode_start: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        if self.normalisation is not None:
            observations = self.normalisation.undo(observations)
        states = th.as_tensor(self.encoder.in_numpy()(observations), device=self.network.weights[0].device)
        outputs, state = self._outputs_and_state(states, state, episode_start)
        array = to_numpy(outputs)
        return self.decode(self.head.greedy(array) if deterministic else self.head.sample(array, self.rng)), state

    def _outputs_and_state(
        self, states: th.Tensor, state: State, episode_start: np.ndarray | None
    ) -> tuple[th.Tensor, State]:
        return self.network(states), state

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "standardise", "features_extractor_class", "features_extractor_kwargs"
        kept = "observation_space", "action_space", "net_arch", "activation_fn", "normalisation", "design"
        return dict(zip(names, self.encoding, strict=True)) | {name: getattr(self, name) for name in kept}

    def save(self, path: Any) -> None:
        with atomic_write(path) as file:
            super().save(file)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Any, device: th.device | str = "cpu", allow_pickle: bool = False) -> Any:
        """Read what ``save`` wrote.

        :param allow_pickle: needed if the policy holds classes of your own. It lets the file run any code.
        """
        saved = files.read(path, allow_pickle)
        settings = saved["data"]
        settings.setdefault("design", unrecorded_design(tuple(settings["net_arch"]), settings["activation_fn"]))
        policy = cls(**settings)
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))

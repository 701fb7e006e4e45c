"""From observations, the learner's or the expert's, to the states that training works with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.experience.batches import Episode, concatenate, take
from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead.view import View
from sb3_fail.policies.encoders import Encoder, Scaler, apply_features
from sb3_fail.rollouts.collector import Collected


@dataclass(frozen=True)
class States:
    """A state is the policy's input, followed by ``n_features`` features if there is a function that gives them.

    :param scaler: standardises the features. None leaves them as they are.
    """

    encoder: Encoder
    device: th.device
    features: Callable[[Any], Any] | None = None
    n_features: int = 0
    scaler: Scaler | None = None

    @property
    def width(self) -> int:
        return self.encoder.width + self.n_features

    def fit_features(self, observations: Episode) -> None:
        if self.features is not None and self.scaler is not None:
            self.scaler.fit(apply_features(self.features, observations))

    def __call__(self, observations: Episode) -> th.Tensor:
        states = self.encoder.in_numpy()(observations)
        if self.features is not None:
            features = apply_features(self.features, observations)
            states = np.hstack([states, features if self.scaler is None else self.scaler.in_numpy()(features)])
        return th.as_tensor(states, dtype=th.float32, device=self.device)

    def view(self, expert: Episodes) -> View:
        return View.of(expert, self.n_features, self.encoder.standardise)

    def of_play(self, collected: Collected) -> Transitions:
        """The propensities are left as NaN."""
        states, next_states = self(collected.observations), self(collected.next_observations)
        if not (states.sum() + next_states.sum()).isfinite():
            raise ValueError("The environment returned an observation that is NaN, infinite or too large to encode.")
        actions, steps, terminated = (
            th.as_tensor(column, device=self.device)
            for column in (collected.actions.astype(np.float32), collected.steps, collected.terminated)
        )
        return Transitions(states, actions, states.new_full(steps.shape, math.nan), next_states, steps, terminated)

    def of_episodes(self, demos: Demonstrations, horizon: int) -> Episodes:
        """Episodes whose endings are known, as transitions without actions."""
        assert demos.terminated is not None
        lengths = np.minimum(demos.lengths, horizon)
        ended = demos.terminated & (lengths < horizon)
        states = self(concatenate([take(episode, slice(horizon + 1)) for episode in demos.episodes]))
        episode = np.repeat(np.arange(len(demos)), lengths)
        rows = np.arange(len(episode)) + episode
        steps = rows - (np.cumsum(lengths + 1) - lengths - 1)[episode]
        terminated = ended[episode] & (steps == lengths[episode] - 1)
        nothing = states.new_empty(len(rows), 0)
        flags = (th.as_tensor(column, device=states.device) for column in (steps, terminated))
        before, after = (states[th.as_tensor(each)] for each in (rows, rows + 1))
        return Episodes(Transitions(before, nothing, nothing, after, *flags))

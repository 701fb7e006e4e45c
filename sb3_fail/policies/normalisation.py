"""Undoing ``VecNormalize``: the networks are trained on raw observations."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fail.experience.batches import Episode
from sb3_fail.policies.actions import constant


class Normalisation(NamedTuple):
    """The live statistics of a ``VecNormalize``."""

    statistics: Any
    epsilon: float

    @classmethod
    def of(cls, wrapper: VecNormalize | None) -> Normalisation | None:
        return cls(wrapper.obs_rms, wrapper.epsilon) if wrapper is not None and wrapper.norm_obs else None

    def undo(self, observations: Episode) -> Episode:
        """Raw observations in float64, from arrays or from tensors."""
        if isinstance(self.statistics, dict):
            return observations | {key: self._restore(observations[key], own) for key, own in self.statistics.items()}
        return self._restore(observations, self.statistics)

    def _restore(self, values: Any, statistics: Any) -> Any:
        std, mean = np.sqrt(statistics.var + self.epsilon), statistics.mean
        if isinstance(values, th.Tensor):
            values, std, mean = values.double(), constant(std, values), constant(mean, values)
        return values * std + mean

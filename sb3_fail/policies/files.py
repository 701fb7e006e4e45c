"""Reading the file of a policy alone without running anyone's code."""

import pickle
from importlib import import_module
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common import torch_layers
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import nn

from sb3_fail.policies.design import Design, Encoding
from sb3_fail.policies.normalisation import Normalisation

SPACES = spaces.Box, spaces.Dict, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete
EXTRACTORS = torch_layers.CombinedExtractor, torch_layers.FlattenExtractor, torch_layers.NatureCNN


def read(path: Any, allow_pickle: bool) -> dict[str, Any]:
    try:
        with th.serialization.safe_globals(_known()):
            return th.load(path, map_location="cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"{path} is no policy made of known classes alone. If it holds your own activation or features extractor "
            "and you trust the file, pass allow_pickle=True, which lets it run any code."
        ) from error


def _known() -> list[Any]:
    """What the constructor's arguments are made of, unless they name the user's own classes."""
    activations = [getattr(nn, name) for name in import_module("torch.nn.modules.activation").__all__]
    ours = Design, Encoding, Normalisation, (Normalisation, "sb3_fail.policies.Normalisation")
    return [*ours, *SPACES, *EXTRACTORS, *activations, nn.Identity, RunningMeanStd, *_known_to_numpy()]


def _known_to_numpy() -> list[Any]:
    """Arrays, scalars and a space's random generator. NumPy 1 and 2 pickle the first two under different names."""
    builders: list[Any] = [value.__reduce__()[0] for value in (np.zeros(0), np.float64(0))]
    renamed = [(build, f"numpy.{core}.multiarray.{build.__name__}") for build in builders for core in ("core", "_core")]
    generator = np.random.default_rng(0)
    random = generator, generator.bit_generator, np.random.SeedSequence(0)
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLqQefd"]
    return [np.ndarray, np.dtype, *dtypes, *renamed, *map(type, random), *(each.__reduce__()[0] for each in random)]

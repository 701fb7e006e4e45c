"""One encoding of any observation space as vectors, for the learner and the expert alike."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_fail.experience.batches import Episode, count_rows, take

# A coordinate that varies less than this, relative to its size, is constant: what is left is rounding.
CONSTANT = 1e-6
# Values keep their scale to about this many deviations, and grow logarithmically past it. Spikes and states far
# from the expert's then neither swamp a distance nor saturate a network.
LINEAR_RANGE = np.array(5, np.float32)
# Images are averaged over grids of these sizes. The coarse ones make nearby positions of an object look alike.
GRIDS = (2, 4, 8, 16)
IMAGE_COMPONENTS = 32
# Enough frames for the leading principal components, and few enough to convert to floats at once.
FRAMES = 2048
# Networks with a wider input than this are too slow to be of use.
MAX_WIDTH = 4096


def to_numpy(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class Scaler(nn.Module):
    """Standardises vectors with statistics that it stores."""

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", th.zeros(1, width))
        self.register_buffer("std", th.ones(1, width))

    def fit(self, vectors: np.ndarray, keep_units: np.ndarray | bool = False) -> None:
        mean, std = vectors.mean(0, dtype=float), vectors.std(0, dtype=float)
        self.mean[0] = th.as_tensor(mean)
        self.std[0] = th.as_tensor(np.where(keep_units | (std <= CONSTANT * (np.abs(mean) + CONSTANT)), 1, std))

    def in_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        mean, factor = to_numpy(self.mean), 1 / (LINEAR_RANGE * to_numpy(self.std))
        return lambda vectors: np.arcsinh((vectors - mean) * factor) * LINEAR_RANGE


class Part(nn.Module):
    """Turns a batch from one Box or MultiBinary space into rows of ``width`` numbers."""

    #: Whether the columns already share a unit, so that dividing each by its deviation would only amplify rare ones.
    keep_units = False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def fit(self, observations: np.ndarray) -> None:
        """Learn whatever the encoding takes from the demonstrations."""

    def encode(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(observations, np.float32).reshape(-1, self.width)


class OneHot(Part):
    keep_units = True

    def __init__(self, counts: np.ndarray, start: np.ndarray) -> None:
        super().__init__(int(counts.sum()))
        self.offsets = counts.cumsum() - counts - start

    def encode(self, observations: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(observations), self.width), np.float32)
        np.put_along_axis(rows, np.reshape(observations, (len(rows), -1)).astype(int) + self.offsets, 1, axis=1)
        return rows


class Image(Part):
    """Fixed pooling filters at several scales, then the principal components of the demonstrations' frames.

    Nothing here trains afterwards: an encoder that moved would change the steps that are frozen.
    """

    keep_units = True
    components: th.Tensor

    def __init__(self, space: spaces.Box, features_dim: int = IMAGE_COMPONENTS) -> None:
        super().__init__(features_dim)
        self.channels_first = is_image_space_channels_first(space)
        n_pooled = space.shape[0 if self.channels_first else -1] * sum(size**2 for size in GRIDS)
        self.register_buffer("components", th.eye(n_pooled, features_dim) / 255)

    def _pool(self, frames: np.ndarray) -> th.Tensor:
        images = th.as_tensor(np.ascontiguousarray(frames), device=self.components.device).float()
        images = images if self.channels_first else images.movedim(-1, 1)
        finest = F.adaptive_avg_pool2d(images, GRIDS[-1])
        levels = [F.interpolate(finest, size, mode="bilinear", antialias=True) / size**2 for size in GRIDS]
        return th.cat([level.flatten(1) for level in levels], 1)

    def fit(self, observations: np.ndarray) -> None:
        pooled = self._pool(observations[:: math.ceil(len(observations) / FRAMES)])
        _, values, directions = th.linalg.svd(pooled - pooled.mean(0), full_matrices=False)
        self.components.zero_()
        kept = directions[: self.width].T
        self.components[:, : kept.shape[1]] = kept * 2 * len(pooled) ** 0.5 / values[0].clamp_min(CONSTANT)

    def encode(self, observations: np.ndarray) -> np.ndarray:
        return to_numpy(th.cat([self._pool(chunk) @ self.components for chunk in _chunks(observations)]))


class Extracted(Part):
    """A user's SB3 features extractor, which stays as it is given."""

    def __init__(self, space: spaces.Space, extractor: BaseFeaturesExtractor) -> None:
        super().__init__(extractor.features_dim)
        self.space, self.extractor = space, extractor.requires_grad_(False)
        self.register_buffer("anchor", th.zeros(1), persistent=False)

    def encode(self, observations: Episode) -> np.ndarray:
        self.extractor.eval()
        tensors = (obs_as_tensor(chunk, self.get_buffer("anchor").device) for chunk in _chunks(observations))
        return to_numpy(th.cat([self.extractor(preprocess_obs(tensor, self.space)) for tensor in tensors]))


def _chunks(observations: Episode) -> Iterator[Episode]:
    return (take(observations, slice(first, first + FRAMES)) for first in range(0, count_rows(observations), FRAMES))


def _make_part(space: spaces.Space, image_options: dict[str, Any]) -> Part:
    if isinstance(space, spaces.Box) and is_image_space(space):
        return Image(space, **image_options)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Part(spaces.flatdim(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return OneHot(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec), np.ravel(space.start))
    raise ValueError(
        f"{type(space).__name__} observations are not supported. Use Box, Discrete, MultiDiscrete, MultiBinary or a "
        "Dict of them, or wrap the environment in gymnasium.wrappers.FlattenObservation."
    )


def _has_goals(space: Any) -> bool:
    """Whether a Dict follows Gymnasium's goal convention.

    The difference between its goals is then encoded too: a few demonstrations cannot show that only that matters.
    """
    goals = [space.spaces.get(key) for key in ("achieved_goal", "desired_goal")]
    return all(isinstance(goal, spaces.Box) and not is_image_space(goal) for goal in goals) and (
        goals[0].shape == goals[1].shape
    )


class Encoder(nn.Module):
    """From a batch of observations to rows of ``width`` numbers, scaled by statistics of the demonstrations.

    :param standardise: whether to scale at all.
    :param extractor_class: an SB3 features extractor to use in place of our encoding.
    :param options: the arguments of that class, or of ``Image``.
    """

    def __init__(
        self,
        space: spaces.Space,
        standardise: bool,
        extractor_class: type[BaseFeaturesExtractor] | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        self.keys = sorted(space.spaces) if isinstance(space, spaces.Dict) and extractor_class is None else None
        if extractor_class is not None:
            self.pieces: list[Part] = [Extracted(space, extractor_class(space, **options))]
        else:
            self.pieces = [_make_part(subspace, options) for subspace in self._split(space)]
        self.has_goals = self.keys is not None and _has_goals(space)
        if self.has_goals:
            self.pieces.append(Part(spaces.flatdim(space["desired_goal"])))  # type: ignore[index]
        self.width = sum(piece.width for piece in self.pieces)
        if self.width > MAX_WIDTH:
            raise ValueError(
                f"Observations in {space} become {self.width:,} numbers, and the limit is {MAX_WIDTH:,}. "
                "Images must be a uint8 Box from 0 to 255."
            )
        self.parts, self.scaler, self.standardise = nn.ModuleList(self.pieces), Scaler(self.width), standardise

    def _split(self, whole: Any) -> list[Any]:
        return [whole] if self.keys is None else [whole[key] for key in self.keys]

    def _inputs(self, observations: Episode) -> Iterator[tuple[Part, Any]]:
        inputs = self._split(observations)
        if self.has_goals:
            inputs.append(np.subtract(observations["achieved_goal"], observations["desired_goal"], dtype=np.float32))
        return zip(self.pieces, inputs, strict=True)

    def _vectors(self, observations: Episode) -> np.ndarray:
        return np.hstack([piece.encode(own) for piece, own in self._inputs(observations)])

    def fit(self, observations: Episode) -> None:
        for piece, own in self._inputs(observations):
            piece.fit(own)
        keep_units = np.concatenate([np.full(piece.width, piece.keep_units) for piece in self.pieces])
        self.scaler.fit(self._vectors(observations), keep_units)

    def in_numpy(self) -> Callable[[Episode], np.ndarray]:
        """The encoding with its present statistics."""
        vectors = self.pieces[0].encode if self.keys is None else self._vectors
        scale = self.scaler.in_numpy()
        return (lambda observations: scale(vectors(observations))) if self.standardise else vectors


def apply_features(features: Callable[[Any], Any], observations: Episode) -> np.ndarray:
    """A user's function of one observation, over a batch."""
    n_rows = count_rows(observations)
    rows = np.array([features(take(observations, row)) for row in range(n_rows)], np.float32).reshape(n_rows, -1)
    if not np.isfinite(rows).all():
        raise ValueError("features= returned NaN or infinity.")
    return rows

"""From one space's observations to rows of numbers: ``forward`` in PyTorch, and ``encode`` in NumPy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from sb3_fail.experience.batches import Episode, count_rows, map_parts, take
from sb3_fail.policies.design import Encoding

# Enough frames for the leading principal components, and few enough to convert to floats at once.
FRAMES = 2048
# Stands in for the spread of frames that are all alike.
LEAST_CONTRAST = 1e-6


class Part(nn.Module):
    """Turns a batch from one Box or MultiBinary space into rows of ``width`` numbers, and rounds none of them."""

    #: Whether the columns already share a unit, so that dividing each by its deviation would only amplify rare ones.
    keep_units = False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def fit(self, observations: np.ndarray) -> None:
        """Learn whatever the encoding takes from the demonstrations."""

    def forward(self, observations: Any) -> Tensor:
        return observations.reshape(-1, self.width)

    def encode(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(observations).reshape(-1, self.width)


class OneHot(Part):
    """Column i is 1 where dimension ``dimensions[i]`` of the observation equals ``values[i]``."""

    keep_units = True
    dimensions: Tensor
    values: Tensor

    def __init__(self, counts: np.ndarray, start: np.ndarray) -> None:
        super().__init__(int(counts.sum()))
        self.offsets = counts.cumsum() - counts - start
        dimensions = np.repeat(np.arange(len(counts)), counts)
        self.register_buffer("dimensions", th.as_tensor(dimensions), persistent=False)
        self.register_buffer("values", th.as_tensor(np.arange(self.width) - self.offsets[dimensions]), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        chosen = observations.reshape(-1, len(self.offsets)).long().index_select(1, self.dimensions)
        return (chosen == self.values).float()

    def encode(self, observations: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(observations), self.width), np.float32)
        np.put_along_axis(rows, np.reshape(observations, (len(rows), -1)).astype(int) + self.offsets, 1, axis=1)
        return rows


class TorchPart(Part):
    """A part that is heavy enough to run in PyTorch for NumPy's callers too."""

    anchor: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("anchor", th.zeros(1), persistent=False)

    def _tensors(self, observations: Episode) -> Any:
        return map_parts(lambda rows: th.as_tensor(np.ascontiguousarray(rows), device=self.anchor.device), observations)

    @th.no_grad()
    def encode(self, observations: Episode) -> np.ndarray:
        return th.cat([self(self._tensors(chunk)) for chunk in _chunks(observations)]).cpu().numpy()


class Image(TorchPart):
    """Fixed pooling filters at several scales, then the principal components of the demonstrations' frames.

    Nothing here trains afterwards: an encoder that moved would change the steps that are frozen. The filters are
    held as matrices, because ONNX has neither adaptive pooling nor PyTorch's antialiasing.
    """

    keep_units = True
    components: Tensor
    down: Tensor
    across: Tensor
    levels: Tensor

    def __init__(self, space: spaces.Box, grids: tuple[int, ...], features_dim: int) -> None:
        super().__init__(features_dim)
        self.channels_first, self.n_cells = is_image_space_channels_first(space), [size**2 for size in grids]
        n_channels, height, width = space.shape if self.channels_first else np.roll(space.shape, 1).tolist()
        finest = grids[-1]
        cells = th.eye(finest**2).view(-1, 1, finest, finest)
        levels = [F.interpolate(cells, size, mode="bilinear", antialias=True).flatten(1) / size**2 for size in grids]
        down, across = (F.adaptive_avg_pool1d(th.eye(size), finest).sign() for size in (height, width))
        areas = th.outer(down.sum(0), across.sum(0)).view(-1, 1)
        self.register_buffer("down", down.T.contiguous(), persistent=False)
        self.register_buffer("across", across, persistent=False)
        self.register_buffer("levels", th.cat(levels, 1).double() / areas, persistent=False)
        self.register_buffer("components", th.eye(n_channels * sum(self.n_cells), features_dim) / 255)

    def _pool(self, frames: Tensor) -> Tensor:
        images = frames.float() if self.channels_first else frames.float().permute(0, 3, 1, 2)
        # Sums of pixels are exact in float32, so that with float64 from there on, every runtime gets the same result.
        levels = (self.down @ (images @ self.across)).flatten(2).double() @ self.levels
        return th.cat([level.flatten(1) for level in levels.split(self.n_cells, 2)], 1)

    def fit(self, observations: np.ndarray) -> None:
        pooled = self._pool(self._tensors(observations[:: math.ceil(len(observations) / FRAMES)])).float()
        _, values, directions = th.linalg.svd(pooled - pooled.mean(0), full_matrices=False)
        self.components.zero_()
        kept = directions[: self.width].T
        self.components[:, : kept.shape[1]] = kept * 2 * len(pooled) ** 0.5 / values[0].clamp_min(LEAST_CONTRAST)

    def forward(self, observations: Tensor) -> Tensor:
        return self._pool(observations) @ self.components.double()


class Extracted(TorchPart):
    """A user's SB3 features extractor, which stays as it is given."""

    def __init__(self, space: spaces.Space, extractor: BaseFeaturesExtractor) -> None:
        super().__init__(extractor.features_dim)
        self.space, self.extractor = space, extractor.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Extracted:
        """Dropout stays off, and batch statistics stay as they are."""
        return super().train(False)

    def forward(self, observations: Any) -> Tensor:
        return self.extractor(preprocess_obs(observations, self.space))


def _chunks(observations: Episode) -> Iterator[Episode]:
    return (take(observations, slice(first, first + FRAMES)) for first in range(0, count_rows(observations), FRAMES))


def make_part(space: spaces.Space, encoding: Encoding, image_options: dict[str, Any]) -> Part:
    if isinstance(space, spaces.Box) and is_image_space(space):
        return Image(space, encoding.grids, **{"features_dim": encoding.image_components} | image_options)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Part(spaces.flatdim(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return OneHot(np.ravel(counts).astype(int), np.ravel(space.start).astype(int))
    raise ValueError(
        f"{type(space).__name__} observations are not supported. Use Box, Discrete, MultiDiscrete, MultiBinary or a "
        "Dict of them, or wrap the environment in gymnasium.wrappers.FlattenObservation."
    )

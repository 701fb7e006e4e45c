"""A small network that reads numbers off a moment of video, whatever the brightness and the camera's exact aim."""

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_fail.nn.mlp import Mlp

# Frames are shrunk to this many pixels a side, a batch of this size at a time.
SIZE, SHRUNK_AT_ONCE = 64, 256
# Compression keeps colour at a lower resolution than brightness, so all pictures lose it by this factor.
COLOUR_BLUR = 2
# Training shifts each picture by up to this many pixels, and adds up to this much noise, in deviations of a picture.
SHIFT, NOISE = 4, 0.08
# The channels are whitened, which brings out faint colours and changes. This much variance is added to each first, so
# that compression noise is not brought out too.
FAINTEST = 0.02
# A moment's channels: its three colours, and the brightness of the frames before and after it.
N_CHANNELS = 5
# Each convolution's channels, kernel, stride and padding. Together they shrink a picture by the factor after them.
CONVOLUTIONS, SHRINKING = ((24, 4, 4, 0), (32, 3, 2, 1), (32, 3, 2, 1)), 16
WIDTH = 128


def shrink(frames: np.ndarray, aspect: float) -> np.ndarray:
    """From uint8 frames (n, height, width, 3) to (n, SIZE, SIZE, 3), of their middle part of this aspect."""
    cut, shrunk = max(round((frames.shape[2] - aspect * frames.shape[1]) / 2), 0), []
    for some in th.as_tensor(frames[:, :, cut : frames.shape[2] - cut].copy()).split(SHRUNK_AT_ONCE):
        small = F.interpolate(some.movedim(-1, 1), (SIZE, SIZE), mode="bilinear", antialias=True).float()
        brightness = small.mean(1, keepdim=True)
        colour = F.interpolate(F.avg_pool2d(small - brightness, COLOUR_BLUR), (SIZE, SIZE), mode="bilinear")
        shrunk.append((brightness + colour).round().clamp(0, 255).byte().movedim(1, -1))
    return th.cat(shrunk).numpy()


def moments(frames: np.ndarray) -> np.ndarray:
    """(n - 2, SIZE, SIZE, N_CHANNELS), for all but the first and the last of n shrunken frames."""
    brightness = frames.mean(-1, keepdims=True).round().astype(np.uint8)
    return np.concatenate([frames[1:-1], brightness[:-2], brightness[2:]], -1)


class Vision(nn.Module):
    """From moments to standardised numbers. Kernels are held as matrices, which is what SOAP rotates."""

    mean: Tensor
    std: Tensor
    whitening: Tensor

    def __init__(self, n_outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.kernels, self.biases, n_channels = nn.ParameterList(), nn.ParameterList(), N_CHANNELS
        for n_filters, size, _, _ in CONVOLUTIONS:
            n_inputs, n_channels = n_channels * size**2, n_filters
            self.kernels.append(th.tensor(rng.normal(0, (2 / n_inputs) ** 0.5, (n_filters, n_inputs))).float())
            self.biases.append(th.zeros(1, n_filters))
        self.head = Mlp([n_channels * (SIZE // SHRINKING) ** 2, WIDTH, WIDTH, n_outputs], rng)
        self.register_buffer("mean", th.zeros(n_outputs, dtype=th.float64))
        self.register_buffer("std", th.ones(n_outputs, dtype=th.float64))
        self.register_buffer("whitening", th.eye(N_CHANNELS))

    def calibrate(self, pictures: Tensor, values: np.ndarray) -> None:
        """Take the scales of the inputs and outputs from some examples."""
        variances, directions = th.linalg.eigh(_levelled(pictures[:SHRUNK_AT_ONCE]).reshape(-1, N_CHANNELS).T.cov())
        self.whitening[:] = directions * (variances + FAINTEST).rsqrt()
        self.mean[:] = th.as_tensor(values.mean(0))
        self.std[:] = th.as_tensor(np.where(np.ptp(values, axis=0) > 0, values.std(0), 1))

    def standardised(self, values: np.ndarray) -> Tensor:
        return ((th.as_tensor(values) - self.mean) / self.std).float()

    def restored(self, outputs: Tensor) -> np.ndarray:
        return (outputs * self.std + self.mean).numpy()

    def forward(self, pictures: Tensor, rng: np.random.Generator | None = None) -> Tensor:
        """With a generator, the pictures are disturbed for training."""
        x = _levelled(pictures if rng is None else _shifted(pictures, rng))
        if rng is not None:
            generator = th.Generator().manual_seed(int(rng.integers(2**63)))
            x += rng.uniform(0, NOISE) * th.randn(x.shape[1:], generator=generator)
        x = (x @ self.whitening).movedim(-1, 1)
        for kernel, bias, (n_filters, size, *strides) in zip(self.kernels, self.biases, CONVOLUTIONS, strict=True):
            x = F.conv2d(x, kernel.view(n_filters, size, size, -1).movedim(-1, 1), bias[0], *strides).relu()
        return self.head(x.movedim(1, -1).flatten(1))


def _levelled(pictures: Tensor) -> Tensor:
    """Each with a mean of 0 and a deviation of 1, whatever the light."""
    x = pictures.float()
    std, mean = th.std_mean(x[:, ::4, ::4, :3], (1, 2, 3), keepdim=True)
    return x.sub_(mean).div_(std + 1)


def _shifted(pictures: Tensor, rng: np.random.Generator) -> Tensor:
    padded = np.pad(pictures.numpy(), ((0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)), "edge")
    corners = rng.integers(2 * SHIFT + 1, size=(len(padded), 2)).tolist()
    crops = [each[y : y + SIZE, x : x + SIZE] for each, (y, x) in zip(padded, corners, strict=True)]
    return th.as_tensor(np.stack(crops))

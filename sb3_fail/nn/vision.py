"""A small network that reads numbers off a moment of video, whatever the brightness and the camera's exact aim."""

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor, nn

# Frames are shrunk to this many pixels a side, a batch of this size at a time.
SIZE, SHRUNK_AT_ONCE = 64, 256
# Training shifts each picture by up to this many pixels, and adds up to this much noise, in deviations of a picture.
SHIFT, NOISE = 5, 0.08
# Changes between frames are small beside the picture itself.
CHANGE_GAIN = 2.0
# A moment's channels: its three colours, and the brightness of the frames before and after it.
N_CHANNELS = 5


def shrink(frames: np.ndarray, aspect: float) -> np.ndarray:
    """From uint8 frames (n, height, width, 3) to (n, SIZE, SIZE, 3), of their middle part of this aspect."""
    cut = max(round((frames.shape[2] - aspect * frames.shape[1]) / 2), 0)
    pictures = th.as_tensor(frames[:, :, cut : frames.shape[2] - cut].copy()).movedim(-1, 1)
    small = [
        F.interpolate(some, (SIZE, SIZE), mode="bilinear", antialias=True) for some in pictures.split(SHRUNK_AT_ONCE)
    ]
    return th.cat(small).movedim(1, -1).numpy()


def moments(frames: np.ndarray) -> np.ndarray:
    """(n - 2, SIZE, SIZE, N_CHANNELS), for all but the first and the last of n shrunken frames."""
    brightness = frames.mean(-1, keepdims=True).round().astype(np.uint8)
    return np.concatenate([frames[1:-1], brightness[:-2], brightness[2:]], -1)


class Vision(nn.Module):
    """From moments to standardised numbers."""

    mean: Tensor
    std: Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        with th.random.fork_rng(devices=[]):
            self.layers = nn.Sequential(
                *(nn.Conv2d(N_CHANNELS, 24, 4, 4), nn.ReLU()),
                *(nn.Conv2d(24, 32, 3, 2, 1), nn.ReLU()),
                *(nn.Conv2d(32, 48, 3, 2, 1), nn.ReLU(), nn.Flatten()),
                *(nn.Linear(48 * (SIZE // 16) ** 2, 192), nn.LayerNorm(192), nn.ReLU()),
                nn.Linear(192, n_outputs),
            ).to(memory_format=th.channels_last)  # type: ignore[call-overload]
        self.register_buffer("mean", th.zeros(n_outputs, dtype=th.float64))
        self.register_buffer("std", th.ones(n_outputs, dtype=th.float64))

    @th.no_grad()
    def start(self, values: np.ndarray, rng: np.random.Generator) -> None:
        """Take the scale of the outputs from some values, and draw the weights."""
        self.mean[:] = th.as_tensor(values.mean(0))
        self.std[:] = th.as_tensor(np.where(np.ptp(values, axis=0) > 0, values.std(0), 1))
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.weight[:] = th.as_tensor(rng.uniform(-1, 1, layer.weight.shape) * layer.weight[0].numel() ** -0.5)
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def standardised(self, values: np.ndarray) -> Tensor:
        return ((th.as_tensor(values) - self.mean) / self.std).float()

    def restored(self, outputs: Tensor) -> np.ndarray:
        return (outputs * self.std + self.mean).numpy()

    def forward(self, pictures: Tensor, rng: np.random.Generator | None = None) -> Tensor:
        """With a generator, the pictures are disturbed for training."""
        x = (pictures if rng is None else _shifted(pictures, rng)).float()
        std, mean = th.std_mean(x[:, ::4, ::4, :3], (1, 2, 3), keepdim=True)
        x = x.flatten(1).sub_(mean.flatten(1)).div_(std.flatten(1) + 1).view_as(x) @ _MIXING
        if rng is not None:
            generator = th.Generator().manual_seed(int(rng.integers(2**63)))
            x += rng.uniform(0, NOISE) * th.randn(x.shape[1:], generator=generator)
        return self.layers(x.movedim(-1, 1))


def _mixing() -> Tensor:
    """Keeps the colours, and turns the frames before and after into their differences from this one."""
    matrix = th.eye(N_CHANNELS)
    matrix[:3, 3:] = -1 / 3
    matrix[:, 3:] *= CHANGE_GAIN
    return matrix


_MIXING = _mixing()


def _shifted(pictures: Tensor, rng: np.random.Generator) -> Tensor:
    padded = np.pad(pictures.numpy(), ((0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)), "edge")
    corners = rng.integers(2 * SHIFT + 1, size=(len(padded), 2)).tolist()
    return th.as_tensor(
        np.stack([each[y : y + SIZE, x : x + SIZE] for each, (y, x) in zip(padded, corners, strict=True)])
    )

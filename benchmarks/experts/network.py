"""A trained expert: a small tanh network, stored as plain arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sb3_fail.envs.discretised import nearest_levels

WEIGHTS = Path(__file__).parent / "weights"
# VecNormalize's default, which the PPO experts are trained under.
OBSERVATION_CLIP = 10.0


def weights_path(env_id: str) -> Path:
    return WEIGHTS / f"{env_id.replace('/', '--')}.npz"


@dataclass(frozen=True)
class Network:
    """Maps an observation to an action in [-1, 1], or to its nearest levels if ``discrete``.

    With one layer it is a linear policy. It sees the first ``len(mean)`` coordinates of the observation.
    A layer has shape (inputs + 1, outputs), and its last row is the bias.
    """

    mean: np.ndarray
    std: np.ndarray
    layers: list[np.ndarray]
    description: str
    discrete: bool = False

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        x = ((observation[..., : len(self.mean)] - self.mean) / self.std).clip(-OBSERVATION_CLIP, OBSERVATION_CLIP)
        for layer in self.layers[:-1]:
            x = np.tanh(x @ layer[:-1] + layer[-1])
        action = (x @ self.layers[-1][:-1] + self.layers[-1][-1]).clip(-1, 1).astype(np.float32)
        return nearest_levels(action) if self.discrete else action

    def save(self, path: Path) -> None:
        layers = {f"layer_{index}": layer for index, layer in enumerate(self.layers)}
        np.savez(path, mean=self.mean, std=self.std, description=self.description, discrete=self.discrete, **layers)

    @classmethod
    def load(cls, path: Path) -> Network:
        with np.load(path) as arrays:
            depth = sum(name.startswith("layer_") for name in arrays)
            layers = [arrays[f"layer_{index}"] for index in range(depth)]
            return cls(arrays["mean"], arrays["std"], layers, str(arrays["description"]), bool(arrays["discrete"]))

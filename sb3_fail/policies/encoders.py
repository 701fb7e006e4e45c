"""One encoding of any observation space as vectors, for the learner and the expert alike.

Values are centred and scaled in float64, and only then rounded to the networks' float32.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from sb3_fail.experience.batches import Episode, count_rows, take
from sb3_fail.policies.design import LINEAR_RANGE, Encoding
from sb3_fail.policies.parts import Extracted, Part, make_part

# A coordinate whose deviation is within this many steps of its dtype is constant: what is left is rounding.
ROUNDING_STEPS = 2
# Rounding also leaves a residue where terms cancel. It is this much smaller than the widest coordinate, and unlike
# a quantity in tiny units, it jumps about from row to row.
RESIDUE = 1e-12
# Networks with a wider input than this are too slow to be of use.
MAX_WIDTH = 4096
DEFAULT_ENCODING = Encoding()


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _precision(values: np.ndarray) -> float:
    """The relative size of a step between neighbouring values, once they are floats."""
    return float(np.finfo(values.dtype if values.dtype.kind == "f" else float).eps)


class Scaler(nn.Module):
    """Standardises vectors with statistics that it stores in float64. The results are float32."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, linear_range: float = LINEAR_RANGE) -> None:
        super().__init__()
        self.linear_range = linear_range
        self.register_buffer("mean", th.zeros(1, width, dtype=th.float64))
        self.register_buffer("std", th.ones(1, width, dtype=th.float64))

    def fit(
        self, vectors: np.ndarray, keep_units: np.ndarray | bool = False, precision: np.ndarray | None = None
    ) -> None:
        """Take the statistics of rows that are in order of time.

        :param precision: of each column, where they came from arrays of different dtypes.
        """
        # Sums of the values themselves would lose a small spread beside a large offset.
        shifted = np.subtract(vectors, vectors[0], dtype=float)
        mean, std = vectors[0] + shifted.mean(0), shifted.std(0)
        rounding = ROUNDING_STEPS * (_precision(vectors) if precision is None else precision) * np.abs(mean)
        jumpy = np.square(np.diff(shifted, axis=0)).sum(0) > len(vectors) * std**2
        constant = (std <= rounding) | (jumpy & (std <= RESIDUE * std.max(initial=0)))
        self.mean[0], self.std[0] = th.as_tensor(mean), th.as_tensor(np.where(keep_units | constant, 1, std))

    def forward(self, vectors: Tensor) -> Tensor:
        scaled = (vectors.double() - self.mean) / (self.linear_range * self.std)
        # An asinh, which not every exporter knows.
        sign = 1 - 2 * (scaled < 0).double()
        return (self.linear_range * sign * (sign * scaled + (scaled * scaled + 1).sqrt()).log()).float()

    def in_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        mean, factor = to_numpy(self.mean), 1 / (self.linear_range * to_numpy(self.std))
        linear_range = np.array(self.linear_range, np.float32)
        return lambda vectors: np.arcsinh((vectors - mean) * factor).astype(np.float32) * linear_range


def _has_goals(space: Any) -> bool:
    """Whether a Dict follows Gymnasium's goal convention.

    The difference between its goals is then encoded too: a few demonstrations cannot show that only that matters.
    """
    goals = [space.spaces.get(key) for key in ("achieved_goal", "desired_goal")]
    return all(isinstance(goal, spaces.Box) and not is_image_space(goal) for goal in goals) and (
        goals[0].shape == goals[1].shape
    )


def _in_float64(values: Any) -> Any:
    return values.double() if isinstance(values, Tensor) else np.asarray(values, float)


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
        encoding: Encoding = DEFAULT_ENCODING,
    ) -> None:
        super().__init__()
        self.keys = sorted(space.spaces) if isinstance(space, spaces.Dict) and extractor_class is None else None
        if extractor_class is not None:
            self.pieces: list[Part] = [Extracted(space, extractor_class(space, **options))]
        else:
            self.pieces = [make_part(subspace, encoding, options) for subspace in self._split(space)]
        self.has_goals = self.keys is not None and _has_goals(space)
        if self.has_goals:
            self.pieces.append(Part(spaces.flatdim(space["desired_goal"])))  # type: ignore[index]
        self.width = sum(piece.width for piece in self.pieces)
        if self.width > MAX_WIDTH:
            raise ValueError(
                f"Observations in {space} become {self.width:,} numbers, and the limit is {MAX_WIDTH:,}. "
                "Images must be a uint8 Box from 0 to 255."
            )
        self.parts, self.standardise = nn.ModuleList(self.pieces), standardise
        self.scaler = Scaler(self.width, encoding.linear_range)

    def _split(self, whole: Any) -> list[Any]:
        return [whole] if self.keys is None else [whole[key] for key in self.keys]

    def _inputs(self, observations: Episode) -> Iterator[tuple[Part, Any]]:
        inputs = self._split(observations)
        if self.has_goals:
            inputs.append(_in_float64(observations["achieved_goal"]) - _in_float64(observations["desired_goal"]))
        return zip(self.pieces, inputs, strict=True)

    def _columns(self, observations: Episode) -> list[np.ndarray]:
        return [piece.encode(own) for piece, own in self._inputs(observations)]

    def fit(self, observations: Episode) -> None:
        for piece, own in self._inputs(observations):
            piece.fit(own)
        columns, widths = self._columns(observations), [piece.width for piece in self.pieces]
        keep_units = np.repeat([piece.keep_units for piece in self.pieces], widths)
        self.scaler.fit(np.hstack(columns), keep_units, np.repeat([_precision(own) for own in columns], widths))

    def forward(self, observations: Any) -> Tensor:
        vectors = th.cat([piece(own).double() for piece, own in self._inputs(observations)], 1)
        return self.scaler(vectors) if self.standardise else vectors.float()

    def in_numpy(self) -> Callable[[Episode], np.ndarray]:
        """The encoding with its present statistics."""
        vectors = self.pieces[0].encode if self.keys is None else lambda batch: np.hstack(self._columns(batch))
        scale = self.scaler.in_numpy() if self.standardise else lambda rows: rows.astype(np.float32)
        return lambda observations: scale(vectors(observations))


def apply_features(features: Callable[[Any], Any], observations: Episode) -> np.ndarray:
    """A user's function of one observation, over a batch. The rows are float32 unless that would round them."""
    # Each result is copied at once, because the function may reuse its array.
    rows = np.array([np.array(features(take(observations, row))).ravel() for row in range(count_rows(observations))])
    rows = rows.astype(np.result_type(rows.dtype, np.float32))
    if not np.isfinite(rows).all():
        raise ValueError("features= returned NaN or infinity.")
    return rows

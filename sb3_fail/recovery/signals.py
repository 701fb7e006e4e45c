"""Observations from some of their coordinates, at any rate and with noise: ridge regression on a window of rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.alignment import at_steps, resample
from sb3_fail.experience.batches import Episode
from sb3_fail.recovery.base import Examples, Recovery

# A window reaches this many recorded rows to each side, and is sampled at up to this many steps there.
REACH, N_TAPS = 2, 4
# The weight of the earlier examples falls by this factor while their number grows by a tenth, since later play is more
# like the expert's.
FORGETTING = 0.7
RIDGE = 1e-5
# Where there are at most this many columns, each is multiplied by the change in each, as the speed of an angle needs
# when its sine and cosine are recorded. Such products extrapolate badly, so the ridge holds them back more.
MOST_MULTIPLIED, PRODUCT_GAIN = 16, 0.05
# Noise is estimated from differences of this order, in which smooth motion leaves little. Motion that is too quick for
# the rate leaves more, so no coordinate counts as noisier than this share of its deviation, or so many times the least.
ORDER, MOST_NOISE, NOISE_RANGE = 4, 0.05, 3


class FromSignals(Recovery):
    """Its state is the sums of squares of the regression, so it does not grow."""

    def __init__(self, recording: Demonstrations, space: spaces.Space, dt: float | None) -> None:
        super().__init__(recording, space, dt)
        self.columns = self.vectors.columns(recording.coordinates)
        self.at_steps = recording if dt is None else resample(recording, dt)
        self.signals = [self.vectors(episode) for episode in self.at_steps.episodes]
        rows = np.concatenate(self.signals)
        self.mean, self.std = rows.mean(0), np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1)
        self.noise = self.std * _noise([self.vectors(episode) / self.std for episode in recording.episodes])
        ahead = np.unique(np.linspace(1, REACH * self.spacing, N_TAPS).round().astype(int))
        self.taps = np.concatenate([-ahead, ahead])
        n_inputs = self._windows(rows[:2]).shape[1]
        self.sums = np.zeros((n_inputs, n_inputs + self.vectors.width))
        self._solve()

    def read(self) -> Demonstrations:
        return self._as_demonstrations(self.at_steps, [self._predict(self._windows(each)) for each in self.signals])

    def _windows(self, signal: np.ndarray) -> np.ndarray:
        """For each step: the signal, how it differs at the taps, their products, and 1. It is mirrored at its ends."""
        scaled, reach = (signal - self.mean) / self.std, self.taps.max()
        padded = np.pad(scaled, ((reach, reach), (0, 0)), "reflect", reflect_type="odd")
        around = padded[reach + np.arange(len(scaled))[:, None] + self.taps] - scaled[:, None]
        inputs = [scaled, around]
        if len(self.columns) <= MOST_MULTIPLIED:
            change = around[:, len(self.taps) // 2] - around[:, 0]
            inputs.append(PRODUCT_GAIN * scaled[:, :, None] * change[:, None])
        return np.hstack([*(each.reshape(len(scaled), -1) for each in inputs), np.ones((len(scaled), 1))])

    def _examples(self, pieces: Sequence[Episode], rng: np.random.Generator) -> list[Examples]:
        examples = []
        for wanted in map(self.vectors, pieces):
            # Each example is recorded at one of the phases that the rate allows, so a sparse rate gives more of them.
            for phase in rng.permutation(min(math.ceil(self.spacing - 0.5), len(wanted) - 1))[:N_TAPS]:
                steps = np.arange(phase, len(wanted) - 0.5, self.spacing).round().astype(int)
                if len(steps) > 1:
                    seen = rng.normal(wanted[steps][:, self.columns], self.noise)
                    signal = at_steps(steps - phase, steps[-1] - phase, seen)
                    examples.append((self._windows(signal), wanted[phase : steps[-1] + 1]))
        return examples

    def _fit(self, recorded: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> None:
        self.sums *= FORGETTING ** (math.log1p(len(wanted) / self.n_studied) / math.log(1.1)) if self.n_studied else 1
        self.sums += recorded.T @ np.hstack([recorded, wanted])
        self._solve()

    def _solve(self) -> None:
        """The constant input is not penalised."""
        squares, products = np.split(self.sums, [len(self.sums)], 1)
        penalty = np.append(np.full(len(squares) - 1, RIDGE * squares[-1, -1]), 0) + np.finfo(float).tiny
        self.coefficients = np.linalg.solve(squares + np.diag(penalty), products)

    def _predict(self, recorded: np.ndarray) -> np.ndarray:
        return recorded @ self.coefficients

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"sums": th.as_tensor(self.sums)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.sums = state["sums"].cpu().numpy().copy()
        self._solve()


def _noise(signals: list[np.ndarray]) -> np.ndarray | float:
    """The deviation of each column's independent noise, in a signal whose own deviation is 1."""
    differences = np.concatenate([np.diff(signal, ORDER, axis=0) for signal in signals])
    if not len(differences):
        return 0.0
    # The median size of a Gaussian is 0.674 deviations.
    found = np.median(abs(differences), 0) / 0.674 / math.comb(2 * ORDER, ORDER) ** 0.5
    return np.minimum(found, min(MOST_NOISE, NOISE_RANGE * found[found > 0].min(initial=np.inf)))

"""Piecewise-constant functions over an abstraction of the observations (the paper's appendix I)."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.discriminators.base import Discriminator, Oracle

# A difference in mass below this is rounding error.
ROUNDING = 1e-6


@dataclass
class Tabular(Discriminator):
    """F holds the functions with |f| <= 1 that are constant on each cell, so the value is the L1 distance.

    :param abstraction: from one observation to its cell: a number, a string or a tuple of numbers.
        By default each observation of a discrete space is its own cell.
    :param n_cells: how many cells are told apart. They are numbered as they are met, the expert's first, and any
        further ones share the last number.
    """

    abstraction: Callable[[Any], Any] | None = None
    n_cells: int = 128
    numbers: dict[Hashable, int] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.n_cells < 2:
            raise ValueError(f"n_cells must be at least 2, not {self.n_cells}.")

    def for_task(self, continuous: bool, has_features: bool) -> Tabular:
        if has_features:
            raise ValueError('discriminator="tabular" does not take features=. Pass Tabular(abstraction) alone.')
        if continuous and self.abstraction is None:
            raise ValueError(
                'discriminator="tabular" needs discrete observations. '
                "Pass Tabular(abstraction), with a function from an observation to its cell."
            )
        # It numbers cells as it meets them, so two models cannot share one.
        own = copy.copy(self)
        own.numbers = dict(self.numbers)
        return own

    def encoding(self) -> tuple[Callable[[Any], np.ndarray], int]:
        return self.features, self.n_cells

    def check_expert(self) -> None:
        if self.is_full:
            raise ValueError(
                f"The demonstrations fill all {self.n_cells} cells of the tabular discriminator. "
                "Pass discriminator=Tabular(abstraction, n_cells) with a coarser abstraction or more cells."
            )

    def features(self, observation: Any) -> np.ndarray:
        """The observation's cell, one-hot."""
        key = _hashable(observation if self.abstraction is None else self.abstraction(observation))
        if not self.is_full:
            self.numbers.setdefault(key, len(self.numbers))
        one_hot = np.zeros(self.n_cells, np.float32)
        one_hot[self.numbers.get(key, -1)] = 1
        return one_hot

    @property
    def is_full(self) -> bool:
        return len(self.numbers) == self.n_cells - 1

    def oracle(self, points: Tensor, expert: Tensor, rng: np.random.Generator) -> Oracle:
        """A point is its cell, one-hot (or a model's probabilities), and then a "done" flag that doubles the cells."""
        cells, done = points[..., :-1].clamp_min(0), points[..., -1:]
        cells = cells / cells.sum(-1, keepdim=True).clamp_min(ROUNDING)
        membership = th.cat([cells * (1 - done), cells * done], -1)

        def witness(weights: Tensor) -> Tensor:
            excess = weights[:, None] @ membership
            return ((excess.sign() * (excess.abs() > ROUNDING)) @ membership.mT)[:, 0]

        return witness


def _hashable(cell: Any) -> Hashable:
    if isinstance(cell, Mapping):
        return tuple(_hashable(cell[key]) for key in sorted(cell))
    return tuple(np.ravel(cell).tolist())

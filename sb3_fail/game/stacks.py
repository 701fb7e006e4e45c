"""The networks of several stages as one batch of games: S stages, of K networks each, give G = S K games.

A stage's networks are one network but for their first bias, which tells it the time. So its weights have shape
(S, 1, rows, columns), and that bias (S, K, 1, columns).
"""

from collections.abc import Sequence

from torch import Tensor

FIRST_BIAS = 1


def tied(weights: Sequence[Tensor]) -> list[Tensor]:
    """From separate networks (S, K, ...), of which each stage's middle one gives what is shared."""
    middle = weights[0].shape[1] // 2
    return [weight if i == FIRST_BIAS else weight[:, middle : middle + 1] for i, weight in enumerate(weights)]


def untied(weights: Sequence[Tensor]) -> list[Tensor]:
    """The G networks, stacked along one axis."""
    return [weight.expand(-1, weights[FIRST_BIAS].shape[1], -1, -1).flatten(0, 1) for weight in weights]


def one_of(weights: Sequence[Tensor], index: int) -> list[Tensor]:
    """Stages that have only their network of this number."""
    return [weight[:, index : index + 1] if i == FIRST_BIAS else weight for i, weight in enumerate(weights)]

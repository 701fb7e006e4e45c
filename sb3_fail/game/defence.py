"""When the policy that a stage has is worth challenging, and what value a challenger has to reach to replace it."""

from dataclasses import dataclass

from torch import Tensor

from sb3_fail.game.two_samples import Comparison

# A value may be off by this many times what chance gives, and by at least this share.
NOISE, LEAST_UNCERTAIN = 2.0, 0.3


@dataclass(frozen=True)
class Defence:
    """:param distinct: there is a challenge only if the value is this many times what chance would give.
    :param margin: the share of the value that a challenger has to remove.
    :param halving: a margin falls as the root of the held-out probes, and its square is halved by this many.
    :param lenient: whether the margin is a share of only the value's uncertain part. Far from the expert, no single
        stage can remove much of the whole.
    """

    distinct: float
    margin: float
    halving: float
    lenient: bool

    @classmethod
    def of_proven_guide(cls, margin: float) -> Defence:
        """Whole episodes have shown that it is good. Small gains in one stage then tend to be losses later."""
        return cls(2.5, min(1.3 * margin, 1), 100, False)

    @classmethod
    def of_guide(cls, margin: float) -> Defence:
        return cls(1.3, margin, 6, True)

    @classmethod
    def of_unproven(cls, margin: float) -> Defence:
        """An earlier solution, or a guide that has failed, is no more to be trusted than a new solution."""
        return cls.of_guide(0.2 * margin)

    def is_open(self, found: Comparison) -> Tensor:
        return found.value > self.distinct * found.chance

    def bar(self, value: float, chance: float, n_held_out: int = 0, novelty: float = 1.0) -> float:
        """:param novelty: the share of states that are new. Only in those can a solution fail to generalise."""
        uncertain = min(value, max(NOISE * chance, LEAST_UNCERTAIN * value)) if self.lenient else value
        return value - self.margin * novelty * uncertain / (1 + n_held_out / self.halving) ** 0.5

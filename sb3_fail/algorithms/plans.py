"""How environment steps are spread over the stages of forward training.

A pass trains every stage once, in order. A stage is one step, as in the paper, or a block of several.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from sb3_fail.common.forward_settings import ForwardSettings

Actor = Literal["uniform", "policy", "expert"]

# Stages are single steps if the budget gives each the first number of roll-outs. With no budget, the second is enough.
FEWEST_ROLLOUTS, MOST_ROLLOUTS = 12, 200
LARGEST_DEFAULT = 5_000_000
# With no budget, stages of several steps get at least this many horizons: about nine stages of eight roll-outs.
DEFAULT_HORIZONS = 40


class Round(NamedTuple):
    """``n_rollouts`` times: reset, roll in to the stage's first step, and let ``actor`` take its ``steps``."""

    steps: range
    actor: Actor
    n_rollouts: int


@dataclass
class Plan:
    """The pass under way, and the steps of all passes, which go on across calls to ``learn``."""

    rounds: list[Round] = field(default_factory=list)
    n_done: int = 0
    """The roll-outs of the first round that are done."""
    stage_steps: int = 1
    laid_out: bool = True
    """False during the rehearsal, whose length decides what is left for the rounds."""
    open_ended: bool = False
    """Whether the pass chose its own budget."""
    start: int = 0
    end: int = 0
    n_steps: int = 0
    """The steps taken at the pass's start, at its end if it spends all its budget, and now."""
    n_trained: int = 0
    """The rounds so far, in all passes."""

    @property
    def under_way(self) -> bool:
        return bool(self.rounds) or not self.laid_out

    @property
    def ends_a_stage(self) -> bool:
        """Whether the first round is the last of its stage."""
        return len(self.rounds) == 1 or self.rounds[1].steps != self.rounds[0].steps

    def cost(self, n_envs: int) -> int:
        """The steps that the rounds have left, if no episode terminates. Roll-outs come in whole batches."""
        owed = [each.n_rollouts - self.n_done * (i == 0) for i, each in enumerate(self.rounds)]
        return sum(_whole(max(n, 0), n_envs) * each.steps.stop for n, each in zip(owed, self.rounds, strict=True))

    def advance(self) -> None:
        self.rounds, self.n_done, self.n_trained = self.rounds[1:], 0, self.n_trained + 1

    def state_dict(self) -> dict[str, Any]:
        rounds = [[steps.start, steps.stop, actor, n_rollouts] for steps, actor, n_rollouts in self.rounds]
        return vars(self) | {"rounds": rounds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.rounds = [Round(range(first, stop), *rest) for first, stop, *rest in state["rounds"]]


@dataclass(frozen=True)
class Planner:
    """Lays out passes.

    :param span: the steps that share a network. Stages hold whole networks.
    :param actors: from the number of a stage's steps to the actor of each of its rounds.
    """

    settings: ForwardSettings
    horizon: int
    span: int
    n_envs: int
    actors: Callable[[int], Sequence[Actor]]

    def stage_steps(self, budget: int | None) -> int:
        """One if that is affordable. Otherwise there are about as many stages as each has roll-outs."""
        chosen = self.settings.stage_steps
        if chosen is None and (budget is None or self._fewest(self.span) <= budget):
            chosen = 1
        elif chosen is None:
            assert budget is not None
            chosen = math.ceil(self.horizon / max(math.isqrt(2 * budget // self.horizon), 1))
            while chosen < self.horizon and self._cost_of_one_batch(_whole(chosen, self.span)) > budget:
                chosen = math.ceil(1.1 * chosen)
        return _whole(min(chosen, self.horizon), self.span)

    @property
    def cheapest(self) -> int:
        """The steps of the smallest pass."""
        return self._cost_of_one_batch(self.stage_steps(0))

    @property
    def default_budget(self) -> int:
        settings, n_each = self.settings, _whole(MOST_ROLLOUTS, self.n_envs)
        budget = settings.guided_budget if settings.rehearses else settings.default_budget
        if settings.stage_steps is None:
            budget = max(budget, DEFAULT_HORIZONS * self.horizon, self.cheapest)
        else:
            budget = max(budget, self._fewest(self.stage_steps(None)), self.cheapest)
            if budget > LARGEST_DEFAULT:
                raise ValueError(
                    f"With a horizon of {self.horizon} and stage_steps={settings.stage_steps}, the default plan takes "
                    f"{budget:,} steps, because the cost is quadratic in the number of stages. Pass a larger "
                    "stage_steps= or a shorter horizon=, use LookaheadFAIL, or give learn() the budget to spend."
                )
        return min(budget, n_each * self._cost_of_one_batch(self.stage_steps(budget)) // self.n_envs)

    def even(self, stage_steps: int, n_rollouts: int) -> list[Round]:
        """So many roll-outs for each stage, and as many again for an expert that acts."""
        rounds = []
        for steps in self._stages(stage_steps):
            actors = self.actors(len(steps))
            n_shared = sum(actor != "expert" for actor in actors)
            n_each = {True: n_rollouts, False: max(1, n_rollouts // n_shared)}
            rounds += [Round(steps, actor, n_each[actor == "expert"]) for actor in actors]
        return rounds

    def within(self, stage_steps: int, budget: int) -> list[Round]:
        """Equal roll-outs from most of the budget. The rest lifts the cheapest stages to a common number of steps."""
        stages, costs = self._stages(stage_steps), self._costs(stage_steps)
        # Without a model every probe enters the game, whose cost is quadratic in their number.
        fewest = max(1, int((1 - self.settings.early_stage_share * self.settings.has_model) * budget // costs.sum()))
        low, high = 0, budget
        while low < high:
            level = (low + high + 1) // 2
            low, high = (level, high) if np.maximum(level // costs, fewest) @ costs <= budget else (low, level - 1)
        batches = zip(stages, np.maximum(low // costs, fewest).tolist(), strict=True)
        return [Round(steps, actor, n * self.n_envs) for steps, n in batches for actor in self.actors(len(steps))]

    def _stages(self, stage_steps: int) -> list[range]:
        return blocks(self.horizon, stage_steps)

    def _costs(self, stage_steps: int) -> np.ndarray:
        """For each stage, the steps of one batch of roll-outs in each of its rounds."""
        return self.n_envs * np.array([len(self.actors(len(each))) * each.stop for each in self._stages(stage_steps)])

    def _cost_of_one_batch(self, stage_steps: int) -> int:
        return int(self._costs(stage_steps).sum())

    def _fewest(self, stage_steps: int) -> int:
        return math.ceil(FEWEST_ROLLOUTS / self.n_envs) * self._cost_of_one_batch(stage_steps)


def blocks(n_steps: int, length: int) -> list[range]:
    return [range(first, min(first + length, n_steps)) for first in range(0, n_steps, length)]


def network_span(horizon: int, settings: ForwardSettings) -> int:
    """The number of neighbouring steps that share a network. It divides the length of stages that was asked for."""
    widest = math.ceil(horizon / settings.most_networks)
    stage_steps = settings.stage_steps or (settings.n_rollouts and 1)
    return max(span for span in range(1, widest + 1) if not stage_steps or stage_steps % span == 0)


def _whole(n: int, batch: int) -> int:
    return -(-n // batch) * batch

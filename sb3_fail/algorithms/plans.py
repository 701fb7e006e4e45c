"""How a budget of environment steps is spread over the stages of forward training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Actor = Literal["uniform", "policy", "expert", "guide"]

# ``learn()`` alone spends about this many steps, within these limits on the roll-outs for each step.
DEFAULT_BUDGET, FEWEST_ROLLOUTS, MOST_ROLLOUTS = 100_000, 12, 200
LARGEST_DEFAULT = 5_000_000
# Early stages are cheap, have the least data behind their model, and spoil all that follows if they go wrong.
# Without a model they get no share: every probe then enters the game, whose cost is quadratic in their number.
EARLY_SHARE = 0.08
# Where there is a guide, it first scouts whole episodes in this many rounds, with up to this share and number of steps.
SCOUTING_ROUNDS, SCOUTING_SHARE, MOST_SCOUTING = 5, 0.06, 5000


class Stage(NamedTuple):
    """``n_rollouts`` times: reset, roll in to ``step``, and let ``actor`` take that step. The guide takes them all."""

    step: int
    actor: Actor
    n_rollouts: int


@dataclass
class Plan:
    """The stages that are left, and how many roll-outs of the first are done."""

    stages: list[Stage]
    n_done: int = 0

    def cost(self, n_envs: int) -> int:
        """The steps that it takes to finish, if no episode terminates. Roll-outs come in whole batches."""
        owed = [stage.n_rollouts - self.n_done * (i == 0) for i, stage in enumerate(self.stages)]
        return sum(_whole(max(n, 0), n_envs) * (stage.step + 1) for n, stage in zip(owed, self.stages, strict=True))

    def advance(self) -> None:
        self.stages, self.n_done = self.stages[1:], 0

    def forgo_a_batch(self, n_envs: int) -> None:
        """Make up for the roll-outs that were under way at a save, so that the rest stays within the budget."""
        for index in 0, -1:
            stage = self.stages[index]
            if stage.n_rollouts > n_envs:
                self.stages[index] = stage._replace(n_rollouts=stage.n_rollouts - n_envs)
                return

    def state_dict(self) -> dict:
        return {"stages": [list(stage) for stage in self.stages], "n_done": self.n_done}

    def load_state_dict(self, state: dict) -> None:
        self.stages, self.n_done = [Stage(*stage) for stage in state["stages"]], state["n_done"]


def even_plan(horizon: int, actors: Sequence[Actor], n_rollouts: int) -> Plan:
    """The same number of roll-outs for each of the actors, at each step."""
    return Plan([Stage(step, actor, n_rollouts) for step in range(horizon) for actor in actors])


def default_budget(horizon: int, actors: Sequence[Actor], n_envs: int) -> int:
    one_each = even_plan(horizon, actors, 1).cost(1)
    n_rollouts = _whole(int(np.clip(DEFAULT_BUDGET // one_each, FEWEST_ROLLOUTS, MOST_ROLLOUTS)), n_envs)
    if n_rollouts * one_each > LARGEST_DEFAULT:
        raise ValueError(
            f"With a horizon of {horizon} and {n_envs} environment(s), the default plan takes "
            f"{n_rollouts * one_each:,} steps, because the cost is quadratic in the horizon. Use LookaheadFAIL, "
            "whose cost is linear, or pass a shorter horizon=, or give learn() the budget that you mean to spend."
        )
    return int(np.ceil(n_rollouts * one_each / (1 - EARLY_SHARE))) + MOST_SCOUTING


def budget_plan(
    horizon: int, actors: Sequence[Actor], n_envs: int, budget: int, has_model: bool = True, scout: bool = False
) -> Plan:
    """Equal roll-outs from most of the budget. The rest lifts the cheapest stages to a common number of steps."""
    costs = n_envs * len(actors) * np.arange(1, horizon + 1)
    spare = max(min(SCOUTING_SHARE * budget, MOST_SCOUTING, budget - costs.sum()), 0)
    n_scouts = n_envs * int(scout * spare // (SCOUTING_ROUNDS * n_envs * horizon))
    scouting = Plan([Stage(horizon - 1, "guide", n_scouts)] * SCOUTING_ROUNDS * bool(n_scouts))
    budget -= scouting.cost(n_envs)
    fewest = max(1, int((1 - EARLY_SHARE * has_model) * budget // costs.sum()))
    low, high = 0, budget
    while low < high:
        level = (low + high + 1) // 2
        low, high = (level, high) if np.maximum(level // costs, fewest) @ costs <= budget else (low, level - 1)
    batches = np.maximum(low // costs, fewest).tolist()
    return Plan(scouting.stages + [Stage(h, actor, n * n_envs) for h, n in enumerate(batches) for actor in actors])


def _whole(n_rollouts: int, n_envs: int) -> int:
    return -(-n_rollouts // n_envs) * n_envs

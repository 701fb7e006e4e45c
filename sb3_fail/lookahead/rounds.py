"""How long LookaheadFAIL's rounds are, and how much it trains after each.

Everything follows from the steps so far, never from the number of rounds, so it does not matter how a budget is cut.
"""

import math
from dataclasses import dataclass

from sb3_fail.lookahead.settings import Settings

# A round takes all that is left of a budget if that is less than this many rounds.
STRETCH = 1.5
# A round is at least this share of the first ones. With less left, it stays open until the next call to ``learn``.
SHORTEST = 0.25
# A brief round is this share of the first ones.
BRIEF = 0.4
# Until this many rounds have been played there is nothing worth judging.
FIRST_TRIAL = 2
# The policy is trained from the states of this many rounds, and half of the model's batches come from them.
RECENT_ROUNDS = 3


@dataclass
class Rounds:
    """The round under way, and the steps before it."""

    settings: Settings
    n_before: int = 0
    length: int = 0
    n_played: int = 0
    is_trial: bool = False
    """Every other round is played with no noise, and judged."""

    def begin(self, budget_left: int, brief: bool = False) -> None:
        """Fix the round's length, unless it is under way. A first round trains on whatever the budget allows."""
        if self.n_played and self.left <= budget_left:
            return
        available = self.n_played + budget_left
        shortest = SHORTEST * self.settings.round_steps if self.n_before else 1
        wanted = BRIEF * self.settings.round_steps if brief else self._usual
        self.length = math.ceil(wanted if available >= STRETCH * wanted else max(available, shortest))

    def end(self) -> None:
        self.n_before, self.n_played = self.n_before + self.n_played, 0
        self.is_trial = not self.is_trial and self.n_before >= FIRST_TRIAL * self.settings.round_steps

    @property
    def _usual(self) -> float:
        settings = self.settings
        return max(min(settings.round_share * self.n_before, settings.longest_round), settings.round_steps)

    @property
    def left(self) -> int:
        return self.length - self.n_played

    @property
    def n_recent(self) -> int:
        return math.ceil(RECENT_ROUNDS * max(self._usual, self.n_played))

    @property
    def age(self) -> float:
        return self.n_before / self.settings.age_steps

    @property
    def pace(self) -> float:
        """A factor on the learning rates."""
        return (1 + self.age / self.settings.settling) ** -0.5

    @property
    def cloning(self) -> float:
        """Cloning makes the quickest start, but inferred actions are biased, so it fades."""
        return self.pace**4

    @property
    def reach(self) -> float:
        """A factor on the length of imagined paths."""
        return min(max(2 * (self.n_before / self.settings.far_sighted_steps) ** 0.5, 1), 2)

    @property
    def model_updates(self) -> int:
        return self._updates(self.settings.model_updates, self.settings.model_growth)

    @property
    def policy_updates(self) -> int:
        return self._updates(self.settings.policy_updates, self.settings.policy_growth)

    def _updates(self, at_first: int, growth: float) -> int:
        return math.ceil(at_first * (self._usual / self.settings.round_steps) ** growth * self.n_played / self._usual)

    def state_dict(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if name != "settings"}

    def load_state_dict(self, state: dict[str, int]) -> None:
        vars(self).update(state)

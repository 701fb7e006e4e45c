"""Choosing which policy to keep, from the scores of greedy play: 0 like the floor, and 1 like the expert."""

import copy
import math
from dataclasses import asdict, dataclass
from typing import Any

from sb3_fail.nn.mlp import Mlp

# A round holds few episodes, so its score moves a running average by this share, and that is judged.
TRUST = 0.5
# Training improves policies on the whole, so a later one wins unless it is worse by more than this.
TOLERANCE = 0.03
# Below the first score no policy is worth going back to. From the second on, a policy is kept until a later one has
# proved as good.
WORTH_KEEPING, GOOD = 0.5, 0.85
# After this many rounds without a winner the kept policy plays again, in case it was lucky or the task has changed.
RETRIAL = 5
# A rise in the score counts as progress if it is this share of what was left to gain, and at least the second amount.
PROGRESS_SHARE, LEAST_PROGRESS = 0.2, 0.03


@dataclass
class Standing:
    """What the rounds so far have shown."""

    floor: float = 0.0
    """The gap to the expert that scores 0. Unknown at first."""
    level: float = -math.inf
    """The running average of the scores of the policies in training."""
    best: float = -math.inf
    """The score of the kept policy. Unknown until it has played."""
    n_lost: int = 0
    """The rounds since the kept policy last played."""
    milestone: float = -math.inf
    milestone_steps: int = 0
    """The score at the last progress, and the steps that it had taken."""


class Judge:
    """Holds the best policy that has played."""

    def __init__(self, network: Mlp) -> None:
        self.kept, self.standing = copy.deepcopy(network), Standing()

    def restart(self, network: Mlp) -> None:
        """Keep this policy, which has to play before anything is known of it."""
        self.kept.assign(network.weights)
        self.standing = Standing(n_lost=RETRIAL)

    def player(self, latest: Mlp) -> Mlp:
        """The policy to judge next."""
        return self.kept if self.standing.n_lost >= RETRIAL else latest

    def observe(self, latest: Mlp, score: float, n_steps: int) -> None:
        """Take the score of ``player(latest)``, after so many steps in all."""
        standing = self.standing
        if self.player(latest) is self.kept:
            standing.best, standing.n_lost = _average(standing.best, score), 1
            return
        standing.level = _average(standing.level, score)
        if min(standing.level, score) >= standing.best - TOLERANCE:
            self.kept.assign(latest.weights)
            standing.best, standing.n_lost = max(standing.best, min(standing.level, score)), 0
        elif standing.best >= WORTH_KEEPING:
            standing.n_lost += 1
        if standing.best - standing.milestone > max(PROGRESS_SHARE * (1 - standing.best), LEAST_PROGRESS):
            standing.milestone, standing.milestone_steps = standing.best, n_steps

    def choose(self, latest: Mlp) -> Mlp:
        """The policy to hand over. The latest has not played, so it is chosen only while training is still gaining."""
        standing = self.standing
        if standing.n_lost >= RETRIAL:
            return self.kept
        return latest if standing.best < (WORTH_KEEPING if standing.n_lost else GOOD) else self.kept

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self.kept.state_dict(), "standing": asdict(self.standing)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept.load_state_dict(state["kept"])
        self.standing = Standing(**state["standing"])


def _average(before: float, score: float) -> float:
    return score if before == -math.inf else before + TRUST * (score - before)

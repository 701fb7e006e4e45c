"""Choosing which policy to keep, from the scores of greedy play: 0 like the floor, and 1 like the expert."""

import copy
import math
from dataclasses import asdict, dataclass
from typing import Any

from sb3_fail.lookahead.yardstick import IMITATED, Floor
from sb3_fail.nn.mlp import Mlp

# A new score moves a running average by this share.
TRUST = 0.5
# Training improves policies on the whole, so a later one wins unless it is worse by more than this.
TOLERANCE = 0.03
# Below the first score no policy is worth going back to. From the second on, only a proven policy is handed over.
WORTH_KEEPING, GOOD = 0.5, 0.85
# Between the two, the kept policy is handed over if those that came after it have been worse by this much.
DECLINE = 0.15
# After this many challengers have lost, the kept policy plays again, in case it was lucky or the task has changed.
RETRIAL = 3
# A rise in the score counts as progress if it is this share of what was left to gain, and at least the second amount.
PROGRESS_SHARE, LEAST_PROGRESS = 0.25, 0.05


@dataclass
class Standing:
    """What the trials so far have shown."""

    floor: Floor | None = None
    """That of the first, noisy rounds and of doing nothing."""
    best: float = -math.inf
    """The score of the kept policy. Unknown until one has played a whole trial."""
    doubt: float = 0.0
    """How much of that may be luck."""
    is_outgrown: bool = False
    """Whether its trial took longer than its training had, so that the latest policy has learned far more."""
    level: float = -math.inf
    """The running average of the challengers' scores."""
    n_lost: int = 0
    """The challengers that have lost since the kept policy last played."""
    score: float = 0.0
    n_steps: int = 0
    began: int = 0
    """The mean score of the trial under way, its steps so far, and the steps of training before it."""
    milestone: float = 0.0
    milestone_steps: int = 0
    """The assured score at the last progress, and the steps that it had taken."""

    @property
    def assured(self) -> float:
        return self.best - self.doubt


class Judge:
    """Holds the best policy so far, and the one on trial."""

    def __init__(self, network: Mlp, trained: bool = False) -> None:
        """:param trained: whether to keep the network until a trial shows that another is better."""
        self.kept, self.on_trial = copy.deepcopy(network), copy.deepcopy(network)
        self.standing = Standing(n_lost=RETRIAL if trained else 0)

    @property
    def is_retrial(self) -> bool:
        return self.standing.n_lost >= RETRIAL

    @property
    def has_proved_good(self) -> bool:
        return self.standing.assured >= GOOD

    @property
    def has_little_to_gain(self) -> bool:
        """Where the expert's episodes vary widely, proof takes long trials, though one after another finds no fault."""
        return self.has_proved_good or self.standing.level >= 1 - self.standing.doubt / 2

    @property
    def has_imitated(self) -> bool:
        """One policy's score may be luck, so those around it have to agree."""
        return self.standing.assured >= IMITATED - TOLERANCE and self.standing.level >= IMITATED

    def begin(self, latest: Mlp, n_trained: int) -> bool:
        """Put a policy on trial, unless one is. Returns whether the trial is new. The first is of doing nothing."""
        standing = self.standing
        if not standing.n_steps:
            weights = (self.kept if self.is_retrial else latest).weights
            self.on_trial.assign(weights if standing.floor else [0 * weight for weight in weights])
            standing.began = n_trained
        return not standing.n_steps

    def observe(self, score: float, doubt: float, n_steps: int, n_needed: int) -> None:
        """Take the score of ``n_steps`` more steps of the trial, which lasts until ``n_needed`` or until it is lost."""
        standing = self.standing
        standing.n_steps += n_steps
        standing.score += (score - standing.score) * n_steps / standing.n_steps
        bar = WORTH_KEEPING if self.is_retrial else max(standing.assured - TOLERANCE, WORTH_KEEPING)
        if standing.score >= bar and standing.n_steps < n_needed:
            return
        n_judged, standing.n_steps = standing.n_steps, 0
        if self.is_retrial:
            standing.best, standing.n_lost = _average(standing.best, standing.score), 0
            standing.level = standing.level if standing.level > -math.inf else 0.0
            return
        standing.level = _average(standing.level, standing.score)
        if standing.score >= bar or standing.best < WORTH_KEEPING:
            self.kept.assign(self.on_trial.weights)
            standing.best, standing.is_outgrown = max(standing.score, standing.assured), n_judged > standing.began
            standing.doubt, standing.n_lost = doubt * (n_steps / n_judged) ** 0.5, 0
        else:
            standing.n_lost += 1
        if standing.assured - standing.milestone > max(PROGRESS_SHARE * (1 - standing.milestone), LEAST_PROGRESS):
            standing.milestone, standing.milestone_steps = standing.assured, standing.began

    def choose(self, latest: Mlp) -> Mlp:
        """The policy to hand over. The latest has not played, but is the better bet while training is still gaining."""
        standing = self.standing
        declined = standing.assured >= WORTH_KEEPING and standing.level + standing.doubt < standing.assured - DECLINE
        holds = self.has_proved_good and (standing.n_lost or not standing.is_outgrown)
        return self.kept if holds or declined or self.is_retrial else latest

    def state_dict(self) -> dict[str, Any]:
        networks = {"kept": self.kept.state_dict(), "on_trial": self.on_trial.state_dict()}
        return networks | {"standing": asdict(self.standing)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept.load_state_dict(state["kept"])
        self.on_trial.load_state_dict(state["on_trial"])
        floor = state["standing"].get("floor")
        self.standing = Standing(**state["standing"] | {"floor": floor and Floor(**floor)})


def _average(before: float, score: float) -> float:
    return score if before == -math.inf else before + TRUST * (score - before)

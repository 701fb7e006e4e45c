"""The networks of the stages: where each game starts, and whether its solution replaces what the stage has.

A stage's holder is the policy that it has: the guide, or a solution of its own. A challenger has to beat the holder on
roll-outs that it was not solved on, so a game costs nothing where the holder is right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch as th
from torch import Tensor

from sb3_fail.algorithms.step_games import Solved, StepGames, Weights
from sb3_fail.game import stacks
from sb3_fail.game.defence import Defence
from sb3_fail.lookahead.judge import GOOD
from sb3_fail.lookahead.yardstick import IMITATED
from sb3_fail.nn.heads import StochasticHead
from sb3_fail.policies.stepwise import StepwisePolicy

Logged = dict[str, float]


@dataclass
class Trial:
    """What the rounds so far have shown of a stage of several steps."""

    holder_value: float = math.inf
    challenger: Weights = field(default_factory=list)
    """It plays the next round."""


class Stages:
    """Changes the per-step networks of ``policy``."""

    def __init__(self, policy: StepwisePolicy) -> None:
        self.policy, self.trial = policy, Trial()
        #: For each network, whether it is a game's solution. The others follow the guide.
        self.own = th.zeros(len(policy.steps.weights[0]), dtype=th.bool, device=policy.device)
        #: The steps that had solutions of their own when the pass began.
        self.n_inherited = 0
        #: The score of the last pass's whole episodes.
        self.score = math.inf
        #: The highest score that the guide's rehearsal allows it. Without one, it gets the benefit of the doubt.
        self.guide_score = IMITATED
        #: Whether the holders came from elsewhere, and so may rest on far more roll-outs than this pass has.
        self.adopted = False

    # Reading and writing

    @property
    def own_share(self) -> float:
        return float(self.own.float().mean())

    def weights(self, stages: Sequence[range]) -> Weights:
        selected = (self.policy.steps.select(self.policy.networks_of(stage)) for stage in stages)
        return stacks.tied([th.stack(each) for each in zip(*selected, strict=True)])

    def acting(self, stage: range) -> list[Tensor]:
        """The networks that play a round, from the first step to the end of the stage."""
        networks = self.policy.networks_of(stage)
        weights = self.policy.steps.select(slice(networks.stop))
        if not self.trial.challenger:
            return weights
        pairs = zip(weights, stacks.untied(self.trial.challenger), strict=True)
        return [th.cat([frozen[: networks.start], challenger]) for frozen, challenger in pairs]

    def install(self, stage: range, weights: Weights, own: bool = True) -> None:
        self.policy.steps.assign(stacks.untied(weights), self.policy.networks_of(stage))
        self.own[self.policy.networks_of(stage)] = own

    def follow(self, guide: Sequence[Tensor], steps: range, share: float = 1.0) -> None:
        """Move those networks of these steps that have no solution of their own to the guide, or a part of the way."""
        following = th.arange(len(self.own), device=self.own.device)[self.policy.networks_of(steps)]
        following = following[~self.own[following]]
        pairs = zip(self.policy.steps.select(following), guide, strict=True)
        self.policy.steps.assign([old.lerp(new, share) for old, new in pairs], following)

    def adopt(self) -> None:
        """Take the policy's weights, which have come from elsewhere, as the holders."""
        pairs = zip(self.policy.steps.weights, self.policy.network.weights, strict=True)
        self.own = th.stack([(steps != shared).flatten(1).any(1) for steps, shared in pairs]).any(0)
        self.n_inherited, self.trial, self.score = int(self.policy.n_trained), Trial(), math.inf
        self.own[self.policy.networks_of(range(self.n_inherited)).stop :] = False
        self.adopted, self.guide_score = True, IMITATED

    def after_previous(self, stage: range) -> Weights:
        """The network before the stage, softened so that a game can move it."""
        head, networks = self.policy.head, self.policy.networks_of(stage)
        assert isinstance(head, StochasticHead)
        *hidden, matrix, bias = self.policy.steps.select(max(networks.start - 1, 0))
        return self._as_stage([*hidden, head.softened(matrix), head.softened(bias)], stage)

    def _as_stage(self, network: Sequence[Tensor], stage: range) -> Weights:
        n_networks = len(stage[:: self.policy.span])
        return stacks.tied([weight.detach().expand(1, n_networks, -1, -1) for weight in network])

    # Training

    def solve(self, games: StepGames, stages: Sequence[range], n_iterations: int, rate: float) -> Logged:
        """As in the paper: the solutions of equally long stages replace the weights that they started from."""
        solved = games.solve(stages, self.weights(stages), n_iterations, rate)
        for index, stage in enumerate(stages):
            self.install(stage, _pick(solved.weights, index))
        return {name: float(values.nanmean()) for name, values in solved.logged.items() if not values.isnan().all()}

    def challenge_on_held_out(self, games: StepGames, stage: range, rate: float) -> Logged:
        """Solve on some of the roll-outs, and let the estimator choose on the others."""
        holder, defence = self.weights([stage]), self.defence(games, stage)
        if len(stage) > 1:
            # The estimator cannot see where several steps lead, so only a large gain counts.
            defence = Defence.of_proven_guide(games.settings.margin)
        value = chance = math.inf
        if games.model is not None and len(stage) == 1:
            found = games.compare_policy(stage, holder)
            value, chance = float(found.value), float(found.chance)
            if not defence.is_open(found) and not (defence.lenient and self.follows_a_win(stage)):
                return {"game_value": value}
        training, held_out = games.split()
        solved = self._challengers(training, stage, holder, rate)
        contenders = [holder, solved.weights]
        if games.guide is not None and self._is_own(stage):
            guide = self.policy.tempered(games.guide.weights, games.settings.guide_temperature)
            contenders.append(self._as_stage(guide, stage))
        values = held_out.values(stage, stacked := _stacked(contenders))
        best, n_held_out = int(values.argmin()), 0 if held_out is training else len(held_out.rollouts)
        value = float(values[0]) if defence.lenient else min(float(values[0]), value)
        if values[best] < defence.bar(value, chance, n_held_out, games.novelty(stage)):
            self.install(stage, _pick(stacked, best), own=best <= len(solved.weights[0]))
        return _lowest(solved)[1]

    def challenge_by_trial(self, games: StepGames, stage: range, rate: float, is_last_round: bool) -> Logged:
        """The estimator sees one step ahead, so a challenger for several steps has to play them to win."""
        found, trial = games.compare_play([stage]), self.trial
        value, played = float(found.value), trial.challenger or self.weights([stage])
        if trial.challenger and value < self.defence(games, stage).bar(trial.holder_value, float(found.chance)):
            self.install(stage, trial.challenger)
            trial.challenger = []
        if not trial.challenger:
            trial.holder_value = min(value, trial.holder_value)
        if is_last_round or trial.holder_value <= self.defence(games, stage).distinct * found.chance:
            trial.challenger = []
            return {"game_value": value}
        games = replace(games, looks_ahead=games.model is not None)
        trial.challenger, logged = _lowest(self._challengers(games, stage, played, rate))
        return logged

    def defence(self, games: StepGames, stage: range) -> Defence:
        """A trial is a few episodes, so luck would pass a small margin."""
        if len(stage) == 1 and ((self._is_own(stage) and not self.adopted) or self.guide_score < IMITATED):
            return Defence.of_unproven(games.settings.margin)
        return (Defence.of_proven_guide if self.guide_score >= GOOD and not self._is_own(stage) else Defence.of_guide)(
            games.settings.margin
        )

    def _challengers(self, games: StepGames, stage: range, near: Weights, rate: float) -> Solved:
        """A policy that is certain cannot see what else it might do, so the game is also solved from a wide start."""
        settings = games.settings
        if games.guide is not None and not (self.trial.challenger or self._is_own(stage)):
            near = self._as_stage(games.guide.weights, stage)
        if settings.warm_start == "previous":
            wide = self.after_previous(stage)
        else:
            wide = [*near[:-2], *(th.zeros_like(weight) for weight in near[-2:])]
        rate *= settings.challenge_pace if settings.guided else 1
        return games.solve([stage] * 2, _stacked([near, wide]), settings.n_iterations, rate)

    def follows_a_win(self, stage: range) -> bool:
        """Whether the stage begins where a game has led, and so perhaps where the guide has never been."""
        return stage.start > 0 and self._is_own(range(stage.start - 1, stage.start))

    def _is_own(self, stage: range) -> bool:
        return bool(self.own[self.policy.networks_of(stage)].any())

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "policy"} | {"trial": vars(self.trial)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state, trial=Trial(**state["trial"]))


def _stacked(parts: Sequence[Weights]) -> Weights:
    return [th.cat(each) for each in zip(*parts, strict=True)]


def _pick(weights: Weights, index: int) -> Weights:
    return [weight[index : index + 1] for weight in weights]


def _lowest(solved: Solved) -> tuple[Weights, Logged]:
    """The solution with the lowest value, and what to log of it."""
    index = int(solved.logged["game_value"].nan_to_num(math.inf).argmin())
    logged = {name: float(values[index]) for name, values in solved.logged.items() if not values[index].isnan()}
    return _pick(solved.weights, index), logged

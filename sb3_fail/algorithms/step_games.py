"""Sets up the games of given steps from roll-outs, and solves them or finds their value."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch as th
from torch import Tensor

from sb3_fail.common.forward_settings import ForwardSettings
from sb3_fail.discriminators import Discriminator
from sb3_fail.experience.transitions import Episodes, Snapshot, Transitions
from sb3_fail.game import stacks
from sb3_fail.game.embedding import Embedding, sharpened
from sb3_fail.game.estimators import DoublyRobust, Importance, is_enumerated, n_candidates
from sb3_fail.game.imagining import imagine
from sb3_fail.game.solvers import SOLVERS, Game, Solution
from sb3_fail.game.two_samples import Comparison, compare
from sb3_fail.lookahead.remembering import Remembering
from sb3_fail.nn.heads import StochasticHead
from sb3_fail.nn.mlp import Mlp, run
from sb3_fail.policies.stepwise import StepwisePolicy

# Games are solved in batches of about this many pairs of points.
MAX_PAIRS = 2048**2
# Real play is compared at no more steps of a stage than this.
MAX_COMPARED = 12
# Fewer probes than this may not even hold each action once, and judge worse than those that were solved on.
FEWEST_HELD_OUT = 6
# A game that looks ahead plays this share of its iterations on real roll-outs, and then imagines about this many steps
# in each. Its starts are moved by this many typical changes, so that a few roll-outs teach it to correct its course.
REAL_SHARE, IMAGINED_STEPS, JITTER = 0.2, 8, 0.5

Weights = list[Tensor]
"""Of S stages, as ``game.stacks`` lays them out."""


class Solved(NamedTuple):
    weights: Weights
    logged: dict[str, Tensor]
    """(S,) each, and NaN for a stage that had no game. "game_value" is always among them."""


@dataclass(frozen=True)
class StepGames:
    """The games between some roll-outs and the expert's episodes. The stages of one call are equally long.

    :param policy: gives the shape of the networks, and is not changed.
    :param guide: states drift under its actions or, if there is none, under the average of all actions.
    :param looks_ahead: whether a game that has begun on the roll-outs goes on from where the model says that its
        policy would be. The stages of a call are then all the same one.
    """

    settings: ForwardSettings
    discriminator: Discriminator
    policy: StepwisePolicy
    model: Remembering | None
    guide: Mlp | None
    metric: Tensor
    rollouts: Episodes
    expert: Episodes
    rng: np.random.Generator
    looks_ahead: bool = False

    @property
    def head(self) -> StochasticHead:
        assert isinstance(self.policy.head, StochasticHead)
        return self.policy.head

    def split(self) -> tuple[StepGames, StepGames]:
        """Games to solve, and games on held-out roll-outs. A few roll-outs have to serve for both."""
        n_held_out = min(int(self.settings.held_out_share * len(self.rollouts)), len(self.rollouts) - 1)
        if n_held_out < FEWEST_HELD_OUT:
            return self, self
        rows, cut = self.rollouts.rows, int(self.rollouts.first[n_held_out])
        training, held_out = (Episodes(rows.take(part)) for part in (slice(cut, None), slice(cut)))
        return replace(self, rollouts=training), replace(self, rollouts=held_out)

    def novelty(self, stage: range) -> float:
        """The chance that a stage begins in a state that no roll-out did: the share of those that were met once."""
        rows = self.rollouts.rows
        _, counts = self._inputs(rows.states[rows.steps == stage.start]).unique(dim=0, return_counts=True)
        return float((counts == 1).sum() / counts.sum().clamp_min(1))

    def solve(self, stages: Sequence[range], start: Weights, n_iterations: int, rate: float) -> Solved:
        """Solve each stage's sum of games, together as far as memory allows."""
        n_networks = start[stacks.FIRST_BIAS].shape[1]
        n_points = self._n_probes(n_networks) * self._points_a_probe + min(len(self.expert), self.settings.most_experts)
        size = max(1, MAX_PAIRS // (n_networks * n_points**2))
        batches = [
            self._solve_batch(stages[i : i + size], [weight[i : i + size] for weight in start], n_iterations, rate)
            for i in range(0, len(stages), size)
        ]
        weights = [th.cat(parts) for parts in zip(*(batch.weights for batch in batches), strict=True)]
        return Solved(weights, {name: th.cat([each.logged[name] for each in batches]) for name in batches[0].logged})

    def _solve_batch(self, stages: Sequence[range], start: Weights, n_iterations: int, rate: float) -> Solved:
        iterations = itertools.count()
        sides: list[Snapshot] = []

        def draw(weights: Weights) -> Game:
            n_imagined = next(iterations) - math.ceil(REAL_SHARE * n_iterations)
            if not self.looks_ahead or n_imagined < 0:
                steps = self._steps(stages)
                sides[:] = self._sides(steps, self._n_probes(len(steps) // len(stages)))
            elif n_imagined % math.ceil(len(stages[0]) / IMAGINED_STEPS) == 0:
                sides[:] = self._imagined_sides(stages[0], weights)
            return self._game(stages, weights, sides[0], sides[1], lasting=not self._redraws)

        game = replace(draw(start), redraw=draw if self._redraws else None, exact=self.discriminator.exact)
        solution = SOLVERS[self.settings.solver](game, start, n_iterations, rate)
        return Solved(solution.weights, _logged(game, solution))

    @th.no_grad()
    def values(self, stage: range, contenders: Weights) -> Tensor:
        """(S,): the value of one stage's games under each of S policies, on the same roll-outs and noise."""
        steps = self._steps([stage])
        sides, values = self._sides(steps, self._n_probes(len(steps), self.settings.most_points)), []
        seed = self.rng.integers(2**63)
        for weights in zip(*(weight.split(1) for weight in contenders), strict=True):
            alike = replace(self, rng=np.random.default_rng(seed))
            game = alike._game([stage], list(weights), *sides, lasting=is_enumerated(self.head))
            game.estimator.truncate()
            signed = game.estimator.weights(game.policy(list(weights)))
            values.append(game.by_stage((signed * game.oracle(signed)).sum(1)))
        return th.cat(values)

    @th.no_grad()
    def compare_play(self, stages: Sequence[range]) -> Comparison:
        """(S,): how far the roll-outs, as they were played, are from the expert in each stage."""
        n_compared = min(max(map(len, stages)), MAX_COMPARED)
        steps = np.array([np.linspace(each[-1], each[0], n_compared).round() for each in stages], int)
        n_rollouts = max(self.settings.most_points // steps.size, self.settings.most_points // 16)
        sides = self._sides(steps.ravel(), n_rollouts)
        points = [self._embedding(sides[1])(side.rows.next_states, side.rows.terminated) for side in sides]
        return compare(self.discriminator, points, [side.mass for side in sides], len(stages), self.rng)

    @th.no_grad()
    def compare_policy(self, stage: range, weights: Weights) -> Comparison:
        """The same for a step that was probed, had this policy taken it. The model says where that would have led."""
        assert self.model is not None
        learner, expert = self._sides(np.array(stage), self.settings.most_points // 4)
        rows, outputs = learner.rows, self._outputs(weights, learner.rows.states)
        actions = outputs.new_tensor(self.head.sample(outputs.flatten(0, 1).cpu().numpy(), self.rng))
        embed = self._embedding(expert)
        predicted = embed(self.model(rows.states, self.head.features(actions)[None]), None)
        points = predicted.where(learner.live[..., None], embed(rows.next_states, rows.terminated))
        theirs = embed(expert.rows.next_states, expert.rows.terminated)
        return compare(self.discriminator, [points, theirs], [learner.mass, expert.mass], 1, self.rng)

    def _steps(self, stages: Sequence[range]) -> np.ndarray:
        """(G,): for each network of each stage, one of the steps that it takes."""
        span = self.policy.span
        return np.array([self.rng.integers(i, min(i + span, each.stop)) for each in stages for i in each[::span]])

    @property
    def _redraws(self) -> bool:
        """Whether each iteration samples its own probes and actions. Algorithm 1 sums witnesses at fixed points."""
        n_points = len(self.rollouts) * (self.head.n_actions + 2)
        is_worth_it = self.looks_ahead or not is_enumerated(self.head) or n_points > 2 * self.settings.most_points
        return self.model is not None and is_worth_it and self.settings.solver == "gradient"

    @property
    def _points_a_probe(self) -> int:
        return 1 if self.model is None else n_candidates(self.head, not self._redraws) + 2

    def _n_probes(self, n_networks: int, n_points: int | None = None) -> int:
        """With a model, the games of a stage have as many pairs of points together as one game may have."""
        if self.model is None:
            return len(self.rollouts)
        n_points = n_points or (self.settings.fresh_points if self._redraws else self.settings.most_points)
        return min(len(self.rollouts), math.ceil(n_points / self._points_a_probe / n_networks**0.5))

    def _sides(self, steps: np.ndarray, n_rollouts: int) -> tuple[Snapshot, Snapshot]:
        at = th.as_tensor(steps, device=self.metric.device)
        sides = self.rollouts.at(at, n_rollouts, self.rng), self.expert.at(at, self.settings.most_experts, self.rng)
        learner, expert = (s if self.model is None else s._replace(rows=self.model.after(s.rows)) for s in sides)
        return learner, expert

    def _imagined_sides(self, stage: range, weights: Weights) -> tuple[Snapshot, Snapshot]:
        assert self.model is not None
        steps, n_policies = self._steps([stage]), len(weights[0])
        real, _ = self._sides(np.array([stage.start]), len(self.rollouts))
        n_paths = math.ceil(self.settings.fresh_points / self._points_a_probe / len(steps) ** 0.5)
        drawn = (
            th.zeros(n_policies, 1, dtype=th.long),
            th.as_tensor(self.rng.integers(len(self.rollouts), size=n_paths)),
        )
        rows, mass = Transitions(*(column[drawn] for column in real.rows)), real.mass[drawn]
        rows = rows._replace(states=self.model.jittered(rows.states, JITTER, self.rng))
        first = Snapshot(rows, real.live[drawn], mass / mass.sum(1, keepdim=True).clamp_min(1e-12))

        def policy(n_taken: int, states: Tensor) -> Tensor:
            return self._outputs(stacks.one_of(weights, n_taken // self.policy.span), states)

        _, expert = self._sides(np.tile(steps, n_policies), 1)
        return imagine(self.model, self.head, policy, first, steps - stage.start, self.rng), expert

    def _game(
        self, stages: Sequence[range], start: Weights, learner: Snapshot, expert: Snapshot, lasting: bool
    ) -> Game:
        embed = self._embedding(expert)
        with th.no_grad():
            if self.model is None:
                estimator = Importance(self.head, learner, expert, embed)
            else:
                outputs = self._outputs(start, learner.rows.states)
                estimator = DoublyRobust(self.head, learner, expert, embed, self.model, outputs, self.rng, lasting)
        oracle = self.discriminator.oracle(estimator.points, estimator.expert_weights, self.rng)
        # Where the demonstrations are missing or no roll-out is alive, there is no game.
        playable = (learner.live.any(1) & expert.mass.any(1)).view(len(stages), -1)
        return Game(estimator, oracle, lambda weights: self._outputs(weights, learner.rows.states), playable)

    def _outputs(self, weights: Weights, states: Tensor) -> Tensor:
        return run(stacks.untied(weights), self.policy.steps.activation.forward, self._inputs(states))

    def _inputs(self, states: Tensor) -> Tensor:
        return (states if self.model is None else self.model.plain(states))[..., : self.policy.encoder.width]

    def _embedding(self, expert: Snapshot) -> Embedding:
        if self.discriminator.encoding() is not None:
            return Embedding(th.ones_like(self.metric), 1.0, self.model, self._drift, 0)
        n_steps = 0 if self.model is None else self.settings.drift_steps
        # The flag is as large as the distance between two unrelated states.
        metric = self.metric if self.guide is None else sharpened(self.metric, expert, self.settings.tightest_spread)
        return Embedding(metric, (2 * len(self.metric) * (n_steps + 1)) ** 0.5, self.model, self._drift, n_steps)

    def _drift(self, states: Tensor) -> Tensor:
        if self.guide is not None:
            return self.head.imagined(self.guide(self._inputs(states)))
        return self.head.typical(states.new_zeros(self.head.n_outputs)).expand(*states.shape[:-1], -1)


@th.no_grad()
def _logged(game: Game, solution: Solution) -> dict[str, Tensor]:
    estimator = game.estimator
    ratios = (estimator.mass * estimator.ratios(game.policy(solution.weights))).sum(1)
    mean_weight = game.by_stage(ratios / estimator.mass.sum(1).clamp_min(1e-12))
    logged = {"game_value": solution.value, "mean_weight": mean_weight, "average_regret": solution.regret}
    played = game.playable.any(1)
    return {name: values.where(played, math.nan) for name, values in logged.items() if values is not None}

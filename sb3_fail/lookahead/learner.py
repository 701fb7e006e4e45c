"""The learner: a model of the environment, and a policy that is trained to follow the expert within it.

LookaheadFAIL and the forward algorithms' guide both drive it. It samples batches and descends the losses of
``losses.py``; when to collect, and how much to train, is up to its driver.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead import hazard, losses, paths
from sb3_fail.lookahead.settings import LearnerSettings, bulk
from sb3_fail.lookahead.witness import Witness
from sb3_fail.lookahead.world import Stretches, WorldModel
from sb3_fail.nn.cloning import Student
from sb3_fail.nn.heads import Head
from sb3_fail.nn.mlp import Mlp
from sb3_fail.nn.soap import Soap, decaying

Losses = dict[str, Tensor]
# Each side's paths start from no more different states than this, since each of them needs a search.
MAX_STARTS = 1536
# The segments of a path that is carried on go on too, give or take this many steps, which saves searching again.
SLIP = 2
# The expert's starts are up to this many steps later in their episodes than those of a learner that falls.
LEAD = 30
# A little above the cost of falling, so that the value keeps a gradient there.
HIGHEST_VALUE = 1.5
# An expert's row is not cloned if its price is above this share of the half cost.
CLONING_SLACK = 0.5
# Each update of the model sees this many of the expert's steps.
N_EXPLAINED = 48
# The expert's states did not end their episodes. They count this much, against the learner's own, in learning which do.
SURVIVAL_WEIGHT = 0.2
# The value is trained at these shares of the way along a path. Nearer the end it would learn from little but itself.
VALUED_AT = 0.0, 0.2, 0.4


class Starts(NamedTuple):
    """Where n imagined paths begin: states, the model's memory, steps, and rows (n, m) of the expert's to follow."""

    states: Tensor
    memory: Tensor
    steps: Tensor
    neighbours: Tensor


class Assessment(NamedTuple):
    """n imagined paths, their distances (K, n) to the expert, and which of those are known.

    ``costs_to_go`` has, for a few numbers of steps along the paths, the cost (n,) of the rest, if that is wanted.
    """

    path: paths.Imagined
    distances: Tensor
    recorded: Tensor
    costs_to_go: dict[int, Tensor]


class Learner(Student):
    """Holds the policy in training (``network``), the model, and the cost-to-go of the distance to the expert."""

    def __init__(
        self, network: Mlp, head: Head, n_states: int, settings: LearnerSettings, rng: np.random.Generator
    ) -> None:
        super().__init__(network)
        self.head, self.settings, self.n_inputs = head, settings, len(network.weights[0])
        self.world = WorldModel(n_states, head, settings, rng)
        self.value = Mlp([n_states + 1, *[settings.value_width] * 2, 1], rng)
        self.value_target = copy.deepcopy(self.value).requires_grad_(False)
        dynamics, inverse = self.world.dynamics, self.world.inverse
        self.model_optimiser = Soap([*dynamics.weights, *inverse.weights, dynamics.shortcut, inverse.shortcut])
        self.terminal_optimiser = Soap(self.world.terminal.weights)
        self.value_optimiser = Soap(self.value.weights)

    # The model

    def fit_model(
        self, sources: Sequence[Transitions], expert: Transitions, n_updates: int, pace: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Train on batches that draw equally from the sources. Returns the last losses.

        :param pace: a factor on the learning rate.
        """
        rates, found = decaying(pace * self.settings.model_rate, n_updates), {}
        for rate, batch in zip(rates, self.world.batches(sources, n_updates, rng), strict=True):
            found = self.model_losses(batch, expert, expert.draw(N_EXPLAINED, rng))
            explaining = self.settings.explaining_weight * found["explaining"]
            saturation = self.settings.saturation_weight * found["inverse_saturation"]
            self.model_optimiser.descend(found["prediction"] + found["inverse"] + explaining + saturation, rate)
            if "termination" in found:
                self.terminal_optimiser.descend(found["termination"] + SURVIVAL_WEIGHT * found["survival"], rate)
        return _logged(found)

    def model_losses(self, batch: Stretches, expert: Transitions, drawn: Tensor) -> Losses:
        """On a batch of the learner's steps, and on the ``drawn`` rows of the expert's."""
        world, rows, shown = self.world, batch.rows, expert.take(drawn)
        features = world.head.features(rows.actions)
        predicted = paths.replay(world, rows.states[0], batch.memory, features)
        inferred = world.explain(shown)
        explained, _ = world.step(shown.states, world.recall(expert, drawn), world.head.imagined(inferred))
        found = {
            "prediction": losses.prediction(predicted, rows.next_states, world.unit, batch.unbroken),
            "inverse": world.head.cloning_loss(world.explain(rows.take(0)), features[0]),
            "explaining": losses.prediction(explained, shown.next_states, world.unit, explained.new_ones(len(drawn))),
            # A wrong action that is saturated could never be corrected, and the policy would clone it for good.
            "inverse_saturation": losses.saturation(inferred),
        }
        if world.can_terminate:
            log_odds = world.terminal(rows.next_states)[..., 0]
            found["termination"] = F.binary_cross_entropy_with_logits(log_odds, rows.terminated.float())
            found["survival"] = F.softplus(world.terminal(shown.states)).mean()
        return found

    # The policy

    def improve(
        self,
        witness: Witness,
        visited: Transitions,
        n_updates: int,
        rate: float,
        cloning: float,
        rng: np.random.Generator,
        reach: float = 1.0,
    ) -> dict[str, float]:
        """Update the policy from states that it has ``visited``, and the expert's. Returns the last losses.

        :param cloning: a factor on the weight of agreeing with the expert's actions, as the model infers them.
        :param reach: a factor on the lookahead.
        """
        settings, n_each = self.settings, min(n_updates * (self.settings.n_paths // 2), MAX_STARTS)
        own_rows = self._draw(visited, n_each, rng)
        expert_rows = self._draw_ahead(witness, visited, own_rows, rng)
        witness.aim(visited, rng)
        own = self._starts(witness, visited, own_rows, rng)
        expert = self._starts(witness, witness.expert.rows, expert_rows, rng)
        expert.neighbours[:, 0] = expert_rows
        prices = witness.prices[expert_rows]
        examples = witness.expert.rows.take(expert_rows[prices <= prices.min() + CLONING_SLACK * witness.half_cost])
        actions, error = self.world.infer_actions(examples), self.world.error(visited, own_rows)
        shock, falls = settings.disturbance * error, hazard.excess(visited, witness.expert.rows)
        factor = hazard.shock_factor(self.world, self.network, visited, falls, shock, rng)
        spread = th.stack([factor * shock, settings.blur / bulk(self.head) ** 2 * error * self.world.unit])
        weights = {
            "tracking": 1.0,
            "cost_to_go": witness.foresight(visited, bool(self.world.can_terminate)) * settings.value_weight,
            "cloning": cloning * settings.cloning_weight,
            "effort": settings.effort_weight,
            "saturation": settings.saturation_weight,
        }
        starts, n_steps = self._deal(own, expert, rng), round(max(reach / bulk(self.head), 1) * settings.lookahead)
        for step_rate in decaying(rate, n_updates):
            assessed = self.assess(witness, starts, n_steps, spread, rng, valued=weights["cost_to_go"] > 0)
            cloned = examples.draw(settings.n_cloned, rng)
            found = self.policy_losses(assessed, examples.states[cloned], actions[cloned])
            self.optimiser.descend(th.stack([weights[name] * loss for name, loss in found.items()]).sum(), step_rate)
            if assessed.costs_to_go:
                found["value"] = self._fit_value(witness, starts, assessed, step_rate / (rate or 1))
            starts = self._carry_on(witness, starts, assessed, self._deal(own, expert, rng), rng)
        distance = losses.along_paths(assessed.distances.detach(), assessed.recorded, settings.decay)
        return _logged(found) | {"imagined_distance": float(distance), "disturbance": factor * settings.disturbance}

    def policy_losses(self, assessed: Assessment, expert_states: Tensor, expert_actions: Tensor) -> Losses:
        return {
            "tracking": losses.tracking(assessed.distances, assessed.recorded, self.settings.decay),
            "cost_to_go": assessed.costs_to_go.get(0, assessed.distances.new_zeros(1)).mean(),
            "cloning": self.head.cloning_loss(self.network(expert_states[:, : self.n_inputs]), expert_actions),
            "saturation": losses.saturation(assessed.path.outputs[..., : self.head.n_features]),
            "effort": self.head.effort(assessed.path.outputs),
        }

    def assess(
        self,
        witness: Witness,
        starts: Starts,
        n_steps: int,
        spread: Tensor,
        rng: np.random.Generator,
        valued: bool = True,
    ) -> Assessment:
        """Imagine the policy's paths, with shocks and blurs of the deviations ``spread`` (2, d), and compare them."""
        settings, world = self.settings, self.world
        shocks, blurs = paths.noise((2, n_steps, *starts.states.shape), spread[:, None, None], rng)
        path = paths.imagine(
            world, self.network, self.head, starts.states, starts.memory, shocks, blurs[..., : self.n_inputs]
        )
        points, ahead = witness.view(path.states), th.arange(n_steps, device=spread.device)
        followed = witness.choose(points.detach(), starts.neighbours)
        targets, recorded = witness.segments(followed, ahead)
        distances = losses.distances(points, targets)
        if not valued:
            return Assessment(path, distances, recorded, {})
        costs = witness.living_cost(points, distances + witness.prices[followed], settings.shortfall_weight)
        return Assessment(path, distances, recorded, self._costs_to_go(witness, starts, path, costs))

    def _costs_to_go(self, witness: Witness, starts: Starts, path: paths.Imagined, costs: Tensor) -> dict[int, Tensor]:
        clock, endings = witness.clock(starts.steps + len(costs)), []
        tail = _value(self.value_target, path.states[-1], clock).clamp(0, HIGHEST_VALUE)
        if self.world.can_terminate:
            ending_costs = witness.ending_cost(witness.view(path.states), starts.steps).expand_as(costs)
            endings = [self.world.terminal(path.states)[..., 0], ending_costs]
        found = {}
        for step in sorted({int(share * len(costs)) for share in VALUED_AT}):
            with th.set_grad_enabled(not step):
                found[step] = losses.cost_to_go(
                    costs[step:], tail, self.settings.discount, *(e[step:] for e in endings)
                )
        return found

    def _fit_value(self, witness: Witness, starts: Starts, assessed: Assessment, pace: float) -> Tensor:
        along = assessed.costs_to_go
        states = th.cat([assessed.path.states[step - 1].detach() if step else starts.states for step in along])
        values = _value(self.value, states, witness.clock(th.cat([starts.steps + step for step in along])))
        loss = F.mse_loss(values, th.cat(list(along.values())).detach().clamp(0, 1))
        self.value_optimiser.descend(loss, pace * self.settings.value_rate)
        with th.no_grad():
            th._foreach_lerp_(self.value_target.weights, self.value.weights, self.settings.target_rate)
        return loss

    # Where paths begin

    def _draw(self, source: Transitions, n: int, rng: np.random.Generator) -> Tensor:
        """Random rows. Every episode has to get past its first steps, so those get a share of their own."""
        rows, early = source.draw(n, rng), (source.steps < 2 * self.settings.lookahead).nonzero()[:, 0]
        if len(early):
            n_early = int(self.settings.early_share * n)
            rows[:n_early] = early[th.as_tensor(rng.integers(len(early), size=n_early))]
        return rows

    def _draw_ahead(self, witness: Witness, visited: Transitions, own: Tensor, rng: np.random.Generator) -> Tensor:
        """Rows of the expert's. For a learner that falls they lie just ahead of its own, as far as the model sees."""
        if not witness.timed or not hazard.excess(visited, witness.expert.rows):
            return self._draw(witness.expert.rows, len(own), rng)
        expert, steps = witness.expert, visited.steps[own] + own.new_tensor(rng.integers(LEAD, size=len(own)))
        episodes = own.new_tensor(rng.integers(len(expert), size=len(own)))
        return expert.first[episodes] + steps % expert.lengths[episodes]

    def _starts(self, witness: Witness, source: Transitions, rows: Tensor, rng: np.random.Generator) -> Starts:
        states = source.states[rows]
        return Starts(states, self.world.recall(source, rows), source.steps[rows], witness.nearest(states, rng))

    def _deal(self, own: Starts, expert: Starts, rng: np.random.Generator) -> Starts:
        """A batch that takes half of its starts from each side."""
        rows = own.steps.new_tensor(rng.integers(len(own.steps), size=self.settings.n_paths // 2))
        return Starts(*(th.cat([ours[rows], theirs[rows]]) for ours, theirs in zip(own, expert, strict=True)))

    @th.no_grad()
    def _carry_on(
        self, witness: Witness, starts: Starts, assessed: Assessment, fresh: Starts, rng: np.random.Generator
    ) -> Starts:
        """The fresh starts, of which some give way to the ends of the paths that are still on course.

        The cost-to-go is then trained where it is consulted. Otherwise the policy learns to exploit its errors there.
        """
        path, n_steps = assessed.path, len(assessed.distances)
        ahead = n_steps + starts.steps.new_tensor(rng.integers(-SLIP, SLIP + 1, starts.neighbours.shape))
        following = witness.expert.later(starts.neighbours, ahead.clamp_min(0))
        ends = Starts(path.states[-1], path.memory, starts.steps + n_steps, following)
        carried = path.states.new_tensor(rng.random(len(ends.steps))) < self.settings.carried_share
        carried &= ~witness.has_strayed(assessed.distances[-1]) & (ends.steps < witness.horizon)
        carried &= self.world.termination(path.states).amax(0) < 0.5
        pairs = zip(ends, fresh, strict=True)
        return Starts(*(end.where(carried.view(-1, *[1] * (end.dim() - 1)), new) for end, new in pairs))


def _value(network: Mlp, states: Tensor, clock: Tensor) -> Tensor:
    return network(th.cat([states, clock[:, None]], 1))[:, 0]


def _logged(found: Losses) -> dict[str, float]:
    return {f"{name}_loss": loss.item() for name, loss in found.items()}

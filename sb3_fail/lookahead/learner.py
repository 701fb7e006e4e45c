"""The policy update of LookaheadFAIL: follow the model for a few steps, and descend the witness along the way."""

import copy
from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import Tensor

from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.witness import TRAINING_WINDOW, Tracker
from sb3_fail.lookahead.world import WorldModel
from sb3_fail.nn.cloning import Student
from sb3_fail.nn.heads import Head
from sb3_fail.nn.mlp import Mlp
from sb3_fail.nn.soap import Soap, decaying

LOOKAHEAD = 10
# Later imagined steps count for less in the distance, since the model's errors add up.
DECAY = 0.95
# Imagined paths in each update: half start from the learner's states, and half from the expert's.
N_PATHS, N_CLONED = 128, 256
DISCOUNT = 0.98
# The cost-to-go learns slowly, which keeps it smooth enough to descend.
VALUE_WIDTH, VALUE_RATE, TARGET_RATE = 64, 1e-3, 0.05
# The weights of the cost-to-go, and of a penalty that keeps outputs from saturating.
VALUE_WEIGHT, OUTPUT_PENALTY = 5.0, 0.01
# Imagined steps are disturbed by this many times the model's error, so that the policy cannot rely on its details.
DISTURBANCE = 1.0
# The policy sees them blurred by this many times that error, which keeps it smooth and off unpredictable coordinates.
BLUR = 4.0
# Keeps the gradient of a distance finite at zero.
SMOOTHING = 1e-4
# This share of the paths goes on in the next update, unless they have strayed to a cost this high.
CARRIED_SHARE, STRAYED = 0.5, 0.75
# Their segments go on too, give or take this many steps, which saves searching again.
SLIP = 2
# No path's gradient may be longer than this many times the mean.
GRADIENT_LIMIT = 1.5


class Starts(NamedTuple):
    """Where n imagined paths begin: states, the model's memory, steps, and rows (n, m) of the expert's near them."""

    states: Tensor
    memory: Tensor
    steps: Tensor
    neighbours: Tensor


class Lookahead(Student):
    """The policy in training, and the learned cost-to-go of its distance to the expert."""

    def __init__(self, network: Mlp, head: Head, n_states: int, rng: np.random.Generator) -> None:
        super().__init__(network)
        self.head, self.n_inputs = head, len(network.weights[0])
        self.value = Mlp([n_states + 1, VALUE_WIDTH, VALUE_WIDTH, 1], rng)
        self.value_target = copy.deepcopy(self.value).requires_grad_(False)
        self.value_optimiser = Soap(self.value.weights)

    def improve(
        self,
        world: WorldModel,
        tracker: Tracker,
        visited: Transitions,
        cloning_weight: float,
        n_updates: int,
        rate: float,
        rng: np.random.Generator,
    ) -> float:
        """Update the policy from states that it has ``visited``. Returns the last imagined distance.

        :param cloning_weight: that of agreeing with the expert's actions, as the model infers them.
        """
        own_rows, expert_rows = (side.draw(n_updates * N_PATHS // 2, rng) for side in (visited, tracker.expert.rows))
        own, expert = visited.take(own_rows), tracker.expert.rows.take(expert_rows)
        near, own_memory = tracker.nearest(own, TRAINING_WINDOW, rng), world.recall(visited, own_rows)
        expert_memory = world.recall(tracker.expert.rows, expert_rows)
        batches = _deal(
            Starts(own.states, own_memory, own.steps, near),
            Starts(expert.states, expert_memory, expert.steps, expert_rows[:, None].expand_as(near)),
            n_updates,
        )
        actions, error = world.infer_actions(expert), world.error(own, own_memory)
        for i, step_rate in enumerate(decaying(rate, n_updates)):
            states, _, steps, neighbours = batches[i]
            path, memory, outputs = self._imagine(world, batches[i], error, rng)
            distances, weights = self._match(tracker, path, neighbours)
            cost_to_go = self._cost_to_go(world, tracker, path, distances, steps)
            if i + 1 < n_updates:
                ends = Starts(path[:, -1], memory, steps + LOOKAHEAD, neighbours)
                _carry_on(tracker, ends, _on_course(world, tracker, path, distances), batches[i + 1], rng)
            cloned = expert.draw(N_CLONED, rng)
            loss = (distances.log1p() * weights).sum(1).mean() + VALUE_WEIGHT * cost_to_go.mean()
            loss = loss + cloning_weight * self.head.cloning_loss(self._act(expert.states[cloned]), actions[cloned])
            self.optimiser.descend(loss + OUTPUT_PENALTY * outputs.square().mean(), step_rate)
            self._fit_value(states, steps / tracker.horizon, cost_to_go.detach(), step_rate / rate)
        return float((distances.detach() * weights).sum(1).mean())

    def _act(self, states: Tensor) -> Tensor:
        return self.network(states if states.shape[1] == self.n_inputs else states[:, : self.n_inputs])

    def _imagine(
        self, world: WorldModel, starts: Starts, error: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Paths (n, K, d), the model's memory at their ends, and the policy's outputs along them."""
        states, memory, path, outputs = starts.states, starts.memory, [], []
        noise = th.randn(2, LOOKAHEAD, *states.shape, generator=th.Generator().manual_seed(int(rng.integers(2**63))))
        shocks, blurs = noise.to(states.device) * error
        for shock, blur in zip(DISTURBANCE * shocks, BLUR * world.unit * blurs, strict=True):
            outputs.append(self._act(states + blur))
            states, memory = world.step(states, memory, self.head.imagined(outputs[-1]), shock)
            states.register_hook(_limit)
            if memory.requires_grad:
                memory.register_hook(_limit)
            path.append(states)
        return th.stack(path, 1), memory, th.stack(outputs)[..., : self.head.n_features]

    def _match(self, tracker: Tracker, path: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """Distances (n, K) to the closest of each path's candidate segments, and weights that sum to 1 along it."""
        points, ahead = tracker.points(path), th.arange(LOOKAHEAD, device=path.device)
        # Choosing by two points of each segment is nearly as good as by all, and far cheaper.
        checked = slice(LOOKAHEAD // 2 - 1, None, LOOKAHEAD // 2)
        misses = tracker.segments(neighbours, ahead[checked]).points - points.detach()[:, None, checked]
        best = tracker.segments(neighbours.gather(1, misses.norm(dim=-1).sum(-1).argmin(1, True))[:, 0], ahead)
        weights = DECAY**ahead * best.recorded
        return ((points - best.points).square().sum(-1) + SMOOTHING).sqrt(), weights / weights.sum(1, keepdim=True)

    def _cost_to_go(
        self, world: WorldModel, tracker: Tracker, path: Tensor, distances: Tensor, steps: Tensor
    ) -> Tensor:
        """(n,): the discounted average cost along each path and beyond it. Termination is absorbing."""
        discounts = DISCOUNT ** th.arange(LOOKAHEAD + 1, device=path.device)
        tail = _value(self.value_target, path[:, -1], (steps + LOOKAHEAD) / tracker.horizon).clamp(0, 1.5)
        costs = th.cat([(1 - DISCOUNT) * tracker.cost(distances), tail[:, None]], 1) * discounts
        if not world.can_terminate:
            return costs.sum(1)
        alive = F.logsigmoid(-world.terminal(path)[..., 0]).cumsum(1).exp()
        ending = F.pad(alive[:, :-1], (1, 0), value=1.0) - alive
        ending_costs = ending * discounts[:-1] * tracker.ending_cost(path, steps[:, None])
        return (th.cat([alive, alive[:, -1:]], 1) * costs).sum(1) + ending_costs.sum(1)

    def _fit_value(self, states: Tensor, progress: Tensor, targets: Tensor, pace: float) -> None:
        self.value_optimiser.descend(F.mse_loss(_value(self.value, states, progress), targets), pace * VALUE_RATE)
        for target, weight in zip(self.value_target.weights, self.value.weights, strict=True):
            target.lerp_(weight.detach(), TARGET_RATE)


def _value(network: Mlp, states: Tensor, progress: Tensor) -> Tensor:
    """The clock enters as a root, which spreads out the start of an episode, where things change fastest."""
    return network(th.cat([states, 4 * progress.sqrt()[:, None] - 2], 1))[:, 0]


def _limit(gradients: Tensor) -> Tensor:
    """Through a contact, one path's gradient can be large enough to drown all the others."""
    norms = gradients.norm(dim=1, keepdim=True)
    return gradients * (GRADIENT_LIMIT * norms.mean() / (norms + 1e-12)).clamp_max(1)


def _deal(own: Starts, expert: Starts, n_batches: int) -> list[Starts]:
    """Batches that take half of their starts from each side."""
    columns = [
        th.cat([half.unflatten(0, (n_batches, -1)) for half in pair], 1) for pair in zip(own, expert, strict=True)
    ]
    return [Starts(*(column[i].clone() for column in columns)) for i in range(n_batches)]


@th.no_grad()
def _on_course(world: WorldModel, tracker: Tracker, path: Tensor, distances: Tensor) -> Tensor:
    return (world.termination(path).amax(1) < 0.5) & (tracker.cost(distances[:, -1]) < STRAYED)


@th.no_grad()
def _carry_on(tracker: Tracker, ends: Starts, on_course: Tensor, following: Starts, rng: np.random.Generator) -> None:
    """Begin some of the following paths where these end.

    The cost-to-go is then trained where it is consulted. Otherwise the policy learns to exploit its errors there.
    """
    drawn = ends.states.new_tensor(rng.random(len(on_course))) < CARRIED_SHARE
    rows = (drawn & on_course & (ends.steps < tracker.horizon)).nonzero()[:, 0]
    ahead = LOOKAHEAD + rows.new_tensor(rng.integers(-SLIP, SLIP + 1, (len(rows), ends.neighbours.shape[1])))
    for column, carried in zip(following, ends, strict=True):
        column[rows] = carried[rows]
    following.neighbours[rows] = tracker.later(ends.neighbours[rows], ahead)

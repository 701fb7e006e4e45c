"""Sets up and solves the games of given steps, from the settings that a user chose."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import Tensor, nn

from sb3_fail.algorithms.task import check_choice, check_count
from sb3_fail.demonstrations.episodes import parts
from sb3_fail.discriminators import DISCRIMINATORS, Discriminator, Tabular
from sb3_fail.game.cloning import Student
from sb3_fail.game.embedding import Embedding
from sb3_fail.game.estimators import DoublyRobust, Importance, n_candidates
from sb3_fail.game.models import WorldModel
from sb3_fail.game.soap import fast_products
from sb3_fail.game.solvers import SOLVERS, Game
from sb3_fail.game.transitions import Episodes, Snapshot, Transitions, join
from sb3_fail.heads import StochasticHead
from sb3_fail.networks import run
from sb3_fail.policies import StepwisePolicy

import os
T = lambda k, v: type(v)(os.environ.get(k, v))
ESTIMATORS, WARM_STARTS = ("doubly_robust", "importance"), ("clone", "previous", "none")
ITERATIONS_FROM_CLONE, ITERATIONS = T("IT", 40), 100
# The price of leaving the clone, per nat, in units of what the choice of action is worth in the game.
ANCHOR = T("ANCHOR", 0.1)
# The clone is nearly right, so its games take shorter steps.
CLONE_PACE = T("PACE", 2.0)
DRIFT_STEPS = T("DRIFT", 4)
MODEL_WIDTH, INVERSE_WIDTH, MODEL_BATCH = T("MW", 96), 64, 192
# Updates of the model at step 0. They fall as the step to the power of 0.6, down to the minimum.
FIRST_UPDATES, FEWEST_UPDATES = T("FU", 200), 6
# The clone learns from the expert's steps up to this far ahead, where the model has been but for a few steps.
CLONE_LEAD, CLONE_WINDOW = T("LEAD", 50), 5
MAX_LABELLED = 2048
# A game's cost is quadratic in its points. Probes beyond the limit still train the model.
MAX_POINTS, MAX_EXPERTS = T("MP", 1024), 512
# Games are solved in batches of about this many pairs of points.
MAX_PAIRS = 2048**2


def make_discriminator(choice: Any, space: spaces.Space, features: Any) -> Discriminator:
    if not isinstance(choice, Discriminator):
        check_choice("discriminator", choice, DISCRIMINATORS)
        choice = DISCRIMINATORS[choice]()
    if isinstance(choice, Tabular):
        if features is not None:
            raise ValueError('discriminator="tabular" does not take features=. Pass Tabular(abstraction) alone.')
        subspaces = parts(space.spaces if isinstance(space, spaces.Dict) else space).values()
        if choice.abstraction is None and any(isinstance(s, spaces.Box) and s.dtype.kind == "f" for s in subspaces):
            raise ValueError(
                f'discriminator="tabular" needs discrete observations, not {space}. '
                "Pass Tabular(abstraction), with a function from an observation to its cell."
            )
        # It numbers cells as it meets them, so two models cannot share one.
        choice = copy.copy(choice)
        choice.numbers = dict(choice.numbers)
    return choice


class StepGames(nn.Module):
    """Trains the per-step networks of ``policy``. Its own state is the clone and the metric."""

    metric: Tensor

    def __init__(
        self,
        policy: StepwisePolicy,
        n_states: int,
        n_features: int,
        discriminator: Discriminator,
        estimator: str,
        solver: str,
        warm_start: str | None,
        n_iterations: int | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        check_choice("estimator", estimator, ESTIMATORS)
        check_choice("solver", solver, SOLVERS)
        self.has_model = estimator == "doubly_robust"
        self.warm_start = warm_start or ("clone" if self.has_model else "previous")
        check_choice("warm_start", self.warm_start, WARM_STARTS)
        self.from_clone = self.warm_start == "clone"
        if self.from_clone and not self.has_model:
            raise ValueError('warm_start="clone" needs the model of estimator="doubly_robust".')
        default_iterations = ITERATIONS_FROM_CLONE if self.from_clone else ITERATIONS
        self.n_iterations = check_count("n_iterations", default_iterations if n_iterations is None else n_iterations)
        assert isinstance(policy.head, StochasticHead)
        self.head, self.n_inputs, self.n_states = policy.head, policy.encoder.width, n_states
        self.discriminator, self.solver = discriminator, SOLVERS[solver]
        # In a tuple, so that the policy's weights are not saved a second time.
        self._borrowed = (policy.steps,)
        self.lessons = []
        self.clone = Student(policy.new_network(rng))
        self.register_buffer("metric", th.ones(n_features or n_states))

    def new_world(self, rng: np.random.Generator) -> WorldModel:
        return WorldModel(self.n_states, self.head, MODEL_WIDTH, INVERSE_WIDTH, rng)

    def study(
        self, world: WorldModel, step: int, known: list[Transitions], expert: Transitions, rng: np.random.Generator
    ) -> dict[str, float]:
        """Fit the model to what is ``known``, each part oldest first, and then the clone. Returns what to log."""
        if not self.has_model:
            return {}
        n_updates, pace = max(FEWEST_UPDATES, round(FIRST_UPDATES / (1 + step) ** 0.6)), (1 + step / 10) ** -0.5
        near = [rows.take(rows.steps >= step - CLONE_WINDOW) for rows in known[:1]]
        world.calibrate(expert, known[0])
        error = world.fit(known + [rows for rows in near if rows.size], n_updates, MODEL_BATCH, pace, rng)
        reached = expert.steps <= step + CLONE_LEAD
        pools = [expert.take(mask) for mask in (reached, reached & (expert.steps >= step - CLONE_WINDOW)) if mask.any()]
        if self.from_clone:
            rows = join([pool.sample(MAX_LABELLED // 2, rng) for pool in pools])
            states = rows.states[:, : self.n_inputs]
            actions = world.infer_actions(rows)
            if self.lessons:
                ls, la = (th.cat(c) for c in zip(*self.lessons))
                i = rng.integers(len(ls), size=int(MAX_LABELLED * T("LES", 1.0)))
                states, actions = th.cat([states, ls[i]]), th.cat([actions, la[i]])
            self.clone.fit(self.head.cloning_loss, states, actions, int(n_updates * T("CU", 1.0)), pace, rng)
        return {"model_error": error}

    def solve(
        self,
        world: WorldModel,
        steps: range,
        rollouts: Episodes,
        expert: Episodes,
        share: float,
        warm: bool,
        rate: float,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        """Solve the steps' games together, as far as memory allows. Returns what to log, averaged over them."""
        per_probe = n_candidates(self.head) + 2 if self.has_model else 1
        n_probes = min(len(rollouts), MAX_POINTS // per_probe) if self.has_model else len(rollouts)
        batch_size = max(1, MAX_PAIRS // (n_probes * per_probe + min(len(expert), MAX_EXPERTS)) ** 2)
        logged: dict[str, list[Tensor]] = {}
        for batch in th.as_tensor(steps, device=self.metric.device).split(batch_size):
            sides = rollouts.at(batch, n_probes, rng), expert.at(batch, MAX_EXPERTS, rng)
            for name, values in self._solve_batch(world, batch, *sides, share, warm, rate, rng).items():
                logged.setdefault(name, []).append(values)
        return {name: float(th.cat(values).nanmean()) for name, values in logged.items()}

    def _solve_batch(
        self,
        world: WorldModel,
        steps: Tensor,
        learner: Snapshot,
        expert: Snapshot,
        share: float,
        warm: bool,
        rate: float,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        (networks,) = self._borrowed
        start = self._start(steps, warm)
        # Where the demonstrations are missing or no roll-out is alive, there is no game, and the start stands.
        playable = learner.live.any(1) & expert.mass.any(1)
        if not playable.any():
            networks.assign(start, steps)
            return {}
        inputs = learner.rows.states[..., : self.n_inputs]
        initial = run(start, networks.activation, inputs)

        def policy(weights: list[Tensor]) -> Tensor:
            outputs = run(weights, networks.activation.forward, inputs)
            return self.head.loosened(outputs, initial) if self.from_clone else outputs

        outputs = policy(start)
        estimator = self._estimator(world, learner, expert, outputs, rng)
        oracle = self.discriminator.oracle(estimator.points, estimator.expert_weights, rng)
        prior, anchor = (outputs, ANCHOR) if self.from_clone else (th.zeros_like(outputs), 0.0)
        game = Game(estimator, oracle, policy, prior, anchor)
        solution = self.solver(game, start, math.ceil(share * self.n_iterations), rate * (CLONE_PACE if anchor else 1))
        weights = [new.where(playable[:, None, None], old) for new, old in zip(solution.weights, start, strict=True)]
        networks.assign(weights, steps)
        self.lessons.append((learner.rows.states[learner.live][:, : self.n_inputs], self.head.typical(policy(weights))[learner.live]))
        mean_weight = (estimator.mass * estimator.ratios(policy(weights))).sum(1) / estimator.mass.sum(1)
        logged = {"game_value": solution.value, "mean_weight": mean_weight, "average_regret": solution.regret}
        return {name: values[playable] for name, values in logged.items() if values is not None}

    def _start(self, steps: Tensor, warm: bool) -> list[Tensor]:
        (networks,) = self._borrowed
        if self.from_clone:
            return [weight.detach().expand(len(steps), -1, -1).clone() for weight in self.clone.network.weights]
        if warm or self.warm_start == "none":
            return networks.select(steps)
        *hidden, matrix, bias = networks.select((steps - 1).clamp_min(0))
        return [*hidden, self.head.softened(matrix), self.head.softened(bias)]

    @th.no_grad()
    def _estimator(
        self, world: WorldModel, learner: Snapshot, expert: Snapshot, start: Tensor, rng: np.random.Generator
    ) -> Importance:
        if isinstance(self.discriminator, Tabular):
            embed = Embedding(th.ones_like(self.metric), 1.0, world)
        else:
            # The flag is as large as the distance between two unrelated states.
            n_steps = DRIFT_STEPS if self.has_model else 0
            embed = Embedding(self.metric, (2 * len(self.metric) * (n_steps + 1)) ** 0.5, world, self._drift, n_steps)
        if not self.has_model:
            return Importance(self.head, learner, expert, embed)
        return DoublyRobust(self.head, learner, expert, embed, world, start, rng)

    def _drift(self, states: Tensor) -> Tensor:
        """The average of all actions."""
        if T("CLOSED", 2):
            return (self.head.imagined if T("CLOSED", 2) == 2 else self.head.typical)(self.clone.network(states[..., : self.n_inputs]))
        return self.head.typical(states.new_zeros(self.head.n_outputs)).expand(*states.shape[:-1], -1)

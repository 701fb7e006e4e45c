"""Sets up and solves the games of given steps, from the settings that a user chose."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import Tensor, nn

from sb3_fail.discriminators import DISCRIMINATORS, Discriminator, Tabular
from sb3_fail.experience.batches import parts
from sb3_fail.experience.transitions import Episodes, Snapshot, Transitions, join
from sb3_fail.game.embedding import Embedding
from sb3_fail.game.estimators import DoublyRobust, Importance, n_candidates
from sb3_fail.game.solvers import SOLVERS, Game
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.settings import LearnerSettings
from sb3_fail.lookahead.witness import Witness
from sb3_fail.lookahead.world import WorldModel
from sb3_fail.nn.heads import StochasticHead
from sb3_fail.nn.mlp import run
from sb3_fail.policies.stepwise import StepwisePolicy
from sb3_fail.settings import check_choice, check_count

ESTIMATORS, WARM_STARTS = ("doubly_robust", "importance"), ("guide", "previous", "none")
GUIDED_ITERATIONS, ITERATIONS = 20, 100
# The price of leaving the guide, per nat, in units of what the choice of action is worth in the game.
ANCHOR = 0.5
# The guide is nearly right, so games that start from it take this share of the learning rate.
GUIDED_PACE = 0.5
# A step that is solved again from the guide takes up 1 / (1 + its age) ** this of the new solution. The guide varies
# from stage to stage, and forgets how episodes begin.
UPTAKE_DECAY = 1.5
DRIFT_STEPS = 4
# A game asks about single states, so the model has no memory.
GUIDE = LearnerSettings(
    model_width=96,
    model_depth=2,
    inverse_width=64,
    model_memory=False,
    model_span=1,
    model_batch=192,
    model_rate=8e-3,
    cloning_weight=3.0,
)
# Updates of the model at each step: a constant number, plus one that fades as what is new in each step does.
STEADY_UPDATES, FADING_UPDATES, FADING_STEPS = 7, 45, 15
SCOUTING_UPDATES = 150
# The guide's updates are dearer, and get this share of that number.
GUIDE_SHARE, GUIDE_RATE = 0.55, 7e-3
# Learning rates fall as the root of the step, over this.
SETTLING_STEPS = 10
# The probes of this many steps are the newest. The model and the guide see more of them.
NEWEST_STEPS = 5
N_GUIDING_STATES = 2048
# A game's cost is quadratic in its points. Probes beyond the limit still train the model.
MAX_POINTS, MAX_EXPERTS = 1024, 512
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
    """Trains the per-step networks of ``policy``. Its own state is the guide and the metric."""

    metric: Tensor

    def __init__(
        self,
        policy: StepwisePolicy,
        guide: Learner,
        n_compared: int,
        discriminator: Discriminator,
        estimator: str,
        solver: str,
        warm_start: str | None,
        n_iterations: int | None,
    ) -> None:
        super().__init__()
        check_choice("estimator", estimator, ESTIMATORS)
        check_choice("solver", solver, SOLVERS)
        self.has_model = estimator == "doubly_robust"
        self.warm_start = warm_start or ("guide" if self.has_model else "previous")
        check_choice("warm_start", self.warm_start, WARM_STARTS)
        self.guided = self.warm_start == "guide"
        if self.guided and not self.has_model:
            raise ValueError('warm_start="guide" needs the model of estimator="doubly_robust".')
        default_iterations = GUIDED_ITERATIONS if self.guided else ITERATIONS
        self.n_iterations = check_count("n_iterations", default_iterations if n_iterations is None else n_iterations)
        assert isinstance(policy.head, StochasticHead)
        self.head, self.n_inputs = policy.head, policy.encoder.width
        self.discriminator, self.solver = discriminator, SOLVERS[solver]
        # In a tuple, so that their weights are not saved a second time.
        self._borrowed, self._guide = (policy.steps,), (guide,)
        self.register_buffer("metric", th.ones(n_compared))

    @property
    def guide(self) -> Learner:
        return self._guide[0]

    def study(
        self,
        world: WorldModel,
        step: int | None,
        known: list[Transitions],
        expert: Witness | Transitions,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        """Fit the model to what is ``known``, which begins with the probes, and then the guide. Returns what to log.

        :param step: None while scouting.
        :param expert: whole demonstrations to track, or single transitions to clone.
        """
        examples = expert.expert.rows if isinstance(expert, Witness) else expert
        if not self.has_model or not known:
            return {}
        n_updates, pace, sources = SCOUTING_UPDATES, 1.0, known
        if step is not None:
            n_updates = STEADY_UPDATES + round(FADING_UPDATES * math.exp(-step / FADING_STEPS))
            pace = (1 + step / SETTLING_STEPS) ** -0.5
            newest = known[0].take((known[0].steps - step).abs() <= NEWEST_STEPS)
            sources = [*known, newest] if newest.size else known
        world.calibrate(examples, known[0])
        error = self.guide.fit_model(sources, n_updates, pace, rng)["prediction_loss"]
        if self.guided and isinstance(expert, Witness):
            visited = join([source.take(source.draw(N_GUIDING_STATES, rng)) for source in sources])
            n_updates, rate = int(GUIDE_SHARE * n_updates), pace * GUIDE_RATE
            self.guide.improve(expert, visited, n_updates, rate, 1.0, rng)
        elif self.guided:
            rows = examples.at_most(N_GUIDING_STATES, rng)
            states = rows.states[:, : self.n_inputs]
            self.guide.fit(self.head.cloning_loss, states, world.infer_actions(rows), n_updates, pace, rng)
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
        (networks,) = self._borrowed
        logged: dict[str, list[Tensor]] = {}
        for batch in th.as_tensor(steps, device=self.metric.device).split(batch_size):
            sides = rollouts.at(batch, n_probes, rng), expert.at(batch, MAX_EXPERTS, rng)
            before = networks.select(batch)
            for name, values in self._solve_batch(world, batch, *sides, share, warm, rate, rng).items():
                logged.setdefault(name, []).append(values)
            if warm and self.guided:
                uptake = (steps.stop - batch[:, None, None]) ** -UPTAKE_DECAY
                pairs = zip(before, networks.select(batch), strict=True)
                networks.assign([old.lerp(new, uptake) for old, new in pairs], batch)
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
        policy = partial(run, activation=networks.activation.forward, x=learner.rows.states[..., : self.n_inputs])
        outputs = policy(start)
        estimator = self._estimator(world, learner, expert, outputs, rng)
        oracle = self.discriminator.oracle(estimator.points, estimator.expert_weights, rng)
        prior, anchor = (outputs, ANCHOR) if self.guided else (th.zeros_like(outputs), 0.0)
        game = Game(estimator, oracle, policy, prior, anchor)
        solution = self.solver(game, start, math.ceil(share * self.n_iterations), rate * (GUIDED_PACE if anchor else 1))
        weights = [new.where(playable[:, None, None], old) for new, old in zip(solution.weights, start, strict=True)]
        networks.assign(weights, steps)
        mean_weight = (estimator.mass * estimator.ratios(policy(weights))).sum(1) / estimator.mass.sum(1)
        logged = {"game_value": solution.value, "mean_weight": mean_weight, "average_regret": solution.regret}
        return {name: values[playable] for name, values in logged.items() if values is not None}

    def _start(self, steps: Tensor, warm: bool) -> list[Tensor]:
        (networks,) = self._borrowed
        if self.guided:
            return [weight.detach().expand(len(steps), -1, -1).clone() for weight in self.guide.network.weights]
        if warm or self.warm_start == "none":
            return networks.select(steps)
        *hidden, matrix, bias = networks.select((steps - 1).clamp_min(0))
        return [*hidden, self.head.softened(matrix), self.head.softened(bias)]

    @th.no_grad()
    def _estimator(
        self, world: WorldModel, learner: Snapshot, expert: Snapshot, start: Tensor, rng: np.random.Generator
    ) -> Importance:
        if isinstance(self.discriminator, Tabular):
            embed = Embedding(th.ones_like(self.metric), 1.0, world, self._drift, 0)
        else:
            # The flag is as large as the distance between two unrelated states.
            n_steps = DRIFT_STEPS if self.has_model else 0
            embed = Embedding(self.metric, (2 * len(self.metric) * (n_steps + 1)) ** 0.5, world, self._drift, n_steps)
        if not self.has_model:
            return Importance(self.head, learner, expert, embed)
        return DoublyRobust(self.head, learner, expert, embed, world, start, rng)

    def _drift(self, states: Tensor) -> Tensor:
        """The guide's actions if there is one, and otherwise the average of all actions."""
        if self.guided:
            return self.head.imagined(self.guide.network(states[..., : self.n_inputs]))
        return self.head.typical(states.new_zeros(self.head.n_outputs)).expand(*states.shape[:-1], -1)

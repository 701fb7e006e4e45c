"""Forward training, as FAIL, FAIL* and iFAIL share it: the plan, the roll-outs, and the policy without a clock."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_fail.algorithms import plans
from sb3_fail.algorithms.plans import Actor, Plan, Stage
from sb3_fail.algorithms.step_games import GUIDE, StepGames, make_discriminator
from sb3_fail.common.base import POLICY_NAMES, ObservationImitation
from sb3_fail.common.checkpoints import Location
from sb3_fail.common.states import States
from sb3_fail.discriminators import Discriminator, Tabular
from sb3_fail.experience.batches import Episode
from sb3_fail.experience.transitions import Episodes, Transitions, join
from sb3_fail.lookahead.exploration import noise_at
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.witness import Witness
from sb3_fail.nn.cloning import distil
from sb3_fail.nn.mlp import run
from sb3_fail.policies.stepwise import StepwisePolicy
from sb3_fail.rollouts.collector import Behaviour
from sb3_fail.settings import check_count

# The model learns from the latest roll-ins and probes. These bound the memory and the size of a checkpoint.
ROLL_INS_KEPT, PROBES_KEPT = 30_000, 30_000


class ForwardTraining(ObservationImitation):
    """Trains one policy per step, in order. See ``ObservationImitation`` for the further arguments.

    :param discriminator: "mmd", "lipschitz", "tabular", "neural" or a ``Discriminator``.
    :param estimator: of eq. 19. "doubly_robust" learns a transition model; "importance" is the paper's.
    :param solver: "gradient" (Algorithm 4) or "ftrl" (Algorithm 1).
    :param n_rollouts: for each step. By default it is planned from the budget.
    :param warm_start: where each game starts. "guide": from a shared network that is trained through the model as
        LookaheadFAIL's policy is, and to which the game then stays close. "previous": from the step before.
        "none": from random weights. By default "guide" if there is a model, and otherwise "previous".
    :param n_iterations: of each game. By default 20 from the guide, and otherwise 100.
    """

    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(POLICY_NAMES, StepwisePolicy)
    policy: StepwisePolicy
    _training_parts = (
        *ObservationImitation._training_parts,
        "plan",
        "games",
        "rollout_buffer",
        "roll_ins",
        "probes",
        "scouts",
    )

    def __init__(
        self,
        policy: str | type[StepwisePolicy],
        env: GymEnv | str | None,
        demonstrations: Any = None,
        *,
        discriminator: str | Discriminator = "mmd",
        estimator: str = "doubly_robust",
        solver: str = "gradient",
        n_rollouts: int | None = None,
        warm_start: str | None = None,
        n_iterations: int | None = None,
        learning_rate: float | Schedule = 3e-3,
        **kwargs: Any,
    ) -> None:
        self.discriminator, self.estimator, self.solver = discriminator, estimator, solver
        self.n_rollouts, self.warm_start, self.n_iterations = n_rollouts, warm_start, n_iterations
        self._planned, self._distilled, self._interrupted = False, True, False
        super().__init__(policy, env, demonstrations, learning_rate=learning_rate, **kwargs)

    def _setup_model(self) -> None:
        self.discriminator = make_discriminator(self.discriminator, self.observation_space, self.features)
        if self.n_rollouts is not None:
            self.n_rollouts = check_count("n_rollouts", self.n_rollouts)
        super()._setup_model()

    def _make_policy(self, rng: np.random.Generator, **options: Any) -> Any:
        return super()._make_policy(rng, horizon=self.horizon or 1)

    def _make_states(self) -> States:
        states, tabular = super()._make_states(), self.discriminator
        if isinstance(tabular, Tabular):
            self._n_features = tabular.n_cells
            states = super()._make_states()
            return States(states.encoder, self.device, tabular.features, tabular.n_cells)
        return states

    def _setup_training(self, rng: np.random.Generator) -> None:
        assert isinstance(self.discriminator, Discriminator)
        settings = self.discriminator, self.estimator, self.solver, self.warm_start, self.n_iterations
        self.learner = Learner(self.policy.new_network(rng), self.policy.head, self._states.width, GUIDE, rng).to(
            self.device
        )
        self.games = StepGames(self.policy, self.learner, self._n_features or self._states.width, *settings).to(
            self.device
        )
        self.plan, self._planned = Plan([]), self._planned and not self._scale_adopted
        self.rollout_buffer = self._new_buffer(1)
        self.roll_ins, self.probes = self._new_buffer(ROLL_INS_KEPT), self._new_buffer(PROBES_KEPT)
        self.scouts = self._new_buffer(plans.MOST_SCOUTING)

    def _encode_expert(self) -> None:
        super()._encode_expert()
        self.games.metric.copy_(self.witness.view.metric)
        tabular = self.discriminator
        if isinstance(tabular, Tabular) and tabular.is_full and not self._planned:
            raise ValueError(
                f"The demonstrations fill all {tabular.n_cells} cells of the tabular discriminator. "
                "Pass discriminator=Tabular(abstraction, n_cells) with a coarser abstraction or more cells."
            )

    # The plan

    @property
    def _actors(self) -> tuple[Actor, ...]:
        """Who takes the last step of the roll-outs, in each of the stages that one step has."""
        return ("uniform",)

    def _new_plan(self, budget: int | None) -> Plan:
        if self.n_rollouts is not None:
            return plans.even_plan(self._horizon, self._actors, self.n_rollouts)
        if budget is None:
            budget = plans.default_budget(self._horizon, self._actors, self.n_envs)
        scout = self.games.guided and "expert" not in self._actors
        return plans.budget_plan(self._horizon, self._actors, self.n_envs, budget, self.games.has_model, scout)

    def _plan(self, budget: int | None, restart: bool) -> int:
        resumed = self._collector is None
        if restart:
            self._collector = None
        another_pass = not self.plan.stages and self.n_rollouts is None and bool(budget)
        if restart or another_pass or not self._planned:
            self.plan, self._planned = self._new_plan(budget), True
            self.rollout_buffer.reset()
        elif resumed and self._interrupted and self.plan.stages:
            self.plan.forgo_a_batch(self.n_envs)
        self._interrupted = False
        under_way = 0 if restart else self.n_envs * len(self.collector.pending)
        needed = self.plan.cost(self.n_envs) - under_way
        if budget is not None and budget < needed and (restart or resumed or another_pass):
            warnings.warn(
                f"A budget of {budget:,} steps cannot reach the last of the {self.horizon} steps: that takes "
                f"{needed:,}. Later steps act with the latest trained policy until "
                "learn(reset_num_timesteps=False) finishes the plan.",
                stacklevel=3,
            )
        return needed if budget is None else budget

    # Training

    def _run(self, callback: Any) -> None:
        while self.plan.stages:
            stage = self.plan.stages[0]
            callback.on_rollout_start()
            if not self._collect(stage):
                break
            callback.on_rollout_end()
            if stage.actor == "guide":
                self._learn_from_scouts(self.rollout_buffer.rows)
            else:
                self._record_propensities(stage, self.rollout_buffer.rows)
                self._train_stage(stage, Episodes(self.rollout_buffer.rows))
            self.rollout_buffer.reset()
            self.plan.advance()
            self._count_update()
        self._distil()

    @abstractmethod
    def _train_stage(self, stage: Stage, rollouts: Episodes) -> None:
        """Learn from a stage's roll-outs."""

    def _collect(self, stage: Stage) -> bool:
        """Fill the rollout buffer. Returns False if the budget or a callback stopped that."""
        if not self.rollout_buffer.size():
            self.rollout_buffer.resize(Plan([stage]).cost(self.n_envs) + 1)
        behaviour = (
            self._playing(self.learner.network, noise_at(0.6, self._n_updates))
            if stage.actor == "guide"
            else self._behaviour(stage)
        )
        while self.plan.n_done < stage.n_rollouts or not self.rollout_buffer.size():
            if not self.collector.run_episodes(stage.step + 1, behaviour):
                return False
            collected = self.collector.drain()
            rows = self._transitions(collected)
            self.rollout_buffer.add(rows if self.n_envs == 1 else rows.take(th.as_tensor(collected.first_episode)))
            self.plan.n_done += self.n_envs
        return True

    def _behaviour(self, stage: Stage) -> Behaviour:
        """Sample from the trained policies until the stage's step, which its actor takes."""
        encode, head, decode, rng = self.policy.encoder.in_numpy(), self.policy.head, self.policy.decode, self._rng
        networks = self.policy.steps_in_numpy(stage.step + (stage.actor == "policy"))

        def behaviour(observations: Episode, step: int) -> tuple[np.ndarray, np.ndarray]:
            if step < len(networks):
                actions = head.sample(networks[step](encode(observations)), rng)
            else:
                actions = head.uniform(self.n_envs, rng)
            return actions, decode(actions)

        return behaviour

    def _record_propensities(self, stage: Stage, rows: Transitions) -> None:
        """For a whole stage at once, which keeps the work out of the roll-in loop. No policy has changed since."""
        head, episodes = self.games.head, Episodes(rows)
        steps = th.arange(stage.step + 1, device=self.device)[:, None]
        table = episodes.first + th.minimum(steps, episodes.lengths - 1)
        weights = self.policy.steps.select(slice(stage.step + 1))
        outputs = run(weights, self.policy.steps.activation, rows.states[table, : self.policy.encoder.width])
        propensities = head.log_prob(outputs, rows.actions[table, None])[..., 0].exp()
        live = steps < episodes.lengths
        rows.propensities[table[live]] = propensities[live]
        if stage.actor == "uniform":
            rows.propensities[rows.steps == stage.step] = head.uniform_propensity

    def _learn_from_scouts(self, rows: Transitions) -> None:
        """Whole episodes show the model where the first steps lead, before those steps are frozen."""
        self.scouts.add(rows)
        self._record(**self.games.study(self.learner.world, None, [self.scouts.rows], self.witness, self._rng))

    def _learn_the_world(self, stage: Stage, rollouts: Episodes, expert: Witness | Transitions) -> None:
        """Keep the stage's transitions, and fit the model and the guide to all that is known."""
        last = rollouts.rows.steps == stage.step
        self.probes.add(rollouts.rows.take(last))
        self.roll_ins.add(rollouts.rows.take(~last))
        known = [buffer.rows for buffer in (self.probes, self.roll_ins, self.scouts) if buffer.size()]
        self._record(**self.games.study(self.learner.world, stage.step, known, expert, self._rng))

    def _solve(
        self, steps: range, rollouts: Episodes, expert: Episodes, share: float = 1.0, warm: bool = False
    ) -> None:
        """Solve the games of these steps in a ``share`` of the iterations, from their own weights if ``warm``."""
        rate = self._learning_rate()
        self._record(**self.games.solve(self.learner.world, steps, rollouts, expert, share, warm, rate, self._rng))
        self.policy.n_trained.fill_(max(steps.stop, int(self.policy.n_trained)))
        # The newest step stands in for the clock-free policy, which is distilled only when it is wanted.
        self.policy.network.assign(self.policy.steps.select(steps[-1]))
        self._distilled = False
        self._record(step=steps[-1])

    # The policy without a clock

    def _distil(self) -> None:
        """Uses a generator of its own, so that saving does not change what is learned."""
        if self._distilled:
            return
        rng = np.random.default_rng(self._n_updates)
        rows = join([buffer.rows for buffer in (self.roll_ins, self.probes) if buffer.size()])
        rows = rows.take(th.as_tensor(rng.permutation(rows.size)))
        states = rows.states[:, : self.policy.encoder.width]
        outputs = self.policy.at_steps(states, rows.steps.cpu().numpy())
        if self.games.guided:
            self.policy.network.assign(self.games.guide.network.weights)
        self.policy.disagreement.fill_(distil(self.policy.network, self.games.head, states, outputs, rows.steps, rng))
        self._distilled = True

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self._distil()
        if self._collector is not None:
            self._interrupted = bool(self._collector.pending)
        super().save(path, exclude, include)

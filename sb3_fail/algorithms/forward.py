"""Forward training, as FAIL, FAIL* and iFAIL share it: the arguments, a round's parts, the clock-free policy."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_fail.algorithms.passes import InPasses
from sb3_fail.algorithms.plans import Round, network_span
from sb3_fail.algorithms.step_games import StepGames
from sb3_fail.common.base import POLICY_NAMES
from sb3_fail.common.checkpoints import Location
from sb3_fail.common.forward_settings import ForwardSettings, Setting
from sb3_fail.common.states import States
from sb3_fail.demonstrations.conforming import recorded_spaces
from sb3_fail.discriminators import DISCRIMINATORS, Discriminator
from sb3_fail.experience.transitions import Episodes, Transitions, join
from sb3_fail.lookahead.remembering import Remembering
from sb3_fail.lookahead.settings import Settings
from sb3_fail.nn.cloning import distil
from sb3_fail.nn.heads import StochasticHead
from sb3_fail.policies.stepwise import StepwisePolicy
from sb3_fail.settings import check_choice

# The model and the guide see more of the probes within this many steps of the stage in training.
NEARBY_STEPS = 5


class ForwardTraining(InPasses):
    """Trains the stages of an episode in order. See ``ObservationImitation`` for the further arguments.

    Any other field of ``ForwardSettings`` is a keyword too, and so is any setting of LookaheadFAIL's, for the guide.

    :param discriminator: "mmd", "lipschitz", "tabular", "neural" or a ``Discriminator``.
    :param estimator: of eq. 19. "doubly_robust" learns a transition model; "importance" is the paper's.
    :param solver: "gradient" (Algorithm 4) or "ftrl" (Algorithm 1).
    :param n_rollouts: for each stage. By default it is planned from the budget.
    :param stage_steps: the steps that a stage trains together. 1 is the paper. By default it is 1 if the budget
        allows or ``n_rollouts`` is given, and otherwise planned from the budget.
    :param warm_start: where each game starts. "guide": from a shared network that is trained through the model as
        LookaheadFAIL's policy is, and which stays wherever the game does not beat it. "previous": from the step before.
        "none": from random weights. By default "guide" if there is a model, and otherwise "previous".
    :param n_iterations: of each game. By default 60 with a guide, and otherwise 100.
    :param margin: the share by which a solution has to lower the guide's held-out value, to replace it.
    :param guide_share: the largest share of a budget that goes on whole episodes of the guide.
    :param learning_rate: of the games. At 0 the guide stays everywhere.
    """

    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(POLICY_NAMES, StepwisePolicy)
    _training_parts = (*InPasses._training_parts, "roll_ins", "probes")
    estimator, solver, warm_start = Setting(), Setting(), Setting()
    n_rollouts, n_iterations, stage_steps = Setting(), Setting(), Setting()

    def __init__(
        self,
        policy: str | type[StepwisePolicy],
        env: GymEnv | str | None,
        demonstrations: Any = None,
        *,
        discriminator: str | Discriminator = "mmd",
        estimator: str = ForwardSettings.estimator,
        solver: str = ForwardSettings.solver,
        n_rollouts: int | None = None,
        stage_steps: int | None = None,
        warm_start: str | None = None,
        n_iterations: int | None = None,
        margin: float = ForwardSettings.margin,
        guide_share: float = ForwardSettings.guide_share,
        learning_rate: float | Schedule = 3e-3,
        **kwargs: Any,
    ) -> None:
        own = ForwardSettings.take(dict(locals())) | ForwardSettings.take(kwargs)
        self.settings = ForwardSettings.of(own, Settings.take(kwargs))
        self.discriminator: Any = discriminator
        self._span, self._metric = 0, th.ones(0)
        super().__init__(policy, env, demonstrations, learning_rate=learning_rate, **kwargs)

    # Setting up

    def _setup_model(self) -> None:
        if not isinstance(self.discriminator, Discriminator):
            check_choice("discriminator", self.discriminator, DISCRIMINATORS)
            self.discriminator = DISCRIMINATORS[self.discriminator]()
        subspaces = recorded_spaces(self.observation_space).values()
        continuous = any(isinstance(each, spaces.Box) and each.dtype.kind == "f" for each in subspaces)
        self.discriminator = self.discriminator.for_task(continuous, self.features is not None)
        super()._setup_model()

    def _make_policy(self, rng: np.random.Generator, **options: Any) -> Any:
        self._span = self._span or network_span(self.horizon or 1, self.settings)
        return super()._make_policy(rng, horizon=self.horizon or 1, span=self._span)

    def _make_states(self) -> States:
        if (encoding := self.discriminator.encoding()) is None:
            return super()._make_states()
        encode, self._n_features = encoding
        return States(super()._make_states().encoder, self.device, encode, self._n_features)

    def _setup_training(self, rng: np.random.Generator) -> None:
        super()._setup_training(rng)
        self.roll_ins, self.probes = (self._new_buffer(self.settings.transitions_kept) for _ in range(2))

    def _encode_expert(self) -> None:
        super()._encode_expert()
        self._metric = self.witness.view.metric
        if not self.plan.n_steps:
            self.discriminator.check_expert()

    def add_experience(self, source: Any, **options: Any) -> NoReturn:
        """Refused: a game needs the probability with which each action was taken, which a log does not have."""
        raise ValueError(
            f"{type(self).__name__} learns from its own roll-outs only. For logged steps, use LookaheadFAIL."
        )

    # The parts of a round

    def _learn_the_world(self, steps: range, rollouts: Episodes, examples: Transitions) -> None:
        """Keep the transitions, and fit the model and the guide to all that is known. ``examples`` are the expert's."""
        probed = rollouts.rows.steps >= steps.start
        self.probes.add(rollouts.rows.take(probed))
        self.roll_ins.add(rollouts.rows.take(~probed))
        if self.settings.has_model:
            known = [buffer.rows for buffer in (self.probes, self.roll_ins) if buffer.size()]
            at = known[0].steps
            nearby = known[0].take((at >= steps.start - NEARBY_STEPS) & (at < steps.stop + NEARBY_STEPS))
            self._study(examples, rollouts.rows, [*known, nearby] if nearby.size else known, self.plan.n_trained)
        catches_up = self._catch_up(rollouts.rows.take(probed)) if self._is_first_after_a_win(steps) else False
        if self._guide_is_learning or catches_up:
            self.stages.follow(
                self._acting_guide, range(steps.start, steps.stop if self.stages.n_inherited else self._horizon)
            )

    def _is_first_after_a_win(self, steps: range) -> bool:
        return self.stages.follows_a_win(steps) and self.stages.trial.holder_value == math.inf

    def _games(self, rollouts: Episodes, expert: Episodes) -> StepGames:
        model = Remembering(self.learner.world) if self.settings.has_model else None
        rollouts = rollouts if model is None else Episodes(model.before(rollouts.rows))
        guide, metric = self.guide if self.settings.guided else None, self._metric.to(self.device)
        return StepGames(
            self.settings, self.discriminator, self.policy, model, guide, metric, rollouts, expert, self._rng
        )

    def _play_the_game(self, current: Round, games: StepGames, share: float = 1.0) -> None:
        """Solve the stage's game in a ``share`` of the iterations or, where it has a policy to lose, challenge that."""
        steps, stages, rate = current.steps, self.stages, self._game_rate()
        if not self._is_defended(steps):
            self._record(**stages.solve(games, [steps], math.ceil(share * self.settings.n_iterations), rate))
        elif rate and len(steps) == 1:
            self._record(**stages.challenge_on_held_out(games, steps, rate))
        elif rate:
            self._record(**stages.challenge_by_trial(games, steps, rate, self.plan.ends_a_stage))
        if not self.stages.n_inherited:
            # The newest network stands in for the clock-free one, which is distilled only when it is wanted.
            self.policy.network.assign(self._before_distilling(steps.stop))
        self._record(step=steps[-1], own_share=stages.own_share)

    def _is_defended(self, steps: range) -> bool:
        return self.settings.guided or steps.stop <= self.stages.n_inherited

    def _game_rate(self) -> float:
        return self._learning_rate(self.rollout_buffer.size())

    # The policy without a clock

    def _before_distilling(self, n_trained: int) -> list[th.Tensor]:
        newest = max(n_trained - 1, 0) // self.policy.span
        return self._acting_guide if self.settings.guided else self.policy.steps.select(newest)

    def _distil(self) -> None:
        """Uses a generator of its own, so that saving does not change what is learned."""
        policy, known = self.policy, [buffer.rows for buffer in (self.roll_ins, self.probes) if buffer.size()]
        if self._distilled or not known:
            return
        self._distilled = True
        policy.network.assign(self._before_distilling(int(policy.n_trained)))
        if self.settings.rehearses and not self.stages.own.any():
            policy.disagreement.zero_()
            return
        rng, rows = np.random.default_rng(self._n_updates), join(known)
        rows = rows.take(th.as_tensor(rng.permutation(rows.size)))
        states = rows.states[:, : policy.encoder.width]
        outputs = policy.at_steps(states, rows.steps.cpu().numpy())
        assert isinstance(policy.head, StochasticHead)
        n_updates = self.settings.distilling_updates
        policy.disagreement.fill_(distil(policy.network, policy.head, states, outputs, rows.steps, n_updates, rng))

    def _run(self, callback: Any) -> None:
        super()._run(callback)
        self._distil()

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self._distil()
        if self._collector is not None:
            self._interrupted = bool(self._collector.pending)
        super().save(path, exclude, include)

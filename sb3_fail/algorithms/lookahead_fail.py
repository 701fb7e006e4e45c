"""LookaheadFAIL: our variant of FAIL for long horizons. The paper's guarantee does not cover it."""

import copy
import warnings
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_fail.common.base import POLICY_NAMES
from sb3_fail.common.buffers import PropensityBuffer
from sb3_fail.common.head_start import WithHeadStart
from sb3_fail.lookahead.settings import Settings
from sb3_fail.policies import SharedPolicy

LARGEST_DEFAULT = 500_000
# With no budget, a learner that has not yet imitated the expert gets at least this many horizons, or steps.
PLATEAU_HORIZONS, PLATEAU_STEPS = 150, 30_000


class LookaheadFAIL(WithHeadStart):
    """Matches the expert's observations step by step, as FAIL does, in a number of steps that is linear in the horizon.

    Each round plays one shared policy, fits a model to what happened, and trains the policy to follow the
    demonstrations along paths that the model imagines. See ``ObservationImitation`` for the further arguments. Any
    other field of ``sb3_fail.lookahead.settings.Settings`` is a keyword too.

    :param lookahead: the number of steps in an imagined path.
    :param discount: of the cost beyond a path, for each step.
    :param model_width: the units in each of the model's hidden layers. By default 128, and up to 256 for many joints.
    :param model_depth: the number of those layers.
    :param round_steps: the environment steps in each of the first rounds. Later rounds are longer.
    :param model_updates: in such a round.
    :param policy_updates: in such a round.
    :param exploration: the noise on the first actions, where 1 is half of an action's range.
    :param coverage: how hard the learner is pushed to do all that the expert does, and not only a part.
    :param skip_flaws: whether to leave out pauses, and odd episodes that the others contradict.
    :param buffer_size: the number of transitions that are kept.
    """

    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(POLICY_NAMES, SharedPolicy)
    _training_parts = (*WithHeadStart._training_parts, "rollout_buffer")
    _has_clock = False

    def __init__(
        self,
        policy: str | type[SharedPolicy],
        env: GymEnv | str | None,
        demonstrations: Any = None,
        *,
        learning_rate: float | Schedule = 5e-3,
        lookahead: int = Settings.lookahead,
        discount: float = Settings.discount,
        model_width: int | None = Settings.model_width,
        model_depth: int = Settings.model_depth,
        round_steps: int = Settings.round_steps,
        model_updates: int = Settings.model_updates,
        policy_updates: int = Settings.policy_updates,
        exploration: float = Settings.exploration,
        coverage: float = Settings.coverage,
        skip_flaws: bool = Settings.skip_flaws,
        buffer_size: int = Settings.buffer_size,
        **kwargs: Any,
    ) -> None:
        self.settings = Settings(**Settings.take(dict(locals())), **Settings.take(kwargs))
        self._stops_itself = False
        super().__init__(policy, env, demonstrations, learning_rate=learning_rate, **kwargs)

    def _setup_training(self, rng: np.random.Generator) -> None:
        self.settings = self.settings.sized_for(self.policy.head)
        self._setup_learner(self.settings, rng)
        self.rollout_buffer = self._new_buffer(self.settings.buffer_size)

    @property
    def latest_policy(self) -> SharedPolicy:
        """A copy of the policy in training. ``predict`` uses the best so far, which may be an earlier one."""
        policy = copy.deepcopy(self.policy)
        policy.network.assign(self.learner.network.weights)
        return policy

    @property
    def best_distance(self) -> float:
        """One minus the best score so far: 0 like the expert, 1 like the floor, and infinite before any is known."""
        return 1 - self.judge.standing.best

    @property
    def _skips_flaws(self) -> bool:
        return self.settings.skip_flaws

    @property
    def _played(self) -> PropensityBuffer:
        return self.rollout_buffer

    def _policy_rate(self) -> float:
        return self._learning_rate(self.rounds.n_played)

    def _adopt_policy(self) -> None:
        self.learner.network.assign(self.policy.network.weights)
        super()._adopt_policy()

    def _plan(self, budget: int | None, restart: bool) -> int:
        self._stops_itself = budget is None
        return max(LARGEST_DEFAULT - (0 if restart else self.num_timesteps), 0) if budget is None else budget

    def _run(self, callback: Any) -> None:
        while not self.collector.stopped and not self._is_done():
            if self._play_a_round(self._total_timesteps - self.num_timesteps, callback):
                self._hand_over()
                self._count_update()
        if self._stops_itself:
            self._warn_if_giving_up()

    def _is_done(self) -> bool:
        return self._stops_itself and self._has_converged(0, max(PLATEAU_HORIZONS * self._horizon, PLATEAU_STEPS))

    def _warn_if_giving_up(self) -> None:
        ran_its_course = self._is_done() or self.num_timesteps >= self._total_timesteps
        if ran_its_course and not self.judge.has_imitated:
            warnings.warn(
                f"Gave up after {self.num_timesteps:,} steps without imitating the expert: the recent score is "
                f"{max(self.judge.standing.level, 0):.2f}, where 0 is the floor and 1 the expert. "
                "sb3_fail.evaluation.evaluate(model, env).verdict says what to try.",
                stacklevel=4,
            )

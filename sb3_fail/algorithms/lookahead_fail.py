"""LookaheadFAIL: our variant of FAIL for long horizons. The paper's guarantee does not cover it."""

import copy
import math
import warnings
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_fail.common.base import POLICY_NAMES, ObservationImitation
from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.exploration import noise_at
from sb3_fail.lookahead.gap import IMITATED, gap, idle
from sb3_fail.lookahead.judge import Judge
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.rounds import Rounds
from sb3_fail.lookahead.settings import Settings
from sb3_fail.nn.mlp import Mlp
from sb3_fail.policies import SharedPolicy

LARGEST_DEFAULT = 500_000
# With no budget, a learner that has not yet imitated the expert gets at least this many horizons, or steps.
PLATEAU_HORIZONS, PLATEAU_STEPS = 150, 30_000


class LookaheadFAIL(ObservationImitation):
    """Matches the expert's observations step by step, as FAIL does, in a number of steps that is linear in the horizon.

    Each round plays one shared policy, fits a model to what happened, and trains the policy to follow the
    demonstrations along paths that the model imagines. See ``ObservationImitation`` for the further arguments. Any
    other field of ``sb3_fail.lookahead.settings.Settings`` is a keyword too.

    :param lookahead: the number of steps in an imagined path.
    :param discount: of the cost beyond a path, for each step.
    :param model_width: the units in each of the model's hidden layers.
    :param model_depth: the number of those layers.
    :param round_steps: the environment steps in each of the first rounds. Later rounds are longer.
    :param model_updates: in such a round.
    :param policy_updates: in such a round.
    :param exploration: the noise on the first actions, where 1 is half of an action's range.
    :param coverage: how hard the learner is pushed to do all that the expert does, and not only a part.
    :param buffer_size: the number of transitions that are kept.
    """

    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(POLICY_NAMES, SharedPolicy)
    _training_parts = (*ObservationImitation._training_parts, "rounds", "judge", "rollout_buffer")

    def __init__(
        self,
        policy: str | type[SharedPolicy],
        env: GymEnv | str | None,
        demonstrations: Any = None,
        *,
        learning_rate: float | Schedule = 5e-3,
        lookahead: int = Settings.lookahead,
        discount: float = Settings.discount,
        model_width: int = Settings.model_width,
        model_depth: int = Settings.model_depth,
        round_steps: int = Settings.round_steps,
        model_updates: int = Settings.model_updates,
        policy_updates: int = Settings.policy_updates,
        exploration: float = Settings.exploration,
        coverage: float = Settings.coverage,
        buffer_size: int = Settings.buffer_size,
        **kwargs: Any,
    ) -> None:
        self.settings = Settings(**Settings.take(dict(locals())), **Settings.take(kwargs))
        self._stops_itself = False
        super().__init__(policy, env, demonstrations, learning_rate=learning_rate, **kwargs)

    def _setup_training(self, rng: np.random.Generator) -> None:
        network, head = self.policy.new_network(rng), self.policy.head
        self.learner = Learner(network, head, self._states.width, self.settings, rng).to(self.device)
        self.rounds, self.judge = Rounds(self.settings), Judge(network)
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

    def _adopt_policy(self) -> None:
        super()._adopt_policy()
        self.judge.restart(self.policy.network)
        self.rounds.n_played = 0

    def _on_new_expert(self) -> None:
        self.judge, self.rounds = Judge(self.policy.network), Rounds(self.settings)

    def _plan(self, budget: int | None, restart: bool) -> int:
        self._stops_itself = budget is None
        return max(LARGEST_DEFAULT - (0 if restart else self.num_timesteps), 0) if budget is None else budget

    def _run(self, callback: Any) -> None:
        learner, rounds, judge = self.learner, self.rounds, self.judge
        while not self.collector.stopped and not (self._stops_itself and self._has_converged()):
            callback.on_rollout_start()
            self._begin_round()
            self._play(judge.player(learner.network), 0.0, rounds.greedy_left)
            self._play(learner.network, noise_at(self.settings.exploration, rounds.age), rounds.left)
            if rounds.left > 0:
                break
            callback.on_rollout_end()
            newest = self.rollout_buffer.latest(rounds.n_played)
            self._judge(newest)
            self._update(newest)
            self.policy.network.assign(judge.choose(learner.network).weights)
            rounds.end()
            self._count_update()
        if self._stops_itself:
            self._warn_if_giving_up()

    def _begin_round(self) -> None:
        rounds, observations = self.rounds, None if self.rounds.n_played else self.collector.observations
        # An episode that has gone far astray teaches little, and the next policy would be blamed for it.
        if observations is not None and self.witness.share_strayed(self._states(observations), self._rng) > 0.5:
            self.collector.reset()
        on_trial = self.judge.player(self.learner.network) is self.judge.kept
        rounds.begin(self._total_timesteps - self.num_timesteps, self.n_envs, on_trial)

    def _play(self, network: Mlp, noise: float, n_steps: int) -> None:
        """What was played goes into the buffer even if the round is not over, so that a checkpoint holds it."""
        self.collector.run_steps(math.ceil(n_steps / self.n_envs), self._playing(network, noise))
        if self.collector.pending:
            rows = self._transitions(self.collector.drain())
            self.rollout_buffer.add(rows)
            self.rounds.n_played += rows.size

    def _judge(self, newest: Transitions) -> None:
        witness, standing = self.witness, self.judge.standing

        def gap_of(rows: Transitions) -> float:
            return gap(rows, witness.expert, witness.view, self._horizon, self._rng)

        standing.floor = standing.floor or max(gap_of(newest), gap_of(idle(witness.expert, self._horizon)), 1e-6)
        if self.rounds.n_greedy:
            score = 1 - gap_of(newest.take(slice(self.rounds.n_greedy))) / standing.floor
            self.judge.observe(self.learner.network, score, self.rounds.n_before + self.rounds.n_played)
            self._record(score=score, distance=1 - score, best_distance=self.best_distance)

    def _update(self, newest: Transitions) -> None:
        learner, rounds, witness, buffer = self.learner, self.rounds, self.witness, self.rollout_buffer
        recent = buffer.latest(rounds.n_recent)
        learner.world.calibrate(witness.expert.rows, newest)
        self._record(model_error=float(learner.world.error(newest).mean()))
        self._record(**learner.fit_model([recent, buffer.rows], rounds.model_updates, rounds.pace, self._rng))
        witness.reprice(buffer.rows, self.settings.coverage, self.settings.discount, self._rng)
        rate = rounds.pace * self._learning_rate(rounds.n_played)
        self._record(**learner.improve(witness, recent, rounds.policy_updates, rate, rounds.cloning, self._rng))

    def _has_converged(self) -> bool:
        standing, n_steps = self.judge.standing, self.rounds.n_before
        if standing.best < IMITATED and n_steps < max(PLATEAU_HORIZONS * self._horizon, PLATEAU_STEPS):
            return False
        return n_steps > (1 + self.settings.patience) * standing.milestone_steps

    def _warn_if_giving_up(self) -> None:
        ran_its_course = self._has_converged() or self.num_timesteps >= self._total_timesteps
        if ran_its_course and self.judge.standing.best < IMITATED:
            warnings.warn(
                f"Gave up after {self.num_timesteps:,} steps without imitating the expert: the best score was "
                f"{max(self.judge.standing.best, 0):.2f}, where 0 is the floor and 1 the expert. "
                "sb3_fail.evaluation.evaluate(model, env).verdict says what to try.",
                stacklevel=3,
            )

"""Driving the learner in rounds of whole episodes: all of LookaheadFAIL, and the rehearsal of FAIL's guide."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from sb3_fail.common.base import ObservationImitation
from sb3_fail.common.buffers import PropensityBuffer
from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.exploration import noise_at
from sb3_fail.lookahead.judge import Judge
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.restarts import N_LOOKS, Restarts
from sb3_fail.lookahead.rounds import Rounds
from sb3_fail.lookahead.settings import Settings, bulk
from sb3_fail.rollouts.collector import Behaviour

# A trial begins new episodes if each environment then plays at least this share of the horizon.
FRESH_SHARE = 0.25
# A policy is kept only after this many steps of trial, and a whole horizon.
SHORTEST_TRIAL = 500
# A score may be off by this many times its gap's doubt, in radii or in floors, whichever are smaller.
LUCK = 0.5


class InRounds(ObservationImitation):
    """A round plays, with noise or as a trial of a policy's greedy actions, and then trains the learner."""

    _training_parts = (*ObservationImitation._training_parts, "rounds", "judge")

    def _setup_learner(self, settings: Settings, rng: np.random.Generator) -> None:
        network = self.policy.new_network(rng)
        self.learner = Learner(network, self.policy.head, self._states.width, settings, rng).to(self.device)
        self.rounds, self.judge = Rounds(settings), Judge(network)

    @property
    @abstractmethod
    def _played(self) -> PropensityBuffer:
        """Where the rounds' transitions are kept."""

    @abstractmethod
    def _policy_rate(self) -> float:
        """The learning rate after the present round, before it is slowed with age."""

    def _adopt_policy(self) -> None:
        """Subclasses first put the weights into the learner."""
        self.judge = Judge(self.learner.network, trained=True)
        self.rounds.n_played = 0

    def _on_new_expert(self) -> None:
        self.judge, self.rounds = Judge(self.learner.network), Rounds(self.rounds.settings)

    def _use_warm_up(self, rows: Transitions) -> None:
        self._played.add(rows)
        self.rounds.n_before += rows.size

    def _play_a_round(self, n_left: int, callback: Any) -> bool:
        """Within a budget of ``n_left`` steps. Returns False if the round is still open."""
        rounds, network, age = self.rounds, self.learner.network, self.rounds.age + self._head_start
        callback.on_rollout_start()
        self._begin_round(n_left)
        noise = 0.0 if rounds.is_trial else noise_at(rounds.settings, age, self.judge.standing.level)
        behaviour = self._playing(self.judge.on_trial if rounds.is_trial else network, noise)
        self._play_with_restarts(math.ceil(rounds.left / self.n_envs), behaviour)
        if self.collector.pending:
            # Even if the round is not over, so that a checkpoint holds them.
            self._played.add(rows := self._transitions(self.collector.drain()))
            rounds.n_played += rows.size
        if rounds.left > 0:
            return False
        callback.on_rollout_end()
        newest = self._played.latest(rounds.n_played)
        if rounds.is_trial:
            self._judge(newest)
        self._learn_from_round(newest)
        rounds.end()
        return True

    @property
    def _restarts(self) -> Restarts:
        return Restarts(self.witness, self.rounds.n_before, self._rng)

    def _play_with_restarts(self, n_steps: int, behaviour: Behaviour) -> None:
        """Play so many vector steps, and begin new episodes whenever most of those under way have little to teach."""
        rounds, collector, restarts = self.rounds, self.collector, self._restarts
        checks = range(restarts.span, n_steps, restarts.span)
        if checks and rounds.settings.restarts and self.judge.standing.floor:
            longest = math.inf if rounds.is_trial else restarts.worth_playing(self._played.latest(rounds.n_recent))
            for n_played in checks:
                if collector.run_steps(n_played, behaviour) and self._are_spent(restarts, longest).mean() > 0.5:
                    collector.reset()
        collector.run_steps(n_steps, behaviour)

    def _are_spent(self, restarts: Restarts, longest: float) -> np.ndarray:
        steps, states = (
            self.collector.steps,
            self._states(self.collector.arrivals((restarts.looks - restarts.span).tolist())),
        )
        are_stuck = restarts.are_stuck(states.unflatten(0, (N_LOOKS, -1))).cpu().numpy()
        return (are_stuck & (steps >= restarts.span)) | (steps > longest)

    def _begin_round(self, n_left: int) -> None:
        """A new trial begins new episodes, if it is long enough to show much of them.

        So does a round whose episodes have gone far astray. They teach little, and a trial would be blamed for them.
        """
        rounds, witness, observations = self.rounds, self.witness, self.collector.observations
        of_floor = rounds.is_trial and not self.judge.standing.floor
        rounds.begin(n_left, brief=of_floor)
        if rounds.n_played:
            return
        is_new = rounds.is_trial and self.judge.begin(self.learner.network, rounds.n_before)
        if observations is not None and (
            of_floor
            or (is_new and rounds.length >= FRESH_SHARE * self.n_envs * self._horizon)
            or witness.has_strayed(witness.closest(self._states(observations), self._rng)[1]).float().mean() > 0.5
        ):
            self.collector.reset()

    def _judge(self, newest: Transitions) -> None:
        """The first trial, of doing nothing, sets the floor together with the noisy rounds before it."""
        standing = self.judge.standing
        if not standing.floor:
            noisy = self._played.latest(self.rounds.n_before + newest.size).take(slice(-newest.size))
            standing.floor = self._yardstick.floor([rows for rows in (noisy, newest) if rows.size], self._rng)
            return
        gap = self._yardstick.gap(newest, self._rng, self._restarts.abandoned(newest))
        found, doubt = standing.floor.score(gap), LUCK * gap.doubt / min(standing.floor.size, 1)
        self.judge.observe(found, doubt, newest.size, max(self._horizon, SHORTEST_TRIAL))
        self._record(score=found, distance=1 - found, best_distance=1 - max(standing.best, 0))

    @property
    def _head_start(self) -> float:
        """What earlier steps add to the age by which the noise falls."""
        return 0.0

    @property
    def _effort(self) -> float:
        """A factor on a round's updates."""
        return self.rounds.settings.settled_effort if self.judge.has_little_to_gain else 1

    def _learn_from_round(self, newest: Transitions) -> None:
        rounds, witness, everything = self.rounds, self.witness, self._played.rows
        recent = self._played.latest(rounds.n_recent)
        n_model = math.ceil(self._effort * bulk(self.policy.head) * rounds.model_updates)
        n_policy = math.ceil(self._effort * rounds.policy_updates)
        self._fit_model(witness.expert.rows, newest, [recent, everything], n_model, rounds.pace)
        witness.reprice(everything, rounds.settings.coverage, rounds.settings.discount, self._rng)
        rate = rounds.pace * self._policy_rate()
        self._record(**self.learner.improve(witness, recent, n_policy, rate, rounds.cloning, self._rng, rounds.reach))

    def _fit_model(
        self, examples: Transitions, newest: Transitions, known: list[Transitions], n_updates: int, pace: float
    ) -> None:
        """Its error is measured on the newest transitions, before it trains on them."""
        self.learner.world.calibrate(examples, newest)
        self._record(model_error=float(self.learner.world.error(newest).mean()))
        self._record(**self.learner.fit_model(known, examples, n_updates, pace, self._rng))

    def _has_converged(self, n_least: float, n_plateau: float) -> bool:
        """It takes ``n_least`` steps at least, and ``n_plateau`` if the expert has not been imitated."""
        standing = self.judge.standing
        n_patient = (1 + self.rounds.settings.patience) * standing.milestone_steps
        return self.rounds.n_before > max(n_least, n_patient, 0 if self.judge.has_imitated else n_plateau)

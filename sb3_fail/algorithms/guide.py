"""The model and the guide of the forward algorithms. The guide is one network for all steps, which games start from."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from sb3_fail.common.base import ObservationImitation
from sb3_fail.common.forward_settings import ForwardSettings
from sb3_fail.experience.transitions import Transitions, join
from sb3_fail.lookahead.exploration import noise_at
from sb3_fail.lookahead.gap import IMITATED, gap, idle
from sb3_fail.lookahead.judge import Judge
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.rounds import Rounds
from sb3_fail.nn.mlp import Mlp
from sb3_fail.policies.stepwise import StepwisePolicy

# The rounds in which the fading updates fall by a factor of e, and in which learning rates fall by the root of 2.
FADING_ROUNDS, SETTLING_ROUNDS = 15, 10
N_GUIDING_STATES = 2048


class Guided(ObservationImitation):
    """Drives the learner: in a rehearsal of whole episodes, as LookaheadFAIL does, or on the stages' roll-outs."""

    settings: ForwardSettings
    policy: StepwisePolicy
    _training_parts = (*ObservationImitation._training_parts, "rounds", "judge", "rehearsed")

    def _setup_training(self, rng: np.random.Generator) -> None:
        network, settings = self.policy.new_network(rng), self.settings.guide
        self.learner = Learner(network, self.policy.head, self._states.width, settings, rng).to(self.device)
        self.rounds, self.judge = Rounds(settings), Judge(network)
        self.rehearsed = self._new_buffer(settings.buffer_size)

    @property
    def guide(self) -> Mlp:
        return self.judge.choose(self.learner.network) if self.settings.rehearses else self.learner.network

    @property
    def _acting_guide(self) -> list[Tensor]:
        return self.policy.tempered(self.guide.weights, self.settings.guide_temperature)

    def _adopt_policy(self) -> None:
        weights = self.policy.tempered(self.policy.network.weights, 1 / self.settings.guide_temperature)
        self.learner.network.assign(weights)
        self.judge.restart(self.learner.network)
        self.rounds.n_played = 0

    def _on_new_expert(self) -> None:
        self.judge, self.rounds = Judge(self.learner.network), Rounds(self.settings.guide)

    # The rehearsal

    def _guide_has_converged(self, n_least: float) -> bool:
        standing, n_steps = self.judge.standing, self.rounds.n_before
        if standing.best < IMITATED:
            n_least = max(n_least, self.settings.plateau_horizons * self._horizon)
        return n_steps > max(n_least, (1 + self.settings.guide.patience) * standing.milestone_steps)

    def _rehearse_a_round(self, n_left: int, callback: Any) -> bool:
        """Play the guide, judge it and train it. Returns False if the round is still open."""
        learner, rounds, judge = self.learner, self.rounds, self.judge
        observations = None if rounds.n_played else self.collector.observations
        if observations is not None and self.witness.share_strayed(self._states(observations), self._rng) > 0.5:
            self.collector.reset()
        rounds.begin(n_left, self.n_envs, judge.player(learner.network) is judge.kept)
        callback.on_rollout_start()
        self._play(judge.player(learner.network), 0.0, rounds.greedy_left)
        self._play(learner.network, noise_at(self.settings.guide.exploration, rounds.age), rounds.left)
        if rounds.left > 0:
            return False
        callback.on_rollout_end()
        newest, standing = self.rehearsed.latest(rounds.n_played), judge.standing
        standing.floor = standing.floor or max(
            *map(self._gap, (newest, idle(self.witness.expert, self._horizon))), 1e-6
        )
        if rounds.n_greedy:
            score = self._score(newest.take(slice(rounds.n_greedy)))
            judge.observe(learner.network, score, rounds.n_before + rounds.n_played)
            self._record(guide_score=score)
        self._learn_from_rehearsal(newest)
        rounds.end()
        return True

    def _play(self, network: Mlp, noise: float, n_steps: int) -> None:
        self.collector.run_steps(math.ceil(n_steps / self.n_envs), self._playing(network, noise))
        if self.collector.pending:
            rows = self._transitions(self.collector.drain())
            self.rehearsed.add(rows)
            self.rounds.n_played += rows.size

    def _gap(self, rows: Transitions) -> float:
        return gap(rows, self.witness.expert, self.witness.view, self._horizon, self._rng)

    def _score(self, rows: Transitions) -> float:
        """Of whole episodes: 0 like the floor, and 1 like the expert."""
        return 1 - self._gap(rows) / (self.judge.standing.floor or math.inf)

    def _learn_from_rehearsal(self, newest: Transitions) -> None:
        learner, rounds, witness, settings = self.learner, self.rounds, self.witness, self.settings
        recent = self.rehearsed.latest(rounds.n_recent)
        self._fit_model(witness.expert.rows, newest, [recent, self.rehearsed.rows], rounds.model_updates, rounds.pace)
        witness.reprice(self.rehearsed.rows, settings.guide.coverage, settings.guide.discount, self._rng)
        rate = rounds.pace * settings.guide_rate
        self._record(**learner.improve(witness, recent, rounds.policy_updates, rate, rounds.cloning, self._rng))

    # The stages' roll-outs

    def _study(self, examples: Transitions, newest: Transitions, known: list[Transitions], n_rounds: int) -> None:
        """Fit the model to all that is known, after so many rounds, and then a guide that has no rehearsal."""
        settings, pace = self.settings, (1 + n_rounds / SETTLING_ROUNDS) ** -0.5
        n_updates = settings.steady_updates
        if self.rehearsed.size():
            known, pace = [*known, self.rehearsed.rows], pace * self.rounds.pace
        else:
            n_updates += round(settings.fading_updates * math.exp(-n_rounds / FADING_ROUNDS))
        self._fit_model(examples, newest, known, n_updates, pace)
        if settings.guided and not settings.rehearses:
            self._improve_guide(known, n_updates, pace)

    def _improve_guide(self, known: list[Transitions], n_updates: int, pace: float) -> None:
        visited = join([source.take(source.draw(N_GUIDING_STATES, self._rng)) for source in known])
        n_updates, rate = math.ceil(self.settings.guide_updates * n_updates), pace * self.settings.guide_rate
        self._record(**self.learner.improve(self.witness, visited, max(n_updates, 1), rate, 1.0, self._rng))

    def _fit_model(
        self, examples: Transitions, newest: Transitions, known: list[Transitions], n_updates: int, pace: float
    ) -> None:
        """Its error is measured on the newest transitions, before it trains on them."""
        self.learner.world.calibrate(examples, newest)
        self._record(model_error=float(self.learner.world.error(newest).mean()))
        self._record(**self.learner.fit_model(known, n_updates, pace, self._rng))

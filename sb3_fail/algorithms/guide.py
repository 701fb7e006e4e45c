"""The model and the guide of the forward algorithms. The guide is one network for all steps, which games start from."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from sb3_fail.common.buffers import PropensityBuffer
from sb3_fail.common.forward_settings import ForwardSettings
from sb3_fail.common.in_rounds import InRounds
from sb3_fail.experience.transitions import Transitions, join
from sb3_fail.lookahead.yardstick import Floor
from sb3_fail.nn.mlp import Mlp
from sb3_fail.policies.stepwise import StepwisePolicy

# The rounds in which the fading updates fall by a factor of e, and in which learning rates fall by the root of 2.
FADING_ROUNDS, SETTLING_ROUNDS = 15, 10
N_GUIDING_STATES = 2048


class Guided(InRounds):
    """Drives the learner: in a rehearsal of whole episodes, as LookaheadFAIL does, or on the stages' roll-outs."""

    settings: ForwardSettings
    policy: StepwisePolicy
    _training_parts = (*InRounds._training_parts, "rehearsed")

    def _setup_training(self, rng: np.random.Generator) -> None:
        self.settings = replace(self.settings, guide=self.settings.guide.sized_for(self.policy.head))
        self._setup_learner(self.settings.guide, rng)
        self.rehearsed = self._new_buffer(self.settings.guide.buffer_size)

    @property
    def guide(self) -> Mlp:
        return self.judge.choose(self.learner.network) if self.settings.rehearses else self.learner.network

    @property
    def _acting_guide(self) -> list[Tensor]:
        return self.policy.tempered(self.guide.weights, self.settings.guide_temperature)

    def _adopt_policy(self) -> None:
        weights = self.policy.tempered(self.policy.network.weights, 1 / self.settings.guide_temperature)
        self.learner.network.assign(weights)
        super()._adopt_policy()

    # The rehearsal

    @property
    def _played(self) -> PropensityBuffer:
        return self.rehearsed

    def _policy_rate(self) -> float:
        return self.settings.guide_rate

    def _score(self, rows: Transitions) -> float:
        """Of whole episodes: 0 like the floor, and 1 like the expert."""
        return (self.judge.standing.floor or Floor(math.inf)).score(self._yardstick.gap(rows, self._rng))

    # The stages' roll-outs

    def _study(self, examples: Transitions, newest: Transitions, known: list[Transitions], n_rounds: int) -> None:
        """Fit the model to all that is known, after so many rounds, and then a guide that has no rehearsal."""
        settings, pace = self.settings, (1 + n_rounds / SETTLING_ROUNDS) ** -0.5
        n_updates = max(settings.steady_updates, newest.size // settings.steps_per_update)
        if self.rehearsed.size():
            known, pace = [*known, self.rehearsed.rows], pace * self.rounds.pace
        else:
            n_updates += round(settings.fading_updates * math.exp(-n_rounds / FADING_ROUNDS))
        self._fit_model(examples, newest, known, n_updates, pace)
        if self._guide_is_learning:
            self._improve_guide(known, n_updates, pace)

    @property
    def _guide_is_learning(self) -> bool:
        return self.settings.guided and not self.settings.rehearses

    def _catch_up(self, visited: Transitions) -> bool:
        """Train a rehearsed guide where it has not been, unless it has proved good. Returns whether it was trained."""
        n_updates, rounds = self.settings.catch_up_updates, self.rounds
        if not (self.settings.rehearses and self.guide is self.learner.network and n_updates and visited.size):
            return False
        rate = rounds.pace * self.settings.guide_rate
        self._record(**self.learner.improve(self.witness, visited, n_updates, rate, rounds.cloning, self._rng))
        return True

    def _improve_guide(self, known: list[Transitions], n_updates: int, pace: float) -> None:
        visited = join([source.take(source.draw(N_GUIDING_STATES, self._rng)) for source in known])
        n_updates, rate = math.ceil(self.settings.guide_updates * n_updates), pace * self.settings.guide_rate
        self._record(**self.learner.improve(self.witness, visited, max(n_updates, 1), rate, 1.0, self._rng))

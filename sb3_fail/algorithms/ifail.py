"""iFAIL: Algorithm 3 of Sun, Vemula, Boots and Bagnell (ICML 2019)."""

import copy
import math
from typing import Any

import numpy as np

from sb3_fail.algorithms.forward import ForwardTraining
from sb3_fail.algorithms.guide import N_GUIDING_STATES
from sb3_fail.algorithms.plans import Actor, Round
from sb3_fail.experience.batches import Episode
from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead.witness import Witness
from sb3_fail.rollouts import actors
from sb3_fail.rollouts.collector import Behaviour

# With no demonstrations to take the scale from, it comes from at least this many horizons of play.
SCALE_EPISODES = 3


class IFAIL(ForwardTraining):
    """Interactive FAIL, in up to twice FAIL's steps. See ``ForwardTraining`` for the further arguments.

    Each game matches what follows when the expert takes a stage from the learner's own states, so errors add up
    over the horizon and do not compound. The expert's action goes to the environment and nowhere else.

    :param expert: an SB3 model or policy, or a function from one observation to one action. It is not saved: pass it
        to ``load`` to resume. One whose ``predict`` returns a state is shown each roll-in that it finishes.
    :param demonstrations: only give the scale of the observations.
    """

    _training_parts = (*ForwardTraining._training_parts, "answered", "answers", "shown")
    _transient = (*ForwardTraining._transient, "expert", "_actor")

    def __init__(self, policy: Any, env: Any, demonstrations: Any = None, *, expert: Any = None, **kwargs: Any) -> None:
        if kwargs.get("_init_setup_model", True):
            actors.as_actor(expert)
        self.expert = expert
        self._actor: actors.Actor | None = None
        #: The number of observations that the expert was asked to act on.
        self.n_queries = 0
        super().__init__(policy, env, demonstrations, **kwargs)

    def _setup_training(self, rng: np.random.Generator) -> None:
        super()._setup_training(rng)
        # The latest roll-outs that the expert finished, its transitions in all of them, and its whole episodes.
        self.answered, self.answers = self._new_buffer(1), self._new_buffer(self.settings.transitions_kept)
        self.shown = self._new_buffer(self.settings.guide.buffer_size)

    def _actors(self, n_steps: int) -> list[Actor]:
        return ["expert", *super()._actors(n_steps)]

    def _train(self, current: Round, rollouts: Episodes) -> None:
        if current.actor == "expert":
            self.answered.resize(rollouts.rows.size)
            self.answered.add(rollouts.rows)
            self.answers.add(rollouts.rows.take(rollouts.rows.steps >= current.steps.start))
        elif self.answers.size():
            self._learn_the_world(current.steps, rollouts, self.answers.rows)
            self._play_the_game(current, self._games(rollouts, Episodes(self.answered.rows)))
        self._record(expert_queries=self.n_queries)

    # The scale, and what the guide learns from

    def _prepare_expert(self) -> None:
        if self.expert is None:
            raise ValueError(
                "The expert is not saved with the model. Pass it again: IFAIL.load(path, env, expert=...)."
            )
        if self._actor is not None and self._actor.expert is not actors.as_actor(self.expert).expert:
            self._forget_answers()
        if self.demonstrations is not None:
            super()._prepare_expert()
        self._witness_shown()

    def _on_new_expert(self) -> None:
        """Other demonstrations do not make another expert."""

    def _forget_answers(self) -> None:
        super()._on_new_expert()
        self._actor = None
        self.answers.reset()
        self.shown.reset()

    def _encode_expert(self) -> None:
        super()._encode_expert()
        self._witness_shown()

    def _witness_shown(self) -> None:
        if self.shown.size():
            expert = Episodes(self.shown.latest(self.shown.size()))
            self._witness = Witness(expert, self._states.view(expert), self._horizon)
            self._metric = self.witness.view.metric

    def _rehearse(self, callback: Any) -> bool:
        """The expert first plays a few whole episodes, for the guide to follow."""
        settings, horizon = self.settings, self._horizon
        n_steps = max(min(settings.shown_share * self.plan.end, settings.most_shown), SCALE_EPISODES * horizon)
        behaviour = self._behaviour(Round(range(horizon), "expert", 0))
        while self.shown.size() < n_steps and not self.rounds.n_played:
            if self._scaled and self.collector.run_episodes(horizon, behaviour):
                self.shown.add(self._first_episodes())
            elif self._scaled or not self._play_for_scale(behaviour):
                return False
            self._witness = None
        if self._witness is None:
            self._witness_shown()
        return super()._rehearse(callback)

    @property
    def _scale_steps(self) -> int:
        return math.ceil(SCALE_EPISODES / self.n_envs) * self._horizon

    def _play_for_scale(self, behaviour: Behaviour) -> bool:
        if not self.collector.run_steps(self._scale_steps, behaviour):
            return False
        collected = self.collector.drain()
        self._fit_scale(collected.next_observations)
        rows = self._transitions(collected)
        self._metric = self._states.view(Episodes(rows)).metric
        if self.settings.rehearses:
            self.shown.add(rows)
        return True

    def _plan(self, budget: int | None, restart: bool) -> int:
        """With no rehearsal, random play gives the scale before the pass begins."""
        owed = 0 if self._scaled or self.settings.rehearses else self.n_envs * self._scale_steps
        planned = super()._plan(budget and max(budget - owed, 1), restart)
        return planned + owed if budget is None else budget

    def _run(self, callback: Any) -> None:
        if self._scaled or self.settings.rehearses or self._play_for_scale(self._at_random):
            super()._run(callback)

    def _improve_guide(self, known: list[Transitions], n_updates: int, pace: float) -> None:
        """With no whole episodes to follow, it clones the actions that the model infers from the expert's answers."""
        rows, learner = self.answers.rows.at_most(N_GUIDING_STATES, self._rng), self.learner
        states, actions = rows.states[:, : learner.n_inputs], learner.world.infer_actions(rows)
        learner.fit(self.policy.head.cloning_loss, states, actions, n_updates, pace, self._rng)

    # Asking the expert

    def _behaviour(self, current: Round) -> Behaviour:
        learner = super()._behaviour(current)
        if current.actor != "expert":
            return learner
        expert, first = self._expert_actor(), current.steps.start

        def behaviour(observations: Episode, step: int) -> tuple[np.ndarray, np.ndarray]:
            if step < first and expert.stateless:
                return learner(observations, step)
            self.n_queries += self.n_envs
            answer = expert(observations, self.collector.steps == 0)
            if step < first:
                return learner(observations, step)
            actions = np.reshape(answer, [self.n_envs, *(self.action_space.shape or ())])
            return np.zeros((self.n_envs, self.policy.head.n_dimensions), np.float32), actions

        return behaviour

    def _expert_actor(self) -> actors.Actor:
        """Kept between calls to ``learn``, which may stop in the middle of a roll-in."""
        if self._actor is None:
            self._actor = copy.copy(actors.as_actor(self.expert))
            if self._actor.lacks_statistics:
                self._actor.fix_normalizer(self._vec_normalize_env)
        return self._actor

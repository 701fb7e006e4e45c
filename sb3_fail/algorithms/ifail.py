"""iFAIL: Algorithm 3 of Sun, Vemula, Boots and Bagnell (ICML 2019)."""

import copy
from typing import Any

import numpy as np

from sb3_fail.algorithms.forward import ForwardTraining
from sb3_fail.algorithms.plans import Actor, Stage
from sb3_fail.experience.batches import Episode
from sb3_fail.experience.transitions import Episodes
from sb3_fail.rollouts import actors
from sb3_fail.rollouts.collector import Behaviour

# With no demonstrations to take the scale from, it comes from random play for this many horizons.
SCALE_EPISODES = 3
ANSWERS_KEPT = 30_000


class IFAIL(ForwardTraining):
    """Interactive FAIL, in about n H (H + 1) environment steps. See ``ForwardTraining`` for the further arguments.

    Each game matches what follows when the expert acts once from the learner's own states, so errors add up over the
    horizon and do not compound. The expert's action goes to the environment and nowhere else.

    :param expert: an SB3 model or policy, or a function from one observation to one action. It is not saved: pass it
        to ``load`` to resume. One whose ``predict`` returns a state is shown each roll-in that it finishes.
    :param demonstrations: only give the scale of the observations.
    """

    _training_parts = (*ForwardTraining._training_parts, "answered", "answers")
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
        # The latest roll-outs that the expert finished, and the last transitions of all such roll-outs.
        self.answered, self.answers = self._new_buffer(1), self._new_buffer(ANSWERS_KEPT)

    def _prepare_expert(self) -> None:
        if self.demonstrations is not None:
            super()._prepare_expert()

    @property
    def _actors(self) -> tuple[Actor, ...]:
        return "expert", "uniform"

    def _plan(self, budget: int | None, restart: bool) -> int:
        if self.expert is None:
            raise ValueError(
                "The expert is not saved with the model. Pass it again: IFAIL.load(path, env, expert=...)."
            )
        owed = 0 if self._scaled else self.n_envs * self._scale_steps
        planned = super()._plan(None if budget is None else max(budget - owed, 0), restart)
        return planned + owed if budget is None else budget

    @property
    def _scale_steps(self) -> int:
        return -(-SCALE_EPISODES // self.n_envs) * self._horizon

    def _run(self, callback: Any) -> None:
        if not self._scaled:
            if not self.collector.run_steps(self._scale_steps, super()._behaviour(Stage(0, "uniform", 0))):
                return
            collected = self.collector.drain()
            self._fit_scale(collected.next_observations)
            self.games.metric.copy_(self._states.view(Episodes(self._transitions(collected))).metric)
        super()._run(callback)

    def _behaviour(self, stage: Stage) -> Behaviour:
        learner = super()._behaviour(stage)
        if stage.actor != "expert":
            return learner
        expert = self._expert_actor()

        def behaviour(observations: Episode, step: int) -> tuple[np.ndarray, np.ndarray]:
            if step < stage.step and expert.stateless:
                return learner(observations, step)
            self.n_queries += self.n_envs
            answer = expert(observations, np.full(self.n_envs, step == 0))
            if step < stage.step:
                return learner(observations, step)
            actions = np.reshape(answer, (self.n_envs, *self.action_space.shape))  # type: ignore[misc]
            return np.zeros((self.n_envs, self.policy.head.n_dimensions), np.float32), actions

        return behaviour

    def _expert_actor(self) -> actors.Actor:
        """Kept between calls to ``learn``, which may stop in the middle of a roll-in."""
        if self._actor is None or self._actor.expert is not actors.as_actor(self.expert).expert:
            self._actor = copy.copy(actors.as_actor(self.expert))
            if self._actor.lacks_statistics:
                self._actor.fix_normalizer(self._vec_normalize_env)
        return self._actor

    def _train_stage(self, stage: Stage, rollouts: Episodes) -> None:
        if stage.actor == "expert":
            self.answered.resize(rollouts.rows.size)
            self.answered.add(rollouts.rows)
            self.answers.add(rollouts.rows.take(rollouts.rows.steps == stage.step))
        else:
            self._learn_the_world(stage, rollouts, self.answers.rows)
            self._solve(range(stage.step, stage.step + 1), rollouts, Episodes(self.answered.rows))
        self._record(expert_queries=self.n_queries)

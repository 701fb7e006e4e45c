"""LookaheadFAIL: our variant of FAIL for long horizons. The paper's guarantee does not cover it."""

import math
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_fail.common.base import POLICY_NAMES, ObservationImitation
from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.learner import Lookahead
from sb3_fail.lookahead.world import ModelShape, WorldModel
from sb3_fail.policies.shared import SharedPolicy

# A round is this share of the steps so far, within limits.
ROUND_SHARE, SHORTEST_ROUND, LONGEST_ROUND = 0.1, 1000, 3000
# Updates in a round of the shortest length. The model's grow as its length, and the policy's as the root of that.
MODEL_UPDATES, POLICY_UPDATES = 170, 100
# Trained on single steps, a model errs twice as far after ten, and a policy that runs in it falls in reality.
MODEL_SHAPE, MODEL_BATCH = ModelShape(width=128, depth=3, inverse_width=128, remembers=True, span=4), 96
# This deeper model takes a share of the usual learning rate.
MODEL_PACE = 0.75
# The policy is trained from the states of this many rounds, and half of the model's batches come from them.
RECENT_ROUNDS = 3
# Learning rates fall as the root of the number of rounds, over this.
SETTLING_ROUNDS = 8
# Cloning makes the quickest start, but inferred actions are biased. It fades as this power of the learning rates.
CLONING_WEIGHT, CLONING_FADE = 6.0, 4
BUFFER_SIZE = 200_000
# A round holds only a few noisy episodes, so its distance moves a running average by this share, and that is judged.
TRUST = 0.4
# With no budget, training stops once the distance has not fallen by this much for a while: so many rounds, and so
# many times the steps that it took to get there.
PROGRESS, PATIENCE, PATIENCE_SHARE, LARGEST_DEFAULT = 0.03, 10, 0.5, 500_000
# A learner that is still farther away than this may be on a plateau, and gets this many horizons to leave it.
FAR, PLATEAU_HORIZONS = 0.3, 250


class LookaheadFAIL(ObservationImitation):
    """Matches the expert's observations step by step, as FAIL does, in a number of steps that is linear in the horizon.

    Each round plays one shared policy with noise, fits a model to what happened, and trains the policy to stay near
    the demonstrations along paths that the model imagines. ``predict`` uses the policy whose real episodes were the
    closest to the expert's. See ``ObservationImitation`` for the arguments.
    """

    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(POLICY_NAMES, SharedPolicy)
    _training_parts = (*ObservationImitation._training_parts, "lookahead", "rollout_buffer")

    def __init__(
        self,
        policy: str | type[SharedPolicy],
        env: GymEnv | str | None,
        demonstrations: Any = None,
        *,
        learning_rate: float | Schedule = 5e-3,
        **kwargs: Any,
    ) -> None:
        #: The distance to the expert, from 0 to 1, of the policy that ``predict`` uses.
        self.best_distance = math.inf
        self._distance: float | None = None
        self._n_collected, self._stops_itself = 0, False
        # The distance, the rounds and the steps at the last clear improvement.
        self._milestone = [math.inf, 0, 0]
        # Saved, so that a checkpoint keeps its sizes whatever the defaults become.
        self._model_shape: Any = list(MODEL_SHAPE)
        self._default_arch = list(SharedPolicy.default_arch)
        super().__init__(policy, env, demonstrations, learning_rate=learning_rate, **kwargs)

    def _make_policy(self, rng: np.random.Generator, **options: Any) -> Any:
        net_arch = self.policy_kwargs.get("net_arch")
        return super()._make_policy(rng, net_arch=self._default_arch if net_arch is None else net_arch)

    def _setup_training(self, rng: np.random.Generator) -> None:
        head = self.policy.head
        self.world = WorldModel(self._n_states, head, ModelShape(*self._model_shape), rng).to(self.device)
        self.lookahead = Lookahead(self.policy.new_network(rng), head, self._n_states, rng).to(self.device)
        self.rollout_buffer = self._new_buffer(BUFFER_SIZE)

    def _plan(self, budget: int | None, restart: bool) -> int:
        self._stops_itself = budget is None
        if restart:
            # The task or the demonstrations may have changed, so older distances do not compare.
            self.best_distance, self._distance = math.inf, None
            self._milestone = [math.inf, self._n_updates, self._n_collected]
        return max(LARGEST_DEFAULT - (0 if restart else self.num_timesteps), 0) if budget is None else budget

    def _run(self, callback: Any) -> None:
        while not (self._stops_itself and self._has_converged()):
            callback.on_rollout_start()
            length = min(max(ROUND_SHARE * self._n_collected, SHORTEST_ROUND), LONGEST_ROUND)
            complete = self.collector.run_steps(
                math.ceil(length / self.n_envs), self._exploring(self.lookahead.network)
            )
            # A budget that is shorter than the first round still trains on what it has.
            if not complete and (self._n_updates or not self.collector.pending):
                break
            callback.on_rollout_end()
            rows = self._transitions(self.collector.drain())
            self.rollout_buffer.add(rows)
            self._n_collected += rows.size
            if self._n_updates:
                self._judge(rows.size)
            self._update(rows)
            self._count_update()

    def _update(self, latest: Transitions) -> None:
        effort = max(latest.size / SHORTEST_ROUND, 1 / 16)
        pace, tracker = (1 + self._n_updates / SETTLING_ROUNDS) ** -0.5, self._expert_tracker
        recent = self.rollout_buffer.latest(RECENT_ROUNDS * latest.size)
        self.world.calibrate(tracker.expert.rows, latest)
        sources = [recent, self.rollout_buffer.rows]
        error = self.world.fit(sources, round(effort * MODEL_UPDATES), MODEL_BATCH, MODEL_PACE * pace, self._rng)
        rate, n_updates = pace * self._learning_rate(), round(effort**0.5 * POLICY_UPDATES)
        distance = self.lookahead.improve(
            self.world, tracker, recent, pace**CLONING_FADE * CLONING_WEIGHT, n_updates, rate, self._rng
        )
        if self.best_distance == math.inf:
            self.policy.network.assign(self.lookahead.network.weights)
        self._record(model_error=error, imagined_distance=distance)

    def _judge(self, n_new: int) -> None:
        """Keep the policy that has just played if it was the closest yet.

        With many environments a round covers only part of an episode, so the rounds before it fill the rest.
        """
        rows = self.rollout_buffer.latest(max(n_new, self._horizon * self.n_envs))
        latest = self._expert_tracker.average_cost(rows, self._rng)
        distance = self._distance = (
            latest if self._distance is None else self._distance + TRUST * (latest - self._distance)
        )
        if distance < self.best_distance:
            self.best_distance = distance
            self.policy.network.assign(self.lookahead.network.weights)
        if distance < self._milestone[0] - PROGRESS:
            self._milestone = [distance, self._n_updates, self._n_collected]
        self._record(distance=distance, best_distance=self.best_distance)

    def _has_converged(self) -> bool:
        _, n_rounds, n_steps = self._milestone
        if self.best_distance > FAR and self._n_collected < PLATEAU_HORIZONS * self._horizon:
            return False
        return self._n_updates - n_rounds > PATIENCE and self._n_collected > (1 + PATIENCE_SHARE) * n_steps

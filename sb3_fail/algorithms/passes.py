"""The course of forward training: passes of a rehearsal and then the stages, and the roll-outs of each round."""

import math
import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th

from sb3_fail.algorithms.guide import Guided
from sb3_fail.algorithms.plans import Actor, Plan, Planner, Round
from sb3_fail.algorithms.stages import Stages, Trial
from sb3_fail.experience.batches import Episode
from sb3_fail.experience.transitions import Episodes, Transitions
from sb3_fail.lookahead.yardstick import IMITATED
from sb3_fail.nn.heads import StochasticHead
from sb3_fail.nn.mlp import in_numpy, run
from sb3_fail.policies.encoders import to_numpy
from sb3_fail.rollouts.collector import Behaviour

# A guide that has converged without imitating the expert gets only this part of its share of a budget.
POOR_SHARE = 0.5
# A pass is at least this share of all the passes before it.
GROWTH = 0.7
# The stages' solutions are dropped if the guide comes to score this much more than they did. Scores are noisy.
OVERTAKEN = 0.2


class InPasses(Guided):
    """A pass goes on across calls to ``learn``. The next is as large as the budget, or larger if much came before it.

    However a budget is cut, the last whole pass has about a quarter of it or more, and builds on the others.
    """

    _training_parts = (*Guided._training_parts, "plan", "stages", "rollout_buffer")
    #: Whether a checkpoint was saved with roll-outs under way, and whether the clock-free network is up to date.
    _interrupted, _distilled = False, True

    def _setup_training(self, rng: np.random.Generator) -> None:
        super()._setup_training(rng)
        self.plan, self.stages, self.rollout_buffer = Plan(), Stages(self.policy), self._new_buffer(1)

    def _adopt_policy(self) -> None:
        super()._adopt_policy()
        self.stages.adopt()
        self._drop_rollouts()
        self._distilled = True

    def _on_new_expert(self) -> None:
        super()._on_new_expert()
        self.plan, self.stages = Plan(), Stages(self.policy)
        self.policy.n_trained.zero_()
        self._drop_rollouts()

    def _drop_rollouts(self) -> None:
        self.plan.n_done, self._collector = 0, None
        self.rollout_buffer.reset()

    def _on_step(self, *args: Any) -> bool:
        self.plan.n_steps += 0 if self._warm_up_left else self.n_envs
        return super()._on_step(*args)

    # The plan

    def _actors(self, n_steps: int) -> list[Actor]:
        """Who takes the steps of a stage of this length, in each of its rounds."""
        return ["uniform"] if n_steps == 1 else ["policy"] * self.settings.block_rounds

    @property
    def _planner(self) -> Planner:
        return Planner(self.settings, self._horizon, self.policy.span, self.n_envs, self._actors)

    def _plan(self, budget: int | None, restart: bool) -> int:
        plan, is_fixed = self.plan, self.settings.n_rollouts is not None
        if self._interrupted and self._collector is None and plan.rounds:
            plan.n_done += self.n_envs
        self._interrupted, self._budget, self._owes_a_pass = False, budget, False
        if plan.under_way:
            outlasts = not plan.open_ended if budget is None else plan.n_steps + budget > plan.end
            self._owes_a_pass = outlasts and not is_fixed
        elif budget != 0 and (restart or not plan.end or (budget and not is_fixed)):
            self._begin_pass(budget)
            self._warn_if_too_small(budget)
        if budget is not None:
            return budget
        return self._left_of_pass + self._owes_a_pass * self._default_size

    @property
    def _left_of_pass(self) -> int:
        if not self.plan.laid_out:
            return self.plan.end - self.plan.n_steps + self._planner.cheapest
        return self.plan.cost(self.n_envs) - self.n_envs * len(self.collector.pending)

    @property
    def _default_size(self) -> int:
        return self._planner.default_budget + self.settings.rehearses * self.settings.longest_rehearsal

    def _begin_pass(self, budget: int | None) -> None:
        plan, settings = self.plan, self.settings
        plan.start, plan.open_ended, plan.laid_out = plan.n_steps, budget is None, False
        self.stages.n_inherited = int(self.policy.n_trained)
        if settings.n_rollouts is None:
            plan.end = plan.start + (self._default_size if budget is None else max(budget, round(GROWTH * plan.start)))
        if not settings.rehearses:
            self._lay_out()

    def _lay_out(self) -> None:
        """Spread over the stages what the rehearsal has left."""
        plan, planner, n_rollouts = self.plan, self._planner, self.settings.n_rollouts
        left = planner.default_budget if plan.open_ended and n_rollouts is None else plan.end - plan.n_steps
        plan.laid_out, plan.stage_steps = True, planner.stage_steps(None if n_rollouts else left)
        if n_rollouts:
            plan.rounds = planner.even(plan.stage_steps, n_rollouts)
        elif left >= planner.cheapest or not self.settings.rehearses:
            plan.rounds = planner.within(plan.stage_steps, left)
        if plan.rounds:
            self._open_stage(plan.rounds[0].steps)
        if plan.open_ended or n_rollouts:
            plan.end = plan.n_steps + plan.cost(self.n_envs)

    def _warn_if_too_small(self, budget: int | None) -> None:
        needed = self.plan.cost(self.n_envs) if self.plan.laid_out else self._planner.cheapest
        if budget is not None and budget < needed and not self.plan.n_steps:
            warnings.warn(
                f"A budget of {budget:,} steps cannot reach the last of the {self.horizon} steps: that takes "
                f"{needed:,}. Later steps act with the latest trained policy until learn() is called again.",
                stacklevel=5,
            )

    # A pass

    def _run(self, callback: Any) -> None:
        self._finish_pass(callback)
        if self._owes_a_pass and not self.collector.stopped:
            self._begin_pass(self._budget and self._total_timesteps - self.num_timesteps)
            self._finish_pass(callback)

    def _finish_pass(self, callback: Any) -> None:
        if not self.plan.laid_out:
            if not self._rehearse(callback):
                return
            self._lay_out()
        while self.plan.rounds:
            callback.on_rollout_start()
            if not self._collect(current := self.plan.rounds[0]):
                return
            callback.on_rollout_end()
            if self.rollout_buffer.size():
                self._record_propensities(current, self.rollout_buffer.rows)
                self._train(current, Episodes(self.rollout_buffer.rows))
            if self.plan.ends_a_stage:
                self._end_stage(current.steps)
            self.rollout_buffer.reset()
            self.plan.advance()
            self._count_update()

    def _rehearse(self, callback: Any) -> bool:
        """Train the guide until it converges or has had its share. Returns False if it was stopped before that."""
        plan, settings, cheapest = self.plan, self.settings, self._planner.cheapest
        reserve = round((1 - settings.guide_share) * (plan.end - plan.start))
        if plan.open_ended:
            reserve = self._planner.default_budget
        elif settings.stage_steps and cheapest <= plan.end - plan.start:
            reserve = max(reserve, cheapest)
        last = plan.end - (reserve if reserve >= cheapest else 0)
        while self.rounds.n_played or plan.n_steps < last:
            if not self.rounds.n_played and plan.end - plan.n_steps >= cheapest and self._guide_is_done():
                break
            is_untried = self.judge.standing.best == -math.inf
            n_left = min(last - plan.n_steps, self._total_timesteps - self.num_timesteps)
            if self.collector.stopped or not self._play_a_round(n_left, callback):
                return False
            if is_untried and not self.stages.adopted:
                # Beating a guide that was too young to have a score says little.
                self.stages.own[:] = False
            self._follow_guide()
            self._count_update()
        return True

    def _guide_is_done(self) -> bool:
        """A guide that imitates the expert is the best use of a small budget. Another leaves more to games."""
        settings = self.settings
        share = settings.guide_share * (1 if self.stages.guide_score >= IMITATED else POOR_SHARE)
        n_least = min(share * self.plan.end, settings.shortest_rehearsal)
        return self._has_converged(n_least, settings.plateau_horizons * self._horizon)

    @property
    def _is_overtaken(self) -> bool:
        """A trial that is still under way counts, since a small budget may never finish one."""
        standing = self.judge.standing
        return max(standing.best, standing.score if standing.n_steps else -math.inf) > self.stages.score + OVERTAKEN

    def _follow_guide(self) -> None:
        """Among solutions, the guide stays as it was when they were found, until a pass comes to its stage."""
        if self._is_overtaken:
            self.stages.own[:] = False
        if math.isfinite(self.judge.standing.best):
            self.stages.guide_score = self.judge.standing.best + self.judge.standing.doubt
        if not self.stages.own.any():
            self.stages.follow(self._acting_guide, range(self._horizon))
            self.policy.network.assign(self._acting_guide)
        self._distilled = False

    @abstractmethod
    def _train(self, current: Round, rollouts: Episodes) -> None:
        """Learn from a round's roll-outs."""

    def _open_stage(self, steps: range) -> None:
        """Give a stage the weights that it starts from."""
        if self.settings.guided:
            self.stages.follow(self._acting_guide, steps)
        elif self.settings.warm_start == "previous" and steps.stop > self.stages.n_inherited and steps.start:
            self.stages.install(steps, self.stages.after_previous(steps), own=False)

    def _end_stage(self, steps: range) -> None:
        stages, following = self.stages, self.plan.rounds[1:2]
        self.policy.n_trained.clamp_(min=steps.stop)
        stages.trial, self._distilled = Trial(), False
        if following:
            self._open_stage(following[0].steps)
            return
        stages.adopted = False
        if self.settings.rehearses and self.rollout_buffer.size():
            stages.score = self._score(self.rollout_buffer.rows)
            if self._is_overtaken:
                self._follow_guide()

    # Roll-outs

    def _collect(self, current: Round) -> bool:
        """Fill the rollout buffer. Returns False if the budget or a callback stopped that."""
        if not self.rollout_buffer.size():
            self.rollout_buffer.resize(Plan([current]).cost(self.n_envs) + 1)
        behaviour = self._behaviour(current)
        while self.plan.n_done < current.n_rollouts:
            if not self.collector.run_episodes(current.steps.stop, behaviour):
                return False
            self.rollout_buffer.add(self._first_episodes())
            self.plan.n_done += self.n_envs
        return True

    def _first_episodes(self) -> Transitions:
        collected = self.collector.drain()
        rows = self._transitions(collected)
        return rows if self.n_envs == 1 else rows.take(th.as_tensor(collected.first_episode))

    def _behaviour(self, current: Round) -> Behaviour:
        """Sample from the stages' policies, but for a uniform probe."""
        policy, rng = self.policy, self._rng
        encode, head, decode, span = policy.encoder.in_numpy(), policy.head, policy.decode, policy.span
        stacked = [to_numpy(weight) for weight in self.stages.acting(current.steps)]
        networks = [in_numpy(arrays, policy.steps.activation) for arrays in zip(*stacked, strict=True)]
        n_sampled = current.steps.start if current.actor == "uniform" else current.steps.stop

        def behaviour(observations: Episode, step: int) -> tuple[np.ndarray, np.ndarray]:
            if step >= n_sampled:
                return self._at_random()
            actions = head.sample(networks[step // span](encode(observations)), rng)
            return actions, decode(actions)

        return behaviour

    def _record_propensities(self, current: Round, rows: Transitions) -> None:
        """For a whole round at once, which keeps the work out of the roll-in loop. No policy has changed since."""
        head, episodes, weights = self.policy.head, Episodes(rows), self.stages.acting(current.steps)
        assert isinstance(head, StochasticHead)
        steps = th.arange(len(weights[0]) * self.policy.span, device=self.device).view(len(weights[0]), -1, 1)
        table = (episodes.first + th.minimum(steps, episodes.lengths - 1)).flatten(1)
        outputs = run(weights, self.policy.steps.activation, rows.states[table, : self.policy.encoder.width])
        propensities = head.propensity(outputs, rows.actions[table])
        live = (steps < episodes.lengths).flatten(1)
        rows.propensities[table[live]] = propensities[live]
        if current.actor == "uniform":
            rows.propensities[rows.steps >= current.steps.start] = head.uniform_propensity

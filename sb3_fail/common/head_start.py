"""Giving the learner a head start from steps that were logged earlier.

They go into the buffer as its oldest rows, so the latest rows are always the rounds' own, and a checkpoint needs
nothing more: whatever the buffer holds beyond the rounds' steps came from before.
"""

import math
from typing import Any, Self

from sb3_fail import logged
from sb3_fail.common import task
from sb3_fail.common.in_rounds import InRounds
from sb3_fail.common.threads import limited_threads
from sb3_fail.experience.batches import take
from sb3_fail.experience.transitions import Transitions, join
from sb3_fail.lookahead.rounds import BRIEF
from sb3_fail.rollouts.collector import Collected

# n logged steps get the updates of so many rounds: the root of n over the steps of a round, times these.
MODEL_ROUNDS, POLICY_ROUNDS = 2.0, 0.5
# While earlier steps outnumber the rounds' own, a round's updates are multiplied by up to this.
MOST_EFFORT = 2.0


class WithHeadStart(InRounds):
    """Adds ``add_experience``, and keeps the floor of the score honest for a policy that is skilled from the start."""

    def add_experience(self, source: Any, *, clips: bool = False, allow_pickle: bool = False) -> Self:
        """Train on steps that were logged in this environment, by any policy, and keep them for ``learn``.

        They do not count towards ``num_timesteps``. Their rewards are not read, and their actions are not imitated.

        :param source: an SB3 replay buffer, a Minari dataset, imitation's trajectories or transitions, a dict of
            arrays, the path of any of these, or a list of them.
        :param clips: whether the steps are pieces from anywhere in an episode, and need not begin at a reset.
        :param allow_pickle: whether to unpickle a file, as ``save_replay_buffer`` writes. That can run any code.
        """
        if self.env is None:
            raise ValueError("The model has no environment. Pass env= to load(), or call set_env().")
        log = logged.Log.of(logged.read(source, allow_pickle), self.observation_space, self.action_space, clips)
        task.check_fit(log.episodes, self.env, None, self.check_resets)
        with limited_threads(self.n_threads):
            self._prepare_expert()
            rows = self._encode_log(_last(log.collected(self._horizon), self._played.buffer_size))
            self._keep_as_oldest(rows)
            self._study_log(rows)
            self._hand_over()
        return self

    def _hand_over(self) -> None:
        """Let ``predict`` use the policy that is the best bet."""
        self.policy.network.assign(self.judge.choose(self.learner.network).weights)

    def _encode_log(self, collected: Collected) -> Transitions:
        """The log stands in for a warm-up, though not for a video's, since it has no pictures.

        No more of it is studied than a warm-up has, or it would outweigh later play, which is more like the expert's.
        """
        recovery = self._recovery.recovery
        if recovery is not None and not recovery.n_studied:
            if len(collected.steps) < recovery.n_warm_up:
                raise ValueError(
                    f"Until this recording has been read, a log needs {recovery.n_warm_up:,} steps, and this has "
                    f"{len(collected.steps):,}. Pass more, or call learn({recovery.n_warm_up}) first."
                )
            self._transitions(_last(collected, recovery.n_warm_up))
            if not self._scaled:
                self._fit_scale(collected.next_observations)
        return self._transitions(collected, study=False)

    def _keep_as_oldest(self, rows: Transitions) -> None:
        buffer = self._played
        everything = join([rows, buffer.latest(buffer.size())]) if buffer.size() else rows
        buffer.reset()
        buffer.add(everything)

    def _study_log(self, rows: Transitions) -> None:
        """The policy has to wait if the recording cannot be read yet."""
        rounds, learner, everything = self.rounds, self.learner, self._played.rows
        settings, size = rounds.settings, math.sqrt(rows.size / rounds.settings.round_steps)
        examples = rows if self._witness is None else self.witness.expert.rows
        learner.world.calibrate(examples, rows)
        n_model = math.ceil(MODEL_ROUNDS * size * settings.model_updates)
        learner.fit_model([rows, everything], examples, n_model, rounds.pace, self._rng)
        if self._witness is not None:
            n_policy = math.ceil(POLICY_ROUNDS * size * settings.policy_updates)
            rate = rounds.pace * self.lr_schedule(1.0)
            learner.improve(self.witness, everything, n_policy, rate, rounds.cloning, self._rng, rounds.reach)
        if not self.judge.standing.floor and not rounds.is_trial:
            # The rest of a round under way would no longer be unskilled.
            rounds.end()
            rounds.is_trial = rounds.n_before > 0

    @property
    def _n_earlier(self) -> int:
        """The steps from before the rounds: logged ones, and those that were played for other demonstrations."""
        return max(self._played.size() - self.rounds.n_before - self.rounds.n_played, 0)

    @property
    def _head_start(self) -> float:
        """They have done the first exploring. As much noise again would keep a body that can fall from getting on."""
        return math.sqrt(self._n_earlier / self.rounds.settings.age_steps)

    @property
    def _effort(self) -> float:
        return super()._effort * min(math.sqrt(1 + self._n_earlier / max(self.rounds.n_before, 1)), MOST_EFFORT)

    # The floor is set by doing nothing, and by the play before that. With a head start, that has to be random play.

    @property
    def _warm_up_left(self) -> int:
        owed = BRIEF * self.rounds.settings.round_steps - self.rounds.n_before
        if super()._warm_up_left or self.judge.standing.floor or self.rounds.n_played or not self._n_earlier:
            return super()._warm_up_left
        return max(math.ceil(owed / self.n_envs) - len(self.collector.pending), 1) if owed > 0 else 0

    def _warm_up(self) -> bool:
        if self._n_earlier and self._warm_up_left and not self.collector.pending:
            self.collector.reset()
        return super()._warm_up()

    def _use_warm_up(self, rows: Transitions) -> None:
        super()._use_warm_up(rows)
        self.rounds.is_trial |= self._n_earlier > 0


def _last(collected: Collected, n: int) -> Collected:
    return Collected(*(take(column, slice(-n, None)) for column in collected))

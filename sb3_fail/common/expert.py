"""An algorithm's dealings with its demonstrations: finding them, checking them, and keeping up with what they show."""

import warnings
from typing import Any

import numpy as np

from sb3_fail.common import task
from sb3_fail.common.checkpoints import Checkpointed
from sb3_fail.common.states import States
from sb3_fail.common.target import Target
from sb3_fail.demonstrations import Demonstrations, checks
from sb3_fail.demonstrations.bundled import bundled_for
from sb3_fail.experience.batches import Episode
from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.witness import Witness
from sb3_fail.lookahead.yardstick import Yardstick
from sb3_fail.recovery import Recovery, recovery_for
from sb3_fail.rollouts.collector import Collected


class RecoverySlot:
    """A training part whose recovery can be built only once there is an environment. Until then it holds the state."""

    def __init__(self) -> None:
        self.recovery: Recovery | None = None
        self.state: dict[str, Any] = {}

    def fill(self, recovery: Recovery | None, resume: bool) -> None:
        if recovery is not None and resume and (state := self.state_dict()):
            recovery.load_state_dict(state)
        self.recovery, self.state = recovery, {}

    def state_dict(self) -> dict[str, Any]:
        return self.state if self.recovery is None else self.recovery.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recovery, self.state = None, state


class WithExpert(Checkpointed):
    """Keeps ``witness`` in step with ``demonstrations``, which a user may replace at any time."""

    learner: Learner
    horizon: int | None
    dt: float | None
    check_resets: bool
    _states: States
    _rng: np.random.Generator
    #: Whether the policy knows the step. It can then wait, and has no use for clips.
    _has_clock = True

    def _init_expert(self, demonstrations: Any) -> None:
        self.demonstrations, self._recovery = demonstrations, RecoverySlot()
        # Whether the scale is fixed, and whether the policy's came with weights that were set.
        self._scaled = self._scale_adopted = False
        self._demonstrations_left_out = False
        self._checksum: int | None = None
        self._forget_expert()

    def _forget_expert(self) -> None:
        self._target: Target | None = None
        self._witness: Witness | None = None

    @property
    def _horizon(self) -> int:
        if self.horizon is None:
            raise ValueError(
                "The environment states no time limit. Pass horizon=, the number of actions in an episode."
            )
        return self.horizon

    @property
    def witness(self) -> Witness:
        assert self._witness is not None
        return self._witness

    @property
    def _yardstick(self) -> Yardstick:
        return Yardstick(self.witness.expert, self.witness.view, self._horizon, self.witness.timed)

    @property
    def _skips_flaws(self) -> bool:
        return False

    def _conform(self, source: Any) -> Demonstrations:
        demos = checks.conform(Demonstrations.load(source), self.observation_space)
        if demos.clips and self._has_clock:
            raise ValueError(f"{type(self).__name__} matches each step, and clips have none. Use LookaheadFAIL.")
        return demos

    def _prepare_expert(self) -> None:
        """Find and check the demonstrations, unless that is done, and take the scale from the first ones."""
        assert self.env is not None
        if self._target is not None and self.demonstrations is self._target.recording:
            return
        demos = self._conform(self._bundled() if self.demonstrations is None else self.demonstrations)
        dt = self.dt or task.step_seconds(self.env)
        task.check_fit(demos, self.env, self._horizon, self.check_resets, dt)
        recovery, checksum = recovery_for(demos, self.observation_space, dt), demos.checksum()
        is_new = self._checksum not in (None, checksum)
        self._recovery.fill(recovery, resume=not is_new)
        self.demonstrations, self._checksum = demos, checksum
        self._target, self._witness = Target(demos, recovery, dt, self._horizon, self._skips_flaws), None
        if self._target.is_ready:
            self._encode_expert()
        if is_new:
            self._on_new_expert()

    def _bundled(self) -> Demonstrations:
        assert self.env is not None
        if self._demonstrations_left_out:
            raise ValueError(
                "The demonstrations were left out of this checkpoint. Pass them again: "
                f"{type(self).__name__}.load(path, env, demonstrations=...)."
            )
        demos = bundled_for(self.env)
        print(f"Using the bundled {demos}. Pass demonstrations= to imitate your own expert.")
        return demos

    def _on_new_expert(self) -> None:
        """Drop whatever was concluded about the expert before."""

    def _fit_scale(self, observations: Episode) -> None:
        if not self._scale_adopted:
            self._states.encoder.fit(observations)
        self._states.fit_features(observations)
        self._scaled = True

    def _encode_expert(self) -> None:
        assert self._target is not None
        demos = self._target.demonstrations(bool(self.learner.world.can_terminate))
        if any(self._target.skipped) and self._witness is None:
            n_episodes, n_steps = self._target.skipped
            print(
                f"Skipping {n_steps:,} steps of the demonstrations: their pauses, and {n_episodes} episode(s) that the "
                "others contradict. Pass skip_flaws=False to follow them all."
            )
        if not self._scaled:
            self._fit_scale(self._target.to_scale_by(demos))
        yardstick = self._target.yardstick(demos, self._states)
        self._witness = Witness(yardstick.expert, yardstick.view, self._horizon, yardstick.timed)

    def _transitions(self, collected: Collected, study: bool = True) -> Transitions:
        """Encode what was collected. It may change how the recording is read, or how its short episodes are taken.

        :param study: whether the recovery learns from it.
        """
        can_terminate, recovery = self.learner.world.can_terminate, self._recovery.recovery
        is_news = bool(collected.terminated.any() and not can_terminate)
        can_terminate |= is_news
        is_news |= study and recovery is not None and recovery.study(collected.pieces(), self._rng)
        if is_news and self._target is not None and self._target.is_ready:
            self._encode_expert()
        return self._states.of_play(collected)

    def _warn_of_unrecovered(self) -> None:
        if self._target is not None and (unrecovered := self._target.unrecovered()):
            warnings.warn(
                f"The observation's coordinates {unrecovered} cannot be read off the recording reliably, so the "
                "learner was hardly asked to match them.",
                stacklevel=3,
            )

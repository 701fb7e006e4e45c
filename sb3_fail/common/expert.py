"""An algorithm's dealings with its demonstrations: finding them, checking them, and encoding them."""

import zlib
from typing import Any

import numpy as np

from sb3_fail.common import task
from sb3_fail.common.checkpoints import Checkpointed
from sb3_fail.common.states import States, within_horizon
from sb3_fail.demonstrations import Demonstrations, checks
from sb3_fail.demonstrations.bundled import bundled_for
from sb3_fail.experience.batches import Episode, parts
from sb3_fail.experience.transitions import Transitions
from sb3_fail.lookahead.learner import Learner
from sb3_fail.lookahead.witness import Witness
from sb3_fail.rollouts.collector import Collected


class WithExpert(Checkpointed):
    """Keeps ``witness`` in step with ``demonstrations``, which a user may replace at any time."""

    learner: Learner
    horizon: int | None
    check_resets: bool
    _states: States

    def _init_expert(self, demonstrations: Any) -> None:
        self.demonstrations = demonstrations
        # Whether the scale is fixed, and whether the policy's came with weights that were set.
        self._scaled = self._scale_adopted = False
        self._demonstrations_left_out = False
        self._checksum: int | None = None
        self._forget_expert()

    def _forget_expert(self) -> None:
        self._witness: Witness | None = None
        self._prepared: Demonstrations | None = None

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

    def _conform(self, source: Any) -> Demonstrations:
        return checks.conform(Demonstrations.load(source), self.observation_space)

    def _prepare_expert(self) -> None:
        """Find and check the demonstrations, unless that is done, and take the scale from the first ones."""
        assert self.env is not None
        if self._prepared is not None and self.demonstrations is self._prepared:
            return
        demos = self._conform(self._bundled() if self.demonstrations is None else self.demonstrations)
        task.check_fit(demos, self.env, self._horizon, self.check_resets)
        self.demonstrations = self._prepared = demos
        if not self._scaled:
            self._fit_scale(within_horizon(demos, self._horizon))
        self._encode_expert()
        before, self._checksum = self._checksum, _checksum(demos)
        if before not in (None, self._checksum):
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
        assert self._prepared is not None
        expert = self._states.of_episodes(self._prepared, self._horizon, bool(self.learner.world.can_terminate))
        self._witness = Witness(expert, self._states.view(expert), self._horizon)

    def _transitions(self, collected: Collected) -> Transitions:
        """Encode what was collected. The first termination changes how short demonstrations are understood."""
        rows, can_terminate = self._states.of_play(collected), self.learner.world.can_terminate
        if collected.terminated.any() and not can_terminate:
            can_terminate.fill_(True)
            if self._prepared is not None:
                self._encode_expert()
        return rows


def _checksum(demos: Demonstrations) -> int:
    checksum = 0
    for episode in demos.episodes:
        for array in parts(episode).values():
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum

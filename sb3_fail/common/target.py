"""What is imitated: demonstrations, brought to the environment's rate and states, and the view that compares them."""

from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_fail.common.states import States
from sb3_fail.demonstrations import Demonstrations, checks
from sb3_fail.demonstrations.alignment import resample
from sb3_fail.demonstrations.cleaning import without_flaws
from sb3_fail.experience.batches import Episode, concatenate, count_rows, take
from sb3_fail.lookahead.view import View, reliability
from sb3_fail.lookahead.yardstick import Yardstick
from sb3_fail.recovery import Recovery

# A coordinate is named as not recovered if it counts for less than this share of its weight.
UNRELIABLE = 0.25


@dataclass
class Target:
    """:param recording: conformed demonstrations.
    :param recovery: reads them, unless they hold whole observations.
    :param skip_flaws: whether pauses, and odd episodes that the others contradict, are left out.
    """

    recording: Demonstrations
    recovery: Recovery | None
    dt: float | None
    horizon: int
    skip_flaws: bool
    skipped: tuple[int, int] = (0, 0)
    """The episodes and the steps that the last call to ``demonstrations`` left out."""

    @property
    def is_ready(self) -> bool:
        return self.recovery is None or self.recovery.n_studied > 0

    def demonstrations(self, can_terminate: bool) -> Demonstrations:
        """Whole observations, one for each step up to the horizon, in episodes whose endings are known."""
        if self.recovery is not None:
            demos = self.recovery.read()
        else:
            demos = self.recording if self.dt is None else resample(self.recording, self.dt)
        demos = with_endings(demos, self.horizon, can_terminate)
        if self.skip_flaws:
            whole, demos = demos, without_flaws(demos)
            self.skipped = len(whole) - len(demos), whole.lengths.sum() - demos.lengths.sum()
        return _in_pieces(demos, self.horizon) if demos.clips else demos.replace(episodes=_cut(demos, self.horizon))

    def to_scale_by(self, demos: Demonstrations) -> Episode:
        """A first reading is rough, and often too narrow, so the learner's own play counts as well."""
        return concatenate([*demos.episodes, *([] if self.recovery is None else self.recovery.tests[:1])])

    def yardstick(self, demos: Demonstrations, states: States) -> Yardstick:
        """From the result of ``demonstrations``. What is read unreliably counts for less."""
        expert = states.of_episodes(demos, self.horizon)
        if self.recovery is None:
            view = states.view(expert)
        else:
            own, as_read = map(states, self.recovery.tests)
            view = View.of_reading(expert, states.n_features, own, as_read)
        return Yardstick(expert, view, self.horizon, timed=not demos.clips)

    def unrecovered(self) -> list[int]:
        """The flat coordinates of the observation that cannot be read off the recording, and are hardly compared."""
        if self.recovery is None or not self.is_ready:
            return []
        batches = concatenate(self.recovery.read().episodes), *self.recovery.tests
        reliabilities = reliability(*(th.as_tensor(self.recovery.vectors(batch)) for batch in batches))
        return (reliabilities < UNRELIABLE).nonzero()[:, 0].tolist()


def with_endings(demos: Demonstrations, horizon: int, can_terminate: bool) -> Demonstrations:
    """The demonstrations, saying for each whether the task ended it before the horizon."""
    if demos.terminated is None:
        return demos.replace(terminated=checks.presumed_terminated(demos, horizon, can_terminate))
    return demos.replace(terminated=demos.terminated & (demos.lengths < horizon))


def _cut(demos: Demonstrations, horizon: int) -> list[Episode]:
    return [take(episode, slice(horizon + 1)) for episode in demos.episodes]


def _in_pieces(clips: Demonstrations, horizon: int) -> Demonstrations:
    """A clip that is longer than the horizon becomes several."""
    firsts = [(number, first) for number, length in enumerate(clips.lengths) for first in range(0, length, horizon)]
    pieces = [take(clips.episodes[number], slice(first, first + horizon + 1)) for number, first in firsts]
    is_last = [
        first + count_rows(piece) > clips.lengths[number] for (number, first), piece in zip(firsts, pieces, strict=True)
    ]
    assert clips.terminated is not None
    return clips.replace(episodes=pieces, terminated=clips.terminated[[n for n, _ in firsts]] & np.array(is_last))

"""Observations from a video: a small convolutional network, trained on film of the learner's own play."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
import torch.nn.functional as F
from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.alignment import resample, steps_per_row
from sb3_fail.experience.batches import Episode, take
from sb3_fail.nn.soap import Soap, decaying
from sb3_fail.nn.vision import Vision, moments, shrink
from sb3_fail.recovery.base import Examples, Recovery

# After the time of n frames, this many times the root of n have been rendered, in takes of this many frames.
FILMING, TAKE = 35, 14
# The first reading waits for this many frames.
FIRST_FRAMES = 300
# This many examples are kept to train on. Half of each batch comes from the newest.
N_KEPT, N_NEWEST = 3000, 600
UPDATES_PER_EXAMPLE, BATCH_SIZE, LEARNING_RATE = 1.0, 32, 4e-3
# Errors past this many deviations count linearly.
HUBER_WIDTH = 0.1
READ_AT_ONCE = 256


class FromVideo(Recovery):
    """It films the first environment, at the video's rate. An example is a frame with the one before and after it."""

    def __init__(self, recording: Demonstrations, space: spaces.Space, dt: float | None) -> None:
        is_quicker = dt is not None and steps_per_row(recording, dt) < 1
        super().__init__(resample(recording, dt) if dt is not None and is_quicker else recording, space, dt)
        if self.recording.lengths.min() < 2:
            raise ValueError("A video needs at least three frames that are a step or more apart.")
        self.n_warm_up = math.ceil(max(self.n_warm_up * 2, FIRST_FRAMES * self.spacing))
        height, width = recording.episodes[0].shape[1:3]
        self.aspect = width / height
        self.network = Vision(self.vectors.width, np.random.default_rng(0))
        self.optimiser = Soap(list(self.network.parameters()))
        self.kept = [th.zeros(0, dtype=th.uint8), th.zeros(0)]
        self.n_steps = self.n_filmed = 0
        self._takes: list[list[tuple[np.ndarray, np.ndarray]]] = [[]]
        self._videos: list[np.ndarray] = []

    def watch(self, env: Any, observations: Episode, dones: np.ndarray) -> None:
        self.n_steps += 1
        if dones[0] or len(self._takes[-1]) == TAKE:
            self._takes.append([])
        n_frames = int(self.n_steps / self.spacing)
        is_due = n_frames > int((self.n_steps - 1) / self.spacing)
        if is_due and (self._takes[-1] or self.n_filmed < FILMING * n_frames**0.5):
            frame = np.asarray(env.env_method("render", indices=[0])[0])
            self.aspect = min(self.aspect, frame.shape[1] / frame.shape[0])
            self._takes[-1].append((shrink(frame[None], self.aspect)[0], self.vectors(take(observations, [0]))[0]))
            self.n_filmed += 1

    def _examples(self, pieces: Sequence[Episode], rng: np.random.Generator) -> list[Examples]:
        """The environments may be reset next, so the take under way ends here."""
        takes, self._takes = (
            [list(map(np.stack, zip(*each, strict=True))) for each in self._takes if len(each) > 2],
            [[]],
        )
        return [(moments(frames), wanted[1:-1]) for frames, wanted in takes]

    def read(self) -> Demonstrations:
        """The first and last frames, which lack a neighbour, are read as the ones beside them."""
        self._videos = self._videos or [moments(shrink(video, self.aspect)) for video in self.recording.episodes]
        vectors = [np.pad(self._predict(video), ((1, 1), (0, 0)), "edge") for video in self._videos]
        demos = self._as_demonstrations(self.recording, vectors)
        return demos if self.dt is None else resample(demos, self.dt)

    def _fit(self, recorded: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> None:
        if not len(self.kept[0]):
            self.network.calibrate(th.as_tensor(recorded), wanted)
        new = th.as_tensor(recorded), self.network.standardised(wanted)
        self.kept = [th.cat([old, added])[-N_KEPT:] for old, added in zip(self.kept, new, strict=True)]
        (pictures, targets), n_updates = self.kept, math.ceil(UPDATES_PER_EXAMPLE * len(wanted))
        for rate in decaying(LEARNING_RATE, n_updates):
            lowest = [0, max(len(targets) - N_NEWEST, 0)]
            rows = th.as_tensor(rng.integers(lowest, len(targets), (BATCH_SIZE // 2, 2))).ravel()
            loss = F.smooth_l1_loss(self.network(pictures[rows], rng), targets[rows], beta=HUBER_WIDTH)
            self.optimiser.descend(loss, rate)

    @th.no_grad()
    def _predict(self, recorded: np.ndarray) -> np.ndarray:
        return self.network.restored(
            th.cat([self.network(some) for some in th.as_tensor(recorded).split(READ_AT_ONCE)])
        )

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("network", "optimiser")}
        return super().state_dict() | parts | {name: getattr(self, name) for name in _PLAIN}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        vars(self).update({name: state[name] for name in _PLAIN})
        self.kept = [tensor.cpu() for tensor in self.kept]


_PLAIN = "kept", "aspect", "n_steps", "n_filmed"

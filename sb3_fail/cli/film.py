"""Filming a policy, beside the expert if there is a video of that."""

import io
from collections.abc import Iterator
from fractions import Fraction
from itertools import count, zip_longest
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.readers.libraries import require
from sb3_fail.files import atomic_write

# For an environment that says neither how long a step is nor how fast to show its pictures.
DEFAULT_FPS = 30
# The pixel format that every player shows. It needs an even width and height.
PLAYABLE = "yuv420p"


def film(model: Any, env: gym.Env, seed: int, dt: float | None, demos: Demonstrations | None, path: Path) -> None:
    """One greedy episode, in real time. The file's suffix chooses the format."""
    av = require("av", "video")
    dt = dt or 1 / DEFAULT_FPS
    frames = _learner_frames(model, env, seed)
    if demos is not None and demos.video:
        frames = _side_by_side(frames, _expert_frames(demos, dt))
    content = io.BytesIO()
    content.name = path.name
    try:
        container = av.open(content, "w")
        stream: Any = container.add_stream(container.default_video_codec, Fraction(1 / dt).limit_denominator(60))
        formats = [pixels.name for pixels in stream.codec_context.codec.video_formats]
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(f"{path} does not name a video format. End it in .mp4, .webm, .mkv or .gif.") from error
    with container:
        stream.codec_context.pix_fmt = PLAYABLE if PLAYABLE in formats else formats[0]
        for number, frame in enumerate(frames):
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], mode="edge")
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
        container.mux(stream.encode())
    with atomic_write(path) as file:
        file.write(content.getbuffer())


def _learner_frames(model: Any, env: gym.Env, seed: int) -> Iterator[np.ndarray]:
    (observation, _), state, done = env.reset(seed=seed), None, False
    yield _picture(env)
    while not done:
        action, state = model.predict(observation, state, np.array([state is None]), deterministic=True)
        observation, _, terminated, truncated, _ = env.step(action[()])
        done = terminated or truncated
        yield _picture(env)


def _picture(env: gym.Env) -> np.ndarray:
    picture = np.array(env.render())
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
        raise ValueError("--video needs an environment whose render() returns a uint8 array of (height, width, 3).")
    return picture


def _expert_frames(demos: Demonstrations, dt: float) -> Iterator[np.ndarray]:
    """The first episode's nearest frame to each of the environment's steps."""
    frames = demos.episodes[0]
    times = dt * np.arange(len(frames)) if demos.times is None else demos.times[0]
    for step in count():
        if (now := step * dt) > times[-1] + dt / 2:
            return
        yield frames[abs(times - now).argmin()]


def _side_by_side(learner: Iterator[np.ndarray], expert: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The expert on the right, at the learner's height. Whoever ends first stays on their last frame."""
    import av

    for own, other in zip_longest(learner, expert):
        if own is not None:
            left = own
        if other is not None:
            width = round(other.shape[1] * len(left) / len(other))
            right = av.VideoFrame.from_ndarray(np.ascontiguousarray(other), "rgb24").reformat(width, len(left))
        yield np.hstack([left, right.to_ndarray()])

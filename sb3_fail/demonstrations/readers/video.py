"""Video files, decoded with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import Contents
from sb3_fail.demonstrations.readers.libraries import require
from sb3_fail.demonstrations.readers.options import Options

# More than a small network makes use of. A minute at 30 frames a second then takes at most 90 MB.
LONGEST_SIDE = 128


def size(path: Path) -> int:
    """The bytes of the shrunken frames, which are counted without being decoded."""
    with _open(path) as (container, stream):
        width, height = _shrunken(stream)
        return 3 * width * height * sum(packet.size > 0 for packet in container.demux(stream))


def read(path: Path, options: Options) -> Contents:
    options.allow_only("a video")
    frames, stamps = [], []
    with _open(path) as (container, stream):
        width, height = _shrunken(stream)
        for frame in container.decode(stream):
            picture = frame.reformat(width, height, "rgb24", interpolation="AREA").to_ndarray()
            # A phone stores its pictures as the sensor lay, and says how to turn them.
            frames.append(np.rot90(picture, round(frame.rotation / 90)))
            stamps.append(frame.time)
    if len(frames) < 2:
        raise ValueError(f"The video has {len(frames)} frame(s), and one step takes two.")
    if options.fps is not None:
        stamps = list(np.arange(len(frames)) / options.fps)
    elif options.time_column is False:
        return Contents([np.stack(frames)], video=True)
    elif None in stamps:
        raise ValueError("The video has no time stamps. Give its rate with fps=.")
    return Contents([np.stack(frames)], times=[stamps], video=True)


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    av = require("av", "video")
    try:
        # A playlist that poses as a video must not make FFmpeg fetch anything.
        with av.open(str(path.resolve()), options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video:
                raise ValueError("The file holds no video.")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise ValueError(f"The video is damaged, or its format is unknown ({error.strerror}).") from error


def _shrunken(stream: Any) -> tuple[int, int]:
    """The width and the height to decode to, with square pixels."""
    codec = stream.codec_context
    width, height = codec.width * float(codec.sample_aspect_ratio or 1), codec.height
    scale = min(1, LONGEST_SIDE / max(width, height, 1))
    return max(1, round(width * scale)), max(1, round(height * scale))

"""What next observations and flags say about episodes, in arrays and in tables alike."""

from collections.abc import Mapping

import numpy as np

from sb3_fail.demonstrations.episodes import split
from sb3_fail.demonstrations.readers import names
from sb3_fail.experience.batches import Episode, concatenate, count_rows, layout, parts, take

FLAGS = ("terminated", "truncated", "end")


def jumps(rows: Episode, following: Episode) -> np.ndarray:
    """For each row but the last, whether its next observation is other than the row after it."""
    if layout(rows) != layout(following) or count_rows(rows) != count_rows(following):
        raise ValueError("The next observations differ in shape from the observations. Give both one row per step.")
    found = np.zeros(count_rows(rows) - 1, dtype=bool)
    for key, array in parts(rows).items():
        promised, given = parts(following)[key][:-1], array[1:]
        if promised.dtype != given.dtype:  # A reset often has another precision than a step.
            promised, given = promised.astype(np.float32), given.astype(np.float32)
        differs = promised != given
        if array.dtype.kind == "f":
            differs &= ~(np.isnan(promised) & np.isnan(given))
        found |= differs.any(axis=tuple(range(1, array.ndim)))
    return found


def cut(rows: Episode, following: Episode | None, starts: np.ndarray, flagged: np.ndarray) -> list[Episode]:
    """Episodes that end on their last next observation, unless that is really the reset that came after.

    :param flagged: for each episode, whether a flag says that it is over.
    """
    episodes = split(rows, starts)
    if following is None:
        return episodes
    is_reset = ~jumps(rows, following)[starts - 1]
    # Whole numbers may equal a reset by chance, so then every end must. The last end is like the others.
    always = flagged[:-1].any() and is_reset[flagged[:-1]].all()
    are_floats = any(array.dtype.kind == "f" and (array[starts] % 1 > 0).any() for array in parts(rows).values())
    is_reset = np.append(is_reset & (are_floats or always), always & flagged[-1])
    last_rows = np.append(starts, count_rows(rows)) - 1
    return [
        episode if skip else concatenate([episode, take(following, [row])])
        for episode, row, skip in zip(episodes, last_rows, is_reset, strict=True)
    ]


def terminated(flags: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Whether the task ended each episode, from named flags with one bool an episode; None if they do not say."""
    said = {
        role: np.any([flags[name] for name in found], axis=0)
        for role in FLAGS
        if (found := names.with_role(flags, role))
    }
    if "terminated" in said:
        return said["terminated"]
    if "truncated" in said and ("end" in said or said["truncated"].all()):
        return said.get("end", False) & ~said["truncated"]
    return None

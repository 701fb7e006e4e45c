"""Our own file: an .npz with no pickle in it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, split
from sb3_fail.experience.batches import Episode, concatenate, count_rows, parts

FORMAT_VERSION = 1
VERSION_KEY = "sb3_fail_format"
KEY_PREFIX = "observations/"


def write(file: BinaryIO, episodes: Sequence[Episode], terminated: np.ndarray | None, metadata: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {
        VERSION_KEY: FORMAT_VERSION,
        "lengths": [count_rows(episode) - 1 for episode in episodes],
        "metadata": json.dumps(metadata),
    }
    if terminated is not None:
        arrays["terminated"] = terminated
    observations = parts(concatenate(episodes))
    arrays |= {"observations" if key is None else KEY_PREFIX + key: rows for key, rows in observations.items()}
    # Images shrink manyfold. Floats shrink far less, and take many times as long to write.
    only_floats = all(rows.dtype.kind == "f" for rows in observations.values())
    (np.savez if only_floats else np.savez_compressed)(file, **arrays)


def read(archive: Mapping[str, np.ndarray]) -> Contents:
    version = int(archive[VERSION_KEY])
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The file has format version {version}, and this sb3_fail reads up to {FORMAT_VERSION}. Upgrade sb3_fail."
        )
    keyed = {name.removeprefix(KEY_PREFIX): archive[name] for name in archive if name.startswith(KEY_PREFIX)}
    rows = keyed or archive["observations"]
    ends = np.cumsum(archive["lengths"] + 1)
    if ends[-1:].tolist() != [count_rows(rows)]:
        raise ValueError("The file's episode lengths do not add up to its rows. Save it again.")
    return Contents(split(rows, ends[:-1]), archive.get("terminated"), json.loads(str(archive["metadata"])))

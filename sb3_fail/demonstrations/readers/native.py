"""Our own file: an .npz with no pickle in it."""

import json
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, split
from sb3_fail.experience.batches import concatenate, count_rows, parts

# Version 2 adds what only recordings from elsewhere have. Other files are written as 1, which any release opens.
FORMAT_VERSION = 2
VERSION_KEY = "sb3_fail_format"
KEY_PREFIX = "observations/"


def write(file: BinaryIO, contents: Contents) -> None:
    arrays: dict[str, Any] = {
        VERSION_KEY: 1,
        "lengths": [count_rows(episode) - 1 for episode in contents.episodes],
        "metadata": json.dumps(contents.metadata),
    }
    if contents.terminated is not None:
        arrays["terminated"] = contents.terminated
    if additions := {name: value for name in ("coordinates", "clips", "video") if (value := getattr(contents, name))}:
        arrays |= additions | {VERSION_KEY: 2}
    if contents.times is not None:
        arrays |= {"times": np.concatenate(contents.times), VERSION_KEY: 2}
    observations = parts(concatenate(contents.episodes))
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
    return Contents(
        split(rows, ends[:-1]),
        archive.get("terminated"),
        json.loads(str(archive["metadata"])),
        times=split(archive["times"], ends[:-1]) if "times" in archive else None,
        coordinates=archive["coordinates"].tolist() if "coordinates" in archive else None,
        clips=bool(archive.get("clips", False)),
        video=bool(archive.get("video", False)),
    )

"""Putting the episodes of several files or members together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_fail.demonstrations.episodes import Contents
from sb3_fail.demonstrations.readers import names
from sb3_fail.demonstrations.timing import CLOCK


def join(pieces: Sequence[Contents], labels: Sequence[Any]) -> Contents:
    """One source after another. How episodes ended is known only if every source says.

    :param labels: what to call each piece in a message.
    """
    if not pieces:
        return Contents([])
    _check_alike(pieces, labels)
    flags = [piece.terminated for piece in pieces]
    return pieces[0]._replace(
        episodes=[episode for piece in pieces for episode in piece.episodes],
        terminated=None if any(flag is None for flag in flags) else np.concatenate(flags),
        metadata=_common_metadata(pieces),
        times=None if pieces[0].times is None else [times for piece in pieces for times in piece.times or ()],
    )


def _check_alike(pieces: Sequence[Contents], labels: Sequence[Any]) -> None:
    columns = [(piece.metadata or {}).get("columns") for piece in pieces]
    first = next(filter(None, columns), None)
    for piece, label, found in zip(pieces, labels, columns, strict=True):
        if found and found != first and _spelt_plainly(found) != _spelt_plainly(first):
            raise ValueError(
                f"{label!s:.200} has the columns {found}, but the first has {first}. "
                "Name each of those to use, in order, with columns=."
            )
        if _kind(piece) != _kind(pieces[0]):
            raise ValueError(
                f"{label!s:.200} has {_kind(piece)}, but the first has {_kind(pieces[0])}. Use recordings of one kind."
            )


def _spelt_plainly(columns: Any) -> Any:
    if isinstance(columns, dict):
        return {key: _spelt_plainly(group) for key, group in columns.items()}
    return [names.plain(str(name)) for name in columns]


def _kind(piece: Contents) -> dict[str, Any]:
    coordinates = None if piece.coordinates is None else list(piece.coordinates)
    return {"times": piece.times is not None, "coordinates": coordinates, "clips": piece.clips, "video": piece.video}


def _common_metadata(pieces: Sequence[Contents]) -> dict[str, Any]:
    """What is true of every piece, with the mean of their returns and the range of their rates."""
    each = [piece.metadata or {} for piece in pieces]
    shared = [key for key in each[0] if all(key in other for other in each)]
    common = {
        key: each[0][key] for key in shared if key == "columns" or all(other[key] == each[0][key] for other in each)
    }
    if "expert_return" in shared and "env_id" in common:
        returns, weights = [other["expert_return"] for other in each], [len(piece.episodes) for piece in pieces]
        common.setdefault("expert_return", float(np.average(returns, weights=weights)))
    if ignored := [name for other in each for name in other.get("ignored_columns", ())]:
        common["ignored_columns"] = list(dict.fromkeys(ignored))
    if clocks := [other[CLOCK] for other in each if CLOCK in other]:
        intervals = [interval for clock in clocks for interval in clock["intervals"]]
        common[CLOCK] = clocks[0] | {"intervals": [min(intervals), max(intervals)]}
    return common
